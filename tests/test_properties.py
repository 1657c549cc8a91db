"""Property-based tests. Set MATDESIGN_EXAMPLES=5000 for a longer, randomized search."""

import csv
import io
import os
import re
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import matdesign
from matdesign.config.expressions.evaluate import evaluate_expression
from matdesign.config.expressions.parse import ExpressionError, parse_expression
from matdesign.config.expressions.tree import list_names
from matdesign.config.load import load_spec
from matdesign.config.root import Spec
from matdesign.data.holdout import build_table_folds
from matdesign.data.reading.specimens import read_table
from matdesign.data.screening.summary import describe_table
from matdesign.errors import DataError, SpecError
from tests.support import (
    DEMO_SPEC_PATH,
    fit_test_pipeline,
    get_excluded_lines,
    load_spec_and_table,
    make_synthetic_table,
)

EXAMPLE_COUNT = int(os.environ.get("MATDESIGN_EXAMPLES", 0))


def limit_examples(count):
    options = {"max_examples": EXAMPLE_COUNT * count // 100 or count, "derandomize": not EXAMPLE_COUNT}
    return settings(**options, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def scratch_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def combine_expressions(operands):
    pairs = st.tuples(operands, st.sampled_from("+-*"), operands)
    return st.one_of(
        pairs.map(" ".join), operands.map("({})".format), operands.map("-{}".format), operands.map("abs({})^2".format)
    )


@limit_examples(100)
@given(st.recursive(st.sampled_from(["x", "y", "2", "0.5", "3e-1"]), combine_expressions, max_leaves=8))
def test_arithmetic_agrees_with_python(source):
    expected = eval(source.replace("^", "**"), {"x": 1.5, "y": -0.75})  # noqa: S307
    actual = evaluate_expression(parse_expression(source), {"x": 1.5, "y": -0.75}, np)
    assert actual == pytest.approx(expected, rel=1e-9, abs=1e-9)


TOKENS = [*"xy1()+-*/^,<>=`'\" .", "==", "<=", " and ", " or ", " not ", "min(", "log(", "count(", "1e308", "x(y=7)"]


@limit_examples(100)
@given(st.lists(st.sampled_from(TOKENS) | st.characters(), max_size=14).map("".join))
def test_any_text_is_rejected_or_evaluates(source):
    with suppress(ExpressionError), np.errstate(all="ignore"):
        tree = parse_expression(source)
        assert np.size(evaluate_expression(tree, {str(name): np.ones(1) for name in list_names(tree)}, np)) == 1


@pytest.mark.parametrize("template", ["(x > 1 or x < 2 and x == 1 + 2 * {})", "min(1, x < 1 + 2 * {})", "-{}", "x^{}"])
def test_expression_at_max_depth_evaluates(template):
    source = "a"
    for _ in range(50):
        source = template.replace("x", "a").format(source)
    assert np.isfinite(load_spec_and_table(make_synthetic_table(), derived={"d": source})[1].frame["d"]).all()


KEYS = sorted({key for model in Spec.model_json_schema()["$defs"].values() for key in model.get("properties", ())})
YAML_FRAGMENTS = [
    *KEYS,
    *Spec.model_fields,
    *"[]{},:-#&*!|>?\"'\\\n\t%",
    ": ",
    "\n  ",
    "<<: ",
    "&a ",
    "*a",
    "1e999",
    "\\U7",
]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 2.5, 10**400, "", "x", "strength", "auto", "water_cement > 1", "\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=5,
)


@limit_examples(60)
@given(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 12), st.sampled_from(YAML_FRAGMENTS)), max_size=4))
def test_mutated_spec_loads_or_raises_spec_error(scratch_directory, edits):
    text = DEMO_SPEC_PATH.read_text("utf-8")
    for start, length, fragment in edits:
        text = text[:start] + fragment + text[start + length :]
    (scratch_directory / "lab.yaml").write_text(text, encoding="utf-8")
    try:
        assert load_spec(scratch_directory / "lab.yaml").spec.inputs
    except SpecError as error:
        assert "lab.yaml" in str(error)


@limit_examples(60)
@given(
    st.sampled_from(list(Spec.model_fields)), st.lists(st.sampled_from([*KEYS, "0", "strength"]), max_size=2), VALUES
)
def test_any_override_loads_or_raises_spec_error(section, keys, value):
    try:
        assert load_spec(DEMO_SPEC_PATH, {".".join([section, *keys]): value}).spec.inputs
    except SpecError as error:
        assert "--set" in str(error) or DEMO_SPEC_PATH.name in str(error)


