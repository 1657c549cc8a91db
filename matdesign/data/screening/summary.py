"""The summary of a table that was read, with warnings about its outliers, relations, inputs and categories."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from matdesign.config.document import KeyPath
from matdesign.config.expressions.parse import parse_expression
from matdesign.config.expressions.tree import list_category_tests
from matdesign.config.load import LoadedSpec
from matdesign.config.root import Spec
from matdesign.data.columns import Column, normalize_category
from matdesign.data.holdout import Fold, describe_split_mixes
from matdesign.data.mixes import find_input_outliers
from matdesign.data.output_types import assign_output_scales
from matdesign.data.reading.specimens import LabTable
from matdesign.data.roles.audit import RoleAudit
from matdesign.data.screening.outliers import Outlier, find_model_free_outliers, find_nearest_inlier
from matdesign.data.screening.relation_search import find_input_relations
from matdesign.data.screening.relations import InputRelation, format_relation
from matdesign.data.screening.yields import list_yield_warnings
from matdesign.data.similarity import LEAKAGE_CORRELATION
from matdesign.data.text import SourceLines
from matdesign.data.training_set import TrainingSet
from matdesign.errors import format_count, format_list, suggest_name
from matdesign.materials.checks import collect_spec_formulas
from matdesign.results.data import ColumnSummary, DataResult, ExcludedRow, OutlierRecord

OUTLIER_REFERENCE_TEMPLATES = {
    "column": "every other value, of which the nearest is {:.6g}",
    "replicates": "its replicates, at {:.6g}",
    "model": "the {:.3g} that the other mixes point to",
}

MAX_BARELY_VARIED_MIXES = 3
CATEGORY_SEPARATOR_PATTERN = re.compile(r"(?<![0-9])[-.,_ ]|[-.,_ ](?![0-9])")  # except between two digits


def _format_trusted_hint(name: str) -> str:
    """Return the hint that `trusted: true` exempts the column `name` from outlier screening."""
    return f'If it is right, give "{name}" `trusted: true`.'


def describe_outlier(outlier: Outlier, data: TrainingSet, lines: SourceLines, file_suffix: str = "") -> OutlierRecord:
    """Return the report record of an outlier: its value, reason, source lines and warning message."""
    row_lines = lines[outlier.get_row_mask(data)]
    return OutlierRecord(
        condition=outlier.condition,
        name=outlier.name,
        value=outlier.value,
        reason=outlier.reason,
        expected=outlier.expected,
        lines=np.unique(row_lines.numbers).tolist(),
        place=row_lines.format_lines() if row_lines.file_names else None,
        message=_format_outlier_message(outlier, f"{row_lines.format_lines()}{file_suffix}"),
    )


def _format_outlier_message(outlier: Outlier, location: str) -> str:
    """Return the warning for an outlier: where it is, why it is suspect, and how to override the screening."""
    name, value = outlier.name, f"{outlier.value:.6g}"
    if outlier.reason == "placeholder":
        cause = "looks like a placeholder for a missing value"
    else:
        cause = f"is far from {OUTLIER_REFERENCE_TEMPLATES[outlier.reason].format(outlier.expected)}"
    hint = _format_trusted_hint(name)
    if outlier.reason == "placeholder" or outlier.value == 0:
        hint = f'If it means not measured, leave the cell blank or give "{name}" `missing: {value}`. {hint}'
    return f"Check {location}: {name} {value} {cause}. It is scored, but not learned from. {hint}"


def _list_outlier_warnings(outliers: Sequence[Outlier], table: LabTable) -> list[str]:
    """Return one warning per outlier, merging those for the same missing-value placeholder in the same column."""
    groups: dict[object, list[Outlier]] = {}
    for outlier in outliers:
        key = (outlier.name, outlier.value) if outlier.reason == "placeholder" else outlier
        groups.setdefault(key, []).append(outlier)
    warnings = []
    for group in groups.values():
        rows = np.any([outlier.get_row_mask(table.data) for outlier in group], axis=0)
        warnings.append(_format_outlier_message(group[0], table.lines[rows].format_lines()))
    return warnings


def list_range_outlier_warnings(table: LabTable) -> list[str]:
    """Return a warning for each isolated input value that is outside the tested range but not extreme."""
    data = table.data
    outliers = find_input_outliers(data.columns, data.inputs)
    warnings = []
    for index, column in enumerate(data.columns.inputs):
        values = data.inputs[:, index]
        mild = outliers.is_outlier[:, index] & ~outliers.is_extreme[:, index]
        for value in np.unique(values[mild]):
            nearest = find_nearest_inlier(values, outliers.is_outlier[:, index], int(np.argmax(values == value)))
            warnings.append(
                f"On {table.lines[values == value].format_lines()}, {column.name} {value:.6g} stands alone, so the "
                f"tested range is taken to end at {nearest:.6g}. {_format_trusted_hint(column.name)}"
            )
    return warnings


def _list_relation_warnings(relations: Sequence[InputRelation], table: LabTable) -> list[str]:
    """Return a warning for each equation among the inputs that some rows violate, naming their lines."""
    return [
        f"Every row keeps {format_relation(relation, table.data.columns)} except {lines.format_lines()}. Check it."
        for relation in relations
        if (lines := table.lines[~relation.is_satisfied(table.data.inputs)])
    ]


def check_categories_exist(loaded: LoadedSpec, table: LabTable) -> None:
    """Raise SpecError if an expression tests for a category that no row has, since it would never match."""
    spec, columns = loaded.spec, table.data.columns
    formulas = collect_spec_formulas(spec).items()
    expressions: dict[KeyPath, str] = {("constraints", index): source for index, source in enumerate(spec.constraints)}
    expressions |= {("derived" if name in spec.derived else "outputs", name): source for name, source in formulas}
    expressions |= {("materials", name): m.amount for name, m in spec.materials.items() if isinstance(m.amount, str)}
    for path, source in expressions.items():
        for name, category in list_category_tests(parse_expression(source)):
            categories = columns.by_name[name.name].categories or ()
            if normalize_category(category) not in map(normalize_category, categories):
                raise loaded.build_error(path, f'no row has {name} "{category}". {suggest_name(category, categories)}')


def compute_data_hash(table: LabTable) -> str:
    """Return a SHA-256 of the table's columns and values as read, without derived data, which may change by release."""
    digest = hashlib.sha256(table.declared_columns.model_dump_json(exclude_defaults=True).encode())
    labels = [part.codes for part in table.labels.values()]
    for array in (table.data.inputs, table.data.outputs, *labels, table.failed.inputs):
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()


