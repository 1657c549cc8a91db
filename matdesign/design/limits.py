"""Decide what each name in a requirement stands for: a specimen, a mean, an expected value or a percentile."""

from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import product
from typing import Literal

from matdesign.config.columns import OutputSpec
from matdesign.config.expressions import tree
from matdesign.config.expressions.tree import CHARACTERISTIC, CODE_RULE_NAMES, Call, Chain, Name, Node, list_names
from matdesign.data.columns import Columns
from matdesign.data.output_types import has_fresh_name
from matdesign.models.numerics.distribution import DrawBasis

LOWER_TAIL: DrawBasis = "5th percentile"
UPPER_TAIL: DrawBasis = "95th percentile"
BOTH_TAILS = (LOWER_TAIL, UPPER_TAIL)

NameBasis = DrawBasis | Literal["expected"]
BasisAssignment = dict[Name, NameBasis]


def list_basis_assignments(requirement: Node, basis: DrawBasis, targets: Container[Name]) -> list[BasisAssignment]:
    """Return each way to read a requirement's variables (specimen, mean, percentile...). It must hold under all."""
    tails: dict[Name, set[DrawBasis]] = {}
    for name, tail in _iter_limited_tails(requirement):
        tails.setdefault(name, set()).add(tail)

    def list_bases(name: Name) -> list[NameBasis]:
        """Return the statistics by which one variable is judged, such as its mean or its 5th percentile."""
        if name in targets:
            return ["expected"]
        if name.statistic == CHARACTERISTIC:
            return [*sorted(tails[name])]
        return ["true mean" if name.statistic in CODE_RULE_NAMES else basis]

    choices = {name: list_bases(name) for name in list_names(requirement)}
    return [dict(zip(choices, combination, strict=True)) for combination in product(*choices.values())]


def _iter_inequality_sides(comparisons: Iterable[tuple[Node, str, Node]]) -> Iterator[tuple[Node, Node, DrawBasis]]:
    """Yield each side of each inequality, the opposite side, and the percentile it limits: the 5th for x in `x > 1`."""
    for left, sign, right in comparisons:
        if sign[0] in "<>":
            greater, lesser = (left, right) if sign[0] == ">" else (right, left)
            yield from ((greater, lesser, LOWER_TAIL), (lesser, greater, UPPER_TAIL))


def _iter_limited_tails(node: Node) -> Iterator[tuple[Name, DrawBasis]]:
    """Yield each variable of a requirement with the percentile (5th or 95th) that must pass; both inside a formula."""
    if isinstance(node, Chain) and node.operators[0] == "and":
        for operand in node.operands:
            yield from _iter_limited_tails(operand)
    elif isinstance(node, Chain) and set(node.operators) <= set(tree.COMPARISONS) - {"==", "!="}:
        for side, _, tail in _iter_inequality_sides(node.iter_links()):
            yield from [(side, tail)] if isinstance(side, Name) else product(list_names(side), BOTH_TAILS)
    else:
        yield from product(list_names(node), BOTH_TAILS)


def find_targets(requirements: Iterable[Node], columns: Columns, outputs: Mapping[str, OutputSpec]) -> set[Name]:
    """Return the variables judged by their expected value: those in `expected(...)`, and fresh ones with two limits."""
    requirements = list(requirements)
    limits = {limit for requirement in requirements for limit in _iter_constant_limits(requirement)}
    fresh_outputs = _list_fresh_outputs(columns, outputs)

    def is_target(name: Name) -> bool:
        """Return whether a variable is in `expected(...)`, or is a fresh property, such as slump, with two limits."""
        if name.statistic is None:
            return name.name in fresh_outputs and {(name, LOWER_TAIL), (name, UPPER_TAIL)} <= limits
        return name.statistic == tree.EXPECTED_STATISTIC

    return {name for requirement in requirements for name in list_names(requirement) if is_target(name)}


def _list_fresh_outputs(columns: Columns, outputs: Mapping[str, OutputSpec]) -> list[str]:
    """Return the fresh-concrete outputs, such as slump. With no age column, the name decides unless the spec does."""
    candidates = columns.by_name if columns.age_index is None else ()
    undeclared = {name for name in candidates if outputs.get(name, OutputSpec()).fresh is None}
    return [c.name for c in columns.outputs if c.fresh or (c.name in undeclared and has_fresh_name(c))]


def _iter_constant_limits(requirement: Node) -> Iterator[tuple[Name, DrawBasis]]:
    """Yield each variable that is compared with a constant, and its limited tail; both for `abs(x - 100) <= 20`."""
    for side, limit, tail in _iter_inequality_sides(tree.iter_comparisons(requirement)):
        if list_names(limit):
            continue
        if isinstance(side, Name):
            yield side, tail
        elif tail == UPPER_TAIL and isinstance(side, Call) and side.function == "abs" and len(list_names(side)) == 1:
            yield from product(list_names(side), BOTH_TAILS)
