"""What the import rules cannot see: models' names in strings, and circles through a package's own module."""

import ast
import re
from graphlib import TopologicalSorter

import grimp

from simstudy.resources import PACKAGE, shipped

FRAMEWORK = ("api/*.py", "config/*.py", "report/**/*.py", "study/**/*.py", "store.py", "measures/*.py")
#: Built-ins' names that are ordinary words too count only when they are a whole string.
WORDS = {"full", "separate", "dash", "association", "correlation", "landmark"}


def test_no_string_in_the_framework_names_a_built_in_or_a_paper():
    names = {*shipped("conf", "dgp"), *shipped("conf", "estimators"), *shipped("scenarios")}
    anywhere = re.compile(rf"\b({'|'.join(names - WORDS)}|ARIC|Jackson|papers?)\b")
    found = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for pattern in FRAMEWORK
        for path in PACKAGE.glob(pattern)
        if path.name != "fingerprint.py"  # it lists the folders whose code makes a stored fit stale
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if node.value in names or anywhere.search(node.value)
    ]
    assert found == []


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("simstudy", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises on a circle, and names its modules
    assert order.index("simstudy.contract") < order.index("simstudy.cli")
