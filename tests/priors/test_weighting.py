"""Tests of the built-in concrete prior on real mixes that are not in its training data."""

import numpy as np
import pandas as pd
import pytest

from matdesign import DataError, Experiment, SpecError, plan
from matdesign.priors.component import PriorFeatures
from matdesign.priors.covariance import MIX_PART
from tests.materials.support import LB_YD3_PER_KG_M3, PSI_PER_MPA, make_lab_spec, make_lab_table
from tests.priors.support import CONCRETE, INPUTS, SPEC, compute_coverage, compute_rmse, split_by_mix, train_with_prior

pytestmark = pytest.mark.usefixtures("blank_figures")

TRAIN_ROWS, HOLDOUT = split_by_mix(8)
MASS_COLUMNS = INPUTS[:-1]


def test_prior_reduces_error_and_keeps_coverage_with_four_mixes(tmp_path):
    rmse_ratios, coverages = [], []
    for seed in range(4):
        train_rows, holdout = split_by_mix(4, seed)
        with_prior, without_prior = (
            train_with_prior(tmp_path / name, train_rows, prior=name)[0] for name in ("concrete", "none")
        )
        rmse_ratios.append(compute_rmse(with_prior, holdout) / compute_rmse(without_prior, holdout))
        coverages.append(compute_coverage(with_prior, holdout))
    assert np.mean(rmse_ratios) < 0.7
    assert 0.75 < np.mean(coverages) < 0.97


def test_fast_mean_matches_full_covariance_mean(tmp_path):
    table = TRAIN_ROWS.assign(heat=np.arange(len(TRAIN_ROWS)) % 3)
    pipeline = train_with_prior(tmp_path, table, inputs=[*INPUTS, "heat"])[0].pipeline
    (conditioned_prior,) = pipeline.ensemble.parts[0].members[0].priors
    features = conditioned_prior.transform.transform_features(HOLDOUT[INPUTS].assign(heat=0.5).to_numpy()[:50, None])
    for component in conditioned_prior.components:
        process, train_points, alphas = component.process, component.train_points, component.to_device(component.alphas)
        query_points = process.build_points(PriorFeatures(*(part[:, 0] for part in features)))
        smooth_parts = process.compute_smooth_parts(query_points, train_points)
        smooth_term = (smooth_parts @ alphas[: MIX_PART - 1, :, None]).sum(0)[:, 0]
        mean_term = process.compute_mean_covariance(query_points, train_points) @ alphas[-1]
        expected = query_points.mean + smooth_term + mean_term
        np.testing.assert_allclose(component.compute_locations(features, None)[:, 0], expected, atol=1e-3)


def to_us_units(table):
    masses = {f"my {name}": table[name] * LB_YD3_PER_KG_M3 for name in MASS_COLUMNS}
    return pd.DataFrame(masses | {"hours": table.age * 24, "f'c": table.strength * PSI_PER_MPA})


def test_matching_by_name_kind_or_column_is_unit_invariant(tmp_path):
    expected = train_with_prior(tmp_path / "si", TRAIN_ROWS)[0].pipeline.ensemble.parts[0].members[0].priors[0]
    expected = expected.predict_mean(HOLDOUT[INPUTS].to_numpy()[:, None])
    inputs = {f"my {name}": {"unit": "lb/yd3"} for name in MASS_COLUMNS} | {"hours": {"role": "age"}}
    by_kind = {"materials": {f"my {name}": {"kind": name} for name in MASS_COLUMNS}, "prior": None}
    columns = {name: f"`my {name}` / {LB_YD3_PER_KG_M3}" for name in MASS_COLUMNS} | {"strength": "f'c"}
    for index, overrides in enumerate((by_kind, {"prior": {"from": "concrete", "columns": columns}})):
        us_spec = {"inputs": inputs, "outputs": {"f'c": {"unit": "psi"}}} | overrides
        pipeline = train_with_prior(tmp_path / str(index), to_us_units(TRAIN_ROWS), **us_spec)[0].pipeline
        features = pipeline.columns.compute_features(to_us_units(HOLDOUT).to_numpy()[:, None, :-1])
        actual = pipeline.ensemble.parts[0].members[0].priors[0].predict_mean(features)
        np.testing.assert_allclose(actual / PSI_PER_MPA, expected, rtol=1e-4)


def test_missing_binder_is_zero_and_missing_aggregate_is_unknown():
    inputs = ["cement", "fly_ash", "water", "heat"]
    summary = Experiment(SPEC | {"inputs": inputs}, data=TRAIN_ROWS.assign(heat=TRAIN_ROWS.age)).check()["prior"]
    assert [summary["inputs"][name] for name in ("slag", "coarse", "recycled_coarse", "age")] == ["0", None, None, "28"]
    assert summary["learned_here"] == ["heat"]


