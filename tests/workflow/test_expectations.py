import re

import pytest

from matdesign import Experiment, SpecError
from tests.support import make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")

SPEC = {
    "inputs": ["a", "b"],
    "outputs": ["y", "z"],
    "models": {"kriging": {"type": "kriging"}, "v1.5": {"type": "polynomial", "select": {"keep": 1}}},
    "evaluate": {"folds": 4, "protocol": "paper"},
    "optimize": {
        "require": ["z >= 10"],
        "axes": ["a", "b"],
        "grid": 21,
        "posterior": {"draws": 1000},
        "compare": {"low": {"a": 0.5, "b": 150}, "28": {"a": 0.5, "b": 250}},
    },
    "explain": {"folds": 1, "rows": 10},
}


@pytest.fixture(scope="module")
def make_experiment(tmp_path_factory, blank_figures):
    """Return a factory of experiments with given `expect` lines. In the table, z = b / 20 and y is nonlinear in a."""
    out = tmp_path_factory.mktemp("expect")
    return lambda *lines: Experiment(
        SPEC | {"expect": list(lines)}, data=make_synthetic_table(noise=0.1), out=out, jobs=1
    )


def test_minus_and_divided_by_compare_two_scores(make_experiment):
    metrics = make_experiment().evaluate().set_index(["model", "output", "protocol"])
    difference, ratio = make_experiment(
        {"metric": "r2", "output": "y", "minus": {"model": "linear"}, "min": 0},
        {"metric": "rmse", "output": "z", "model": "v1.5", "divided_by": {"protocol": "paper"}, "max": 0},
    ).expectations()
    assert difference.value == pytest.approx(metrics.r2["kriging", "y", "honest"] - metrics.r2["linear", "y", "honest"])
    assert ratio.value == pytest.approx(metrics.rmse["v1.5", "z", "honest"] / metrics.rmse["v1.5", "z", "paper"])
    assert difference.miss is None
    assert "rmse of v1.5 on z by the honest protocol divided by that by the paper protocol" in ratio.message


def test_line_expands_over_models_outputs_and_baselines(make_experiment):
    line = {"metric": "r2", "model": ["kriging", "mean"], "minus": {"model": ["linear", "v1.5"]}, "min": -0.05}
    outcomes = make_experiment(line | {"claim": "It is as good."}).expectations()
    assert [outcome.miss is None for outcome in outcomes] == [True] * 4 + [False] * 4
    assert outcomes[-1].message.endswith("below the minimum -0.05. The claim: It is as good.")


PASSING_LINES = [
    {"result": "data.mixes", "equals": 20},
    {"result": "data.mixes", "equals": "21", "tolerance": "1"},
    {"result": "optimize.qualifies", "equals": "true"},
    {"result": "enrich.chains.default.rows.measured", "equals": 40},
    {"result": "krige.parameters.z.replicated", "equals": True},
    {"result": "train.choices.v1.5.inputs.z", "equals": ["b"]},
    {"result": "train.equations.size", "model": "v1.5", "min": 3, "max": 30},
    {"result": "evaluate.paper.r2", "output": "z", "where": {"scored_on": "training rows"}, "min": 0.99},
    {"result": "evaluate.stability.r2_sd", "output": "z", "model": "kriging", "max": 0.01},
    {"result": "optimize.qualifies", "equals": True},
    {"result": "optimize.requirements.z >= 10", "min": 0.9},
    {"result": "optimize.boundary.expected.lower.coefficients.0", "min": 190, "max": 210},
    {"result": "optimize.boundary.expected", "at": 0.5, "equals": [200, 290], "tolerance": 10},
    {"result": "optimize.posterior.low", "where": {"input": "b"}, "min": 200, "tolerance": 5},
    {"result": "optimize.compare.predicted", "output": "z", "where": {"mix": 28}, "equals": 12.5, "tolerance": 0.2},
    {"result": "optimize.compare.predicted", "output": "z", "order": {"mix": ["28", "low"]}},
    {"result": "explain.importance.shap", "output": "z", "order": {"input": ["b", "rest"]}},
    {"metric": "rmse", "order": {"model": ["mean", ["linear", "kriging"]]}},
    {"metric": "r2", "output": "z", "min": 1.01, "tolerance": 0.02},
]
FAILING_LINES = [
    (
        {"result": "data.mixes", "equals": 22, "tolerance": 1},
        "data.mixes is 20, which is 2 from 22, with a tolerance of 1",
    ),
    ({"result": "optimize.qualifies", "equals": False}, "is true, and not false"),
    ({"result": "train.choices.v1.5.inputs.z", "equals": ["b", "a"]}, "is [b], and not [b, a]"),
    ({"result": "train.choices.kriging.inputs.z", "equals": ["b"]}, "could not be computed"),
    ({"result": "train.choices.kriging.parameters", "min": 1}, "could not be computed"),
    ({"result": "train.equations.size", "model": ["v1.5", "kriging"], "max": 99}, "of kriging could not be computed"),
    ({"result": "optimize.verdict", "min": 1}, "and not a number"),
    ({"result": "optimize.boundary.expected", "at": 7, "min": 0}, "at 7 could not be computed"),
    ({"result": "optimize.boundary.expected", "at": 0.5, "max": 250}, "above the maximum 250"),
    ({"result": "explain.importance.shap", "output": "z", "order": {"input": ["a", "rest"]}}, "on z puts b ("),
    ({"result": "explain.importance.shap", "output": "z", "order": {"input": ["b", "c"]}}, "not be computed for c"),
    ({"result": "train.equations.size", "model": "kriging", "order": {"output": ["y", "rest"]}}, "not be computed"),
    ({"metric": "r2", "output": "y", "minus": {"model": "kriging_unenriched"}, "min": -9}, "could not be computed"),
    ({"metric": "r2", "output": "y", "protocol": "split", "min": -9}, "could not be computed"),
]


