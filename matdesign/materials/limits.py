"""Conversion of limits written with a unit, such as `0.6 * ucs >= 1 MPa`, to the unit of their columns.

Only numbers are converted, never columns. The terms that a quantity is added to or compared with must share one unit.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from matdesign.config.columns import get_entry_unit
from matdesign.config.document import KeyPath, SettingError
from matdesign.config.expressions import tree
from matdesign.config.expressions.parse import parse_expression, parse_with_units, replace_quantities
from matdesign.config.expressions.tree import Call, Chain, Name, Node, Number, SourceSpan, iter_limits, iter_nodes
from matdesign.config.root import Spec
from matdesign.materials.amounts import to_fluid_ounces
from matdesign.materials.masses import MassFormulaBuilder
from matdesign.materials.recipe import MixRecipe
from matdesign.materials.required_strength import check_code_rules
from matdesign.utils import units

UnitExponents = dict[str, float]  # a product of units: the exponent of each
COEFFICIENT_TOLERANCE = 0.005  # relative: 145 and 6.9 count as the factors between psi and MPa or kPa


class UnitError(ValueError):
    """A quantity in a limit cannot be converted."""


class ScaledTerm(NamedTuple):
    node: Node
    coefficient: float  # the product of the plain numbers that multiply it


def _has_unit(node: Node) -> bool:
    """Return whether an expression node is a number written with a unit, such as `30 MPa`."""
    return isinstance(node, Number) and node.unit is not None


def _is_plain_constant(node: Node) -> bool:
    """Return whether an expression contains no column name and no number with a unit."""
    return not any(isinstance(part, Name) or _has_unit(part) for part in iter_nodes(node))


def _get_comparison_sides(node: Node) -> tuple[Node, ...]:
    """Return the operands of `node` if it is a comparison; otherwise an empty tuple."""
    return node.operands if isinstance(node, Chain) and node.operators[0] in tree.COMPARISONS else ()


def _get_coefficient(product: Chain) -> float:
    """Return the numeric coefficient of a product expression: its nonzero unitless numbers, multiplied or divided."""
    return math.prod(
        operand.value if operator == "*" else 1 / operand.value
        for operator, operand in zip(("*", *product.operators), product.operands, strict=True)
        if isinstance(operand, Number) and operand.value and not operand.unit
    )


def _split_terms(node: Node, coefficient: float = 1) -> Iterator[ScaledTerm]:
    """Yield the terms that share an expression's unit, with coefficients, through sums, abs, min, max and multiples."""
    operands: Sequence[Node] = ()
    match node:
        case Call("abs" | "negative" | "min" | "max") | Chain(("+" | "-", *_)):
            operands = node.operands
        case Chain(("*" | "/", *_)):
            coefficient *= _get_coefficient(node)
            factors = zip(("*", *node.operators), node.operands, strict=True)
            variable_factors = [(operator, operand) for operator, operand in factors if not _is_plain_constant(operand)]
            if len(variable_factors) == 1 and variable_factors[0][0] == "*":
                operands = [variable_factors[0][1]]
    if not operands:
        yield ScaledTerm(node, coefficient)
    for operand in operands:
        yield from _split_terms(operand, coefficient)


def _format_unit_product(unit: UnitExponents) -> str:
    """Return a product of units with exponents as text, such as "(kg) · (m)^-3"; "a ratio" if it is empty."""
    if list(unit.values()) == [1]:
        return next(iter(unit))
    return " · ".join(f"({text})" + f"^{exponent:g}" * (exponent != 1) for text, exponent in unit.items()) or "a ratio"


def _compute_unit_scale(source: UnitExponents, target: UnitExponents) -> float | None:
    """Return the conversion factor between two compound units; None if they are incompatible."""
    if source == target:
        return 1.0
    if list(source.values()) == list(target.values()) == [1]:
        return units.find_unit_factor(*source, *target)
    return units.reduce_unit_product({text: source.get(text, 0) - target.get(text, 0) for text in source | target})


