"""Finds conf/ and scenarios/: inside an installed package, or beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).parent


def resource(*parts: str) -> Path:
    """A shipped file or folder, as in `resource("scenarios", "published")`."""
    root = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent
    return root.joinpath(*parts)


def shipped(*folder: str) -> dict[str, Path]:
    """The YAML files of a shipped folder by name, as in `shipped("conf", "estimators")`."""
    return {path.stem: path for path in sorted(resource(*folder).glob("*.yaml"))}
