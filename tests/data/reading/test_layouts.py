"""Tests that each table layout either parses to the same rows as the clean table or raises an error."""

import re
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from matdesign.config.columns import DataSpec
from matdesign.config.load import load_spec
from matdesign.data.holdout import build_table_folds
from matdesign.data.reading import files, sheet
from matdesign.data.reading.queries import read_query_inputs
from matdesign.data.reading.specimens import read_table
from matdesign.data.screening.summary import describe_table
from matdesign.errors import DataError
from tests.support import get_excluded_lines, load_spec_and_table, make_synthetic_table

HEADER = "id,a,b,y\n"
BODY = "M1,1,10.5,3.5\nM1,1,10.5,4.1\nM2,2,20,5\nM2,2,20,5.4\nM3,3,35,6\nM3,3,35,7\n"
CLEAN_CSV = HEADER + BODY
ROWS = [[row[0], *map(float, row[1:])] for row in (line.split(",") for line in BODY.split())]
SPARSE_INPUTS_CSV = HEADER + "M1,1,10.5,3.5\n,,,4.1\nM2,2,20,5\n,,,5.4\nM3,3,35,6\n,,,7\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_spec(path, options=None, **spec):
    return load_spec({"data": {"path": path} | (options or {}), "inputs": ["a", "b"], "outputs": ["y"]} | spec)


def read_csv_text(text, encoding="utf-8", **spec):
    Path("lab.csv").write_bytes(text.encode(encoding))
    return read_table(build_spec("lab.csv", **spec))


def write_and_read_workbook(sheets, merges=(), **spec):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        worksheet = workbook.create_sheet(name)
        for row in rows:
            worksheet.append(row)
    for merge in merges:
        worksheet.merge_cells(merge)
    workbook.save("lab.xlsx")
    return read_table(build_spec("lab.xlsx", **spec))


def assert_expected_rows(table):
    assert table.frame[["a", "b", "y"]].to_numpy().tolist() == [row[1:] for row in ROWS]


@pytest.mark.parametrize(
    ("text", "excluded_lines"),
    [
        ("Lab report\nDate:,2024-03-01,By:,AB\n\n" + CLEAN_CSV, []),
        ("sep=;\n" + CLEAN_CSV.replace(",", ";").replace(".", ","), []),
        (CLEAN_CSV.replace(",", "|").replace("\n", "\r"), []),
        (HEADER + ",[kg],1/s,MPa\n" + BODY, [2]),
        (",Mix,,Results\n" + CLEAN_CSV, []),
        ("id,a,b,Results\n,,,y\n,kg,kg,MPa\n" + BODY, [2, 3]),
        ("".join(f",{line},\n\n" for line in CLEAN_CSV.split()), []),
        (CLEAN_CSV.replace(",20,", ",20 %,").replace("10.5", "10.5%"), []),
        (CLEAN_CSV.replace("35", "\uff13\uff15"), []),
        (CLEAN_CSV + "Mean,2,21.8,5.17\nStd dev,0.9,11,1.3\n* cured at 20 C\n", [8, 9, 10]),
        (CLEAN_CSV + ",2,21.8,5.17\n", [8]),
        (CLEAN_CSV.replace("M2", "Average,1,10.5,3.8\nSD,0,0,0.4\nM2", 1), [4, 5]),
        (CLEAN_CSV.replace("M3", "Series two\n" + HEADER + "M3", 1), [6, 7]),
        (CLEAN_CSV.replace("M1", "STD").replace("M3", "Max"), []),
        (SPARSE_INPUTS_CSV, []),
        (SPARSE_INPUTS_CSV + ",,,5.17\n", [8]),
        (CLEAN_CSV + "M4,4,40,-\nM5,5,50,#N/A\n", [8, 9]),
    ],
)
def test_layout_variants_match_clean_table(text, excluded_lines):
    table = read_csv_text(text)
    assert_expected_rows(table)
    assert list(get_excluded_lines(table)) == excluded_lines


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV.replace("3.5", "<0.1"), 'line 2, column "y": "<0.1" is not a number. It is only a limit'),
        (CLEAN_CSV.replace("3.5", "3.5 ± 0.2"), "Keep the value alone"),
        (CLEAN_CSV.replace("3.5", "3.5 MPa"), "Move the unit to the header"),
        (CLEAN_CSV.replace("3.5", "10²"), "is not a number"),
        (CLEAN_CSV.replace("3.5", "#DIV/0!"), "formula failed"),
        (CLEAN_CSV.replace("3.5", "35%").replace("4.1", "0.41"), "percentage or a fraction"),
        ("a;b;y\n1;950;3\n2;1.050;4\n3;1.100;5\n", 'line 3, column "b": "1.050" could hold'),
        ("a,b,y,note\n1,2,3,\n2,3,4,5,\n3,4,5,\n", "line 3: 5 cells under 4 headers"),
        ("a,b,y,\n,,7,28\n1,2,3,4\n2,3,4,5\n3,4,5,6\n", "under `columns`: y 7, y 28"),
        (CLEAN_CSV + "id,b,a,y\nM4,40,4,8\n", 'line 8, column "a"'),
    ],
)
def test_ambiguous_table_raises_data_error(text, message):
    with pytest.raises(DataError) as error:
        read_csv_text(text)
    assert message in str(error.value)


