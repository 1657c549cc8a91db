"""Formatting of an equation as text, LaTeX, a Python function and an Excel formula, with its valid ranges."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from matdesign.config.expressions.algebra import build_sum
from matdesign.config.expressions.latex import LatexFormatter
from matdesign.config.expressions.notation import ExcelFormatter, ExpressionFormatter, PythonFormatter
from matdesign.config.expressions.parse import parse_expression, quote_name
from matdesign.config.expressions.tree import Chain, Name, Node, Text, list_names
from matdesign.config.root import sort_formulas
from matdesign.data.columns import Column, Columns
from matdesign.models.symbolic.equation import Equation
from matdesign.results.formats import escape_formula_cell

EXCEL_CATEGORY_NOTE = "Type a category after an apostrophe, so that it stays text. One that was not tested gives #N/A."


def _assign_identifiers(labels: Iterable[str], reserved: Collection[str]) -> dict[str, str]:
    """Map each of `labels` to a distinct Python identifier that is not in `reserved`."""
    symbols: dict[str, str] = {}
    for name in labels:
        symbol = _to_python_identifier(name)
        while symbol in reserved or symbol in symbols.values():
            symbol += "_"
        symbols[name] = symbol
    return symbols


def _to_python_identifier(name: str) -> str:
    letters = (char if f"_{char}".isidentifier() else " " for char in unicodedata.normalize("NFKC", name))
    joined = "_".join("".join(letters).split())
    return joined if joined.isidentifier() else f"_{joined}"


def to_column_letters(index: int) -> str:
    """Return the letters of the spreadsheet column with the zero-based `index`."""
    return (to_column_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _parse_derived_steps(columns: Sequence[Column], defined: Iterable[Column]) -> dict[str, Node]:
    """Return the parsed formulas of the input columns that can be computed from the others, in dependency order."""
    available = {column.name for column in columns}
    formulas = {column.name: column.formula for column in defined if column.formula and column.name in available}
    steps = {name: parse_expression(formulas[name]) for name in sort_formulas(formulas)}
    return {name: step for name, step in steps.items() if all(part.name in available for part in list_names(step))}


def _select_required_lines(output: str, result: Node, steps: dict[str, Node]) -> dict[str, Node]:
    """Return an equation's assignments by name: the intermediate ones that the result needs, then the result."""
    lines = {output: result}
    for name, step in reversed(steps.items()):
        if any(Name(name) in list_names(line) for line in lines.values()):
            lines = {name: step} | lines
    return lines


