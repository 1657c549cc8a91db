"""Fitness evaluation of a population of GEP chromosomes, compiled with numba.

Symbol codes number the operations, then the variables, then the constants. A gene is read breadth first (Karva order).
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba import njit  # type: ignore[import-untyped, unused-ignore]

from matdesign.config.expressions import numeric
from matdesign.config.expressions.tree import OPERATIONS
from matdesign.utils.arrays import FloatArray, IntArray

FIRST_VARIABLE_CODE = len(OPERATIONS)
GENE_CACHE_SIZE = 1 << 20
# A gene whose possible range exceeds this multiple of its standard deviation on the data has a nearby pole.
MAX_RANGE_TO_STD = 100.0
# The fraction of a gene's variance that the genes before it must leave unexplained.
MIN_GENE_UNEXPLAINED = 1e-4

JitFunction = TypeVar("JitFunction")


def compile_jit(**options: Any) -> Callable[[JitFunction], JitFunction]:
    """Return a decorator that compiles with numba's `njit` and `options`, caching on disk where possible."""

    def apply_numba_jit(function: JitFunction) -> JitFunction:
        try:
            return njit(cache=True, error_model="numpy", **options)(function)
        except RuntimeError:  # numba found no writable cache directory, so each process recompiles
            return njit(error_model="numpy", **options)(function)

    return apply_numba_jit


# numba renews its cache only when this file changes: after editing `bound_operation`, delete __pycache__.
_bound_operation = compile_jit()(numeric.bound_operation)


class FitnessProblem(NamedTuple):
    x: FloatArray  # (variables, rows)
    limits: FloatArray  # (variables + constants, 2); both are a constant's value
    sqrt_weights: FloatArray  # (rows,) the square roots of weights that sum to 1
    target: FloatArray  # (rows,) centred, weighted and of norm 1