def describe_table(spec: Spec, table: LabTable, folds: list[Fold]) -> DataResult:
    """Return the data summary of a lab table: its counts, columns, equations among inputs, outliers and warnings."""
    data = assign_output_scales(table.data)
    outliers = find_model_free_outliers(table.data)
    relations = find_input_relations(data.columns, data.inputs)
    return DataResult(
        source=table.source if len(table.files) > 1 else Path(table.source).name,
        specimens=len(data),
        conditions=int(data.condition.max()) + 1,
        mixes=int(data.mix.max()) + 1,
        folds=len(folds),
        columns=[describe_column(column, table) for column in data.columns.by_name.values()],
        set_aside=list_excluded_rows(table),
        rounds=table.n_rounds,
        relations=[format_relation(relation, data.columns) for relation in relations],
        suspects=[describe_outlier(outlier, data, table.lines) for outlier in outliers],
        warnings=[
            *RoleAudit(spec, table).list_warnings(LEAKAGE_CORRELATION),
            *_list_outlier_warnings(outliers, table),
            *list_range_outlier_warnings(table),
            *_list_relation_warnings(relations, table),
            *(list_yield_warnings(spec, table) if spec.materials else []),
            *_list_exclusion_warnings(table),
            *table.notes,
            *_list_input_warnings(data),
            *_list_category_warnings(data),
            *filter(None, [describe_split_mixes(spec, table)]),
            *_list_fold_warnings(data, folds),
        ],
    )


