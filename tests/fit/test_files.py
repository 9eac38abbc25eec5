import gzip
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.reading.cells import numbers
from simstudy.reading.files import read_table

TABLE = pd.DataFrame(
    {
        "id": [1, 2, 3],
        "größe": [1.5, np.nan, -1234.25],
        "site": ["Zürich, Süd", "Bern", "None"],
        "n": [0, 7, 12],
    }
)
PLAIN = TABLE.to_csv(index=False, lineterminator="\n")
SEMICOLONS = TABLE.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")


def read(tmp_path, content, columns=tuple(TABLE), name="table.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / name, columns, **options)


def assert_is_the_table(frame):
    pd.testing.assert_frame_equal(frame.astype({"site": object}), TABLE, check_dtype=False)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(SEMICOLONS, id="semicolons and decimal commas"),
        pytest.param(SEMICOLONS.replace("-1234,25", "-1.234,25"), id="thousands points"),
        pytest.param(PLAIN.replace("-1234.25", '"−1,234.25"'), id="thousands commas and a minus sign"),
        pytest.param(
            SEMICOLONS.replace("-1234,25", "-1\u00a0234,25").replace("1,5", "15e-1"), id="thousands spaces"
        ),
        pytest.param(unicodedata.normalize("NFD", PLAIN), id="accents apart from their letters"),
        pytest.param("sep=;\n" + SEMICOLONS, id="Excel's separator line"),
        pytest.param(TABLE.to_csv(index=False, sep="\t", na_rep="."), id="tabs"),
        pytest.param(TABLE.to_csv(index=False, sep=" ", na_rep="NA"), id="spaces"),
        pytest.param(TABLE.to_csv(), id="row names"),
        pytest.param("\ufeff" + PLAIN, id="byte-order mark"),
        pytest.param(PLAIN.replace("\n", "\r\n"), id="Windows line ends"),
        pytest.param(PLAIN.replace("\n", "\r"), id="old Mac line ends"),
        pytest.param("Heights by id, 2024\nid,in cm\n\n" + PLAIN, id="title"),
        pytest.param(PLAIN.replace("\n2", "\n\n,,,\n  \n2") + ",,,\n\n", id="empty rows"),
        pytest.param(PLAIN.replace("id,größe,site,n", " ID ,Größe, Site,N "), id="case and spaces"),
    ],
)
def test_ordinary_ways_of_saving_give_the_same_table(tmp_path, content):
    assert_is_the_table(read(tmp_path, content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_then_read(tmp_path, encoding):
    with pytest.raises(InputError, match=f"encoding={encoding}"):
        read(tmp_path, PLAIN.encode(encoding))
    assert_is_the_table(read(tmp_path, PLAIN.encode(encoding), encoding=encoding))


def test_other_formats(tmp_path):
    TABLE.to_excel(tmp_path / "t.xlsx", startrow=3, startcol=1, index=False)
    TABLE.set_index("id").to_parquet(tmp_path / "t.parquet")
    TABLE.to_stata(tmp_path / "t.dta", version=118)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(PLAIN.encode()))
    for source in [*tmp_path.iterdir(), TABLE]:
        assert_is_the_table(read_table(source, list(TABLE)))


def transport_file(columns):
    """A SAS transport file of whole numbers from 0 to 255, after SAS's technical note TS-140."""

    def padded(record):
        return record.ljust(-(-len(record) // 80) * 80)

    def header(kind, numbers="0" * 30):
        return padded(f"HEADER RECORD*******{kind:<8}HEADER RECORD!!!!!!!{numbers}".encode())

    def stamp(*words):
        date = "01JAN24:00:00:00"
        return ("".join(f"{word:<8}" for word in words).ljust(64) + date + date.ljust(80)).encode()

    described = b"".join(
        (bytes([0, 1, 0, 0, 0, 8, 0, place + 1]) + name.encode().ljust(56)).ljust(84, b"\0")
        + (8 * place).to_bytes(4).ljust(56, b"\0")
        for place, name in enumerate(columns)
    )
    values = np.array(list(columns.values())).T.ravel()
    return b"".join([
        header("LIBRARY"), stamp("SAS", "SAS", "SASLIB", "9.4", "X64"),
        header("MEMBER", "000000000000000001600000000140"), header("DSCRPTR"),
        stamp("SAS", "T", "SASDATA", "9.4", "X64"),
        header("NAMESTR", f"000000{len(columns):04}".ljust(30, "0")), padded(described),
        header("OBS"),
        padded(b"".join(bytes([0x42 if value else 0, value]).ljust(8, b"\0") for value in values)),
    ])  # fmt: skip


def test_sas_zeros_are_zero(tmp_path):
    table = read(tmp_path, transport_file({"ID": [16, 17, 18], "CVD": [0, 32, 0]}), ["id", "cvd"], "t.xpt")
    assert table.to_dict("list") == {"id": [16, 17, 18], "cvd": [0, 32, 0]}


def test_the_sheet_is_the_one_with_the_columns_or_must_be_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["id", "is the subject"]}).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, sheet_name="2023")
        TABLE[["id", "n"]].mul(2).to_excel(book, sheet_name="2024")
    assert_is_the_table(read_table(tmp_path / "book.xlsx", list(TABLE)))
    with pytest.raises(InputError, match="sheets 2023, 2024"):
        read_table(tmp_path / "book.xlsx", ["id", "n"])
    assert read_table(f"{tmp_path}/book.xlsx#2024", ["id", "n"]).n.tolist() == [0, 14, 24]