def test_replicate_columns_under_group_header():
    table = read_csv_text(
        "a,b,Strength,\n,,1,2\n1,10.5,3.5,4.1\n2,20,5,5.4\n3,35,6,7\n",
        outputs={"y": {"columns": ["Strength 1", "Strength 2"]}},
    )
    assert_expected_rows(table)


def test_header_with_unit_matches_separate_unit_row():
    assert_expected_rows(read_csv_text(HEADER + ",kg,kg,[MPa]\n" + BODY, outputs={"y": {"column": "y (MPa)"}}))


@pytest.mark.parametrize(
    ("header", "encoding", "declared_encoding"),
    [
        ("Größe µm", "utf-8", None),
        ("xΠ", "utf-8", None),
        ("σ (MPa)", "utf-8", None),
        ("kg/m³ °C", "cp1252", None),
        ("水泥", "utf-16", None),
        ("цемент", "cp1251", "cp1251"),
    ],
)
def test_encodings_are_decoded(header, encoding, declared_encoding):
    inputs = {"a": {"column": header}, "b": {}}
    options = {"encoding": declared_encoding}
    assert_expected_rows(read_csv_text(CLEAN_CSV.replace("a", header), encoding, inputs=inputs, options=options))


def test_misdecoded_header_error_names_encoding():
    with pytest.raises(DataError, match=r"read as windows-1252.*data\.encoding"):
        read_csv_text(CLEAN_CSV.replace("a", "цемент"), "cp1251", inputs=["цемент", "b"])


def test_blank_inputs_are_filled_only_if_inferred_or_configured():
    one_blank_csv = CLEAN_CSV.replace("M1,1,10.5,4.1", "M9,,,4.1")
    assert get_excluded_lines(read_csv_text(one_blank_csv)) == {3: '"a" is blank'}
    assert_expected_rows(read_csv_text(one_blank_csv, options={"blank_inputs": "above"}))
    assert "lines 3, 5, 7" in read_csv_text(SPARSE_INPUTS_CSV).notes[0]
    excluded_lines = get_excluded_lines(read_csv_text(SPARSE_INPUTS_CSV, options={"blank_inputs": "set_aside"}))
    assert list(excluded_lines) == [3, 5, 7]
    zero_filled = read_csv_text(CLEAN_CSV.replace("10.5", "-").replace(",20,", ",,"), options={"blank_inputs": "zero"})
    assert zero_filled.frame["b"].tolist() == [0, 0, 0, 0, 35, 35]


def test_short_row_is_reported():
    assert "line 8" in read_csv_text(CLEAN_CSV + "M4,40,8\n").notes[0]


def test_workbook_with_title_margin_merges_and_text_numbers():
    rows = [[None, *row] for row in ROWS]
    rows[0][3] = "10,5"
    rows[1][3] = 10.5
    header_rows = [[], [None, "Report"], [None, "id", "a", "Mix", None], [None, None, None, "b", "y"]]
    footer_rows = [[None, "Mittelwerte:", 2, 21.8, 5.2]]
    sheets = {"Notes": [["Cast in March"]], "Results": header_rows + rows + footer_rows}
    table = write_and_read_workbook(sheets, ["C3:C4", "D3:E3", "C7:C8"])
    assert_expected_rows(table)
    assert table.lines.numbers.tolist() == [5, 6, 7, 8, 9, 10]
    assert table.source == 'lab.xlsx, sheet "Results"'


def test_multiple_matching_sheets_require_sheet_option():
    sheets = {"Old": [HEADER.strip().split(","), *ROWS[::-1]], "New": [HEADER.strip().split(","), *ROWS]}
    with pytest.raises(DataError, match="each of the sheets Old, New"):
        write_and_read_workbook(sheets)
    with pytest.raises(DataError, match='Did you mean "New"'):
        write_and_read_workbook(sheets, options={"sheet": "Neww"})
    assert_expected_rows(write_and_read_workbook(sheets, options={"sheet": "new"}))


def test_workbook_formula_error_is_rejected():
    with pytest.raises(DataError, match='line 8, column "y": "#DIV/0!"'):
        write_and_read_workbook({"S": [["id", "a", "b", "y"], *ROWS, ["M4", 4, 40, "#DIV/0!"]]})