def describe_column(column: Column, table: LabTable) -> ColumnSummary:
    """Return the summary of `column`, with its count and range in `table` if it is numeric."""
    if column.categories is not None or not len(table.data):
        return ColumnSummary(**column.model_dump())
    values = table.frame[column.name]
    return ColumnSummary(**column.model_dump(), n=int(values.count()), min=values.min(), max=values.max())


def list_excluded_rows(table: LabTable) -> list[ExcludedRow]:
    """Return the file, line and reason of each row that was excluded when the table was read, in file order."""
    rows = {
        (file, line): ExcludedRow(line=line, reason=reason, file=lines.names[file] if len(lines.names) > 1 else None)
        for reason, lines in table.excluded_rows.items()
        for file, line in zip(lines.files.tolist(), lines.numbers.tolist(), strict=True)
    }
    return [rows[location] for location in sorted(rows)]


def _list_exclusion_warnings(table: LabTable) -> list[str]:
    """Return a warning for each reason that table rows were excluded, with their count and line numbers."""
    blank_inputs = {f'"{column.name}" is blank' for column in table.data.columns.inputs if column.role == "set"}
    warnings = []
    for reason, lines in table.excluded_rows.items():
        warning = f"{format_count(len(lines), 'row')} set aside because {reason}: {lines.format_lines()}."
        if reason in blank_inputs:
            warning += " data.blank_inputs can read a blank as zero, or as the value above."
        warnings.append(warning)
    return warnings


def _count_varied_mixes(data: TrainingSet, feature: int) -> int:
    """Return the number of mixes that differ from the most frequent value of `feature`."""
    levels, counts = np.unique(data.features[:, feature], return_counts=True)
    return len(np.unique(data.mix[data.features[:, feature] != levels[counts.argmax()]]))


def is_barely_varied(data: TrainingSet, feature: int) -> bool:
    """Return whether at most three mixes, and at most 15 %, differ from the most frequent value of `feature`."""
    return _count_varied_mixes(data, feature) <= min(MAX_BARELY_VARIED_MIXES, 0.15 * len(np.unique(data.mix)))


def _list_input_warnings(data: TrainingSet) -> list[str]:
    """Return a warning for each input that is constant or barely varied."""
    warnings = []
    n_mixes = len(np.unique(data.mix))
    for index, column in enumerate(data.columns.inputs):
        n_varied = _count_varied_mixes(data, index)
        if n_varied == 0:
            warnings.append(f'"{column.name}" is the same in every row, so it tells nothing.')
        elif is_barely_varied(data, index):
            mixes = f"{n_varied} of {n_mixes} mixes"
            warnings.append(f'"{column.name}" is varied in only {mixes}: its effect is not determined.')
    return warnings


def _list_category_warnings(data: TrainingSet) -> list[str]:
    """Return a warning for each set of categories that differ only in case or punctuation."""
    warnings = []
    for column in data.columns.inputs:
        by_key: dict[str, list[str]] = {}
        for category in column.categories or ():
            by_key.setdefault(CATEGORY_SEPARATOR_PATTERN.sub("", category.casefold()), []).append(category)
        warnings += [
            f'"{column.name}" has both "{variants[0]}" and "{variants[1]}". If they are one category, spell them alike.'
            for variants in by_key.values()
            if len(variants) > 1
        ]
    return warnings


def _list_fold_warnings(data: TrainingSet, folds: list[Fold]) -> list[str]:
    """Return a warning for each input with a category that some fold holds out and never trains on."""
    warnings = []
    for column, codes in zip(data.columns.inputs, data.inputs.T, strict=True):
        if column.categories:
            unseen = {int(code) for fold in folds for code in np.setdiff1d(codes[fold.held_out], codes[fold.training])}
            if unseen:
                warnings.append(
                    f'"{column.name}" has categories that lie in one fold only, which is scored without having '
                    f"seen them: {format_list(column.categories[code] for code in sorted(unseen))}."
                )
    return warnings