@limit_examples(60)
@given(
    numbers=st.lists(st.integers(-(10**7), 10**7), min_size=8, max_size=8, unique=True),
    header=st.text(st.characters(categories=["L"], max_codepoint=0x9FFF), max_size=6).map("x{}".format),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    title_rows=st.lists(st.sampled_from([[], ["Trial mixes"], ["Date", "2024-03-01"]]), max_size=3),
    unit_rows=st.sampled_from([[], [["", "kg/m³", "MPa"]]]),
    has_grouping=st.booleans(),
)
def test_numbers_round_trip_in_any_csv_dialect(
    scratch_directory,
    numbers,
    header,
    separator,
    decimal,
    encoding,
    line_ending,
    quoting,
    title_rows,
    unit_rows,
    has_grouping,
):
    values = np.reshape(numbers, (4, 2)) / 100
    translation = str.maketrans(".,", ".," if decimal == "." else ",.")
    rows = [
        ["M", *(format(value, ",.2f" if has_grouping else ".2f").translate(translation) for value in row)]
        for row in values
    ]
    rows = [*title_rows, ["id", header, "y"], *unit_rows, *rows, *(["M", str(n * 10**6), str(n)] for n in (1, 2, 3))]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator=line_ending, quoting=quoting).writerows(rows)
    (scratch_directory / "lab.csv").write_bytes(buffer.getvalue().encode(encoding))
    table = read_table(load_spec({"data": scratch_directory / "lab.csv", "inputs": [header], "outputs": ["y"]}))
    assert table.frame[[header, "y"]].to_numpy()[:4].tolist() == values.tolist()


CELLS = ["", " ", "1", "2.5", "3,5", "1e999", "-", "a", "b", "y", "Mean", "SD", "kg", '"', "5%", "<1", "\0", "7", "12"]


@limit_examples(100)
@given(st.lists(st.lists(st.sampled_from(CELLS), max_size=4), max_size=4), st.integers(0, 5))
def test_every_row_is_used_excluded_or_rejected(scratch_directory, random_rows, position):
    lines = ["a,b,y", "1,2,3", "2,4,5", "3,1,8", "4,4,4"]
    lines[position:position] = map(",".join, random_rows)
    (scratch_directory / "lab.csv").write_text("\n".join(lines), encoding="utf-8")
    try:
        table = read_table(load_spec({"data": scratch_directory / "lab.csv", "inputs": ["a", "b"], "outputs": ["y"]}))
    except DataError as error:
        assert "lab.csv" in str(error)
    else:
        body_lines = list(enumerate(lines, start=1))[lines.index("a,b,y") + 1 :]
        nonblank_lines = {number for number, line in body_lines if line.strip(" ,")}
        assert any('"' in line for line in lines) or nonblank_lines <= {
            *table.lines.numbers,
            *get_excluded_lines(table),
        }


@limit_examples(6)
@given(st.sampled_from([1e-12, 1e-3, 145.038, 1e6]), st.sampled_from([1e-12, 0.3048, 1e6]))
def test_results_are_unit_invariant(input_factor, output_factor):
    base_frame = make_synthetic_table(8)
    results = []
    for a, y in ((1, 1), (input_factor, output_factor)):
        frame = base_frame.assign(a=base_frame["a"] * a, y=base_frame["y"] * y)
        loaded_spec, table = load_spec_and_table(frame, outputs=["y"])
        summary = describe_table(loaded_spec.spec, table, build_table_folds(loaded_spec, table))
        predictions = fit_test_pipeline(frame, outputs=["y"]).predict_table(table.data.inputs)
        predicted = predictions[["y_predicted", "y_lower", "y_upper"]] / y
        warnings = [re.sub(r"\d[-+.\de]*", "", warning) for warning in summary.warnings]  # strip the numbers
        results.append((table.data.mix.tolist(), warnings, predicted))
    assert results[0][:2] == results[1][:2]
    np.testing.assert_allclose(results[0][2], results[1][2], rtol=1e-3)


@limit_examples(15)
@given(
    bounds=st.lists(st.tuples(st.integers(0, 15), st.integers(40, 70)), min_size=3, max_size=5),
    step=st.sampled_from(["0.1", "0.5", "1"]),
    ratio=st.sampled_from(["0.7", "1", "2.5"]),
    design=st.sampled_from(["space_filling", "d_optimal", "mixture"]),
)
def test_planned_mixes_satisfy_constraints_exactly(bounds, step, ratio, design):
    inputs = {f"p{index}": {"range": list(pair), "step": float(step)} for index, pair in enumerate(bounds)}
    limits = [" + ".join(inputs) + " == 100", *[f"p0 / (p1 + 1) <= {ratio}"] * (design != "mixture")]
    sheet = matdesign.plan({"inputs": inputs, "outputs": ["y"], "constraints": limits, "plan": {"design": design}})
    for row in sheet[list(inputs)].to_numpy().tolist():
        parts = [Fraction(repr(value)) for value in row]
        assert sum(parts) == 100
        assert design == "mixture" or parts[0] <= Fraction(ratio) * (parts[1] + 1)
        for part, (low, high) in zip(parts, bounds, strict=True):
            assert low <= part <= high
            assert part % Fraction(step) == 0