def test_ods_workbook_is_read():
    def format_cell(value):
        float_attributes = f'office:value-type="float" office:value="{value}"'
        type_attributes = 'office:value-type="string"' if isinstance(value, str) else float_attributes
        return f"<table:table-cell {type_attributes}><text:p>{value}</text:p></table:table-cell>"

    cell_rows = [["id", *"aby"], *ROWS]
    rows = "".join(f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in cell_rows)
    with zipfile.ZipFile("lab.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<office:body><table:table table:name="S">{rows}</table:table></office:body>')
    assert_expected_rows(read_table(build_spec("lab.ods")))


@pytest.mark.parametrize("name", ["lab.xlsx", "lab.xls", "lab.ods"])
def test_corrupt_workbook_is_rejected(name):
    Path(name).write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(DataError, match="cannot read the workbook"):
        read_table(build_spec(name))


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (files, "MAX_BYTES", 20),
        (files, "MAX_COLUMNS", 3),
        (files, "MAX_LINES", 3),
        (files, "MAX_LINE_LENGTH", 9),
        (sheet, "MAX_ROWS", 5),
        (sheet, "MAX_CELLS", 20),
    ],
)
def test_size_limits_are_enforced(monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(DataError, match="at most"):
        read_csv_text(CLEAN_CSV)


def test_workbook_size_limit_uses_uncompressed_size(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 50_000)
    with pytest.raises(DataError, match="once unpacked"):
        write_and_read_workbook({"S": [["id", "a", "b", "y"], *ROWS * 200]})


def test_distant_cell_is_rejected_before_grid_allocation():
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["CU999999"] = "a"
    workbook.save("lab.xlsx")
    with pytest.raises(DataError, match="line 999,999 and column 99"):
        read_table(build_spec("lab.xlsx"))


def write_sparse_workbook(cell_reference, pattern, replacement):
    """Write lab.xlsx with values in A1 and `cell_reference`, and substitute `pattern` in the worksheet's XML."""
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active[cell_reference] = 1
    workbook.save("source.xlsx")
    with zipfile.ZipFile("source.xlsx") as source, zipfile.ZipFile("lab.xlsx", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if "worksheets/" in name:
                content, substitution_count = re.subn(pattern, replacement, content)
                assert substitution_count
            target.writestr(name, content)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb"(</?)(?=\w)|xmlns(?==)", lambda match: match[1] + b"x:" if match[1] else b"xmlns:x"),
        (rb'<c (r="\w+") (t="n")', rb"<c \2 \1"),
        (rb'r="(\w+)"', rb"r='\1'"),
    ],
    ids=["namespace_prefix", "attribute_order", "single_quotes"],
)
def test_the_size_guard_reads_any_xml_form_of_a_cell(pattern, replacement, monkeypatch):
    write_sparse_workbook("CU999999", pattern, replacement)
    monkeypatch.setattr(files, "CalamineWorkbook", None)  # the guard must raise before calamine allocates the cells
    with pytest.raises(DataError, match="line 999,999 and column 99"):
        read_table(build_spec("lab.xlsx"))


def test_calamine_limits_a_worksheet_that_the_size_guard_does_not_match():
    write_sparse_workbook("XFD1048576", rb'r="XFD', rb'r="xfd')
    with pytest.raises(DataError, match="Cell limit exceeded"):
        read_table(build_spec("lab.xlsx"))


def test_prediction_table_uses_same_parser_and_drops_no_rows():
    columns, path = read_csv_text(CLEAN_CSV).data.columns, Path("new.csv")
    path.write_text("Trials\nB;A\nkg;kg\n10,5;1\n20;2\n")
    assert read_query_inputs(path, columns, DataSpec()).tolist() == [[1, 10.5], [2, 20]]
    path.write_text("id,a,b\nN1,1,2\nN2,,\nN3,3,4\n")
    with pytest.raises(DataError, match="line 3: this is not a mix"):
        read_query_inputs(path, columns, DataSpec())


def collect_warnings(frame, **spec):
    loaded_spec, table = load_spec_and_table(frame, **spec)
    return " ".join(describe_table(loaded_spec.spec, table, build_table_folds(loaded_spec, table)).warnings)


def test_target_leakage_is_reported():
    frame = make_synthetic_table(20)
    frame = frame.assign(avg=frame.groupby("a")["y"].transform("mean"), load=frame["y"] * 7.85)
    warnings = collect_warnings(frame, inputs=["a", "b", "avg", "load"])
    assert [name for name in ("a", "b", "avg", "load") if f'"{name}" seems to give' in warnings] == ["avg", "load"]


def test_categories_differing_in_punctuation_are_reported():
    frame = pd.DataFrame({"a": ["River", "River.", "CEM 4.25", "CEM 42.5"], "b": range(4), "y": range(4)})
    warnings = collect_warnings(frame, inputs={"a": {"categorical": True}, "b": {}}, outputs=["y"])
    assert warnings.count("has both") == 1
    assert 'both "River" and "River."' in warnings