@pytest.mark.parametrize(
    ("overrides", "has_prior"),
    [
        ({}, True),
        ({"prior": "none"}, False),
        ({"models": {"m": {"type": "forest"}}}, False),
        ({"outputs": {"slump": {"column": "strength"}}, "prior": "none"}, False),
        ({"outputs": {"tensile_strength": {"column": "tensile"}}}, False),
        ({"materials": {"cement": {"kind": "cement"}, "water": {"kind": "water"}, "stone": {"kind": "coarse"}}}, False),
    ],
)
def test_concrete_materials_enable_default_prior(overrides, has_prior):
    table = make_lab_table().assign(tensile=lambda df: df.strength / 10)
    assert ("prior" in Experiment(make_lab_spec(**overrides), data=table).check()) == has_prior


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"prior": "concret"}, 'Did you mean "concrete"'),
        ({"prior": "pervious"}, "no input is one of its"),
        ({"prior": {"from": "concrete", "columns": {"sand": "fine"}}}, "the prior has no such column"),
        ({"prior": {"from": "concrete", "columns": {"fine": "snad"}}}, '"snad" is not'),
        ({"prior": {"from": "concrete", "columns": {"strength": "fine"}}}, "name one of strength"),
        ({"outputs": {"strength": {"unit": "kN"}}}, "is in kN, and the prior has it in MPa"),
        ({"models": {"m": {"type": "forest"}}}, "only a model of the type auto"),
    ],
)
def test_unusable_prior_is_rejected(overrides, message):
    with pytest.raises(SpecError, match=message):
        Experiment(SPEC | overrides, data=TRAIN_ROWS)


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda df: df.assign(strength=df.strength * PSI_PER_MPA), "far above"),
        (lambda df: df.assign(strength=df.strength / 6.9), "far below"),
        (lambda df: df.assign(**(df[MASS_COLUMNS] * LB_YD3_PER_KG_M3)), "far outside the prior's range"),
        (lambda df: df.assign(fly_ash=df.fly_ash + df.cement, cement=0), "cement is far outside"),
        (lambda df: df.assign(strength=90 - df.strength), "do not follow"),
    ],
)
def test_conflicting_prior_is_downweighted_and_reported(cli, tmp_path, corrupt_table, message):
    train_rows, holdout = map(corrupt_table, split_by_mix(16))
    with_prior, prior_summary = train_with_prior(tmp_path / "a", train_rows)
    assert prior_summary["weight"] < 0.1
    assert message in " ".join(prior_summary["misfits"])
    without_prior = train_with_prior(tmp_path / "b", train_rows, prior="none")[0]
    assert compute_rmse(with_prior, holdout) < 1.05 * compute_rmse(without_prior, holdout)


def test_evaluate_compares_scores_with_and_without_prior(cli, tmp_path):
    TRAIN_ROWS.to_csv(tmp_path / "lab.csv", index=False)
    (tmp_path / "lab.yaml").write_text(f"data: lab.csv\ninputs: {INPUTS}\noutputs: [strength]\nprior: concrete\n")
    assert "giving the prior to auto helped" in cli("evaluate", tmp_path / "lab.yaml", "--out", tmp_path / "a").stdout
    metrics = pd.read_csv(tmp_path / "a/evaluate/metrics.csv").set_index("model")
    experiment = Experiment(SPEC | {"prior": "none"}, data=TRAIN_ROWS, out=tmp_path / "b")
    without_prior = experiment.evaluate().set_index("model")
    assert metrics.rmse["auto_without_prior"] == pytest.approx(without_prior.rmse["auto"])
    TRAIN_ROWS.assign(strength=TRAIN_ROWS.strength * PSI_PER_MPA).to_csv(tmp_path / "lab.csv", index=False)
    assert "does not fit" in cli("evaluate", tmp_path / "lab.yaml", "--out", tmp_path / "a", "--quiet").stderr


def test_held_out_result_does_not_affect_its_prediction(tmp_path):
    def compute_cv_predictions(table, name):
        experiment = Experiment(SPEC, data=table, out=tmp_path / name)
        experiment.evaluate()
        return experiment.read("evaluate/predictions.csv").query("model == 'auto'").set_index("row").predicted

    perturbed = TRAIN_ROWS.copy()
    perturbed.iloc[0, -1] *= 1.3
    before, after = compute_cv_predictions(TRAIN_ROWS, "a"), compute_cv_predictions(perturbed, "b")
    assert after[0] == pytest.approx(before[0])
    assert not np.allclose(after, before)


