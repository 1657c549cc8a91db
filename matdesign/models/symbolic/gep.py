"""Gene expression programming (Ferreira, 2001), on the inputs or on the variables that SVCM or HCVCM create."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from matdesign.config.equations import GepSettings, HcvcmGepSpec, SvcmGepSpec
from matdesign.config.expressions.algebra import build_power, build_product
from matdesign.config.expressions.numeric import OPERATOR_CODES, SQUARE, bound_expression
from matdesign.config.expressions.tree import OPERATIONS, Call, Chain, Node, Number
from matdesign.models.symbolic import fitness
from matdesign.models.symbolic.base import EquationFitResult, EquationModel, build_unscaled_equation
from matdesign.models.symbolic.fitness import FIRST_VARIABLE_CODE, FitnessProblem, get_arity, score_population
from matdesign.models.symbolic.sample import ScaledSample
from matdesign.models.symbolic.transforms import select_hcvcm_variables, select_rsvcm_variables
from matdesign.utils.arrays import FloatArray, IntArray

GEP_CONSTANTS = np.arange(-1000, 1001) / 100
CONSTANT_FRACTION = 0.2  # of terminals
FUNCTION_FRACTION = 0.6  # of a head
CREEP_MUTATION_RATE = 0.15
MAX_TRANSPOSON_LENGTH = 3
# The kinds of transposition, and of recombination.
IS_TRANSPOSITION, ROOT_TRANSPOSITION, GENE_TRANSPOSITION = range(3)
ONE_POINT_CROSSOVER, TWO_POINT_CROSSOVER, GENE_CROSSOVER = range(3)

TOURNAMENT_SIZE = 3
# With fewer conditions per gene, some chromosome fits the noise exactly.
CONDITIONS_PER_GENE = 4


@dataclass(frozen=True)
class GeneticOperators:
    """In-place variation operators on a population (chromosomes, genes, symbols).

    A gene's head holds any symbol and its tail only terminals, so that every gene decodes to an expression.
    """

    spec: GepSettings
    terminals: list[Node]
    rng: np.random.Generator

    @cached_property
    def functions(self) -> IntArray:
        """The symbol codes of the mathematical operations that evolved expressions may use."""
        return np.array([OPERATIONS.index(name) for name in self.spec.functions])

    @property
    def first_constant(self) -> int:
        """The lowest gene symbol code that stands for a numeric constant. Operations and variables come before it."""
        return FIRST_VARIABLE_CODE + len(self.terminals)

    def _sample_symbols(self, positions: IntArray) -> IntArray:
        """Return random symbols for these gene `positions`: variables, constants or, in the head only, operations."""
        function_draw, constant_draw, symbol_draw = self.rng.random((3, *positions.shape))
        constant = self.first_constant + symbol_draw * len(GEP_CONSTANTS)
        variable = FIRST_VARIABLE_CODE + symbol_draw * len(self.terminals)
        terminal = np.where(constant_draw < CONSTANT_FRACTION, constant, variable).astype(int)
        function = self.functions[(symbol_draw * len(self.functions)).astype(int)]
        return np.where((positions < self.spec.head) & (function_draw < FUNCTION_FRACTION), function, terminal)

    def create_population(self) -> IntArray:
        width = 2 * self.spec.head + 1
        return self._sample_symbols(np.tile(np.arange(width), (self.spec.population, self.spec.genes, 1)))

    def apply_operators(self, population: IntArray) -> None:
        self.recombine(population)
        self.transpose(population)
        self.mutate(population)

    def mutate(self, population: IntArray) -> None:
        """Shift random constants by Cauchy-distributed steps, and redraw random symbols."""
        draws = self.rng.random(population.size)
        flat = population.reshape(-1)
        perturbed = np.flatnonzero((draws > 1 - CREEP_MUTATION_RATE) & (flat >= self.first_constant))
        shifted = flat[perturbed] + (10 * self.rng.standard_cauchy(len(perturbed))).round()
        flat[perturbed] = shifted.clip(self.first_constant, self.first_constant + len(GEP_CONSTANTS) - 1)
        redrawn = np.flatnonzero(draws < self.spec.mutation)
        flat[redrawn] = self._sample_symbols(redrawn % population.shape[2])

    def transpose(self, population: IntArray) -> None:
        """Mutate by transposition: copy a short run of symbols into a gene's head, or swap a gene with the first."""
        count, n_genes, width = population.shape
        kind, rows = np.nonzero(self.rng.random((3, count)) < self.spec.transposition)
        head = self.spec.head
        limits = np.array([n_genes, n_genes, width - MAX_TRANSPOSON_LENGTH + 1, MAX_TRANSPOSON_LENGTH, head - 1])
        source, target, start, extra_length, offset = (self.rng.random((5, len(rows))) * limits[:, None]).astype(int)
        donors = population[rows, source]

        # A root transposon starts at the next function in the head, if there is one.
        is_root = kind == ROOT_TRANSPOSITION
        is_function = (donors[:, :head] < FIRST_VARIABLE_CODE) & (np.arange(head) >= (start % head)[:, None])
        start = np.where(is_root, is_function.argmax(axis=1), start)
        insert_at = np.where(is_root, 0, offset + 1)
        heads = self._insert_transposons(population[rows, target], insert_at, donors, start, extra_length + 1)
        inserted = (kind == IS_TRANSPOSITION) | (is_root & is_function.any(axis=1))
        population[rows[inserted], target[inserted], :head] = heads[inserted]

        moves_gene = kind == GENE_TRANSPOSITION
        rows, source = rows[moves_gene], source[moves_gene]
        population[rows, 0], population[rows, source] = population[rows, source], population[rows, 0]

    def _insert_transposons(
        self, genes: IntArray, insert_at: IntArray, donors: IntArray, start: IntArray, length: IntArray
    ) -> IntArray:
        """Return each gene's head (leading symbols) with a run from a donor gene inserted, cut to the same length."""
        positions = np.arange(self.spec.head)
        rows = np.arange(len(genes))[:, None]
        offset = positions - insert_at[:, None]
        is_after = offset >= length[:, None]
        transposon = donors[rows, (start[:, None] + offset).clip(0, donors.shape[1] - 1)]
        shifted = genes[rows, np.where(is_after, positions - length[:, None], positions)]
        return np.where((offset < 0) | is_after, shifted, transposon)

    def recombine(self, population: IntArray) -> None:
        """Cross adjacent chromosomes over: after one point, between two points, or in one whole gene."""
        count, n_genes, width = population.shape
        pairs = population[: count // 2 * 2].reshape(count // 2, 2, -1)
        # By kind of recombination, the segment that each pair would swap.
        starts, ends = np.sort((self.rng.random((2, 3, len(pairs), 1)) * n_genes * width).astype(int), axis=0)
        ends[ONE_POINT_CROSSOVER] = n_genes * width
        starts[GENE_CROSSOVER] = (self.rng.random((len(pairs), 1)) * n_genes).astype(int) * width
        ends[GENE_CROSSOVER] = starts[GENE_CROSSOVER] + width
        positions = np.arange(n_genes * width)
        is_applied = self.rng.random(starts.shape) < self.spec.recombination
        swapped = np.logical_xor.reduce(is_applied & (starts <= positions) & (positions < ends))
        pairs[:] = np.where(swapped[:, None], pairs[:, ::-1], pairs)

    def decode_gene(self, gene: IntArray) -> Node:
        """Return the expression tree that a gene's symbols encode. Unused trailing symbols must be removed first."""
        queue: list[Node] = []
        signs = {code: sign for sign, code in OPERATOR_CODES.items()}
        for symbol in reversed(gene.tolist()):
            operands = tuple(reversed([queue.pop(0) for _ in range(get_arity(symbol))]))
            if symbol >= self.first_constant:
                queue.append(Number(float(GEP_CONSTANTS[symbol - self.first_constant])))
            elif symbol >= FIRST_VARIABLE_CODE:
                queue.append(self.terminals[symbol - FIRST_VARIABLE_CODE])
            elif symbol in signs:
                queue.append(Chain((signs[symbol],), operands))
            else:
                queue.append(build_power(operands[0], 2) if symbol == SQUARE else Call(OPERATIONS[symbol], operands))
        return queue[0]


def build_fitness_problem(sample: ScaledSample, terminals: list[Node]) -> FitnessProblem:
    """Return the arrays that score evolved expressions: variable values and bounds, row weights and the target."""
    terminal_limits = [bound_expression(node, sample.box) for node in terminals]
    limits = np.vstack([terminal_limits, np.column_stack([GEP_CONSTANTS, GEP_CONSTANTS])])
    sqrt_weights = sample.sqrt_weights / np.linalg.norm(sample.sqrt_weights)
    x = np.ascontiguousarray(sample.evaluate_terms(terminals).T)
    return FitnessProblem(x, limits, sqrt_weights, sample.y_unit_vector)


def count_generations(spec: GepSettings) -> int:
    """Return how many generations after the first fit in the budget `spec.evaluations`. The elite is not rescored."""
    return max(0, (spec.evaluations - spec.population) // (spec.population - 1))


def _select_parents(scores: FloatArray, rng: np.random.Generator) -> IntArray:
    """Return the index of the best chromosome, followed by those of the tournament winners."""
    entrants = rng.integers(len(scores), size=(len(scores), TOURNAMENT_SIZE))
    parents = entrants[np.arange(len(scores)), scores[entrants].argmin(axis=1)]
    parents[0] = scores.argmin()
    return parents


def evolve_genes(sample: ScaledSample, terminals: list[Node], spec: GepSettings) -> list[Node]:
    """Run gene expression programming, and return the best chromosome's genes as terms for a regression."""
    spec = spec.model_copy(update={"genes": max(1, min(spec.genes, sample.n_measured // CONDITIONS_PER_GENE))})
    operators = GeneticOperators(spec, terminals, sample.create_rng("gep"))
    problem = build_fitness_problem(sample, terminals)
    cache = fitness.GeneCache.create_empty(spec.genes, len(sample))
    penalty = spec.parsimony * np.log(sample.n_measured) / sample.n_measured

    population = operators.create_population()
    scores, lengths = score_population(population, problem, cache, penalty)
    for _ in range(count_generations(spec)):
        parents = _select_parents(scores, operators.rng)
        population, scores, lengths = population[parents], scores[parents], lengths[parents]
        operators.apply_operators(population[1:])  # the elite survives unchanged
        scores[1:], lengths[1:] = score_population(population[1:], problem, cache, penalty)

    best = scores.argmin()
    genes = zip(population[best], lengths[best], strict=True)
    return [operators.decode_gene(gene[:length]) for gene, length in genes if length]


class GepModel(EquationModel):
    uses_worker_pool = True

    @staticmethod
    def select_variables(spec: Any, sample: ScaledSample) -> list[Node]:
        """Return the expressions that genes may use as variables."""
        return sample.nodes

    @classmethod
    def find_equation(cls, spec: GepSettings, sample: ScaledSample) -> EquationFitResult:
        """Evolve terms by gene expression programming, and return their least-squares sum as the equation."""
        variables = cls.select_variables(spec, sample)
        scales = abs(sample.evaluate_terms(variables)).max(axis=0)
        terminals = [build_product(1 / scale, node) for scale, node in zip(scales, variables, strict=True)]
        body = sample.fit_terms(evolve_genes(sample, terminals, spec))
        evaluations = spec.population + count_generations(spec) * (spec.population - 1)
        return EquationFitResult(build_unscaled_equation(sample, body), {"evaluations": evaluations})


class SvcmGepModel(GepModel):
    @staticmethod
    def select_variables(spec: SvcmGepSpec, sample: ScaledSample) -> list[Node]:
        """Return the inputs and their transforms whose R² with the output exceeds a tuned threshold (RSVCM)."""
        terms, _ = select_rsvcm_variables(sample, spec)
        return terms


class HcvcmGepModel(GepModel):
    @staticmethod
    def select_variables(spec: HcvcmGepSpec, sample: ScaledSample) -> list[Node]:
        """Return the inputs, replaced by more predictive transforms where that adds no collinearity (HCVCM)."""
        return select_hcvcm_variables(sample, spec)
