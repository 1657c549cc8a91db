"""The column sections of a draft as YAML: inputs, derived inputs, outputs, constraints and excluded columns."""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from matdesign.config.names import RESERVED_COLUMNS, RESERVED_SUFFIXES, find_age_input
from matdesign.data.draft.families import ColumnGroup
from matdesign.data.draft.roles import RoleAssignment
from matdesign.data.reading.sheet import Sheet
from matdesign.data.roles.headers import has_output_name
from matdesign.data.roles.profile import ColumnProfile
from matdesign.data.screening.relation_search import find_relations
from matdesign.data.screening.relations import InputRelation
from matdesign.errors import format_list

FORBIDDEN_NAMES = (*RESERVED_COLUMNS, "and", "or", "not", "true", "false", "null", "yes", "no", "on", "off")


@dataclass
class YamlFragment:
    """Lines of a drafted spec, and a description of each guess behind them. Fragments concatenate with `+`."""

    lines: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)

    def __add__(self, other: "YamlFragment") -> "YamlFragment":
        return YamlFragment(self.lines + other.lines, self.guesses + other.guesses)

    @property
    def text(self) -> str:
        """The lines as text, with non-printable characters, such as a line break in a header, escaped."""
        escaped = ("".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in line) for line in self.lines)
        return "\n".join(escaped) + "\n"

    def add_guess(self, line: str, subject: str, rationale: str) -> None:
        """Append a YAML line with a "# guess:" comment giving its rationale, and list the guess for the user."""
        self.lines.append(f"{line}  # guess: {rationale}")
        self.guesses.append(f"{subject}: {rationale}")

    def to_comment(self, reason: str) -> "YamlFragment":
        """Return a copy with every line commented out below `reason`, which replaces the guesses shown to users."""
        return YamlFragment([f"# {line}" for line in (reason, *self.lines)], [reason])