@pytest.mark.parametrize("mark", [".", ","])
def test_a_mark_that_could_separate_thousands_is_never_guessed(tmp_path, mark):
    content = f"id;x\n1;1{mark}500\n2;12{mark}250\n"
    with pytest.raises(InputError, match="decimal=point or decimal=comma"):
        read(tmp_path, content, ["x"])
    for decimal, its_mark in (("point", "."), ("comma", ",")):
        expected = [1.5, 12.25] if mark == its_mark else [1500, 12250]
        assert read(tmp_path, content, ["x"], decimal=decimal).x.tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("id,x\n", "no rows"),
        ("id,xx\n1,2\n", "no column 'x'. Did you mean xx"),
        ("id,x,x\n1,2,3\n", "2 columns are called x"),
        ("Title\nid,x\n1,2\n\n2,3,5\n", "line 5 has 3 cells"),
        ("id;x\n1;1,5\n2;2.5\n", "mixes decimal marks"),
        ('id,x,note\n1,2,"tall\n2,3,ok\n3,4,ok\n', "quotation mark"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read(tmp_path, content, ["id", "x"])


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.dta", "t.sas7bdat", "t.xpt", "t.rds"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read(tmp_path, PLAIN, name=name)


def test_words_among_numbers_are_refused_until_declared_missing(tmp_path):
    content = "id,x\n007,<5\n1.10,6.5\n9,-99.0\n"
    table = read(tmp_path, content, ["id", "x"], text=["id"])
    with pytest.raises(InputError, match=r"column x .* <5 \(id 007\).*missing="):
        numbers(table.x, table.id)
    table = read(tmp_path, content, ["id", "x"], text=["id"], missing=["<5", -99])
    assert table.id.tolist() == ["007", "1.10", "9"]
    np.testing.assert_array_equal(table.x, [np.nan, 6.5, np.nan])


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=20),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", ".")]),
)
def test_numbers_survive_every_dialect_exactly(tmp_path_factory, values, dialect):
    frame = pd.DataFrame({"x": values, "y": 0.25})
    content = frame.to_csv(index=False, sep=dialect[0], decimal=dialect[1])
    assert read(tmp_path_factory.mktemp("dialect"), content, ["x", "y"]).x.tolist() == values
