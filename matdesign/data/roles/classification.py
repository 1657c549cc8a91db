"""Classification of columns as inputs, outputs or the age, from headers, values, relations and positions."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from matdesign.data.roles import headers
from matdesign.data.roles.levels import LevelAnalysis, is_row_counter
from matdesign.data.roles.profile import (
    ColumnHeading,
    ColumnProfile,
    InferredRole,
    RoleClassification,
    RoleSignal,
    Weight,
)
from matdesign.data.roles.retests import find_age_column, get_retest_signal
from matdesign.data.screening.relation_search import EXACT_FIT_TOLERANCE, count_decimals, find_relations
from matdesign.data.screening.relations import InputRelation
from matdesign.errors import format_list
from matdesign.utils.arrays import FloatArray

MAX_RELATION_COLUMNS = 40
MIN_FILLED_FRACTION = 0.9
# The weights of a computed column. A measured strength may be proportional to cement / water, but by another factor.
SIMPLE_WEIGHTS = (1, 100, 0.01)
MIN_ORDERING_ODDS = 10  # against all inputs preceding all outputs by coincidence

RoleClassifications = dict[ColumnProfile, RoleClassification]


def has_simple_weights(relation: InputRelation) -> bool:
    """Return whether a relation among columns is a plain sum, ratio or percentage: no constant, weights ±1/100/0.01."""
    return not relation.constant and all(abs(weight) in SIMPLE_WEIGHTS for weight in relation.weights)


def _is_exact_relation(relation: InputRelation, values: FloatArray) -> bool:
    """Return whether a sum or ratio among columns holds to rounding, outliers aside, as no measurement would."""
    rows = values[relation.is_satisfied(values)]
    dependent = rows[:, relation.dependent]
    rounding = 0.51 * 10.0 ** -count_decimals(dependent) if len(relation.columns) > 2 else 0
    tolerance = max(EXACT_FIT_TOLERANCE * np.ptp(dependent), rounding)
    return bool(np.abs(relation.compute_residuals(rows)).max() <= tolerance)


def _find_relation_signals(
    columns: Sequence[ColumnProfile], inputs: Collection[ColumnProfile]
) -> dict[ColumnProfile, RoleSignal]:
    """Return evidence of being an input for each undecided column that a sum or ratio ties to other columns."""
    numeric = [column for column in columns if not column.categories]
    complete = [c for c in numeric if c.has_dash_blanks or c.n_values >= MIN_FILLED_FRACTION * len(c.values)]
    complete = complete[:MAX_RELATION_COLUMNS]
    if len(complete) < 2 or all(column in inputs for column in complete):
        return {}
    signals: dict[ColumnProfile, RoleSignal] = {}
    values = np.column_stack([np.nan_to_num(c.values) if c.has_dash_blanks else c.values for c in complete])
    for relation in find_relations(values):
        members = [complete[index] for index in relation.columns]
        undecided = [column for column in members if column not in inputs]
        is_exact = _is_exact_relation(relation, values)
        if relation.is_total and (is_exact or any(abs(relation.constant / total - 1) <= 0.03 for total in (1, 100))):
            # Measured phases add up too, so one part must be a known input, or there must be no known inputs.
            is_mixture = any(column in inputs for column in members) or (len(members) > 2 and not inputs)
            weight = Weight.STRONG if is_mixture else Weight.MODERATE
            signal = RoleSignal(weight, f"it is part of a total of {relation.constant:g}", is_design_factor=is_mixture)
            signals |= dict.fromkeys(undecided, signal)
        elif has_simple_weights(relation) and is_exact and len(undecided) == 1:
            others = format_list(f'"{column.header}"' for column in members if column in inputs)
            signals[undecided[0]] = RoleSignal(Weight.STRONG, f"it follows from {others}")
        elif len(undecided) == 1 and not relation.divisors and max(relation.weights) < 0:  # a volume balance
            signals[undecided[0]] = RoleSignal(Weight.MODERATE, "it makes room for the other ingredients")
    return signals


def select_by_role(role: InferredRole, classified: RoleClassifications) -> list[ColumnProfile]:
    """Return the columns classified with the given role: input ("set"), age, output ("result") or "doubt"."""
    return [column for column, classification in classified.items() if classification.role == role]


def is_definite_input(column: ColumnProfile, classification: RoleClassification) -> bool:
    """Return whether `column` is so clearly an input that a close correlation with an output is not leakage."""
    return classification.role == "set" and (classification.is_design_factor or headers.has_input_name(column.heading))


def classify_columns(
    columns: Sequence[ColumnProfile], headings: Sequence[ColumnHeading], known: Mapping[ColumnProfile, RoleSignal]
) -> RoleClassifications:
    """Classify each non-constant column as input, output, test age or unclear, by header, values and known evidence."""
    match = find_age_column([c for c in columns if c not in known or known[c].weight > 0], columns, headings)
    age = match[0] if match else None
    counters = [c for c in columns if c is not age and is_row_counter(c, [o for o in columns if o is not c])]
    informative = [column for column in columns if column is not age and column not in counters]
    classified = {
        column: RoleClassification((RoleSignal(Weight.STRONG, match[1].rationale),), is_age=True)
        if match and column is age
        else _classify_column(column, informative, headings).with_signals(known.get(column))
        for column in columns
    }
    candidates = [c for c in columns if classified[c].role in ("set", "doubt") and c not in counters]
    for column, signal in _find_relation_signals(candidates, select_by_role("set", classified)).items():
        classified[column] = classified[column].with_signals(signal)
    return _add_retest_signals(classified, age)


def _classify_column(
    column: ColumnProfile, informative: Sequence[ColumnProfile], headings: Sequence[ColumnHeading]
) -> RoleClassification:
    """Collect the evidence, from a column's own values and header, on whether it is an input or an output."""
    levels = LevelAnalysis(column.unfilled or column, [other for other in informative if other is not column])
    from_values = RoleClassification(tuple(levels.iter_signals()) if column in informative else ())
    # A design factor may have the unit of a result, such as a pressure in MPa.
    unit_signal = None if from_values.is_design_factor else headers.get_unit_signal(column.heading)
    signals = [*headers.iter_header_signals(column.heading), unit_signal]
    signals += [headers.get_dispersion_signal(column.heading, headings), get_pass_fail_signal(column)]
    return from_values.with_signals(*signals)