@dataclass(frozen=True)
class QuantityConverter:
    """Converts the quantities in an expression to the unit of the columns beside them."""

    get_column_unit: Callable[[str], str]  # raises UnitError for a column that has none

    def convert_quantities(self, node: Node) -> Iterator[tuple[SourceSpan, float]]:
        """Yield the source span of each number with a unit in an expression, and its value in its columns' unit.

        A limit under a building-code rule, such as `aci_301`, is only checked.
        """
        sides = _get_comparison_sides(node) or (node,)
        terms = [term for side in sides for term in _split_terms(side)]
        quantities = [term.node for term in terms if isinstance(term.node, Number) and term.node.unit]
        if any(isinstance(side, Name) and side.statistic in tree.CODE_RULE_NAMES for side in sides):
            for name, number in iter_limits(node):
                if number.unit:
                    _check_letter_case(number.unit, self.get_column_unit(name.name))
            return
        for quantity in quantities:
            yield quantity.span, self._convert_quantity(quantity, terms)
        for term in terms:
            if isinstance(term.node, Call | Chain):
                for part in (term.node,) if _get_comparison_sides(term.node) else term.node.operands:
                    yield from self.convert_quantities(part)

    def _convert_quantity(self, quantity: Number, terms: Sequence[ScaledTerm]) -> float:
        """Return a number with a unit converted to the unit of the terms that it is compared with or added to."""
        source_unit = quantity.unit or ""
        try:
            target = self._infer_common_unit(terms)
        except UnitError:
            _check_unit_known(source_unit)
            raise
        if target == {source_unit: 1}:  # it may be only a label
            return quantity.value
        _check_unit_known(source_unit)
        if any("floz" in units.get_unit_symbols(unit) for unit in target):
            source_unit = to_fluid_ounces(source_unit)
        scale, target_unit = _compute_unit_scale({source_unit: 1}, target), _format_unit_product(target)
        if scale is None:
            subject = " and ".join(f'"{term.node.name}"' for term in terms if isinstance(term.node, Name))
            raise UnitError(f"{source_unit} cannot be converted to {target_unit}, the unit of {subject or 'the rest'}.")
        _check_letter_case(source_unit, target_unit)
        if scale != 1:
            _check_unit_ambiguity(terms, scale, source_unit, target_unit)
        if math.isinf(scale * quantity.value):
            raise UnitError(f"{quantity.value:g} {source_unit} is too large.")
        return scale * quantity.value

    def _infer_common_unit(self, terms: Sequence[ScaledTerm]) -> UnitExponents:
        """Return the unit shared by an expression's non-constant terms. Raise UnitError unless there is exactly one."""
        term_units = [self._infer_unit(node) for node, _ in terms if not (_has_unit(node) or _is_plain_constant(node))]
        if not term_units:
            raise UnitError("a number with a unit must be added to or compared with a column. Write 4 * 10^6 as 4e6.")
        for unit in term_units[1:]:
            if _compute_unit_scale(unit, term_units[0]) != 1:
                both_units = f"{_format_unit_product(term_units[0])} and {_format_unit_product(unit)}"
                hint = "Multiply a term by its conversion factor, and write the limit as a plain number."
                raise UnitError(f"the terms of this limit have different units: {both_units}. {hint}")
        return term_units[0]

    def _infer_unit(self, node: Node) -> UnitExponents:
        """Return the unit of one term: a column, or a product or power of columns."""
        factors: list[tuple[Node, float]]
        match node:
            case Name(name):
                return {self.get_column_unit(name): 1}
            case Chain(("*" | "/", *_) as operators, operands):
                exponents = [1 if operator == "*" else -1 for operator in ("*", *operators)]
                factors = list(zip(operands, exponents, strict=True))
            case Call("sqrt", (base,)):
                factors = [(base, 0.5)]
            case Call("power", (base, Number(exponent, None))) if exponent <= 4:
                factors = [(base, exponent)]
            case _:
                operation = node.function if isinstance(node, Call) else "a comparison"
                raise UnitError(f"the unit of the result of {operation} cannot be inferred. Use a plain number.")
        product: UnitExponents = {}
        for operand, exponent in factors:
            if not _is_plain_constant(operand):
                for unit, power in self._infer_common_unit(list(_split_terms(operand))).items():
                    product[unit] = product.get(unit, 0) + power * exponent
        return {unit: power for unit, power in product.items() if power}