def to_inline_yaml(value: object) -> str:
    """Return `value` as one line of YAML, omitting keys whose values are empty."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {to_inline_yaml(item)}" for key, item in value.items() if item) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(to_inline_yaml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _get_source_options(name: str, column: ColumnProfile) -> dict[str, object]:
    """Return the `column` and `unit` keys of a spec entry. `column` is None if the header equals `name`."""
    return {"column": None if column.header == name else column.header, "unit": column.heading.unit}


class DraftColumnWriter:
    """Names the columns in `roles`, and writes the spec sections that describe them."""

    def __init__(self, sheet: Sheet, roles: RoleAssignment) -> None:
        self.sheet, self.roles = sheet, roles
        self._used_names: list[str] = []
        self.implied_age = None  # the name of the age input, if the outputs' headers give the ages
        if roles.has_wide_ages:
            self.implied_age = self.allocate_name("age_at_test" if sheet.header.find_columns("age") else "age")
        self.names = {column: self.allocate_name(column.heading.text) for column in roles.inputs}
        self.output_names = {group: self.allocate_name(self._get_output_title(group)) for group in roles.outputs}
        self.names |= {c: self.allocate_name(c.heading.text) for c in [*roles.formulas, *roles.ambiguous]}

    def allocate_name(self, title: str) -> str:
        """Turn a column title into a unique identifier that needs no quoting in a spec expression, and reserve it."""
        name = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", title).lower()))[:60] or "column"
        name = name if name.isidentifier() else f"x_{name}"
        if name in FORBIDDEN_NAMES or name.rpartition("_")[2] in RESERVED_SUFFIXES:
            name += "_value"
        numbered = (f"{name}_{number}" for number in range(2, len(self._used_names) + 3))
        self._used_names.append(next(option for option in (name, *numbered) if option not in self._used_names))
        return self._used_names[-1]

    def _get_output_title(self, group: ColumnGroup) -> str:
        """Return the text to name an output by, such as "strength 28d". The age is omitted if outputs span ages."""
        title = " ".join(group.words) or ("strength" if _is_increasing_with_age(group) else "result")
        if self.roles.has_wide_ages and not group.is_fresh:
            return title
        if (days := group.first.heading.days) is not None:
            return f"{title} {days:g}d" if days >= 1 else f"{title} {1440 * days:.0f}min"
        is_single = len(group.columns) == 1 and group.words == tuple(group.first.heading.words)
        return group.first.heading.text if is_single else title

    @property
    def age_name(self) -> str | None:
        """The name of the test age input in the draft spec, or None if there is none."""
        return self.names[self.roles.age] if self.roles.age else self.implied_age

    @cached_property
    def relations(self) -> tuple[InputRelation, ...]:
        """The sums, ratios and other linear relations that hold among the numeric input columns."""
        values = np.column_stack([column.values for column in self.roles.amounts] or [np.zeros(0)])
        return find_relations(np.nan_to_num(values) if self.roles.blank_rule == "zero" else values)

    @cached_property
    def derived(self) -> dict[ColumnProfile, str]:
        """The formula of each input that is a plain sum or ratio of others. Other relations are detected later."""
        symbols = [self.names[column] for column in self.roles.amounts]
        ratios = {relation.dependent for relation in self.relations if relation.divisors}
        return {
            self.roles.amounts[relation.dependent]: relation.format_formula(symbols)
            for relation in self.relations
            if set(relation.weights) == {1} and not relation.constant
            if not (len(relation.divisors) > 1 and ratios & set(relation.divisors))
        }

    def _format_input_line(self, column: ColumnProfile, *, is_declared: bool) -> str:
        """Return one input's YAML entry: its name and any header, unit, role, levels or categorical flag."""
        name = self.names[column]
        role = None
        if column is self.roles.age:
            role = "age"
        elif is_declared or find_age_input({name: None}) or has_output_name(column.heading):
            role = "set"
        is_binary = not column.categories and column.levels.tolist() == [0, 1]
        options = {"categorical": bool(column.categories), "role": role, "levels": [0, 1] if is_binary else None}
        return f"{name}: {to_inline_yaml(_get_source_options(name, column) | options)}"

    def _build_inputs_yaml(self) -> YamlFragment:
        fragment = YamlFragment(["inputs:  # what the lab sets; each may also take range, step or levels"])
        independent = [column for column in self.roles.inputs if column not in self.derived]
        for column in independent:
            name = self.names[column]
            line = f"  {self._format_input_line(column, is_declared=self.roles.is_declared(column))}"
            if column is self.roles.age:
                fragment.add_guess(line, name, f"the age at test, since {self.roles.classifications[column].rationale}")
            elif column.categories:
                fragment.add_guess(line, name, f"categories: {format_list(column.categories, 6)}")
            else:
                fragment.lines.append(line)
        if self.implied_age:
            line = f"  {self.implied_age}: {to_inline_yaml({'unit': 'days', 'role': 'age'})}"
            fragment.add_guess(line, self.implied_age, "the age at test, which the outputs' headers give")
        if independent:
            names = format_list(map(self.names.get, independent), 40)
            fragment.guesses.append(f"Inputs, taken as set by the lab: {names}")
        return fragment + self._build_ambiguous_inputs()

    def _build_ambiguous_inputs(self) -> YamlFragment:
        """Return commented-out YAML entries for the columns that may be either inputs or outputs, with reasons."""
        comment = "  # Not sure of these. Uncomment any that the lab sets, and move any result to outputs."
        fragment = YamlFragment([comment] if self.roles.ambiguous else [])
        for column in self.roles.ambiguous:
            reason, examples = self.roles.classifications[column].rationale, format_list(column.format_examples(4))
            fragment.lines.append(f"  # {self._format_input_line(column, is_declared=False)}  # {reason}")
            fragment.guesses.append(f'"{column.header}" ({examples}) is commented out: {reason}')
        return fragment

    def _build_derived_inputs(self) -> YamlFragment:
        """Return the YAML `derived` section: the inputs that are a sum or ratio of others, with their formulas."""
        fragment = YamlFragment(["derived:"] if self.derived else [])
        for column, formula in self.derived.items():
            name = self.names[column]
            fragment.add_guess(f"  {name}: {to_inline_yaml(formula)}", f"{name} = {formula}", "the column follows this")
        return fragment

    def _get_output_options(self, group: ColumnGroup) -> dict[str, object]:
        """Return the keys of an output's spec entry: its unit, and its column, replicate columns or columns by age."""
        options = _get_source_options(self.output_names[group], group.first)
        if self.implied_age and group.by_age and not group.is_fresh:
            by_age = {f"{days:g}": [column.header for column in columns] for days, columns in group.by_age.items()}
            ages = {age: headers[0] if len(headers) == 1 else headers for age, headers in by_age.items()}
            return {"ages": ages, "unit": options["unit"]}
        if len(group.columns) > 1:
            return {"columns": [column.header for column in group.columns], "unit": options["unit"]}
        return options

    def _build_outputs_yaml(self) -> YamlFragment:
        fragment = YamlFragment(["outputs:  # what the lab measures"])
        for group, name in self.output_names.items():
            line = f"  {name}: {to_inline_yaml(self._get_output_options(group))}"
            if len(group.by_age) > 1:
                ages = format_list(f"{days:g}" for days in group.by_age)
                fragment.add_guess(line, name, f"one result at {ages} days")
            elif len(group.columns) > 1:
                fragment.add_guess(line, name, "replicates side by side")
            elif self.roles.is_declared(group.first):
                fragment.lines.append(line)
            else:
                fragment.add_guess(line, name, f"an output, since {self.roles.classifications[group.first].rationale}")
        for column, fit in self.roles.formulas.items():
            options = {"formula": fit.format_formula(self.names), "unit": column.heading.unit}
            line = f"  {self.names[column]}: {to_inline_yaml(options)}"
            fragment.add_guess(line, self.names[column], f"a formula gives the column to within {fit.max_error:.2g}")
        return fragment

    def _build_constraints(self) -> YamlFragment:
        """Return the YAML `constraints` section: an equality for each set of inputs with a constant total."""
        symbols = [self.names[column] for column in self.roles.amounts]
        totals = [relation.format_equality(symbols) for relation in self.relations if relation.is_total]
        fragment = YamlFragment(["constraints:"] if totals else [])
        for total in totals:
            fragment.add_guess(f"  - {to_inline_yaml(total)}", total, "a mixture, since every row has about this sum")
        return fragment

    def build_fragment(self) -> YamlFragment:
        """Return the draft spec's `inputs`, `derived`, `outputs`, `constraints` and `group` sections as YAML."""
        fragment = self._build_inputs_yaml() + self._build_derived_inputs() + self._build_outputs_yaml()
        fragment += self._build_constraints()
        if column := self.roles.group:
            line = f"group: {to_inline_yaml(column.header)}"
            fragment.add_guess(line, column.header, "studies, each of which is held out whole")
        return fragment

    def build_exclusion_comments(self) -> YamlFragment:
        """Return YAML comments that list each table column left out of the draft spec, with the reason."""
        fragment = YamlFragment(["", "# Left out:"] if self.roles.excluded else [])
        for column in sorted(self.roles.excluded, key=lambda column: self.sheet.header.find_columns(column.header)):
            reason = self.roles.excluded[column]
            fragment.lines.append(f"#   {to_inline_yaml(column.header)}: {reason}")
            fragment.guesses.append(f'"{column.header}" is left out: {reason}')
        return fragment


def _is_increasing_with_age(group: ColumnGroup) -> bool:
    """Return whether an output's median is higher at its last test age than at its first, as a strength's is."""
    medians = [np.nanmedian([column.values for column in columns]) for columns in group.by_age.values()]
    return len(medians) > 1 and bool(medians[-1] > medians[0])