class GeneCache(NamedTuple):
    """A hash table of evaluated genes for each position in the chromosome."""

    keys: IntArray  # (genes, slots)
    columns: FloatArray  # (genes, slots, rows) like `FitnessProblem.target`
    projections: FloatArray  # (genes, slots) the product with the target; NaN for a gene that is constant or unsafe

    @classmethod
    def create_empty(cls, n_genes: int, n_rows: int) -> "GeneCache":
        n_slots = min(1021, max(31, GENE_CACHE_SIZE // (n_genes * n_rows))) | 1  # odd, to spread the hashes
        shape = (n_genes, n_slots)
        return cls(np.zeros(shape, dtype=np.int64), np.empty((*shape, n_rows)), np.zeros(shape))


@compile_jit()
def get_arity(symbol: int) -> int:
    if symbol <= numeric.POWER:
        return 2
    return 1 if symbol < FIRST_VARIABLE_CODE else 0


@compile_jit(fastmath=True)
def _compute_dot_product(a: FloatArray, b: FloatArray) -> float:
    total = 0.0
    for row in range(len(a)):
        total += a[row] * b[row]
    return total


@compile_jit(inline="always")
def _apply_function(code: int, a: float, b: float) -> float:
    """Return the power, root or transcendental function that the opcode `code` names, of `a`. Only a power uses `b`."""
    if code == numeric.POWER:
        return a**b
    if code == numeric.SQRT:
        return np.sqrt(a)
    if code == numeric.LOG:
        return np.log(a)
    if code == numeric.EXP:
        return np.exp(a)
    if code <= numeric.COS:
        return np.sin(a) if code == numeric.SIN else np.cos(a)
    if code <= numeric.ACOS:
        return np.arcsin(a) if code == numeric.ASIN else np.arccos(a)
    if code <= numeric.SINH:
        return np.arctan(a) if code == numeric.ATAN else np.sinh(a)
    return np.cosh(a) if code == numeric.COSH else np.tanh(a)


@compile_jit()
def _apply_operation(code: int, a: FloatArray, b: FloatArray, out: FloatArray) -> None:
    """Apply the opcode `code` elementwise to `a` and `b`, into `out`. Arithmetic has separate loops, to vectorise."""
    if code in (numeric.ADD, numeric.SUBTRACT):
        sign = 1.0 if code == numeric.ADD else -1.0
        for row in range(len(out)):
            out[row] = a[row] + sign * b[row]
    elif code in (numeric.MULTIPLY, numeric.SQUARE):
        for row in range(len(out)):
            out[row] = a[row] * b[row]
    elif code == numeric.DIVIDE:
        for row in range(len(out)):
            out[row] = a[row] / b[row]
    else:
        last_a = last_b = value = np.nan
        for row in range(len(out)):  # rows are sorted and labs repeat levels, so neighbours often agree
            if a[row] != last_a or b[row] != last_b:
                last_a, last_b = a[row], b[row]
                value = _apply_function(code, last_a, last_b)
            out[row] = value


@compile_jit(inline="always")
def _compute_gene_range(gene: IntArray, limits: FloatArray, spans: FloatArray) -> float:
    """Return the width of a gene's (encoded expression's) range by interval arithmetic; NaN if it may be undefined."""
    first = len(gene)  # read backwards, each symbol's operands are the last that no other has taken
    for position in range(len(gene) - 1, -1, -1):
        symbol = gene[position]
        last = first - 1
        first -= get_arity(symbol)
        if symbol < FIRST_VARIABLE_CODE:
            low, high = _bound_operation(symbol, spans[first, 0], spans[first, 1], spans[last, 0], spans[last, 1])
        else:
            low, high = limits[symbol - FIRST_VARIABLE_CODE, 0], limits[symbol - FIRST_VARIABLE_CODE, 1]
        spans[position, 0], spans[position, 1] = low, high
    return spans[0, 1] - spans[0, 0]


@compile_jit(inline="always")
def _evaluate_gene(gene: IntArray, x: FloatArray, limits: FloatArray, buffer: FloatArray) -> None:
    """Evaluate a gene (an encoded expression) on all data rows into `buffer[0]`, with no guard on undefined values."""
    first = len(gene)
    for position in range(len(gene) - 1, -1, -1):
        symbol = gene[position]
        last = first - 1
        first -= get_arity(symbol)
        terminal = symbol - FIRST_VARIABLE_CODE
        if terminal < 0:
            _apply_operation(symbol, buffer[first], buffer[last], buffer[position])
        elif terminal < len(x):
            for row in range(buffer.shape[1]):
                buffer[position, row] = x[terminal, row]
        else:
            buffer[position] = limits[terminal, 0]


@compile_jit()
def _express_gene(
    gene: IntArray, problem: FitnessProblem, spans: FloatArray, buffer: FloatArray, out: FloatArray
) -> float:
    """Write a gene's standardised values to `out`; return their target correlation, or NaN if constant or unbounded."""
    x, limits, sqrt_weights, target = problem
    value_range = _compute_gene_range(gene, limits, spans)  # first, since it rejects many genes at no cost
    if not 0 < value_range < 1e12:
        return np.nan
    _evaluate_gene(gene, x, limits, buffer)
    _apply_operation(numeric.MULTIPLY, buffer[0], sqrt_weights, out)
    mean = _compute_dot_product(out, sqrt_weights)
    for row in range(len(out)):
        out[row] -= mean * sqrt_weights[row]
    std = np.sqrt(_compute_dot_product(out, out))
    if not (std > 1e-4 * abs(mean) + 1e-9 and value_range < MAX_RANGE_TO_STD * std):
        return np.nan
    for row in range(len(out)):
        out[row] *= 1 / std
    return _compute_dot_product(out, target)


@compile_jit(inline="always")
def _measure_and_hash(gene: IntArray) -> tuple[int, int]:
    """Return the length and the hash of the leading symbols of `gene` that encode its expression."""
    length, position, key = 1, 0, 1
    while position < length:
        length += get_arity(gene[position])
        key = (key ^ (key >> 29)) * 6364136223846793005 + gene[position] + 1
        position += 1
    return length, key


@compile_jit(inline="always")
def _extend_cholesky(factor: FloatArray, row: int, columns: FloatArray, slots: IntArray, lengths: IntArray) -> float:
    """Add a gene's row to the genes' correlation Cholesky factor; return its variance unexplained by earlier genes."""
    column = columns[row, slots[row]]
    unexplained = 1.0
    for other in range(row):
        factor[row, other] = 0.0
        if lengths[other]:
            product = _compute_dot_product(column, columns[other, slots[other]])
            for earlier in range(other):
                product -= factor[row, earlier] * factor[other, earlier]
            factor[row, other] = product / factor[other, other]
            unexplained -= factor[row, other] ** 2
    return unexplained


@compile_jit()
def score_population(
    population: IntArray, problem: FitnessProblem, cache: GeneCache, penalty: float
) -> tuple[FloatArray, IntArray]:
    """Return each chromosome's log relative squared error plus size penalty, and its gene lengths (0 if omitted).

    Genes are weighted by least squares, through a Cholesky factor that grows one gene at a time. A gene is omitted
    if it lowers the log error by less than its penalty.
    """
    n_chromosomes, n_genes, width = population.shape
    scores = np.empty(n_chromosomes)
    lengths = np.zeros((n_chromosomes, n_genes), dtype=np.int64)
    spans, buffer = np.empty((width, 2)), np.empty((width, len(problem.target)))
    factor = np.empty((n_genes, n_genes))
    explained = np.empty(n_genes)  # the target's part along what each gene adds
    slots = np.empty(n_genes, dtype=np.int64)
    for index in range(n_chromosomes):
        error, cost = 1.0, 0.0
        for position in range(n_genes):
            gene = population[index, position]
            length, key = _measure_and_hash(gene)
            slot = slots[position] = key % cache.keys.shape[1]
            if cache.keys[position, slot] != key:
                cache.keys[position, slot] = key
                column = cache.columns[position, slot]
                cache.projections[position, slot] = _express_gene(gene[:length], problem, spans, buffer, column)
            projection = cache.projections[position, slot]
            if np.isnan(projection):
                continue
            unexplained = _extend_cholesky(factor, position, cache.columns, slots, lengths[index])
            for other in range(position):
                if lengths[index, other]:
                    projection -= factor[position, other] * explained[other]
            remaining = max(error - projection * projection / unexplained, 1e-12)
            gene_cost = penalty * (length + 2)  # its weight counts too
            if unexplained > MIN_GENE_UNEXPLAINED and np.log(error / remaining) > gene_cost:
                factor[position, position] = np.sqrt(unexplained)
                explained[position] = projection / np.sqrt(unexplained)
                lengths[index, position] = length
                error = remaining
                cost += gene_cost
        scores[index] = np.log(error) + cost
    return scores, lengths
