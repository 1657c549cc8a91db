"""The column roles of a draft, the reasons to exclude a column, and the columns named by --inputs and --outputs."""

from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from matdesign.data.draft.families import ColumnGroup
from matdesign.data.draft.formulas import LinearFormulaFit
from matdesign.data.reading.specimens import MIN_MIXES
from matdesign.data.roles.classification import RoleClassifications
from matdesign.data.roles.headers import describe_metadata_column, has_dispersion_name, has_input_name
from matdesign.data.roles.levels import is_row_counter
from matdesign.data.roles.profile import ColumnProfile, Weight
from matdesign.data.text import normalize_header
from matdesign.errors import DataError, format_count, suggest_name

BlankRule = Literal["above", "zero"]  # values of data.blank_inputs

MAX_DRAFT_CATEGORIES = 20


Item = TypeVar("Item")


@dataclass
class RoleAssignment:
    classifications: RoleClassifications
    inputs: list[ColumnProfile] = field(default_factory=list)  # includes the age
    outputs: list[ColumnGroup] = field(default_factory=list)
    ambiguous: list[ColumnProfile] = field(default_factory=list)
    formulas: dict[ColumnProfile, LinearFormulaFit] = field(default_factory=dict)
    excluded: dict[ColumnProfile, str] = field(default_factory=dict)
    group: ColumnProfile | None = None
    blank_rule: BlankRule | None = None

    @property
    def age(self) -> ColumnProfile | None:
        return next((column for column in self.inputs if self.classifications[column].is_age), None)

    @property
    def amounts(self) -> list[ColumnProfile]:
        """The numeric inputs, except the age."""
        return [column for column in self.inputs if not (column.categories or self.classifications[column].is_age)]

    @property
    def candidate_inputs(self) -> list[ColumnProfile]:
        """The columns that are or may be inputs, except the test age."""
        return [column for column in self.inputs + self.ambiguous if not self.classifications[column].is_age]

    @property
    def output_columns(self) -> list[ColumnProfile]:
        return [column for group in self.outputs for column in group.columns]

    @property
    def has_wide_ages(self) -> bool:
        """Whether some output has a column for each of several ages."""
        return any(len(group.by_age) > 1 for group in self.outputs)

    def is_declared(self, column: ColumnProfile) -> bool:
        """Return whether the user gave the role of `column`."""
        return abs(self.classifications[column].weight) > Weight.DECLARED / 2

    def exclude_column(self, column: ColumnProfile, reason: str) -> None:
        """Remove a column from the draft's inputs and unclear columns, and record why it is left out."""
        self.inputs = [other for other in self.inputs if other is not column]
        self.ambiguous = [other for other in self.ambiguous if other is not column]
        self.excluded[column] = reason


def describe_unusable_column(column: ColumnProfile) -> str | None:
    """Return why `column` cannot be used even if the user declares it, or None."""
    if column.error:
        return column.error
    if column.n_distinct < 2:
        return "it is the same in every row" if column.n_values else "it is empty"
    return f"it has only {format_count(column.n_values, 'value')}" if column.n_values < MIN_MIXES else None


def get_exclusion_reason(column: ColumnProfile) -> str | None:
    """Return why an undeclared `column` is neither an input nor an output, or None if it may be either."""
    if reason := describe_unusable_column(column) or describe_metadata_column(column.heading):
        return reason
    if column.n_distinct == len(column.values) and is_row_counter(column, []) and not has_input_name(column.heading):
        return "it numbers the rows"
    if column.categories and column.n_distinct > max(2, column.n_values / 2):
        return f"it holds {column.n_distinct} different texts, too many for categories"
    return None


class DeclaredRoles(NamedTuple, Generic[Item]):
    """The columns, or their names, that the user gave with --inputs and --outputs."""

    inputs: list[Item]
    outputs: list[Item]


def resolve_declared_roles(
    source: str, groups: list[ColumnGroup], names: DeclaredRoles[str]
) -> DeclaredRoles[ColumnProfile]:
    """Look up the columns named by --inputs and --outputs. Raise DataError if one is missing or unfit for its role."""
    inputs, outputs = (_find_named_columns(source, groups, part) for part in names)
    for column in inputs + outputs:
        reason = describe_unusable_column(column)
        if column in outputs and column in inputs:
            reason = "--inputs names it too"
        elif column in outputs and not column.can_be_output:
            reason = "it does not hold numbers"
        if reason:
            role = "output" if column in outputs else "input"
            raise DataError(f'{source}: "{column.header}" cannot be an {role}: {reason.rstrip(".")}.')
    return DeclaredRoles(inputs, outputs)


def _get_group_aliases(group: ColumnGroup) -> set[str]:
    """Return the normalized names by which a user may select a group of columns: each header, or their shared name."""
    texts = [text for column in group.columns for text in (column.header, column.heading.text)]
    return {*map(normalize_header, texts), normalize_header(group.first.heading.title), " ".join(group.words)} - {""}


def _find_named_columns(source: str, groups: list[ColumnGroup], names: list[str]) -> list[ColumnProfile]:
    """Return the table columns, with replicates, that the user's names select. Unmatched names are split at commas."""
    columns = []
    for name in names:
        matches = [group for group in groups if normalize_header(name) in _get_group_aliases(group)]
        exact = [group for group in matches if any(column.header == name for column in group.columns)]
        # The mean of replicates matches the same name as they do.
        specimens = [group for group in matches if len(group.columns) > 1]
        non_dispersion = [group for group in matches if not has_dispersion_name(group.first.heading)]
        if selected := exact or specimens or non_dispersion or matches:
            columns += [column for group in selected for column in group.columns]
        elif "," in name.strip(", "):
            columns += _find_named_columns(source, groups, [part.strip() for part in name.split(",") if part.strip()])
        else:
            headers = [column.header for group in groups for column in group.columns]
            raise DataError(f'{source}: there is no column "{name}". {suggest_name(name, headers)}')
    return list(dict.fromkeys(columns))