def test_result_paths_resolve_for_every_stage(make_experiment):
    outcomes = make_experiment(*PASSING_LINES, *(line for line, _ in FAILING_LINES)).expectations()
    assert {outcome.line for outcome in outcomes} == set(range(1, len(PASSING_LINES) + len(FAILING_LINES) + 1))
    failures = [outcome for outcome in outcomes if outcome.miss]
    assert [outcome.line - len(PASSING_LINES) for outcome in failures] == list(range(1, len(FAILING_LINES) + 1))
    for outcome, (_, fragment) in zip(failures, FAILING_LINES, strict=True):
        assert fragment in outcome.message


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ({"min": 1}, "give either a metric"),
        ({"metric": "r2"}, "give min, max or both"),
        ({"metric": "r2", "min": 0, "equals": 1}, "or else equals"),
        ({"result": "optimise.probability", "min": 0}, 'Did you mean "optimize"?'),
        ({"result": "optimize.boundary.expected.xrange", "min": 0}, 'Did you mean "x_range"?'),
        ({"result": "train.choices.kriging.parameter", "min": 0}, 'Did you mean "parameters"?'),
        ({"result": "optimize.posterior", "min": 0}, "has several parts"),
        ({"result": "optimize.requirements", "min": 0}, "has a part for each name"),
        ({"result": "optimize.probability", "at": 3, "min": 0}, "`at` is for optimize.boundary"),
        ({"result": "optimize.posterior.mean", "where": {"inptu": "a"}, "min": 0}, 'Did you mean "input"?'),
        ({"result": "optimize.probability", "output": "y", "min": 0}, 'has no "output" to choose by'),
        ({"metric": "r2", "minus": {"model": "krigin"}, "min": 0}, 'Did you mean "kriging"?'),
        ({"metric": "r2", "order": {"model": ["liner", "rest"]}}, 'Did you mean "linear"?'),
        ({"metric": "r2", "minus": {"model": "mean"}, "divided_by": {"model": "mean"}, "min": 0}, "not both"),
        ({"metric": "r2", "order": {"rank": ["best", "worse"]}}, "order takes one of"),
    ],
)
def test_invalid_line_is_rejected_before_fitting(make_experiment, line, fragment):
    with pytest.raises(SpecError, match=f"expect.0.*{re.escape(fragment)}"):
        make_experiment(line)


def test_command_checks_only_lines_of_its_stage(cli, lab_directory):
    lines = "expect=[{result: krige.parameters.y.replicated, equals: false}, {result: data.mixes, equals: 12}]"
    assert cli("train", "lab.yaml", "--set", lines).exit_code == 0
    result = cli("krige", "lab.yaml", "--quiet", "--set", lines)
    actual = (result.exit_code, result.stderr.strip())
    assert actual == (3, "expect: krige.parameters.y.replicated is true, and not false.")
    assert cli("check", "lab.yaml", "--set", "expect=[{result: optimize.probability, min: 1}]").exit_code == 2
