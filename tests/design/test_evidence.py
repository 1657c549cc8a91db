"""Tests of what "supported" requires: skill at the design point, a blend of tested mixes, and no confounder."""

import itertools

import numpy as np
import pandas as pd
import pytest

from matdesign import Experiment, SpecError, load_model
from matdesign.report.outline import CHAPTER_BUILDERS

pytestmark = pytest.mark.usefixtures("blank_figures")

MIN_BINDER_GOAL = {"require": ["ucs >= 20"], "minimize": "binder", "grid": 9}


def sample_grouts(mix_count=24, seed=0):
    """Return random grouts, with the noise-free strength (9 to 41) in `ucs`."""
    rng = np.random.default_rng(seed)
    mixes = pd.DataFrame({"binder": rng.integers(400, 700, mix_count), "water": rng.integers(250, 350, mix_count)})
    return mixes.assign(ucs=20 * mixes["binder"] / mixes["water"] - 14)


def add_noise(table, sd=0.6, seed=1):
    return table.assign(ucs=(table["ucs"] + np.random.default_rng(seed).normal(0, sd, len(table))).round(2))


def cross_join_levels(mixes, **levels):
    return mixes.merge(pd.DataFrame(levels), how="cross")


@pytest.fixture
def build_experiment(tmp_path):
    def build(table, **spec):
        defaults = {"inputs": ["binder", "water"], "outputs": ["ucs"], "evaluate": {"folds": 6}}
        return Experiment(defaults | {"optimize": MIN_BINDER_GOAL} | spec, data=table, out=tmp_path, jobs=1)

    return build


def format_optimize_chapter(experiment):
    blocks = CHAPTER_BUILDERS["optimize"](experiment.get_results("optimize")).blocks
    return " ".join(str(getattr(block, "text", None) or block) for block in blocks)


def test_supported_mix_reports_blend_that_reproduces_it(build_experiment):
    table = add_noise(sample_grouts()).assign(operator=list("AB") * 12)
    experiment = build_experiment(table)
    summary = experiment.summary("optimize")
    (skill,), (blend,) = summary["evidence"]["skills"], summary["evidence"]["blends"]
    assert summary["verdict"] == "supported"
    assert skill["rmse"] < 1 < 5 < skill["baseline_rmse"]
    assert summary["evidence"]["unread_columns"] == ["operator"]
    parts = table.iloc[[part["lines"][0] - 2 for part in blend["parts"]]]
    fractions = np.array([part["fraction"] for part in blend["parts"]])
    np.testing.assert_allclose(fractions @ parts[["binder", "water"]], summary["coded"], atol=0.6)
    assert [part["measured"]["ucs"] for part in blend["parts"]] == parts["ucs"].tolist()
    assert f"% of line {blend['parts'][0]['lines'][0]}, with ucs" in format_optimize_chapter(experiment)


@pytest.mark.parametrize(("design_age", "verdict"), [(7, "supported"), (28, "not enough data")])
def test_skill_is_evaluated_at_design_age(build_experiment, design_age, verdict):
    """Strength depends on the mix at 7 days, and is pure noise at 28 days."""
    table = cross_join_levels(sample_grouts(), age=[7, 28])
    table["ucs"] = table["ucs"].where(table["age"] == 7, np.random.default_rng(3).normal(50, 2, len(table)))
    optimize = MIN_BINDER_GOAL | {"fixed": {"age": design_age}}
    experiment = build_experiment(add_noise(table), inputs=["binder", "water", "age"], optimize=optimize)
    assert experiment.summary("optimize")["verdict"] == verdict
    predicted = experiment.train().predict(pd.DataFrame({"binder": 600, "water": 300, "age": [7, 28]}))
    assert predicted["probability"].isna().tolist() == [False, True]


@pytest.mark.parametrize("ages", [[1, 7, 28], np.arange(2, 100, 0.9)], ids=["few ages", "many ages"])
def test_age_effect_alone_does_not_count_as_skill(build_experiment, ages):
    row_ages = np.random.default_rng(0).permutation(np.resize(ages, 72))
    table = sample_grouts().loc[np.repeat(range(24), 3)].assign(age=row_ages)
    table = add_noise(table.assign(ucs=10 * np.log(1 + table["age"])), sd=1)
    scores = build_experiment(table, inputs=["binder", "water", "age"]).evaluate().set_index("model")
    assert scores.loc["auto", "r2"] > 0.9
    assert scores.loc["auto", "skill"] == "no better than the mean"