def test_inputs_absent_from_prior_are_learned(tmp_path):
    rng = np.random.default_rng(0)
    train_rows, holdout = (
        part.assign(fibres=part.cement.map({value: rng.uniform(0, 2) for value in part.cement.unique()}))
        .assign(cured=lambda df: np.where(df.water.round() % 2, "steam", "air"))
        .assign(strength=lambda df: df.strength + 8 * df.fibres + 10 * (df.cured == "steam"))
        for part in split_by_mix(24)
    )
    inputs = {name: {} for name in [*INPUTS, "fibres"]} | {"cured": {"categorical": True}}
    with_prior, without_prior = (
        train_with_prior(tmp_path / name, train_rows, inputs=inputs, prior=name)[0] for name in ("concrete", "none")
    )

    def compute_effect(model, name, low, high):
        first, second = (model.predict(holdout.assign(**{name: value})).strength_predicted for value in (low, high))
        return (second - first).mean()

    for contrast in (("fibres", 0, 2), ("cured", "air", "steam")):
        assert compute_effect(with_prior, *contrast) > 0.75 * compute_effect(without_prior, *contrast) > 2
    assert compute_rmse(with_prior, holdout) < compute_rmse(without_prior, holdout)


def test_source_table_informs_model_but_is_not_scored(tmp_path):
    source_table, holdout = split_by_mix(80, seed=1, table=HOLDOUT)
    source_table.assign(strength=1.2 * source_table.strength).to_csv(tmp_path / "last.csv", index=False)
    outputs = {"strength": {}, "other": {}}  # the source table has no "other" column
    train_rows = TRAIN_ROWS.assign(other=TRAIN_ROWS.water)
    spec = SPEC | {"prior": {"from": str(tmp_path / "last.csv")}, "outputs": outputs, "evaluate": {"folds": 4}}
    experiment = Experiment(spec, data=train_rows, out=tmp_path / "a")
    model = experiment.train()
    without_prior = train_with_prior(tmp_path / "b", TRAIN_ROWS, prior="none")[0]
    assert compute_rmse(model, holdout) < 0.75 * compute_rmse(without_prior, holdout)
    assert abs((model.predict(holdout).strength_predicted / holdout.strength).median() - 1) < 0.1
    assert set(experiment.evaluate().n) == {len(TRAIN_ROWS)}
    assert model.predict(source_table).extrapolated.mean() > 0.5
    with pytest.raises(SpecError, match="it was learned from"):
        Experiment(spec, data=source_table.assign(strength=1.2 * source_table.strength, other=source_table.water))


MULTI_AGE_ROWS = CONCRETE.groupby(MASS_COLUMNS).filter(lambda mix: {7, 28} <= set(mix.age))


def test_forecast_from_early_results_is_never_supported(tmp_path):
    train_rows, _ = split_by_mix(40, table=MULTI_AGE_ROWS)
    early_rows, late_rows = train_rows[train_rows.age == 7], train_rows[train_rows.age == 28]
    model, prior_summary = train_with_prior(tmp_path, early_rows)
    assert prior_summary["forecasts"]
    paired = early_rows.merge(late_rows, on=MASS_COLUMNS)
    assert compute_rmse(model, late_rows) < np.sqrt(np.square(paired.strength_x / 0.65 - paired.strength_y).mean())
    assert compute_coverage(model, late_rows) > 0.8
    assert model.predict(late_rows).extrapolated.all()
    goal = {"require": "strength >= 25", "minimize": "cement"}
    summary = Experiment(SPEC | {"optimize": goal}, data=early_rows, out=tmp_path).summary("optimize")
    actual = (summary["settings"][-1]["value"], summary["qualifies"], summary["verdict"])
    assert actual == (28, True, "trial batch first")


def test_single_age_table_uses_full_prior_age_effect(tmp_path):
    train_rows, _ = split_by_mix(30, table=CONCRETE[CONCRETE.age == 28])
    model, prior_summary = train_with_prior(tmp_path, train_rows)
    ratio = model.predict(train_rows.assign(age=7)).strength_predicted / model.predict(train_rows).strength_predicted
    assert prior_summary["weight"] < 0.9
    assert 0.55 < ratio.median() < 0.8


@pytest.mark.parametrize("n_mixes", [0, 2])
def test_prior_only_model_has_wide_intervals_and_rejects_evaluate(tmp_path, n_mixes):
    train_rows, holdout = split_by_mix(n_mixes)
    table = pd.concat([train_rows, holdout[:5].assign(strength=np.nan)]).assign(slump=np.nan)
    experiment = Experiment(SPEC | {"outputs": ["strength", "slump"]}, data=table, out=tmp_path)
    model = experiment.train()
    predictions = model.predict(holdout)
    assert predictions.extrapolated.all()
    assert "slump_predicted" not in predictions
    assert 0.8 < compute_coverage(model, holdout) < 0.995
    assert compute_rmse(model, holdout) < 0.8 * holdout.strength.std()
    with pytest.raises(DataError, match="Until there are 3"):
        experiment.evaluate()
    with pytest.raises(DataError):
        Experiment(SPEC | {"prior": "none"}, data=table)


