"""Adapters for Operon, geppy and gplearn, each a function of training inputs, outputs, held-out inputs and a seed.

geppy and gplearn are slow, so they evaluate far fewer candidates than the others: compare their speed, not their error.
"""

import operator
import random
import sys
from contextlib import suppress
from importlib.util import find_spec
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from deap import base, creator, tools
from gplearn.genetic import SymbolicRegressor as Gplearn
from pyoperon.sklearn import SymbolicRegressor as Operon

from matdesign.config.equations import GepSpec
from matdesign.config.expressions.algebra import count_nodes, simplify_expression
from matdesign.config.expressions.parse import parse_expression

# geppy reads its own version through pkg_resources, which setuptools no longer ships.
if not find_spec("pkg_resources"):
    sys.modules["pkg_resources"] = SimpleNamespace(
        get_distribution=lambda name: SimpleNamespace(version="unknown"), DistributionNotFound=LookupError
    )
import geppy

GEPPY_GENERATIONS = 40
GEPPY_FUNCTIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": np.divide,
    "power": np.float_power,
}
creator.create("Error", base.Fitness, weights=(-1,))
creator.create("Individual", geppy.Chromosome, fitness=creator.Error)


class EquationFit(NamedTuple):
    predicted: np.ndarray
    size: int  # count of constants, variables and operations
    evaluations: float


def fit_operon(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, seed: int) -> EquationFit:
    model = Operon(
        allowed_symbols="add,sub,mul,div,exp,log,sqrt,square,constant,variable",
        max_length=30,
        max_evaluations=300_000,
        optimizer_iterations=5,
        random_state=seed,
    ).fit(x, y)
    # Use matdesign's node count, after its simplification, if that is smaller than Operon's own count.
    sizes = [model.stats_["model_complexity"]]
    with suppress(ArithmeticError, ValueError):
        sizes.append(count_nodes(simplify_expression(parse_expression(model.get_model_string(model.model_, 12)))))
    return EquationFit(model.predict(x_test), min(sizes), model.stats_["evaluation_count"])


def fit_gplearn(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, seed: int) -> EquationFit:
    functions = ("add", "sub", "mul", "div", "sqrt", "log")
    model = Gplearn(population_size=300, generations=14, function_set=functions, metric="rmse", random_state=seed)
    model.fit(x, y - y.mean())
    evaluations = model.population_size * len(model.run_details_["generation"])
    return EquationFit(model.predict(x_test) + y.mean(), model._program.length_, evaluations)


def fit_geppy(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, seed: int) -> EquationFit:
    """Fit geppy with the population, genes and functions of `gep`, vectorized with numpy.

    The sum of the genes is scaled by one least-squares slope and intercept.
    """
    random.seed(seed)
    spec, symbols = GepSpec(), geppy.PrimitiveSet("main", [f"x{index}" for index in range(x.shape[1])])
    for index, name in enumerate(spec.functions):
        function = GEPPY_FUNCTIONS.get(name) or getattr(np, name)
        symbols.add_function(function, 1 + (name in GEPPY_FUNCTIONS), f"{name}{index}")
    symbols.add_ephemeral_terminal("constant", lambda: random.uniform(-10, 10))
    columns, centered = x.T.copy(), y - y.mean()

    def compute_scaled_error(individual: geppy.Chromosome) -> tuple[float]:
        values = geppy.compile_(individual, symbols)(*columns) + np.zeros(len(y))
        mean = values.mean()
        values -= mean
        slope = values @ centered / (values @ values)
        individual.line = (slope, y.mean() - slope * mean)
        error = np.square(centered - slope * values).mean()
        return (error if np.isfinite(error) else np.inf,)

    toolbox = geppy.Toolbox()
    toolbox.register("evaluate", compute_scaled_error)
    toolbox.register("select", tools.selTournament, tournsize=3)
    toolbox.register("mut_uniform", geppy.mutate_uniform, pset=symbols, ind_pb=spec.mutation, pb=1)
    for operation in (geppy.is_transpose, geppy.ris_transpose, geppy.gene_transpose):
        toolbox.register(f"mut_{operation.__name__}", operation, pb=spec.transposition)
    for operation in (geppy.crossover_one_point, geppy.crossover_two_point, geppy.crossover_gene):
        toolbox.register(f"cx_{operation.__name__}", operation, pb=spec.recombination)
    population = [
        creator.Individual(lambda: geppy.Gene(symbols, spec.head), spec.genes, linker=lambda *genes: sum(genes))
        for _ in range(spec.population)
    ]
    with np.errstate(all="ignore"):
        population, log = geppy.gep_simple(population, toolbox, GEPPY_GENERATIONS, n_elites=1, verbose=False)
        (best,) = tools.selBest(population, 1)
        predicted = best.line[0] * (geppy.compile_(best, symbols)(*x_test.T) + np.zeros(len(x_test))) + best.line[1]
    return EquationFit(predicted, sum(len(gene.kexpression) + 1 for gene in best) + 3, sum(log.select("nevals")))


PEERS = {"operon": fit_operon, "geppy": fit_geppy, "gplearn": fit_gplearn}