def test_probability_is_omitted_everywhere_without_skill(build_experiment, tmp_path):
    table = sample_grouts().assign(ucs=np.random.default_rng(5).normal(24, 2, 24))
    table.loc[len(table)] = 500, 300, np.nan  # a pending mix
    mix = {"binder": 550, "water": 300}
    experiment = build_experiment(
        table,
        materials={"binder": {"kind": "cement"}, "water": {"kind": "water"}},
        batch={"parts": True},
        prior="none",
        optimize=MIN_BINDER_GOAL | {"next": 2, "current": mix, "compare": {"usual": mix}, "posterior": {"draws": 1000}},
    )
    summary = experiment.summary("optimize")
    assert summary["verdict"] == "not enough data"
    probabilities = [summary["probability"], *summary["requirements"].values(), summary["next"]["probability"]]
    probabilities += [summary["current"]["probability"], summary["progress"]["pending"][0]["probability"]]
    assert probabilities == [None] * 5
    assert not summary["qualifies"]
    for path in (tmp_path / "optimize").glob("*.csv"):
        assert pd.read_csv(path).get("probability", pd.Series()).isna().all(), path.name
    assert not {"window", "box", "ranges", "confidence"} & {p.stem for p in tmp_path.glob("optimize/*")}
    for text in (format_optimize_chapter(experiment), *(path.read_text("utf-8") for path in tmp_path.rglob("*.html"))):
        assert "recommended mix" not in text
        assert "chance of meeting" not in text
        assert "chance that" not in text


def sample_studies(header, names, jitter=8):
    """Return five similar mixes for each study in `names`, with a strength that depends only on the study."""
    rng, study = np.random.default_rng(2), np.repeat(range(len(names)), 5)
    table = sample_grouts(len(names), seed=4).loc[study].reset_index(drop=True)
    table[["binder", "water"]] += rng.integers(-jitter, jitter + 1, (len(table), 2))
    return add_noise(table.assign(ucs=rng.uniform(15, 40, len(names))[study], **{header: np.array(names)[study]}))


@pytest.mark.parametrize(
    ("header", "names"),
    [("Ref. no", range(1, 9)), ("origin of data", [f"{name} et al." for name in "ABCDEFGH"])],
)
def test_study_column_is_used_as_holdout_group(build_experiment, header, names):
    experiment = build_experiment(sample_studies(header, list(names)))
    assert experiment.spec.group == header
    assert experiment.summary("optimize")["evidence"]["skills"][0]["skill"] != "better than the mean"
    assert build_experiment(sample_studies(header, list(names)), data={"ignore": header}).spec.group is None


@pytest.mark.parametrize(("jitter", "phrase"), [(8, "explains"), (3, "alone predicts ucs as well")])
def test_unnamed_group_column_triggers_warning(build_experiment, jitter, phrase):
    """With a small `jitter`, the inputs identify the study, so the label explains none of the residuals."""
    (warning,) = build_experiment(sample_studies("set", list("ABCDEF"), jitter)).summary("optimize")["doubts"][:1]
    assert '"set"' in warning
    assert phrase in warning


def test_folds_that_split_studies_trigger_warning(build_experiment):
    table = sample_studies("paper", list("ABCDEFGH")).assign(fold=[*range(5)] * 8)
    summary = build_experiment(table, evaluate={"folds": "fold"}).summary("optimize")
    assert any('"paper" seems to name studies' in warning for warning in summary["doubts"])


CONFOUNDERS = {
    "levels within each mix": lambda rng: np.tile([10, 20, 30], 24),
    "a number for each mix": lambda rng: np.repeat(rng.uniform(10, 30, 24).round(1), 3),
    "a category": lambda rng: np.repeat(rng.choice(["north", "south"], 24), 3),
    "a date": lambda rng: np.repeat(pd.date_range("2026-01-01", periods=24, freq="5D").astype(str), 3),
}


@pytest.mark.parametrize("confounder", CONFOUNDERS)
def test_unused_column_that_explains_residuals_is_reported(build_experiment, confounder):
    rng = np.random.default_rng(6)
    table = (
        sample_grouts().loc[np.repeat(range(24), 3)].assign(K=CONFOUNDERS[confounder](rng), hall=rng.integers(1, 4, 72))
    )
    ranks = table["K"].rank()
    table = add_noise(table.assign(ucs=table["ucs"] + 2 * (ranks - ranks.mean()) / ranks.std()))
    summary = build_experiment(table).summary("optimize")
    assert summary["verdict"] == "trial batch first"
    assert [warning.split('"')[1] for warning in summary["doubts"] if "does not read" in warning] == ["K"]
    assert summary["evidence"]["unread_columns"] == ["hall"]


def test_other_outputs_and_derived_columns_are_not_confounders(build_experiment):
    table = add_noise(sample_grouts(40), sd=3)
    extra_columns = {"Flexural (MPa)": table["ucs"] ** 0.5, "w/b": table["water"] / table["binder"], "X": table["ucs"]}
    table = table.assign(**extra_columns)
    assert [effect["column"] for effect in build_experiment(table).summary("evaluate")["unread_effects"]] == ["X"]
    assert "unread_effects" not in build_experiment(table, data={"ignore": "X"}).summary("evaluate")


