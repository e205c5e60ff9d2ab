import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from xmsejax.readers import Table, find_timing, open_table
from xmsejax.readers.records import Choice, read_records

VALUES = np.array([[1500.25, -0.5], [1499.5, 0.125], [-12.0, 3.75], [2001.75, 1e-3]])
CLEAN = "time,Input power,temp\n" + "".join(f"{t},{u},{y}\n" for t, (u, y) in enumerate(VALUES))
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def table(tmp_path, text, decimal=None):
    path = tmp_path / "record.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Table(path, decimal)


def columns(table):
    return table.read(table.find("Input power"), table.find("temp"))


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bare cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   ").replace("Input power", '"Input power"'),
    "decimal commas": GERMAN,
    "grouped digits": GERMAN.replace("1500", "1.500").replace("2001", "2.001"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "upper case": CLEAN.upper(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Run 7, 2026\n\n" + CLEAN,
    "units": CLEAN.replace("temp\n", "temp\ns,W,K\n"),
    "comments": "# rig 2\n" + CLEAN.replace("\n2,", "\n# 5 minutes later\n2,"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "another encoding": CLEAN.replace("time", "durée").encode("cp1252"),
    "text in an unused first cell": CLEAN.replace("\n0,", "\nabout 0,"),
    "settings above the header": "Rig,2\nRate,100,Hz\n" + CLEAN,
    "typeset minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name):
    assert_array_equal(columns(table(tmp_path, SAVED_AS[name])), VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("0.125", "oops"), "line 3: 'temp' holds 'oops'"),
        (CLEAN.replace("-0.5", "oops"), "line 2: 'temp' holds 'oops'"),
        ("Input power,temp\nabout 0.25,about 0.75\n1,2\n3,4\n", "line 2: .* holds 'about 0.25'"),
        (CLEAN.replace("0.125", ""), "line 3: 'temp' has no value"),
        (CLEAN.replace("0.125", "inf"), "not a finite number"),
        (CLEAN.replace("0.125", "0,125"), "line 3: has 4 cells"),
        (CLEAN + "Total,4989.5,3.4\n", "looks like a summary"),
        (CLEAN.replace("time", "temp"), "several columns named 'temp'"),
        (CLEAN.replace("temp", "level"), "no column 'temp'.*'level'"),
        ("Input power;temp\n1,234;5,678\n2,345;6,789\n", "ambiguous: give --decimal"),
    ],
)
def test_a_doubtful_file_gets_a_message(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        columns(table(tmp_path, text))


@pytest.mark.parametrize("cell", ["#DIV/0!", "n/a", '""', "(0.5)", "０.５"])
@pytest.mark.parametrize("layout", ["u\n{}\n1\n2\n", "{}\n1\n2\n", "u\n1\n2\n{}\n"])
def test_a_damaged_first_or_last_sample_is_not_dropped(tmp_path, layout, cell):
    with pytest.raises(ValueError, match=r"not a finite number|has no value"):
        table(tmp_path, layout.format(cell)).vector()


@pytest.mark.parametrize(("decimal", "expected"), [(",", 1.234), (".", 1234)])
def test_the_decimal_option_settles_the_doubt(tmp_path, decimal, expected):
    assert table(tmp_path, "a;b\n1,234;5\n2,345;6\n", decimal).vector("a")[0] == expected


@pytest.mark.parametrize(
    "text", ["0.5\n-1.25\n2\n", "taps;\n0,5;\n-1,25;\n2;\n", "0.5, -1.25, 2\n", "0.5 -1.25 2"]
)
def test_a_vector_is_a_column_or_a_row(tmp_path, text):
    assert table(tmp_path, text).vector().tolist() == [0.5, -1.25, 2]


def outcome(tmp_path, text, missing):
    try:
        read = table(tmp_path, text)
        return repr(read.read(read.find("Input power"), read.find("temp"), missing=missing).tolist())
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("layout", ["clean", "spaces", "decimal commas", "empty rows", "empty columns"])
def test_the_fast_path_reads_and_refuses_what_the_careful_one_does(tmp_path, monkeypatch, layout, missing):
    cells = [
        "",
        "nan",
        "n/a",
        "inf",
        "1e999",
        "True",
        "0x10",
        "1_0",
        "1,5",
        "1 5",
        "1;5",
        "1.500",
        "1e",
        "1d3",
    ]
    texts = [SAVED_AS[layout].replace("0.125", cell).replace("0,125", cell) for cell in cells]
    texts += [*SAVED_AS.values(), SAVED_AS[layout].replace("\n1", "\n\n1")]
    careful = [outcome(tmp_path, text, missing) for text in texts]
    monkeypatch.setattr("xmsejax.readers.table._MANY_LINES", 0)
    assert [outcome(tmp_path, text, missing) for text in texts] == careful
    monkeypatch.delattr(Table, "_number")
    assert_array_equal(columns(table(tmp_path, GERMAN)), VALUES)


def test_missing_cells_can_be_nan(tmp_path):
    read = table(tmp_path, CLEAN.replace("0.125", "").replace("-12.0", "NaN"))
    assert np.argwhere(np.isnan(read.read(1, 2, missing=True))).tolist() == [[1, 1], [2, 0]]


def test_lists_and_ranges_of_columns(tmp_path):
    read = table(tmp_path, CLEAN.replace("time", '"a,b"'))
    assert [read.find_all(text) for text in ("2-3", "TEMP, 1", "a,b")] == [[1, 2], [2, 0], [0]]


def test_a_workbook_is_read_from_its_only_sheet_of_numbers(tmp_path):
    frame, path = pd.DataFrame(VALUES, columns=["Input power", "temp"]), tmp_path / "record.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["notes"]).to_excel(book, sheet_name="Cover")
        frame.to_excel(book, sheet_name="Run 1", startrow=2, startcol=1, index=False)
    assert_array_equal(columns(open_table(path)), VALUES)
    with pd.ExcelWriter(path, mode="a") as book:
        (2 * frame).to_excel(book, sheet_name="Run 2")
    assert_array_equal(columns(open_table(path, ",", "run 2")), 2 * VALUES)
    with pytest.raises(ValueError, match="several sheets: give --sheet, one of 'Run 1', 'Run 2'"):
        open_table(path)


def test_a_matlab_file_gives_vectors_matrices_and_fields(tmp_path):
    savemat(tmp_path / "a.mat", {"Ts": 0.1, "rows": VALUES.T, "run": {"u": VALUES[:, 0]}, "short": [1, 2]})
    read = open_table(tmp_path / "a.mat")
    assert_array_equal(read.read(*read.find_all("rows"), read.find("RUN.u")), VALUES[:, [0, 1, 0]])
    with pytest.raises(ValueError, match="different lengths"):
        read.read(*read.find_all("rows:2,short"))


@pytest.mark.parametrize("name", ["a.xlsx", "a.mat", "a.xls"])
def test_a_file_in_another_format_gets_a_message(tmp_path, name):
    (tmp_path / name).write_text(CLEAN * 3)
    with pytest.raises(ValueError, match=r"not a readable|save it as"):
        open_table(tmp_path / name)


def timing(tmp_path, name, times):
    text = f"{name};u;y\n" + "".join(f"{time};0.5;1.25\n" for time in times)
    return find_timing(table(tmp_path, text), None, [1, 2], len(times))


@pytest.mark.parametrize(
    ("name", "times", "step"),
    [
        ("Time (s)", [0, 2.01, 4, 10, 12, 14], 2),
        ("n", [1, 2, 3, 6, 7, 8], 1),
        ("stamp", [f"2026-03-01T10:00:{s:02}" for s in (0, 5, 10, 25, 30, 35)], 5),
        ("time", ["23:59:58", "23:59:59", "00:00:00", "00:00:03", "00:00:04", "00:00:05"], 1),
        ("Date", [f"{day:02}/03/2026" for day in (1, 2, 3, 6, 7, 8)], 86400),
    ],
)
def test_a_gap_in_time_becomes_missing_samples(tmp_path, name, times, step):
    found = timing(tmp_path, name, times)
    assert found.step == step
    assert_array_equal(found.with_gaps(np.arange(6.0), 9), [0, 1, 2, np.nan, np.nan, 3, 4, 5])
    assert ["1 gap(s), the first after sample 3" in problem for problem in found.problems] == [True]


@pytest.mark.parametrize("start", [0, pd.Timestamp("2026-03-01")])
def test_a_long_file_is_parsed_once_for_its_samples_and_its_times(tmp_path, monkeypatch, start):
    times = pd.date_range(start, periods=20_001, freq="2s") if start else 2 * np.arange(20_001)
    frame, path = pd.DataFrame({"time": times, "u": 0.5, "y": np.arange(20_001)}), tmp_path / "long.csv"
    frame.drop(index=7).to_csv(path, index=False)
    parses, parse = [], pd.read_csv
    monkeypatch.setattr(pd, "read_csv", lambda *a, **options: parses.append(1) or parse(*a, **options))
    records = read_records([path], Choice(["u"], ["y"], None, None, None), 5)
    assert (records.sample_time, len(parses)) == (2, 1)
    assert_array_equal(records.y.records[0][:, 0], frame.y.where(frame.index != 7))


def test_other_faults_of_a_time_column_are_named(tmp_path):
    assert "uneven" in timing(tmp_path, "t", [0, 1, 2.3, 3.1, 4.4, 5]).problems[0]
    assert "cannot be read" in timing(tmp_path, "time", ["early", "late", "later"]).problems[0]
    assert timing(tmp_path, "T", [20.5, 20.1, 20.7, 20.6]) is None
    with pytest.raises(ValueError, match="goes backwards after sample 1"):
        timing(tmp_path, "time", [3, 2, 1])


def test_a_quoted_empty_row_under_a_title_is_no_sample(tmp_path):
    assert table(tmp_path, 'Run 7\n""\ntaps\n0.5\n-1.25\n').vector().tolist() == [0.5, -1.25]
