"""Tests that input-dependent noise is modeled only when the replicates show it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, stats

from matdesign import Experiment, load_model
from matdesign.config.models import AutoSpec
from matdesign.data.holdout import build_group_folds
from matdesign.data.output_types import assign_output_scales, to_model_scale
from matdesign.data.training_set import FitTask
from matdesign.design.requirements import RequirementEvaluator
from matdesign.models.numerics.solvers import RANDOM_EFFECT_DOFS, HypothesisFamily, fit_laplace_posteriors
from matdesign.models.numerics.warp import Warp
from matdesign.pipeline.joint import build_joint_samplers
from matdesign.pipeline.noise import fit_noise_models
from matdesign.pipeline.refitting import iter_fold_pipelines
from matdesign.report.design import build_comparison_blocks
from matdesign.report.models import build_noise_blocks
from matdesign.report.numbers import ColumnUnits
from matdesign.workflow.stages.train import iter_varying_noise
from tests.priors.support import CONCRETE, INPUTS, train_with_prior
from tests.support import CONTEXT, fit_test_pipeline, load_spec_and_table

LOW_NOISE_MIX, HIGH_NOISE_MIX = [0.1, 200.0], [0.9, 200.0]  # the two have equal means
MIX_PAIR = np.array([LOW_NOISE_MIX, HIGH_NOISE_MIX])


def compute_true_sd(a):
    return 0.5 * 6**a


def make_heteroscedastic_table(n_mixes=30, replicates=6, seed=0):
    """Return a table whose means depend only on `b`. The SD of `y` rises sixfold with `a`; that of `z` is constant."""
    rng = np.random.default_rng(seed)
    a, b = np.repeat(rng.uniform([0, 100], [1, 300], (n_mixes, 2)), replicates, axis=0).T
    errors = rng.normal(size=(2, len(a)))
    y = 20 + b / 20 + compute_true_sd(a) * errors[0]
    return pd.DataFrame({"a": a, "b": b, "y": y, "z": 30 + b / 20 + errors[1]})


@cache
def get_fitted_pipeline(model):
    return fit_test_pipeline(make_heteroscedastic_table(), model)


def fit_noise_from_frame(frame, **spec):
    return fit_noise_models(to_model_scale(assign_output_scales(load_spec_and_table(frame, **spec)[1].data)))


def predict_sds(noise_model, points=MIX_PAIR, mean=30.0):
    return np.sqrt(noise_model.predict_variance(points, np.full(len(points), mean)))


def test_variance_regression_matches_scipy_mode_and_evidence():
    rng = np.random.default_rng(0)
    terms, dof = np.column_stack([np.ones(25), rng.uniform(-0.5, 0.5, 25)]), rng.integers(1, 6, 25).astype(float)
    variances, prior_sds = np.exp(terms @ [0.3, 2]) * rng.chisquare(dof) / dof, np.array([5.0, 2.0])
    hypotheses = HypothesisFamily(np.array([[0, 1]]), prior_sds[None], np.ones(1))
    posterior = fit_laplace_posteriors(terms, variances, dof, hypotheses)
    grid = np.stack(np.meshgrid(np.linspace(-2, 2, 41), np.linspace(-3, 7, 41)), axis=-1).reshape(-1, 2)
    for dof_index, dispersion_dof in enumerate(RANDOM_EFFECT_DOFS):

        def compute_log_joint(coefficients, dispersion_dof=dispersion_dof):
            log_densities = stats.f.logpdf(variances, dof, dispersion_dof, scale=np.exp(coefficients @ terms.T))
            log_prior = stats.norm.logpdf(coefficients, scale=prior_sds).sum(-1)
            return (log_densities + np.log(variances)).sum(-1) + log_prior

        mode = optimize.minimize(lambda coefficients: -compute_log_joint(coefficients), np.zeros(2)).x
        np.testing.assert_allclose(posterior.mode[dof_index, 0], mode, atol=0.02)
        evidence = np.exp(compute_log_joint(grid)).sum() * 0.1 * 0.25
        assert posterior.log_evidence[dof_index, 0] == pytest.approx(np.log(evidence), abs=0.05)


@pytest.mark.parametrize("warp_kind", ["identity", "sqrt", "log"])
def test_warped_variance_round_trips(warp_kind):
    medians, variances = np.array([0.5, 3.0, 40.0]), np.array([1.0, 1e-12, 25.0])
    warp = Warp.fit_standardized(warp_kind, medians)
    warped_variance = torch.tensor(warp.to_warped_variance(medians, variances))
    np.testing.assert_allclose(warp.compute_moments(torch.tensor(warp.forward(medians)), warped_variance)[1], variances)


@pytest.mark.parametrize("model", ["msvr", "auto", "kriging"])
def test_noise_model_is_fitted_only_for_heteroscedastic_output(model):
    pipeline = get_fitted_pipeline(model)
    predictions, baseline = (
        variant.predict(MIX_PAIR[:, None]) for variant in (pipeline, replace(pipeline, noise_models=()))
    )
    np.testing.assert_allclose(predictions["y"].compute_specimen_sd()[:, 0], compute_true_sd(MIX_PAIR[:, 0]), rtol=0.2)
    assert torch.equal(predictions["y"].compute_mean(), baseline["y"].compute_mean())
    assert list(pipeline.noise_models_by_name) == ["y"]
    assert torch.equal(predictions["z"].compute_quantiles(), baseline["z"].compute_quantiles())


@pytest.mark.parametrize("model", ["msvr", "auto"])
def test_intervals_cover_low_and_high_noise_mixes(model):
    holdout = make_heteroscedastic_table(400, 1, seed=1)
    _, lower, upper = get_fitted_pipeline(model).predict_intervals(holdout[["a", "b"]].to_numpy())[..., 0]
    is_covered = holdout.y.between(lower, upper)
    assert 0.85 < is_covered[holdout.a < 0.33].mean() < 0.99
    assert 0.85 < is_covered[holdout.a > 0.67].mean() < 0.97


@pytest.mark.parametrize("model", ["msvr", "auto"])
def test_lower_noise_gives_higher_pass_probability(model):
    def assess_requirement(source, basis="specimen"):
        return RequirementEvaluator(get_fitted_pipeline(model), [source], basis).assess(MIX_PAIR)

    low_noise, high_noise = assess_requirement("y >= 28").probability
    assert low_noise > 0.97
    assert high_noise == pytest.approx(stats.norm.cdf(2 / compute_true_sd(0.9)), abs=0.1)
    assessment = assess_requirement("characteristic(y) >= 0")
    offset_from_mean = assessment.means[:, 0] + assessment.gap[:, 0]
    np.testing.assert_allclose(offset_from_mean, 1.645 * compute_true_sd(MIX_PAIR[:, 0]), atol=0.5)
    assert assess_requirement("y >= 27", "mean").probability.min() > 0.97


def test_joint_draws_use_per_mix_noise_given_early_result():
    pipeline = get_fitted_pipeline("auto")
    early_results = replace(pipeline.data.take_rows(np.array([0])), mix=np.array([5]))
    draws = build_joint_samplers(
        pipeline, MIX_PAIR[:, None], ["y"], 4000, np.random.default_rng(0), early_data=early_results
    )["y"]
    within_batch_sd = (draws.sample("specimen") - draws.sample("mean"))[:, 0].std(-1)
    np.testing.assert_allclose(within_batch_sd, compute_true_sd(MIX_PAIR[:, 0]), rtol=0.25)


def test_noise_model_applies_to_model_with_prior(tmp_path):
    mixes = CONCRETE.query("age == 28").drop_duplicates(INPUTS).sample(12, random_state=0)
    table = mixes.loc[mixes.index.repeat(6)].reset_index(drop=True)
    table["strength"] += np.random.default_rng(0).normal(0, np.where(table.slag > 0, 3.0, 0.5))
    model, prior_summary = train_with_prior(tmp_path, table)
    assert prior_summary["weight"] > 0
    prediction = model.pipeline.predict(mixes[INPUTS].to_numpy()[:, None])["strength"]
    specimen_sds = prediction.compute_specimen_sd()[:, 0].numpy()
    assert specimen_sds[mixes.slag > 0].mean() > 2 * specimen_sds[mixes.slag == 0].mean()


def test_extrapolated_noise_is_not_below_minimum_tested_noise():
    frame = make_heteroscedastic_table()
    noise_model, _ = fit_noise_from_frame(frame)
    means = frame.groupby(["a", "b"], as_index=False).y.mean()
    tested_sds = np.sqrt(noise_model.predict_variance(means[["a", "b"]].to_numpy(), means.y.to_numpy()))
    points = np.array([[-0.5, 200], [-2, 200], [-1e6, 200], [1e6, 200], [np.nan, 200]])
    extrapolated_sds = predict_sds(noise_model, points)
    assert tested_sds.min() < extrapolated_sds[0] < extrapolated_sds[1] < extrapolated_sds[2]
    np.testing.assert_allclose(extrapolated_sds[2:], 2**0.5 * tested_sds.max())


def test_noise_trend_false_positive_rate_is_low():
    data = load_spec_and_table(make_heteroscedastic_table(20, 3))[1].data
    rng = np.random.default_rng(0)
    error_samples = (np.column_stack([rng.normal(size=60), rng.standard_t(3, 60)]) for _ in range(40))
    levels = 30 + data.inputs[:, 1:] / 10
    detections = [list(map(bool, fit_noise_models(replace(data, outputs=levels + errors)))) for errors in error_samples]
    assert np.mean(detections, axis=0).max() <= 0.1


@pytest.mark.parametrize(
    "transform",
    [
        lambda df: df.drop_duplicates(["a", "b"]),
        lambda df: df[(df.index < 42) | ~df.duplicated(["a", "b"])],
        lambda df: df.assign(y=df.groupby("a").y.transform("first")),
        lambda df: df.assign(y=df.z.where(df.a > 0.5, df.groupby("a").z.transform("first"))),
        lambda df: df.assign(y=(df.z - 35).where(df.b > 180, 0.0)),
        lambda df: df.assign(y=1.0 * (df.y > 30)),
    ],
    ids=["no replicates", "seven mixes replicated", "all copied", "half copied", "stuck at zero", "pass or fail"],
)
def test_uninformative_replicates_give_no_noise_model(transform):
    assert fit_noise_from_frame(transform(make_heteroscedastic_table()))[0] is None


def test_noise_trend_is_detected_in_rounded_results():
    low_noise, high_noise = predict_sds(fit_noise_from_frame(make_heteroscedastic_table().round({"y": 0}))[0])
    assert low_noise == pytest.approx(compute_true_sd(0.1), rel=0.5)
    assert high_noise == pytest.approx(compute_true_sd(0.9), rel=0.2)


def test_noise_model_ignores_synthetic_rows():
    data = load_spec_and_table(make_heteroscedastic_table())[1].data
    origins = np.ones(len(data), dtype=np.int64)
    origins[data.first_rows] = 0
    assert fit_noise_models(replace(data, origin=origins)) == (None, None)
    assert fit_noise_models(replace(data, origin=np.ones_like(data.origin))) == (None, None)
    model = {"type": "linear", "enrich": "copies"}
    enriched = fit_test_pipeline(make_heteroscedastic_table(), model, enrich={"copies": [{"type": "noise"}]})
    expected = predict_sds(get_fitted_pipeline("msvr").noise_models[0])
    np.testing.assert_allclose(predict_sds(enriched.noise_models[0]), expected)


def test_shift_between_rounds_is_not_modeled_as_noise():
    data = load_spec_and_table(make_heteroscedastic_table())[1].data
    is_second_round = (data.inputs[:, 0] > 0.6) & (np.arange(len(data)) % 2 == 0)
    data = replace(data, outputs=data.outputs + 8 * is_second_round[:, None])
    assert fit_noise_models(data)[1] is not None
    assert fit_noise_models(replace(data, round=is_second_round.astype(np.int64)))[1] is None


def test_noise_model_is_invariant_to_units_and_row_order():
    frame = make_heteroscedastic_table()
    converted = frame.assign(b=frame.b / 1e6, y=145 * frame.y).sample(frac=1, random_state=0)
    converted_sds = predict_sds(fit_noise_from_frame(converted)[0], MIX_PAIR / [1, 1e6], 145 * 30)
    np.testing.assert_allclose(converted_sds, 145 * predict_sds(fit_noise_from_frame(frame)[0]), rtol=1e-8)


def test_log_scale_output_has_varying_cv():
    frame = make_heteroscedastic_table()
    log_scale_frame = frame.assign(y=1e-12 * np.exp(frame.b / 20 + (frame.y - 20 - frame.b / 20) / 10))
    pipeline = fit_test_pipeline(log_scale_frame, "linear")
    specimen_cvs = pipeline.predict(MIX_PAIR[:, None])["y"].compute_specimen_cv()[:, 0]
    np.testing.assert_allclose(specimen_cvs, compute_true_sd(MIX_PAIR[:, 0]) / 10, rtol=0.2)
    (noise_summary,) = iter_varying_noise(pipeline)
    assert noise_summary.is_cv
    assert (noise_summary.least, noise_summary.most) == pytest.approx((0.05, 0.3), rel=0.25)


def test_fresh_output_noise_is_constant_across_ages():
    frame = pd.concat([make_heteroscedastic_table().assign(age=age).eval("z = z + age") for age in (7, 28)])
    pipeline = fit_test_pipeline(frame, "linear", inputs=["a", "b", "age"], derived={"maturity": "a * age"})
    points = np.array([[[*mix, age] for age in (1, 7, 28)] for mix in MIX_PAIR])
    specimen_sds = pipeline.predict(points)["y"].compute_specimen_sd()
    expected = np.repeat(predict_sds(get_fitted_pipeline("msvr").noise_models[0]), 3).reshape(2, 3)
    np.testing.assert_allclose(specimen_sds, expected, rtol=0.05)
    assert torch.equal(specimen_sds[:, 0], specimen_sds[:, 2])


def test_held_out_specimens_do_not_affect_their_intervals():
    data = load_spec_and_table(make_heteroscedastic_table(16))[1].data
    fold = build_group_folds(data, 4, 0)[0]
    perturbed = data.outputs.copy()
    perturbed[fold.held_out] *= np.random.default_rng(0).uniform(0.5, 1.5, perturbed[fold.held_out].shape)
    intervals = []
    for table in (data, replace(data, outputs=perturbed)):
        ((_, pipeline),) = iter_fold_pipelines(AutoSpec(), FitTask(table, 0), [fold], CONTEXT)
        assert pipeline.noise_models_by_name
        intervals.append(pipeline.predict_intervals(data.inputs[fold.held_out]))
    np.testing.assert_array_equal(*intervals)


def test_noise_model_is_stored_reported_and_compared(tmp_path):
    named_mixes = {
        "steady": dict(zip("ab", LOW_NOISE_MIX, strict=True)),
        "erratic": dict(zip("ab", HIGH_NOISE_MIX, strict=True)),
    }
    spec = {"inputs": ["a", "b"], "outputs": ["y", "z"], "models": {"m": {"type": "kriging"}}}
    spec |= {"evaluate": {"folds": 2}, "optimize": {"compare": named_mixes}}
    results = Experiment(spec, data=make_heteroscedastic_table(), out=tmp_path, jobs=1).get_results("optimize")
    stored_intervals = load_model(tmp_path).pipeline.predict_intervals(MIX_PAIR)
    np.testing.assert_allclose(stored_intervals, get_fitted_pipeline("kriging").predict_intervals(MIX_PAIR), 1e-6)

    (finding,) = build_noise_blocks(results.train, ColumnUnits())
    (noise_summary,) = results.train.scatter
    assert (noise_summary.least, noise_summary.most) == pytest.approx((compute_true_sd(0), compute_true_sd(1)), rel=0.2)
    assert finding.text == (
        "The scatter of y depends on the mix: among specimens of one batch, "
        f"its standard deviation runs from {noise_summary.least:.2f} to {noise_summary.most:.1f}, "
        "and is larger where a is higher."
    )
    comparison_rows = {(row.mix, row.output): row for row in results.optimize.compare}
    assert comparison_rows["steady", "y"].cv < comparison_rows["erratic", "y"].cv / 2
    assert comparison_rows["erratic", "y"].specimen_cv == pytest.approx(compute_true_sd(0.9) / 30, rel=0.2)
    assert comparison_rows["erratic", "z"].specimen_cv is None
    table, note = build_comparison_blocks(results.optimize, ColumnUnits())
    assert [row[0] for row in table.rows[:3]] == ["y", "z", "CV of y within a batch"]
    assert "For z, no replicates show that scatter depends on the mix" in note.text