@pytest.mark.parametrize(("offset_sd", "verdict"), [(0, "supported"), (1.5, "trial batch first")])
def test_study_offsets_downgrade_verdict_despite_skill(build_experiment, offset_sd, verdict):
    table = sample_grouts(40).assign(study=np.arange(40) % 8)
    table["ucs"] += np.random.default_rng(0).normal(0, offset_sd, 8)[table["study"]]
    summary = build_experiment(add_noise(table)).summary("optimize")
    assert summary["evidence"]["skills"][0]["skill"] == "better than the mean"
    assert summary["verdict"] == verdict


def test_drift_below_shift_threshold_triggers_warning(build_experiment):
    table = sample_grouts(60).assign(week=np.arange(60) // 3)
    table = add_noise(table.assign(ucs=table["ucs"] - 0.08 * table["week"]), sd=1)
    summary = build_experiment(table, data={"round": "week"}, models={"m": {"type": "linear"}}).summary("optimize")
    assert "allowed_for" not in summary["rounds"]
    assert any("the results drift" in warning for warning in summary["doubts"])


def sample_exposures(header):
    table = cross_join_levels(sample_grouts(12), **{header: [0, 30, 60, 90]})
    return add_noise(table.assign(ucs=table["ucs"] * (1 - table[header] / 300)), sd=0.3)


@pytest.mark.parametrize("header", ["F-T cycles", "exposure_time", "confining pressure"])
def test_condition_input_adds_no_mixes_and_must_be_fixed(build_experiment, header):
    table, inputs = sample_exposures(header), ["binder", "water", header]
    assert build_experiment(table, inputs=inputs, optimize=None).check()["mixes"] == 12
    with pytest.raises(SpecError, match=f'give a value for "{header}". It is a test condition'):
        build_experiment(table, inputs=inputs).optimize()
    set_role_inputs = dict.fromkeys(inputs) | {header: {"role": "set"}}
    assert build_experiment(table, inputs=set_role_inputs).check()["mixes"] == 48


def test_design_is_evaluated_at_its_test_conditions(build_experiment):
    table = sample_exposures("n")
    inputs = {"binder": {}, "water": {}, "n": {"role": "condition"}}
    optimize = MIN_BINDER_GOAL | {"require": ["ucs >= 15", "ucs(n=0) >= 24"], "fixed": {"n": 90}, "next": 1}
    experiment = build_experiment(table, inputs=inputs, optimize=optimize)
    summary = experiment.summary("optimize")
    binder, water, n = summary["coded"]
    assert (summary["verdict"], n) == ("supported", 90)
    assert 24 < 20 * binder / water - 14 < 27
    assert [skill["at"] for skill in summary["evidence"]["skills"]] == [{"n": "90"}, {"n": "0"}]
    (best_tested,) = summary["best_tested"]
    results = table[table["binder"] == best_tested["settings"]["binder"]].set_index("n")["ucs"]
    assert best_tested["specimens"] == {"ucs": [results[90]], "ucs(n=0)": [results[0]]}
    assert experiment.read("optimize/next.csv")["n"].tolist() == [0, 90]


def test_crossed_input_warns_of_test_condition_unless_factorial(build_experiment):
    def list_warnings(table):
        return " ".join(build_experiment(table, inputs=["binder", "water", "n"]).check()["warnings"])

    assert '"n" may be a test condition' in list_warnings(sample_exposures("n"))
    levels = itertools.product([400, 500, 600], [250, 300, 350], [1, 2, 3])
    factorial = pd.DataFrame(levels, columns=["binder", "water", "n"])
    assert "test condition" not in list_warnings(factorial.assign(ucs=range(27)))


def sample_percentages():
    """Return three percentages that total 94 to 100. Each adds strength, so the optimizer tends to exceed the total."""
    rng = np.random.default_rng(7)
    percentages = rng.dirichlet([4, 4, 4], 30) * rng.uniform(94, 100, (30, 1))
    table = pd.DataFrame(percentages.round(1), columns=["clay", "ash", "slag"])
    return add_noise(table.assign(ucs=table @ [0.2, 0.3, 0.4]), sd=0.2)


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
def test_search_preserves_approximate_total(build_experiment, tmp_path, goal):
    table, inputs = sample_percentages(), ["clay", "ash", "slag"]
    mixes = build_experiment(table, inputs=inputs, optimize={goal: "ucs"}).optimize()
    assert mixes[inputs].sum(axis=1).between(93.8, 100.2).all()
    queries = pd.DataFrame({"clay": [32, 37, 28], "ash": [32, 37, 28], "slag": [33, 37, 29]})
    assert load_model(tmp_path).predict(queries)["extrapolated"].tolist() == [False, True, True]


def test_constraints_outside_hull_give_unsupported_mix(build_experiment):
    spec = {"inputs": ["clay", "ash", "slag"], "constraints": ["clay + ash + slag >= 110"]}
    summary = build_experiment(sample_percentages(), optimize={"maximize": "ucs"}, **spec).summary("optimize")
    assert "It lies outside what has been tested." in summary["doubts"]
    assert summary["evidence"]["blends"][0]["distance"] > 0.05


def test_dose_range_is_limited_per_category(build_experiment, tmp_path):
    doses = {"lime": np.linspace(2, 6, 9), "cement": np.linspace(5, 15, 9)}
    table = pd.DataFrame([(kind, dose) for kind in doses for dose in doses[kind]], columns=["kind", "dose"])
    table = add_noise(table.assign(ucs=table["dose"] * table["kind"].map({"lime": 2, "cement": 1})), sd=0.1)
    inputs = {"kind": {"categorical": True}, "dose": {}}
    best = build_experiment(table, inputs=inputs, optimize={"maximize": "ucs"}).optimize()
    assert best.loc[0, ["kind", "dose"]].tolist() == ["cement", 15]
    queries = pd.DataFrame({"kind": "lime", "dose": [5.8, 6.8]})
    assert load_model(tmp_path).predict(queries)["extrapolated"].tolist() == [False, True]


def test_untested_category_combination_requires_extrapolate(build_experiment):
    levels = itertools.product(["opc", "ppc"], ["river", "crushed"], [400, 450, 500, 550, 600])
    table = pd.DataFrame(levels, columns=["cement", "sand", "binder"])
    table["ucs"] = table["binder"] / 20 + 5 * (table["cement"] == "opc") + 3 * (table["sand"] == "crushed")
    table = add_noise(table.query("not (cement == 'opc' and sand == 'crushed')"), sd=0.1)
    inputs = {"cement": {"categorical": True}, "sand": {"categorical": True}, "binder": {}}
    experiment = build_experiment(table, inputs=inputs, optimize={"maximize": "ucs"})
    assert experiment.optimize().loc[0, ["cement", "sand"]].tolist() == ["opc", "river"]
    optimize = {"maximize": "ucs", "fixed": {"cement": "opc", "sand": "crushed"}, "extrapolate": "sand"}
    assert build_experiment(table, inputs=inputs, optimize=optimize).summary("optimize")["verdict"] != "supported"


@pytest.mark.parametrize("soils", [[(31, 12.4), (55, 30.1), (78.5, 49.3)], [(31.7, 12.4), (78.5, 49.3)]])
@pytest.mark.parametrize("index", [0, -1])
def test_inferred_relations_do_not_exclude_tested_soil(build_experiment, soils, index):
    table = pd.DataFrame(soils, columns=["ll", "pi"]).merge(pd.DataFrame({"binder": range(3, 13)}), how="cross")
    table = add_noise(table.assign(ucs=table["binder"] * (4 - table["ll"] / 50)), sd=0.3)
    optimize = MIN_BINDER_GOAL | {"require": ["ucs >= 21.5"], "fixed": {"ll": soils[index][0]}, "next": 1}
    summary = build_experiment(table, inputs=["ll", "pi", "binder"], optimize=optimize).summary("optimize")
    assert summary["verdict"] == "supported"
    assert summary["coded"][:2] == pytest.approx(soils[index], abs=0.11)


@pytest.mark.parametrize(("drift", "expects_warning"), [(-5, True), (5, False)])
def test_row_order_trend_warns_only_toward_limit(build_experiment, drift, expects_warning):
    table = add_noise(sample_grouts(40))
    table["ucs"] += np.linspace(0, drift, len(table))
    warnings = build_experiment(table).summary("optimize")["doubts"]
    assert any("results fall down the table" in warning for warning in warnings) == expects_warning
    assert not any("rise down" in warning for warning in warnings)


def test_margin_not_confirmed_by_blend_triggers_warning(build_experiment):
    # No mix was tested at the peak, so only the polynomial model predicts it.
    table = cross_join_levels(pd.DataFrame({"binder": [400, 500, 600, 700]}), water=[250, 280, 310, 350])
    table = add_noise(table.assign(ucs=60 - ((table["binder"] - 550) / 25) ** 2 + (300 - table["water"]) / 10), sd=0.2)
    models = {"curve": {"type": "polynomial", "degree": 2}}
    goal = {"require": ["ucs >= 58"], "maximize": "water", "fixed": {"binder": 550}, "grid": 9}
    summary = build_experiment(table, models=models, optimize=goal).summary("optimize")
    assert summary["qualifies"]
    assert any("leaves little or no margin on ucs >= 58" in warning for warning in summary["doubts"])