def _check_unit_known(unit: str) -> None:
    """Raise UnitError if the text `unit` is not a recognized unit of measurement."""
    if units.parse_unit(unit) is None:
        raise UnitError(f'"{unit}" is not a known unit. To multiply by it, write * before it.')


def _check_letter_case(source_unit: str, target: str) -> None:
    """Raise UnitError if one of the two units probably has a prefix in the wrong case, such as mPa for MPa."""
    if mistyped_unit := units.find_case_error(source_unit, target):
        raise UnitError(
            f'the limit is in {source_unit} and its column in {target}, so "{mistyped_unit}" may have the wrong letter '
            f"case: m is milli and M is mega. Correct the limit or the column's `unit`, or write the limit in {target}."
        )


def _check_unit_ambiguity(terms: Sequence[ScaledTerm], scale: float, source_unit: str, target: str) -> None:
    """Raise UnitError if a limit's unit conversion is ambiguous: a bare number, or a factor that already converts."""
    for node, coefficient in terms:
        if isinstance(node, Number) and node.value and not node.unit:
            raise UnitError(f'{node.value:g} could mean "{source_unit}" or "{target}". Write its unit after it.')
        is_conversion = abs(coefficient * scale - 1) < COEFFICIENT_TOLERANCE < abs(coefficient - 1)
        if is_conversion and not isinstance(node, Number):
            raise UnitError(
                f"the factor {coefficient:g} converts {target} to {source_unit} already, so the limit would be "
                f'converted twice. Remove the factor or the "{source_unit}".'
            )


def convert_spec_limits(spec: Spec) -> Spec:
    """Return `spec` with the quantities in its constraints and requirements converted to their columns' units.

    Raise SettingError if a quantity cannot be converted or a code rule does not apply.
    """
    constraints = _convert_limits(spec, ("constraints",), spec.constraints)
    if constraints != spec.constraints:
        spec = spec.model_copy(update={"constraints": constraints})
    if spec.optimize is None:
        return spec
    require = _convert_limits(spec, ("optimize", "require"), spec.optimize.require)
    for index, source in enumerate(require):
        try:
            check_code_rules(parse_expression(source), spec)
        except ValueError as error:
            raise SettingError(("optimize", "require", index), str(error)) from None
    if require == spec.optimize.require:
        return spec
    return spec.model_copy(update={"optimize": spec.optimize.model_copy(update={"require": require})})


def _convert_limits(spec: Spec, path: KeyPath, sources: list[str]) -> list[str]:
    """Return constraint expressions with each number that has a unit converted to the unit of the columns beside it."""
    converter = QuantityConverter(partial(_get_limit_unit, spec))
    converted_sources = []
    for index, source in enumerate(sources):
        try:
            values = dict(pair for node in parse_with_units(source) for pair in converter.convert_quantities(node))
        except UnitError as error:
            raise SettingError((*path, index), str(error)) from None
        converted_sources.append(replace_quantities(source, values))
    return converted_sources


def _get_limit_unit(spec: Spec, name: str) -> str:
    """Return the unit in which limits on the column `name` are evaluated. Raise UnitError if it has none."""
    unit, entry = get_column_unit(spec, name), spec.inputs.get(name) or spec.outputs.get(name)
    if unit is None and entry is None:
        raise UnitError(f'"{name}" is derived and has no unit. Write its formula here, or the limit as a plain number.')
    # The bracket of "Slump (300 mm)" describes the test.
    if unit is None or (entry and not entry.unit and units.is_quantity(unit)):
        raise UnitError(f'give "{name}" a `unit`, so that this limit can be converted to it.')
    return to_fluid_ounces(unit) if name in MassFormulaBuilder(spec).list_family("admixture") else unit


def get_column_unit(spec: Spec, name: str) -> str | None:
    """Return the unit of the column `name` from the spec, its header or the materials; None if it has none."""
    masses = MassFormulaBuilder(spec)
    if name in spec.inputs and name in spec.materials and masses.is_column(name):
        return masses.get_unit(name) or (None if masses.is_relative else "kg/m3")
    if entry := spec.inputs.get(name) or spec.outputs.get(name):
        return get_entry_unit(name, entry)
    totals = MixRecipe.from_spec(spec).totals if spec.materials and name not in spec.derived else {}
    return totals[name].unit if name in totals else None
