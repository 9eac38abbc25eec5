import csv
import html
import io
import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser
from report.made_up import AWKWARD, typeset

from simstudy.report.files import file_name, write_csv, write_tables
from simstudy.report.formats import to_csv, to_html, to_markdown, to_terminal
from simstudy.report.latex import to_latex
from simstudy.report.table import Number, Section, Table, exact
from simstudy.report.text import symbol, text

ODD = [
    "[first]",
    "*star",
    "$x$ #1 ~^",
    'a--b "c" |d|',
    "größe µ α ≤ 中文 😀",
    "two\nlines",
    "\\",
    "%",
    "x" * 90,
]


def wide(columns, rows=3, brackets=(0.0012,)):
    body = [[f"row {row}", *[Number(-1.2345, 4, brackets)] * columns] for row in range(rows)]
    return Table(
        "Caption.", ["Name", *((f"Group {c // 2}", f"c{c}") for c in range(columns))], body, ["Note."]
    )


@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_tables_of_every_shape_compile_and_fit(tmp_path, size):
    odd = Table(
        AWKWARD, ["Name", (AWKWARD, "x")], [Section(ODD[2]), *([label, Number(1)] for label in ODD)], ODD[:-1]
    )
    extreme = [[str(value), Number(value, 3, (value,))] for value in (1e300, -1e-300, math.inf, math.nan)]
    tables = {"odd": odd, "extreme": Table("Caption.", ["a", "b"], extreme)}
    tables |= {
        f"t{c}_{r}": wide(c, r) for c, r in [(1, 2), (4, 45), (5, 3), (8, 3), (8, 22), (30, 3), (5, 150)]
    }
    write_tables(tables, tmp_path)
    files = [tmp_path / "tables" / f"{name}.tex" for name in tables]
    pages = typeset(tmp_path, files, size)
    assert r"b & 5% <i>\input{x}" in pages  # the default font draws an underscore as a rule
    assert "[first]" in pages and "$x$ #1" in pages and "a--b" in pages
    assert "(continued)" in pages and "row 149" in pages and "c29" in pages


def test_a_wide_table_stacks_its_parentheses_before_it_is_split():
    assert "Part" not in to_latex(wide(8)) and " & (0.0012) & (0.0012)" in to_latex(wide(8))
    assert "Part 2 of" in to_latex(wide(30))
    assert "Part" not in to_latex(wide(30), page_width=2000)


def test_numbers_align_on_the_decimal_point():
    rows = [["a", Number(value, decimals, (0.5,))] for value, decimals in [(-12.5, 1), (0.125, 3), (100, 2)]]
    table = Table("Caption", ["Name", "Value"], rows)
    assert len({line.index(".") for line in to_terminal(table).splitlines() if "." in line}) == 1
    assert r"\phantom{0}$-$12.5\phantom{25} (0.5)" in to_latex(table)


def test_rounding_leaves_no_negative_zero_and_settings_no_trailing_zeros():
    assert "".join(Number(-0.0001, 2).parts) == "0.00"
    assert ["".join(exact(value).parts) for value in (0.05, 4.0, 1500, -1 / 3, 0)] == [
        "0.05",
        "4",
        "1500",
        "-0.33333",
        "0",
    ]


@given(st.text(st.characters(codec="ascii", min_codepoint=32, max_codepoint=126), min_size=1))
def test_any_label_stays_text(label):
    table = Table("Caption", ["Name", "Value"], [[label, Number(1)]])
    cell = to_html(table).split('<td class="text">')[1].split("</td>")[0]
    assert "<" not in cell and html.unescape(cell) == label
    assert list(csv.reader(io.StringIO(to_csv(table))))[1][0] in (label, f"'{label}")
    assert to_markdown(table).splitlines()[4].replace("\\\\", "").replace(r"\|", "").count("|") == 3


@pytest.mark.parametrize("label", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1"])
def test_no_label_becomes_a_formula(tmp_path, label):
    write_csv(pd.DataFrame({label: [label, "-0.5"], "x": [-1.0, 2.0]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines() == [f"'{label},x", f"'{label},-1.0", "-0.5,2.0"]
    assert to_csv(Table(label, [label], [[label]])).splitlines() == [f"'{label}"] * 3


def test_the_terminal_gets_no_control_characters():
    assert "\x1b" not in to_terminal(Table("\x1b[2J", ["a"], [["\x1b[31m"]]))


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        ("alpha_0", r"$\alpha_{0}$"),
        ("rho_1sigma", r"$\rho_{1\sigma}$"),
        ("alpha_cv", r"$\alpha_{\mathrm{cv}}$"),
        ("gamma[a_b]", r"$\gamma${}[a\_b]"),
        ("n_subjects", r"n\_subjects"),
        ("a_b", r"a\_b"),
        ("mean", "mean"),
    ],
)
def test_symbols_are_typeset_and_words_are_not(name, latex):
    assert (symbol(name).latex, symbol(name).plain) == (latex, name)
    MathTextParser("path").parse((symbol(name) + text(" $ " + AWKWARD)).figure)


def test_file_names_are_safe_and_distinct():
    assert file_name("../Größe[y1,x]") == "groe_y1_x"
    assert file_name("A", {"a", "a_2"}) == "a_3"


def test_a_mark_shows_only_beside_its_own_number():
    table = Table("Caption", ["Name", "Value"], [["a", Number(1, mark="*")], ["b", Number(2)]])
    assert [render(table).count("*") for render in (to_html, to_terminal)] == [1, 1]