def get_pass_fail_signal(column: ColumnProfile) -> RoleSignal | None:
    """Return strong evidence that a column is an output if its cells say pass or fail, and otherwise None."""
    is_pass_fail = any(text.casefold().startswith(("pass", "fail")) for text in column.categories or ())
    return RoleSignal(-2 * Weight.STRONG, "it says pass or fail") if is_pass_fail else None


def _add_retest_signals(classified: RoleClassifications, age: ColumnProfile | None) -> RoleClassifications:
    """Add evidence of being an output to each numeric column that varies between tests of one mix as results do."""
    inputs, updated = select_by_role("set", classified), dict(classified)
    for column, classification in classified.items():
        # A column whose name and values both mark it as an input is exempt.
        is_undecided = classification.role != "age" and classification.weight < Weight.STRONG + Weight.DECISIVE
        if is_undecided and inputs and not column.categories:
            others = [other for other in inputs if other is not column]
            updated[column] = classification.with_signals(get_retest_signal(column, others, age))
    return updated


@dataclass(frozen=True)
class ColumnPositions:
    """The positions of the columns with a clear role. They are evidence only if inputs and outputs are grouped."""

    inputs: list[int]
    outputs: list[int]
    last: int  # of the last numeric column
    age: int  # -1 if there is none
    has_known_headers: bool
    is_design: bool  # all the inputs are design factors, so another input is unlikely

    @property
    def is_ordered(self) -> bool:
        """Whether input columns lie left of output columns in at least 90 % of the (input, output) pairs."""
        in_order = np.less.outer(self.inputs, self.outputs)
        return not in_order.size or bool(in_order.mean() >= 0.9)

    def _is_among_inputs(self, position: int, *, favors_input: bool) -> bool:
        """Return whether a column position lies within the table's block of input columns, apart from the outputs."""
        # A slump often lies between the other inputs and the age.
        end = max([*self.inputs, self.age if favors_input else -1])
        if not (self.inputs and self.outputs and self.has_known_headers) or position > end:
            return False
        if self.is_ordered:
            return position < min(self.outputs)
        return max(self.outputs) < min(self.inputs) < position

    def _get_order_weight(self, position: int) -> int:
        """Return how strongly lying among the input columns suggests an input: more if chance is an unlikely cause."""
        is_between = min(self.inputs) < position < max(self.inputs) < min(self.outputs)
        n_orders = math.comb(len(self.inputs) + len(self.outputs), len(self.outputs))
        if not is_between or n_orders < MIN_ORDERING_ODDS:
            return Weight.MODERATE
        return Weight.DECISIVE if n_orders < MIN_ORDERING_ODDS**2 else Weight.STRONG

    def iter_signals(self, position: int, *, favors_input: bool, is_text: bool) -> Iterator[RoleSignal]:
        """Yield any evidence, from where a column lies among the others, on whether it is an input or an output."""
        if is_text and position < min(self.inputs, default=0):
            return  # labels usually precede the inputs
        if position == 0 and favors_input and not self.inputs and self.has_known_headers and self.outputs:
            yield RoleSignal(Weight.WEAK, "it is the first column, and no other is surely set")
        elif self._is_among_inputs(position, favors_input=favors_input):
            yield RoleSignal(self._get_order_weight(position), "it stands among the settings")
        elif self.is_ordered and position > max(self.inputs, default=-1):
            if self.inputs and position > min(self.outputs, default=self.last):
                yield RoleSignal(-Weight.MODERATE, "it stands among the results")
            elif position == self.last:
                yield RoleSignal(-Weight.MODERATE, "it is the last column")
            elif self.inputs and not favors_input:
                yield RoleSignal(-Weight.MODERATE if self.is_design else -Weight.WEAK, "it stands after the settings")


def add_position_signals(classified: RoleClassifications) -> RoleClassifications:
    """Add input-or-output evidence from each column's position. `classified` must be in the table's column order."""
    columns = list(classified)
    last = max((position for position, column in enumerate(columns) if not column.categories), default=0)
    outputs = [columns.index(column) for column in select_by_role("result", classified)]
    if not outputs and columns and classified[columns[last]].weight < 0:
        outputs = [last]
    positions = ColumnPositions(
        inputs=[columns.index(column) for column in select_by_role("set", classified)],
        outputs=outputs,
        last=last,
        has_known_headers=any(headers.get_name_signal(column.heading) for column in columns),
        age=max(map(columns.index, select_by_role("age", classified)), default=-1),
        is_design=all(classified[column].is_design_factor for column in select_by_role("set", classified)),
    )
    updated = dict(classified)
    for position, (column, current) in enumerate(classified.items()):
        if not current.is_age:
            signals = positions.iter_signals(position, favors_input=current.weight > 0, is_text=bool(column.categories))
            updated[column] = current.with_signals(*signals)
    return updated