def test_plan_with_prior_targets_feasible_region(tmp_path):
    inputs = {"cement": {"range": [150, 500]}, "water": {"range": [150, 220]}}
    spec = SPEC | {"inputs": inputs, "optimize": {"require": "strength >= 40"}}
    prior_plan, default_plan = plan(spec), plan(spec | {"prior": "none"})
    assert (prior_plan.water / prior_plan.cement).max() < 0.6 < 1 < (default_plan.water / default_plan.cement).max()
    assert "By the prior concrete" in " ".join(prior_plan.attrs["notes"])
    assert Experiment(spec, out=tmp_path).train().predict(prior_plan).strength_predicted.min() > 39
    min_cement_plan = plan(spec, overrides={"optimize.minimize": "cement"})
    assert min_cement_plan.cement.max() < prior_plan.cement.max() - 30
    assert "come nearest" in " ".join(plan(spec, overrides={"optimize.require": "strength >= 140"}).attrs["notes"])


def test_evaluation_table_overlapping_prior_is_rejected(tmp_path):
    HOLDOUT[:60].to_csv(tmp_path / "last.csv", index=False)
    HOLDOUT[:6].to_csv(tmp_path / "test.csv", index=False)
    spec = SPEC | {"prior": str(tmp_path / "last.csv"), "evaluate": {"test": str(tmp_path / "test.csv")}}
    with pytest.raises(SpecError, match="6 results of this table or its test table"):
        Experiment(spec, data=TRAIN_ROWS)


@pytest.mark.parametrize("n_late", [1, 3])
def test_few_late_results_still_count_as_forecast(tmp_path, n_late):
    train_rows, _ = split_by_mix(8, table=MULTI_AGE_ROWS)
    table = pd.concat([train_rows[train_rows.age == 7], train_rows[train_rows.age == 28][:n_late]])
    spec = SPEC | {"optimize": {"require": "strength >= 25"}}
    summary = Experiment(spec, data=table, out=tmp_path).summary("optimize")
    assert (summary["settings"][-1]["value"], summary["verdict"]) == (28, "trial batch first")
    assert any("is a forecast from other labs" in warning for warning in summary["doubts"])


def test_source_table_may_have_extra_category(tmp_path):
    split_by_mix(60, seed=1, table=HOLDOUT)[0].assign(lot="old").to_csv(tmp_path / "last.csv", index=False)
    inputs = {name: {} for name in INPUTS} | {"lot": {"categorical": True}}
    train_rows, holdout = TRAIN_ROWS.assign(lot="new"), HOLDOUT.assign(lot="new")
    with_prior = train_with_prior(tmp_path / "a", train_rows, inputs=inputs, prior=str(tmp_path / "last.csv"))[0]
    without_prior = train_with_prior(tmp_path / "b", train_rows, inputs=inputs, prior="none")[0]
    assert compute_rmse(with_prior, holdout) < 0.8 * compute_rmse(without_prior, holdout)


def test_prior_applies_to_log_scale_output(tmp_path):
    log_spec = {"outputs": {"strength": {"scale": "log"}}}
    with_prior, prior_summary = train_with_prior(tmp_path / "a", TRAIN_ROWS, **log_spec)
    assert prior_summary["weight"] > 0.5
    without_prior = train_with_prior(tmp_path / "b", TRAIN_ROWS, **log_spec, prior="none")[0]
    assert compute_rmse(with_prior, HOLDOUT) < 0.9 * compute_rmse(without_prior, HOLDOUT)


def test_prior_only_model_is_used_when_only_slump_is_measured(tmp_path):
    table = TRAIN_ROWS.assign(strength=np.nan, slump=TRAIN_ROWS.water)
    model = Experiment(SPEC | {"outputs": ["strength", "slump"]}, data=table, out=tmp_path).train()
    assert model.predict(TRAIN_ROWS).strength_predicted.between(5, 90).all()
    with pytest.raises(DataError, match='"slump" is measured on 0 mixes'):
        Experiment(SPEC | {"outputs": ["strength", "slump"]}, data=TRAIN_ROWS.assign(slump=np.nan))


def test_common_aliases_match_and_unmatched_material_warns():
    names = {"cement": "OPC", "slag": "Blast Furnace Slag (kg/m3)", "fly_ash": "ground ash"}
    inputs = [names.get(n, n) for n in INPUTS]
    summary = Experiment(SPEC | {"inputs": inputs}, data=TRAIN_ROWS.rename(columns=names)).check()
    assert (summary["prior"]["inputs"]["cement"], summary["prior"]["learned_here"]) == ("OPC", ["ground ash"])
    assert any("knows nothing of ground ash" in warning for warning in summary["warnings"])