class EquationPrinter:
    """Formats an equation. Every form takes all the model's inputs, in order, and computes the derived ones it needs.

    `table` supplies the formulas of the derived inputs, which a model that was given only some columns does not have.
    """

    def __init__(self, equation: Equation, table: Columns | None = None) -> None:
        """Work out an equation's arguments and the assignments to print, including those of derived inputs."""
        self.equation = equation
        self.output = equation.output.name
        columns = equation.domain.columns
        derived = _parse_derived_steps(columns, table.derived if table else columns)
        self.arguments = [column for column in columns if column.name not in derived]
        self.lines = _select_required_lines(self.output, equation.result, derived | equation.steps)
        self.names = [column.name for column in self.arguments] + list(self.lines)

    @property
    def categories(self) -> dict[str, list[str]]:
        """The tested categories of each categorical input. Any other would be taken for the one that has no term."""
        categories = self.equation.domain.categories
        return {column.name: categories[column.name] for column in self.arguments if column.name in categories}

    def _format_spans(self) -> dict[str, str]:
        """Return the tested range of each input as the text "low to high", by input name."""
        return {name: "{:.10g} to {:.10g}".format(*bounds) for name, bounds in self.equation.domain.box.items()}

    def format_ranges(self) -> dict[str, str]:
        """Return each input's tested range or categories as text, by label, and any fixed sum of ingredients."""
        domain = self.equation.domain
        limits = self._format_spans() | {name: ", ".join(categories) for name, categories in domain.categories.items()}
        fixed = {" + ".join(domain.mixture): f"{domain.total:.4g}"} if domain.mixture else {}
        return {column.label: limits[column.name] for column in domain.columns} | fixed

    def format_notes(self) -> list[str]:
        """Return lines of text that name the output and list the valid ranges."""
        lines = [f"{self.equation.output.label}, which holds for:", *map(": ".join, self.format_ranges().items())]
        return [" ".join(line.split()) for line in lines]

    def to_text(self) -> list[str]:
        """Return the equation as "name = expression" lines: intermediate values first, and the output last."""
        notation = ExpressionFormatter({name: quote_name(name) for name in self.names})
        return [f"{notation.symbols[name]} = {notation.format_node(line)}" for name, line in self.lines.items()]

    def to_latex(self) -> str:
        notation = LatexFormatter([*(column.name for column in self.equation.domain.columns), *self.lines])
        domain, output = self.equation.domain, self.equation.output
        limits = {name: re.sub(r"(?<!e)-", "$-$", span) for name, span in self._format_spans().items()}
        for name, categories in domain.categories.items():
            limits[name] = ", ".join(f"${notation.format_text(text)}$" for text in categories)
        notes = [f"{notation.format_label(output.name, output.unit)}, which holds for:"]
        for column in domain.columns:
            notes.append(f"{notation.format_label(column.name, column.unit)}: {limits[column.name]}")
        if domain.mixture:
            notes.append(f"${notation.format_node(build_sum(*map(Name, domain.mixture)))}$: {domain.total:.4g}")
        return notation.format_block(self.lines, notes)

    def to_python(self) -> str:
        """Return the source code of a function that computes the output and rejects untested categories."""
        reserved = [*keyword.kwlist, "math", "abs", "min", "max", "str", "ValueError"]
        notation = PythonFormatter(_assign_identifiers(self.names, reserved))
        *steps, result = (notation.format_node(line) for line in self.lines.values())
        arguments = ", ".join(notation.symbols[column.name] for column in self.arguments)
        lines = [f"# {note}" for note in self.format_notes()]
        for name, categories in self.categories.items():
            message = f"{name} must be one of {categories}"
            lines += [f"if str({notation.symbols[name]}) not in {categories!r}:", f"    raise ValueError({message!r})"]
        lines += [f"{notation.symbols[name]} = {step}" for name, step in zip(self.lines, steps, strict=False)]
        lines.append(f"return {result}")
        header = f"import math\n\n\ndef {notation.symbols[self.output]}({arguments}):\n"
        return header + "".join(f"    {line}\n" for line in lines)

    def to_excel(self) -> str:
        """Return tab-separated cells to paste at A1: headers, a row of inputs and formulas, and the valid ranges."""
        cells = self._build_excel_cells()
        labels = {column.name: column.label for column in (*self.equation.domain.columns, self.equation.output)}
        headers = [escape_formula_cell(" ".join(labels.get(name, name).split())) for name in self.names]
        rows = ["\t".join(headers), "\t".join(cells[name] for name in self.names), ""]
        rows += map(escape_formula_cell, self.format_notes())
        if self.categories:
            rows.append(EXCEL_CATEGORY_NOTE)
        return "".join(f"{row}\n" for row in rows)

    def _build_excel_cells(self) -> dict[str, str]:
        """Return spreadsheet cells by name: an example value for each input, and a formula for each computed value."""
        notation = ExcelFormatter({name: f"{to_column_letters(index)}2" for index, name in enumerate(self.names)})
        domain = self.equation.domain
        cells = {name: f"{(low + high) / 2:.6g}" for name, (low, high) in domain.box.items()}
        # As a formula, a category such as 1/2 stays text where a spreadsheet would make a date of it.
        cells |= {name: "=" + notation.format_text(categories[0]) for name, categories in domain.categories.items()}
        cells |= dict.fromkeys(domain.mixture, "")  # the midpoints of their ranges would not sum to the total
        cells |= {name: "=" + notation.format_node(line) for name, line in self.lines.items()}
        for name, categories in self.categories.items():
            tests = tuple(Chain(("==",), (Name(name), Text(category))) for category in categories)
            condition = f"OR({','.join(map(notation.format_condition, tests))})"
            cells[self.output] = f"=IF({condition},{cells[self.output][1:]},NA())"
        return cells
