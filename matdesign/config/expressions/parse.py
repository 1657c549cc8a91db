"""A recursive-descent parser for expressions. Neither it nor the trees that it returns can run code."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from matdesign.config.expressions import tree
from matdesign.config.expressions.evaluate import UNARY_FUNCTIONS, VARIADIC_FUNCTIONS
from matdesign.config.expressions.tree import COMPARISONS, STATISTICS, Call, Chain, Name, Node, Number, SourceSpan, Text
from matdesign.errors import SpecError, suggest_name
from matdesign.utils.units import parse_unit

MAX_EXPRESSION_DEPTH = 50
MAX_EXPRESSION_LENGTH = 10_000

TOKEN_PATTERN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<symbol>(?:and|or|not)\b|\*\*|[<>=!]=|[-+*/^(),<>=≤≥≠×−])
      | (?P<word>[^\W\d]\w*)
      | `(?P<name>[^`]+)`
      | "(?P<text>[^"]*)" | '(?P<single_quoted>[^']*)'
      | (?P<stray>\S)
    )""",
    re.VERBOSE,
)
UNIT_WORD = r"(?!(?:and|or|not)\b|[eE][-+]?[0-9])[^\W\d]\w*(?:\^-?[1-4](?![0-9.])|⁻[¹²³])?"
# An operator with spaces around it ends the unit. So does any * but that of Pa*s.
UNIT_PATTERN = re.compile(rf"{UNIT_WORD}(?:(?:[ ·⋅.]|(?<=Pa)\*(?=s\b)|/(?:[0-9]+(?:\.[0-9]+)? ?)?){UNIT_WORD})*")
OPERATOR_ALIASES = {"**": "^", "=": "==", "≤": "<=", "≥": ">=", "≠": "!=", "×": "*", "−": "-"}
BACKTICKS_HINT = "Put a name that holds spaces or symbols in backticks."
SYNTAX_HINTS = {
    ",": " Write decimals with a point.",
    "%": f" Write a percentage as the table does, without the sign. {BACKTICKS_HINT}",
    **dict.fromkeys("\u201c\u201d\u2018\u2019", ' Use straight quotes ("), not those of a word processor.'),
}


class ExpressionError(SpecError, ValueError):
    """An expression cannot be parsed. It is a ValueError, so that pydantic reports it with its key."""


class Token(NamedTuple):
    kind: str
    text: str
    position: int


@lru_cache(maxsize=1024)
def parse_expression(source: str) -> Node:
    """Parse a formula or a condition into a syntax tree. Raise ExpressionError for bad syntax or a number with a unit.

    Only the limit of a building-code rule may have a unit, which selects the code's SI or US customary edition.
    """
    parser = ExpressionParser(source)
    node = parser.parse_source()
    for number in (number for root in (node, *parser.overrides) for number in tree.find_quantities(root)):
        if parse_unit(number.unit or ""):
            reason = f'"{number.unit}" cannot follow a number here. Only constraints and require take units.'
            raise parser.build_error(reason)
        parser.token_stack.append(parser.unit_tokens[number.span])
        raise parser.build_token_error("an operator")
    return node


def parse_with_units(source: str) -> list[Node]:
    """Parse an expression that may have units. Return its tree, then one for each argument such as `age=48 h`."""
    parser = ExpressionParser(source)
    return [parser.parse_source(), *parser.overrides]


def replace_quantities(source: str, values: Mapping[SourceSpan, float]) -> str:
    """Return an expression's text with the quantities at given spans, such as "4 in", replaced by plain numbers."""
    for (start, end), value in sorted(values.items(), reverse=True):
        source = f"{source[:start]}{value:.10g}{source[end:]}"
    return source


def substitute_formulas(source: str, formulas: Mapping[str, str]) -> str:
    """Return an expression's text with the given variables replaced by their formulas, without adding brackets."""

    def replace_name_with_formula(match: re.Match[str]) -> str:
        is_function = source[match.end() :].lstrip().startswith("(")
        name = match["name"] or match["word"]
        return f" {formulas[name]}" if name in formulas and not is_function else match[0]

    return TOKEN_PATTERN.sub(replace_name_with_formula, source).strip()


