"""Building, simplifying and counting expression trees."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from matdesign.config.expressions.evaluate import evaluate_expression
from matdesign.config.expressions.tree import Call, Chain, Name, Node, Number, is_condition, iter_nodes
from matdesign.utils.units import round_significant

ZERO, ONE = Number(0.0), Number(1.0)
TermCoefficients = dict[Node, float]  # the coefficient of each term; ONE holds the constant
FactorExponents = dict[Node, float]  # the exponent of each factor


def _join_operands(operator: str, operands: Iterable[Node | float], identity: Node) -> Node:
    """Return an expression tree that joins the operands by one operator, or its identity element if there are none."""
    nodes = tuple(operand if isinstance(operand, Node) else Number(float(operand)) for operand in operands)
    return Chain((operator,) * (len(nodes) - 1), nodes) if len(nodes) > 1 else next(iter(nodes), identity)


def build_sum(*operands: Node | float) -> Node:
    """Return the expression tree that adds the operands."""
    return _join_operands("+", operands, ZERO)


def build_product(*operands: Node | float) -> Node:
    """Return the expression tree that multiplies the operands."""
    return _join_operands("*", operands, ONE)


def build_power(base: Node, exponent: float) -> Node:
    """Return the expression tree for base^exponent: a `sqrt` call for 0.5, and `base` itself for 1."""
    if exponent == 0.5:
        return Call("sqrt", (base,))
    return base if exponent == 1 else Call("power", (base, Number(float(exponent))))


def build_hinge(variable: Node, knot: float, side: float) -> Node:
    """Return max(0, side * (variable - knot)), where `side` is 1 or -1."""
    return Call("max", (ZERO, build_product(side, build_sum(variable, -knot))))


def build_weighted_sum(weights: Iterable[float], terms: Iterable[Node]) -> Node:
    """Return the sum of weight * term, omitting terms whose weight is 0."""
    return build_sum(*(build_product(weight, term) for weight, term in zip(weights, terms, strict=True) if weight))


def count_nodes(node: Node) -> int:
    """Return the number of constants, variables and operations in an expression tree."""
    return sum(len(subtree.operators) if isinstance(subtree, Chain) else 1 for subtree in iter_nodes(node))


def _map_leaves(node: Node, transform: Callable[[Node], Node]) -> Node:
    """Return a copy of an expression tree with a function applied to each leaf."""
    if isinstance(node, Call | Chain):
        return replace(node, operands=tuple(_map_leaves(operand, transform) for operand in node.operands))
    return transform(node)


def substitute_names(node: Node, values: Mapping[str, Node]) -> Node:
    """Return a copy of an expression tree with the given variables replaced by subexpressions."""
    return _map_leaves(node, lambda leaf: values.get(leaf.name, leaf) if isinstance(leaf, Name) else leaf)


def round_constants(node: Node, digits: int) -> Node:
    """Return a copy of an expression tree with each number rounded to `digits` significant digits."""
    return _map_leaves(node, lambda x: Number(round_significant(x.value, digits)) if isinstance(x, Number) else x)


def simplify_expression(node: Node) -> Node:
    """Return an expression tree with like terms and factors merged, and one leading coefficient in each term."""
    coefficients: TermCoefficients = defaultdict(float)
    for term, coefficient in _split_sum(node).items():
        # log(k x) = log(k) + log(x), so a bare log's scale moves to the constant term.
        if isinstance(term, Call) and term.function == "log":
            inner_terms = _split_sum(term.operands[0])
            scale = abs(_get_leading_coefficient(inner_terms))
            coefficients[ONE] += coefficient * math.log(scale)
            term = Call("log", (_join_terms(_divide_coefficients(inner_terms, scale)),))
        coefficients[term] += coefficient
    return _join_terms(_drop_zero_terms(coefficients))


def collect_like_terms(node: Node) -> Node:
    """Merge the like terms and factors of an expression tree, without moving constant factors out of logarithms."""
    return _join_terms(_split_sum(node))


def _drop_zero_terms(terms: TermCoefficients) -> TermCoefficients:
    return {term: coefficient for term, coefficient in terms.items() if coefficient} or {ONE: 0.0}


def expand_polynomial(node: Node) -> Node:
    """Return the polynomial `node` with its brackets multiplied out, and its terms in ascending degree.

    Only one level is expanded: no model builds a product of brackets within a bracket.
    SymPy is not used because it rounds the coefficients differently and reorders the terms of one degree.
    """
    coefficients: TermCoefficients = defaultdict(float)
    for term, coefficient in _split_sum(node).items():
        for product, weight in _expand_term(term, coefficient):
            coefficients[product] += weight
    merged = _split_sum(build_weighted_sum(coefficients.values(), coefficients))
    terms_by_degree = sorted(merged, key=lambda term: sum(_split_product(term).values()))
    return _join_terms({term: merged[term] for term in terms_by_degree})


def _expand_term(term: Node, coefficient: float) -> list[tuple[Node, float]]:
    """Multiply out the brackets of `coefficient * term`, and return each product with its coefficient."""
    products: list[tuple[Node, float]] = [(ONE, coefficient)]
    for bracket, exponent in _split_product(term).items():
        for _ in range(int(exponent)):
            products = [
                (build_product(product, factor), weight * factor_weight)
                for product, weight in products
                for factor, factor_weight in _split_sum(bracket).items()
            ]
    return products


@lru_cache(maxsize=4096)
def _split_sum(node: Node) -> TermCoefficients:
    """Split an expression into its simplified terms, as {term: coefficient}. The result is cached: never mutate it."""
    match node:
        case Number(value):
            return {ONE: value}
        case Chain(("+" | "-", *_) as signs, operands):
            coefficients: TermCoefficients = defaultdict(float)
            for sign, operand in zip(("+", *signs), operands, strict=True):
                for term, coefficient in _split_sum(operand).items():
                    coefficients[term] += coefficient if sign == "+" else -coefficient
            return _drop_zero_terms(coefficients)
        case Chain(("*" | "/", *_) as signs, operands):
            return _multiply_factors(zip(operands, (1 if sign == "*" else -1 for sign in ("*", *signs)), strict=True))
        case Call("negative", (operand,)):
            return _split_sum(build_product(-1, operand))
        case Call("sqrt", (base,)):
            return _multiply_factors([(base, 0.5)])
        case Call("power", (base, exponent)) if isinstance(constant := collect_like_terms(exponent), Number):
            return _multiply_factors([(base, constant.value)])
        case Call(function, operands) if not is_condition(node):
            return _split_call(function, tuple(map(collect_like_terms, operands)))
    return {node: 1.0}


def _split_call(function: str, operands: tuple[Node, ...]) -> TermCoefficients:
    """Simplify a function call to {term: coefficient}: fold constants, and factor a scale out of max, min or abs."""
    variable_operands = [operand for operand in operands if not isinstance(operand, Number)]
    if not variable_operands:
        return {ONE: float(evaluate_expression(Call(function, operands), {}, np))}
    scale = abs(_get_leading_coefficient(_split_sum(variable_operands[0])))
    if scale == 1 or function not in ("max", "min", "abs"):
        return {Call(function, operands): 1.0}
    unscaled_operands = tuple(_join_terms(_divide_coefficients(_split_sum(operand), scale)) for operand in operands)
    return {Call(function, unscaled_operands): scale}


def _get_leading_coefficient(terms: TermCoefficients) -> float:
    """Return the coefficient of the first non-constant term, or else the constant."""
    return next((coefficient for term, coefficient in terms.items() if term != ONE), terms.get(ONE, 0.0))


def _divide_coefficients(terms: TermCoefficients, scale: float) -> TermCoefficients:
    return {term: coefficient / scale for term, coefficient in terms.items()}


def _multiply_factors(factors: Iterable[tuple[Node, float]]) -> TermCoefficients:
    """Multiply symbolic (base, exponent) factors, and return the simplified product as {term: coefficient}."""
    coefficient, powers = _merge_factors(factors)
    if not coefficient or not powers:
        return {ONE: coefficient}
    if list(powers.values()) == [1]:  # a number times one bracket is multiplied out
        (bracket,) = powers
        return {term: coefficient * weight for term, weight in _split_sum(bracket).items()}
    # Divisors last, and small factors first, so that equal products are equal trees.
    bases = sorted(powers, key=lambda base: (powers[base] < 0, count_nodes(base), repr(base)))
    return {_join_factors(1.0, {base: powers[base] for base in bases}): coefficient}


def _merge_factors(factors: Iterable[tuple[Node, float]]) -> tuple[float, FactorExponents]:
    """Combine symbolic (base, exponent) factors into one numeric coefficient and a total exponent for each base."""
    coefficient = 1.0
    powers: FactorExponents = defaultdict(float)
    for factor, exponent in factors:
        terms = _split_sum(factor)
        is_root = exponent != int(exponent)
        scale = abs(_get_leading_coefficient(terms)) if is_root else _get_leading_coefficient(terms)
        coefficient *= scale**exponent
        if scale:
            unscaled = _join_terms(_divide_coefficients(terms, scale))
            inner_powers = _split_radicand(unscaled) if is_root else _split_product(unscaled)
            for base, inner_exponent in inner_powers.items():
                powers[base] += inner_exponent * exponent
    # A condition is 0 or 1, which no positive power changes.
    merged = {base: 1 if is_condition(base) and power > 0 else power for base, power in powers.items() if power}
    return coefficient, merged


def _split_radicand(term: Node) -> FactorExponents:
    """Split a radicand into {base: exponent}. Products and even powers stay whole, as a base may be negative."""
    powers = _split_product(term)
    if len(powers) > 1 or any(exponent % 2 == 0 for exponent in powers.values()):
        return {term: 1}
    return powers


def _split_product(term: Node) -> FactorExponents:
    """Split a simplified symbolic product that has no numeric coefficient into {base: exponent}."""
    match term:
        case Number():
            return {}
        case Chain(("*" | "/", *_) as signs, operands) if operands[0] == ONE or not isinstance(operands[0], Number):
            return {
                base: exponent if sign == "*" else -exponent
                for sign, operand in zip(("*", *signs), operands, strict=True)
                for base, exponent in _split_product(operand).items()
            }
        case Call("sqrt", (base,)):
            return {base: 0.5}
        case Call("power", (base, Number(exponent))):
            return {base: exponent}
    return {term: 1}


def _join_factors(coefficient: float, powers: FactorExponents) -> Node:
    """Build the expression tree for a coefficient times powers of bases, writing negative exponents as division."""
    operands = [build_power(base, abs(exponent)) for base, exponent in powers.items()]
    signs = ["*" if exponent > 0 else "/" for exponent in powers.values()]
    if coefficient != 1 or signs[:1] != ["*"]:
        operands, signs = [Number(coefficient), *operands], ["*", *signs]
    return Chain(tuple(signs[1:]), tuple(operands)) if len(operands) > 1 else operands[0]


def _join_terms(terms: TermCoefficients) -> Node:
    """Build the expression tree of a sum from a {term: coefficient} mapping."""
    # The constant leads, unless that would open the sum with a minus sign.
    if terms.get(ONE, 0) > 0:
        ordered = sorted(terms.items(), key=lambda item: item[0] != ONE)
    else:
        ordered = sorted(terms.items(), key=lambda item: item[0] == ONE)
    (first_term, first_weight), *other_terms = ordered
    first = _join_factors(first_weight, _split_product(first_term))
    if not other_terms:
        return first
    signs = tuple("+" if weight > 0 else "-" for _, weight in other_terms)
    return Chain(signs, (first, *(_join_factors(abs(weight), _split_product(term)) for term, weight in other_terms)))
