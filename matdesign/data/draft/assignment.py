"""Assignment of a role to each column of a draft. An ambiguous column becomes an input only if the user says so."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from matdesign.data.draft import families
from matdesign.data.draft.families import ColumnGroup
from matdesign.data.draft.formulas import fit_linear_formula
from matdesign.data.draft.roles import (
    MAX_DRAFT_CATEGORIES,
    BlankRule,
    DeclaredRoles,
    RoleAssignment,
    describe_unusable_column,
    get_exclusion_reason,
    resolve_declared_roles,
)
from matdesign.data.reading.specimens import MIN_MIXES
from matdesign.data.roles import headers
from matdesign.data.roles.classification import (
    add_position_signals,
    classify_columns,
    is_definite_input,
    select_by_role,
)
from matdesign.data.roles.profile import (
    ColumnProfile,
    RoleClassification,
    RoleSignal,
    Weight,
    compute_group_ids,
    is_constant_per_group,
)
from matdesign.data.screening.relation_search import find_relations
from matdesign.data.similarity import has_target_leakage
from matdesign.errors import DataError, format_count
from matdesign.utils.arrays import BoolArray

MAX_LOST_ROW_FRACTION = 0.1  # of the rows that have results
MAX_INVALID_CELLS = 2
DECLARED_INPUT_SIGNAL = RoleSignal(Weight.DECLARED, "you said so")
DECLARED_OUTPUT_SIGNAL = RoleSignal(-Weight.DECLARED, "you said so")
REPLICATE_SIGNAL = RoleSignal(-Weight.STRONG, "it agrees with the columns beside it, as replicates do")
NO_FORMULA_REASON = "it looks computed, and these rows show no linear formula; write one under outputs"


class RoleQuestion(NamedTuple):
    """What the user is shown when asked for the role of an ambiguous column."""

    header: str
    values: list[str]  # a few examples
    rationale: str
    can_be_output: bool


RoleAnswer = Literal["input", "output", "neither"]
RolePrompt = Callable[[RoleQuestion], RoleAnswer | None]  # None leaves the column ambiguous


def _is_equivalent_pair(first: ColumnProfile, second: ColumnProfile) -> bool:
    """Return whether the values of the two columns correspond one to one."""
    return is_constant_per_group(first.codes, second) and is_constant_per_group(second.codes, first)


def _exclude_duplicate_ages(roles: RoleAssignment) -> None:
    """Exclude columns that restate the age, which would make each test of a mix count as a separate mix."""
    age, inputs = roles.age, roles.candidate_inputs
    if age is None:
        return
    for column in inputs:
        is_age = is_constant_per_group(column.codes, age) if column.categories else _is_equivalent_pair(column, age)
        if is_age and not roles.is_declared(column):
            mix_ids = compute_group_ids([other for other in inputs if other is not column], len(age.values))
            if not is_constant_per_group(mix_ids, age):
                roles.exclude_column(column, f'it says the same as "{age.header}"')


def _exclude_label_columns(roles: RoleAssignment) -> None:
    """Exclude text columns that only name the mix, duplicate another input or have too many categories."""
    for column in reversed(roles.candidate_inputs):
        if column.categories and not roles.is_declared(column) and (reason := _describe_label_column(column, roles)):
            roles.exclude_column(column, reason)


def _describe_label_column(column: ColumnProfile, roles: RoleAssignment) -> str | None:
    """Return why the text `column` is a label rather than an input, or None."""
    others = [other for other in roles.inputs if other not in (column, roles.age)]
    if headers.has_input_name(column.heading):  # a fibre type is more informative than the matching fibre length
        others = [other for other in others if other.categories]
    elif others and column.n_distinct > 2 and all(is_constant_per_group(column.codes, other) for other in others):
        return "it names the mix"
    if duplicate := next((other for other in others if _is_equivalent_pair(column, other)), None):
        return f'it says the same as "{duplicate.header}"'
    if column.n_distinct > MAX_DRAFT_CATEGORIES:
        return f"it holds {column.n_distinct} different texts, too many for categories"
    return None


def _flag_informative_labels(roles: RoleAssignment) -> None:
    """Reclassify an excluded id column as a possible input if only its labels, like "FS20", tell some mixes apart."""
    for column in list(roles.excluded):
        is_label = column.categories and headers.has_id_name(column.heading) and not describe_unusable_column(column)
        is_repeated = column.n_distinct <= min(MAX_DRAFT_CATEGORIES, column.n_values / 2)
        if not (is_label and is_repeated):
            continue
        if not is_constant_per_group(compute_group_ids(roles.candidate_inputs, len(column.values)), column):
            del roles.excluded[column]
            roles.ambiguous.append(column)
            for_input = RoleSignal(Weight.WEAK, "it tells apart rows that no input does")
            against = RoleSignal(-Weight.WEAK, "it is named like an id")
            roles.classifications[column] = RoleClassification((for_input, against))


def _exclude_target_leakage(roles: RoleAssignment) -> None:
    """Exclude from a draft spec each candidate input that tracks an output closely enough to leak it."""
    for column in roles.candidate_inputs:
        is_exempt = column.categories or roles.is_declared(column)
        if not (is_exempt or is_definite_input(column, roles.classifications[column])):
            for result in roles.output_columns:
                if has_target_leakage(column.header, column.values, result.header, result.values):
                    roles.exclude_column(column, f'it would give "{result.header}" away')


def _resolve_ambiguous_roles(roles: RoleAssignment, prompt: RolePrompt) -> None:
    """Ask the user whether each unclear column is an input, an output or neither, and apply the answers."""
    for column in list(roles.ambiguous):
        classification = roles.classifications[column]
        question = RoleQuestion(column.header, column.format_examples(), classification.rationale, column.can_be_output)
        match prompt(question):
            case "neither":
                roles.exclude_column(column, "you said that it is neither set nor measured")
            case "input":
                roles.ambiguous.remove(column)
                roles.inputs.append(column)
                roles.classifications[column] = classification.with_signals(DECLARED_INPUT_SIGNAL)
            case "output":
                roles.ambiguous.remove(column)
                roles.outputs += families.group_replicate_columns([column])
                roles.classifications[column] = classification.with_signals(DECLARED_OUTPUT_SIGNAL)


def _get_nonblank_mask(columns: Sequence[ColumnProfile]) -> BoolArray:
    """Return a mask of shape (columns, rows) that is True where a cell has a value."""
    return np.array([~np.isnan(column.values) for column in columns])


def _find_zero_blank_columns(inputs: Sequence[ColumnProfile]) -> list[ColumnProfile]:
    """Return the ingredient columns whose blanks mean 0: they are dashes, or a sum of inputs holds if they are 0."""
    numeric = [column for column in inputs if not column.categories]
    incomplete = [c for c in numeric if c.n_values < len(c.values) and headers.is_possible_amount(c.heading)]
    if not incomplete:
        return []
    values = np.nan_to_num(np.column_stack([column.values for column in numeric]))
    sums = [relation for relation in find_relations(values) if relation.is_unweighted_sum]
    summed = {numeric[index] for relation in sums for index in relation.columns}
    is_satisfied = np.all([relation.is_satisfied(values) for relation in sums], axis=0)  # a relation allows outliers
    return [c for c in incomplete if c.has_dash_blanks or (c in summed and is_satisfied[np.isnan(c.values)].all())]


def _find_sparse_columns(inputs: Sequence[ColumnProfile], tested: BoolArray) -> list[ColumnProfile]:
    """Return the input columns to drop, emptiest first, so that the rest have no blank in most rows with results."""
    blank = {column: np.isnan(column.values[tested]) for column in inputs}
    excluded = []
    while blank and np.any(list(blank.values()), axis=0).mean() > MAX_LOST_ROW_FRACTION:
        excluded.append(max(blank, key=lambda column: blank[column].sum()))
        del blank[excluded[-1]]
    return excluded


def _select_blank_rule(
    inputs: Sequence[ColumnProfile], tested: BoolArray, explicit_rule: str | None
) -> tuple[BlankRule | None, list[ColumnProfile]]:
    """Choose how to fill all blank inputs (zero, from above or not at all); also return the columns to drop for it."""
    categorical = [column for column in inputs if column.categories]
    if explicit_rule == "above":
        return None, []
    if explicit_rule == "zero":
        return "zero", _find_sparse_columns(categorical, tested)
    sparse = _find_sparse_columns(inputs, tested)
    with_blanks = [column for column in inputs if np.isnan(column.values[tested]).any()]
    if explicit_rule is None and any(column.unfilled for column in inputs):
        return "above", with_blanks
    if explicit_rule is None and (zero_columns := _find_zero_blank_columns(inputs)):
        excluded = [column for column in with_blanks if column not in zero_columns + categorical]
        excluded += _find_sparse_columns(categorical, tested)
        if len(excluded) <= len(sparse):
            return "zero", excluded
    return None, sparse


def _exclude_sparse_inputs(roles: RoleAssignment, explicit_rule: str | None) -> None:
    """Choose how to fill blank inputs, and exclude the auto-detected inputs whose blanks would lose too many rows."""
    tested = np.asarray(_get_nonblank_mask(roles.output_columns).any(axis=0))
    roles.blank_rule, incomplete = _select_blank_rule(roles.inputs, tested, explicit_rule)
    for column in incomplete:
        if not roles.is_declared(column) and column is not roles.age:
            blank_rows = format_count(int(np.isnan(column.values[tested]).sum()), "row")
            roles.exclude_column(column, f"it is blank in {blank_rows}; if that means 0, see data.blank_inputs")


def _exclude_sparse_outputs(roles: RoleAssignment) -> None:
    """Exclude outputs measured on too few mixes, unless all are, which `read_table` reports later."""
    n_rows = len(roles.output_columns[0].values)
    required = [column for column in roles.inputs if column.categories or roles.blank_rule != "zero"]
    complete = _get_nonblank_mask(required).reshape(-1, n_rows).all(axis=0)
    mixes = compute_group_ids([column for column in roles.inputs if column is not roles.age], n_rows)
    measured = {group: complete & _get_nonblank_mask(group.columns).any(axis=0) for group in roles.outputs}
    n_mixes = {group: len(np.unique(mixes[rows])) for group, rows in measured.items()}
    for group, n_measured in n_mixes.items():
        if n_measured < MIN_MIXES <= max(n_mixes.values()) and not roles.is_declared(group.first):
            roles.outputs.remove(group)
            roles.excluded |= dict.fromkeys(group.columns, f"it is measured on only {format_count(n_measured, 'mix')}")


def assign_roles(
    source: str, columns: list[ColumnProfile], names: DeclaredRoles[str], prompt: RolePrompt | None, rule: str | None
) -> RoleAssignment:
    """Decide which table columns are inputs, outputs or excluded, honouring those the user named or is asked about."""
    groups = families.group_replicate_columns(columns)
    declared = resolve_declared_roles(source, groups, names)
    roles = _build_initial_roles(columns, groups, declared)
    computed = _exclude_computed_columns(roles, declared)
    _exclude_duplicate_ages(roles)
    _exclude_label_columns(roles)
    _flag_informative_labels(roles)
    _assign_outputs(roles, groups, requested=declared.outputs)
    _check_required_columns(source, roles, has_declared_outputs=bool(declared.outputs))
    _exclude_target_leakage(roles)
    if prompt:
        _resolve_ambiguous_roles(roles, prompt)
    if not roles.outputs:
        _guess_output(source, roles)
        _exclude_target_leakage(roles)
    if roles.age is None:
        roles.outputs = families.merge_groups_by_age(roles.outputs)
    _exclude_sparse_inputs(roles, rule)
    _exclude_sparse_outputs(roles)
    _assign_formulas(roles, computed)
    return roles


def _build_initial_roles(
    columns: list[ColumnProfile], groups: list[ColumnGroup], declared: DeclaredRoles[ColumnProfile]
) -> RoleAssignment:
    """Exclude unusable table columns and classify the rest as input, output or unclear. Outputs are added later."""
    undeclared = [column for column in columns if column not in declared.inputs + declared.outputs]
    complete = [column for column in undeclared if column.n_values == len(column.values) and not column.error]
    study = next((column for column in complete if headers.is_study_column(column, column.n_values)), None)
    excluded = {c: reason for c in undeclared if c is not study and (reason := get_exclusion_reason(c))}
    signals = {column: REPLICATE_SIGNAL for group in groups if len(group.columns) > 1 for column in group.columns}
    excluded |= {column: "it has no header" for column in undeclared if not (column.has_header or column in signals)}
    signals |= dict.fromkeys(declared.inputs, DECLARED_INPUT_SIGNAL)
    signals |= dict.fromkeys(declared.outputs, DECLARED_OUTPUT_SIGNAL)
    usable = [column for column in columns if column is not study and column not in excluded]
    classified = add_position_signals(classify_columns(usable, [column.heading for column in columns], signals))
    # Cells such as "28 days" are numbers only in the age column. Elsewhere they are categories.
    classified = {(c if result.is_age else c.text_profile or c): result for c, result in classified.items()}
    inputs = [column for column, classification in classified.items() if classification.role in ("set", "age")]
    ambiguous = select_by_role("doubt", classified)
    return RoleAssignment(classified, inputs, ambiguous=ambiguous, excluded=excluded, group=study)


def _exclude_computed_columns(roles: RoleAssignment, declared: DeclaredRoles[ColumnProfile]) -> list[ColumnProfile]:
    """Return the cost and emission columns not declared as inputs, and exclude those not declared as outputs."""
    named = (column for column in roles.classifications if headers.has_computed_name(column.heading))
    computed = [column for column in named if not column.categories and column not in declared.inputs]
    for column in computed:
        if column not in declared.outputs:
            roles.exclude_column(column, NO_FORMULA_REASON)
    return computed


def _assign_formulas(roles: RoleAssignment, computed: list[ColumnProfile]) -> None:
    """Replace each cost or emission column by a linear formula of the inputs, if one fits and an output remains."""
    for column in computed:
        others = [group for group in roles.outputs if column not in group.columns]
        if others and (fit := fit_linear_formula(column, roles.amounts, blanks_are_zero=roles.blank_rule == "zero")):
            roles.formulas[column], roles.outputs = fit, others
            roles.excluded.pop(column, None)


def _assign_outputs(roles: RoleAssignment, groups: list[ColumnGroup], requested: list[ColumnProfile]) -> None:
    """Make each group of result columns an output, or exclude it with a reason, such as not being in --outputs."""
    results = [column for column in select_by_role("result", roles.classifications) if column not in roles.excluded]
    for group in groups:
        members = tuple(column for column in group.columns if column in results)
        if not members:
            continue
        if requested and members[0] not in requested:
            reason = f"{roles.classifications[members[0]].rationale}; --outputs does not name it"
        elif not members[0].can_be_output:
            reason = f"{roles.classifications[members[0]].rationale}; but an output must hold numbers"
        elif not requested and families.is_summary_statistic(group, groups):
            reason = "it is a statistic of specimens that have their own columns"
        else:
            roles.outputs.append(replace(group, columns=members))
            continue
        roles.excluded |= dict.fromkeys(members, reason)


def _check_required_columns(source: str, roles: RoleAssignment, *, has_declared_outputs: bool) -> None:
    """Raise DataError if an invalid cell excluded an ingredient or the main result, which a draft cannot omit."""
    has_strength = any("strength" in column.heading.words for column in roles.output_columns)
    for column in roles.excluded:
        heading = column.heading
        has_typo = headers.has_ingredient_name(heading) and column.n_values >= len(column.values) - MAX_INVALID_CELLS
        is_main_strength = "compressive" in heading.words or ("strength" in heading.words and not has_strength)
        is_main = not roles.outputs or is_main_strength
        is_required = not has_declared_outputs and (heading.days or (is_main and headers.has_output_name(heading)))
        if (column.error or "").startswith(("line", "column")) and column.has_header and (has_typo or is_required):
            raise DataError(f"{source}, {column.error}")


def _guess_output(source: str, roles: RoleAssignment) -> None:
    """Make the most result-like ambiguous numeric column (the last, if tied) an output. Raise DataError if none."""
    numeric = [column for column in roles.ambiguous if not column.categories]
    if all(column.categories for column in roles.classifications):
        raise DataError(f"{source}: no column holds numbers that vary, so there is nothing to learn.")
    if not numeric:
        raise DataError(f"{source}: no column looks like a test result. Name the outputs with --outputs.")
    column = min(reversed(numeric), key=lambda column: roles.classifications[column].weight)
    roles.ambiguous.remove(column)
    signal = RoleSignal(-Weight.DECISIVE, "no column is surely a result, and this is the likeliest")
    roles.classifications[column] = RoleClassification((signal,))
    roles.outputs += families.group_replicate_columns([column])