class ExpressionParser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.depth = 0
        if len(source) > MAX_EXPRESSION_LENGTH:
            raise self.build_error(f"it is longer than {MAX_EXPRESSION_LENGTH:,} characters.")
        matches = [(str(match.lastgroup), match) for match in TOKEN_PATTERN.finditer(source.rstrip())]
        tokens = [Token(kind, match[kind], match.start(kind)) for kind, match in matches]
        self.token_stack = [Token("end", "", len(source)), *reversed(tokens)]  # the next one last
        self.unit_tokens: dict[SourceSpan, Token] = {}  # the first token of each unit, by the span of its number
        self.overrides: list[Node] = []

    def parse_source(self) -> Node:
        """Parse the whole expression text into a syntax tree. Raise ExpressionError if it is malformed."""
        node = self._parse_disjunction()
        if self.token_stack[-1].kind != "end":
            raise self.build_token_error("an operator")
        if sum(isinstance(part, Text) for part in tree.iter_nodes(node)) != len(tree.list_category_tests(node)):
            raise self.build_error(f'text in quotes can only test a category, as in source == "A". {BACKTICKS_HINT}')
        return node

    def _parse_disjunction(self) -> Node:
        return self._check_operands_are_boolean(self._parse_chain(("or",), self._parse_conjunction), "or")

    def _parse_conjunction(self) -> Node:
        return self._check_operands_are_boolean(self._parse_chain(("and",), self._parse_negation), "and")

    def _parse_negation(self) -> Node:
        if not self._accept_symbol("not"):
            return self._parse_chain(COMPARISONS, self._parse_sum)
        operand = self._parse_nested(self._parse_negation)
        if not tree.is_condition(operand):
            raise self.build_error('"not" needs a comparison after it.')
        return Call("not", (operand,))

    def _parse_sum(self) -> Node:
        return self._parse_chain(("+", "-"), self._parse_product)

    def _parse_product(self) -> Node:
        return self._parse_chain(("*", "/"), self._parse_unary)

    def _parse_unary(self) -> Node:
        if sign := self._accept_symbol("-", "+"):
            operand = self._parse_nested(self._parse_unary)
            return Call("negative", (operand,)) if sign == "-" else operand
        base = self._parse_atom()
        return Call("power", (base, self._parse_nested(self._parse_unary))) if self._accept_symbol("^") else base

    def _parse_atom(self) -> Node:
        if self._accept_symbol("("):
            node = self._parse_nested(self._parse_disjunction)
            self._consume_symbol_or_raise(")")
            return node
        kind, text, position = self.token_stack[-1]
        if kind in ("symbol", "stray", "end"):
            raise self.build_token_error("a name or a number")
        self.token_stack.pop()
        if kind == "number":
            if math.isinf(float(text)):
                raise self.build_error(f"{text} is too large.")
            return self._parse_quantity(float(text), position)
        if kind in ("text", "single_quoted"):
            return Text(text)
        return self._parse_call(text) if self._accept_symbol("(") else Name(text)

    def _parse_quantity(self, value: float, start: int) -> Number:
        """Return the number just read at offset `start`, consuming any word after it as its unit."""
        token = self.token_stack[-1]
        unit = UNIT_PATTERN.match(self.source, token.position)
        if token.kind != "word" or unit is None or self.source[unit.end() :].lstrip().startswith("("):
            return Number(value)
        while self.token_stack[-1].position < unit.end():
            self.token_stack.pop()
        self.unit_tokens[start, unit.end()] = token
        return Number(value, unit[0], (start, unit.end()))

    def _parse_call(self, function: str) -> Node:
        """Parse a call after its "(": a math function, a statistic of an output, or a form like `strength(age=7)`."""
        operands = [self._parse_nested(self._parse_disjunction)]
        while self._accept_symbol(","):
            operands.append(self._parse_nested(self._parse_disjunction))
        self._consume_symbol_or_raise(")")
        match operands:
            case [Name(statistic=None) as output] if function in STATISTICS:
                return replace(output, statistic=function)
            case _ if function in STATISTICS:
                raise self.build_error(f"{function} takes the name of one output.")
            case _ if function in (UNARY_FUNCTIONS if len(operands) == 1 else VARIADIC_FUNCTIONS):
                return Call(function, tuple(operands))
            case _ if function in UNARY_FUNCTIONS or function in VARIADIC_FUNCTIONS:
                expected = "one value" if function in UNARY_FUNCTIONS else "two values or more"
                raise self.build_error(f"{function} takes {expected}.")
            case [Chain(("==",), (Name() as age, Number() as number)) as override]:
                self.overrides.append(override)
                return Name(function, at=(age.name, number.value))
        hint = suggest_name(function, [*UNARY_FUNCTIONS, *VARIADIC_FUNCTIONS, *STATISTICS])
        raise self.build_error(f'"{function}" is not a function. {hint} {BACKTICKS_HINT}')

    def _parse_chain(self, symbols: tuple[str, ...], parse_operand: Callable[[], Node]) -> Node:
        """Parse operands that are separated by any of the operators `symbols`."""
        operators, operands = [], [parse_operand()]
        while symbol := self._accept_symbol(*symbols):
            operators.append(symbol)
            operands.append(parse_operand())
        return Chain(tuple(operators), tuple(operands)) if operators else operands[0]

    def _check_operands_are_boolean(self, node: Node, keyword: str) -> Node:
        if isinstance(node, Chain) and keyword in node.operators and not all(map(tree.is_condition, node.operands)):
            raise self.build_error(f'"{keyword}" needs a comparison on each side.')
        return node

    def _parse_nested(self, rule: Callable[[], Node]) -> Node:
        """Call a parsing method one nesting level deeper. Raise ExpressionError beyond `MAX_EXPRESSION_DEPTH`."""
        self.depth += 1
        if self.depth > MAX_EXPRESSION_DEPTH:
            raise self.build_error(f"it is nested more than {MAX_EXPRESSION_DEPTH} deep.")
        node = rule()
        self.depth -= 1
        return node

    def _accept_symbol(self, *symbols: str) -> str | None:
        """Consume and return the next token if it is one of `symbols`; otherwise return None."""
        kind, text, _ = self.token_stack[-1]
        symbol = OPERATOR_ALIASES.get(text, text)
        if kind != "symbol" or symbol not in symbols:
            return None
        self.token_stack.pop()
        return symbol

    def _consume_symbol_or_raise(self, symbol: str) -> None:
        if not self._accept_symbol(symbol):
            raise self.build_token_error(f'"{symbol}"')

    def build_token_error(self, expected: str) -> ExpressionError:
        """Return a syntax error that says what was expected, and which token was found instead."""
        kind, text, position = self.token_stack[-1]
        if kind == "end":
            return self.build_error(f"it ends where {expected} should follow.")
        hint = SYNTAX_HINTS.get(text, "" if kind == "symbol" else f" {BACKTICKS_HINT}")
        return self.build_error(f'expected {expected} at character {position + 1}, not "{text}".{hint}')

    def build_error(self, reason: str) -> ExpressionError:
        excerpt = self.source if len(self.source) <= 80 else self.source[:77] + "..."
        return ExpressionError(f'cannot read "{excerpt}": {reason}')


def quote_name(name: str) -> str:
    """Return `name`, in backticks unless it is a plain identifier other than and, or and not."""
    return name if re.fullmatch(r"(?!(?:and|or|not)$)[^\W\d]\w*", name) else f"`{name}`"


def parse_names(*sources: str) -> set[str]:
    """Return the names that any of the expressions `sources` refers to."""
    return {name.name for source in sources for name in tree.list_names(parse_expression(source))}
