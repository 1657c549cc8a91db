import numpy as np
import pytest

from matdesign.config.equations import GepSpec
from matdesign.data.training_set import FitTask
from matdesign.models.symbolic.fitness import FIRST_VARIABLE_CODE, GeneCache, score_population
from matdesign.models.symbolic.gep import GeneticOperators, build_fitness_problem
from matdesign.models.symbolic.sample import ScaledSample
from tests.models.symbolic.support import compute_nrmse, fit_model, sample_formula
from tests.support import load_spec_and_table, make_synthetic_table

RANGES = {"a": (1, 5), "b": (2, 10), "c": (0.5, 3)}


@pytest.mark.parametrize("formula", ["3 * a * b / c + 5", "a^2 * b - 20 * c", "10 * log(a) + b * c", "b / a^2 + c"])
def test_gep_recovers_known_formula_from_noisy_samples(formula):
    """The error must be well below the noise level, and the equation about as small as `formula`."""
    model = fit_model(sample_formula(formula, 150, noise=0.05, **RANGES), {"type": "gep", "evaluations": 60_000})
    assert compute_nrmse(model, sample_formula(formula, seed=1, **RANGES)) < 0.02
    assert model.equations[0].size <= 20


def test_gep_is_deterministic_and_respects_evaluation_budget():
    frame = sample_formula("sqrt(a + c) * b", noise=0.2, **RANGES)
    first, same_seed, other_seed = (fit_model(frame, {"type": "gep", "evaluations": 1500}, seed) for seed in (0, 0, 1))
    assert first.equations[0].body == same_seed.equations[0].body != other_seed.equations[0].body
    assert 1400 < first.findings[0]["evaluations"] <= 1500


def test_gep_avoids_pole_in_unsampled_interval():
    frame = sample_formula("1 / (a - 3)", 200, a=(1, 5)).query("abs(a - 3) > 0.3")
    equation = fit_model(frame, "gep").equations[0]
    assert abs(equation.evaluate_exact(np.linspace(1, 5, 40_001)[:, None])).max() < 10 * frame["y"].max()


def test_compiled_scores_match_least_squares_on_decoded_genes():
    sample = ScaledSample.from_task(FitTask(load_spec_and_table(make_synthetic_table(30))[1].data, 0), 0)
    operators = GeneticOperators(GepSpec(), sample.nodes, np.random.default_rng(0))
    population, cache = operators.create_population(), GeneCache.create_empty(5, len(sample))
    for _ in range(2):  # the second generation is mostly served from the cache
        operators.apply_operators(population)
        scores, lengths = score_population(population, build_fitness_problem(sample, sample.nodes), cache, 0.0)
    chromosomes = [
        [operators.decode_gene(gene[:length]) for gene, length in zip(genes, gene_lengths, strict=True) if length]
        for genes, gene_lengths in zip(population, lengths, strict=True)
    ]
    errors = [sample.compute_squared_error(sample.fit_terms(genes)) for genes in chromosomes]
    baseline_error = sample.compute_squared_error(sample.fit_terms([]))
    np.testing.assert_allclose(np.exp(scores), np.array(errors) / baseline_error, 1e-6)


@pytest.mark.parametrize("operator", ["mutate", "transpose", "recombine"])
def test_operators_change_chromosomes_and_keep_tails_terminal(operator):
    operators = GeneticOperators(GepSpec(transposition=1, recombination=1), [None, None], np.random.default_rng(0))
    population = operators.create_population()
    before = population.copy()
    getattr(operators, operator)(population)
    assert (population != before).any(axis=(1, 2)).mean() > 0.8
    assert (population[:, :, 5:] >= FIRST_VARIABLE_CODE).all()
    if operator == "recombine":
        assert (population[::2] + population[1::2] == before[::2] + before[1::2]).all()
