"""Expression tree nodes, and queries that need no evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from matdesign.materials.standards.code_rules import CODE_RULES

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
CHARACTERISTIC = "characteristic"
EXPECTED_STATISTIC = "expected"  # the limit applies to the expected value
CHANCE_STATISTIC = "chance"  # the limit applies to each result
CODE_RULE_NAMES = tuple(CODE_RULES)
STATISTICS = (CHARACTERISTIC, EXPECTED_STATISTIC, CHANCE_STATISTIC, *CODE_RULE_NAMES)

SourceSpan = tuple[int, int]
AxisOverride = tuple[str, float]  # the age or a test condition, and the value at which an output is evaluated

# The binary operations come first. Compiled code identifies each operation by its index.
Operation = Literal[
    "add", "subtract", "multiply", "divide", "power", "square", "sqrt", "log", "exp",
    "sin", "cos", "asin", "acos", "atan", "sinh", "cosh", "tanh",
]  # fmt: skip
OPERATIONS: tuple[Operation, ...] = get_args(Operation)


@dataclass(frozen=True)
class Number:
    value: float
    unit: str | None = None  # of a limit, as in `slump >= 4 in`
    span: SourceSpan = field(default=(0, 0), compare=False)  # its position in the source, if it has a unit


@dataclass(frozen=True)
class Text:
    value: str


@dataclass(frozen=True)
class Name:
    """A column reference. In a requirement it may have an override, as in `strength(age=7)`, and a statistic."""

    name: str
    at: AxisOverride | None = None
    statistic: str | None = None

    def __str__(self) -> str:
        text = f"{self.name}({self.at[0]}={self.at[1]:.12g})" if self.at else self.name
        return f"{self.statistic}({text})" if self.statistic else text


@dataclass(frozen=True)
class Call:
    """A function applied to operands. `negative`, `not` and `power` are functions too."""

    function: str
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Chain:
    """Operands joined by operators of one precedence, so that a long sum stays shallow."""

    operators: tuple[str, ...]
    operands: tuple["Node", ...]

    def iter_links(self) -> Iterator[tuple["Node", str, "Node"]]:
        """Yield (left operand, operator, right operand) for each operator."""
        return zip(self.operands, self.operators, self.operands[1:], strict=False)


Node = Number | Text | Name | Call | Chain


def iter_nodes(node: Node) -> Iterator[Node]:
    """Yield every node of an expression tree in pre-order."""
    yield node
    if isinstance(node, Call | Chain):
        for operand in node.operands:
            yield from iter_nodes(operand)


def list_names(node: Node) -> list[Name]:
    """Return the distinct variable references in an expression tree, in order of appearance."""
    return list(dict.fromkeys(subtree for subtree in iter_nodes(node) if isinstance(subtree, Name)))


def is_condition(node: Node) -> bool:
    """Return whether the expression is boolean rather than numeric."""
    if isinstance(node, Chain):
        return node.operators[0] in (*COMPARISONS, "and", "or")
    return isinstance(node, Call) and node.function == "not"


def iter_comparisons(node: Node) -> Iterator[tuple[Node, str, Node]]:
    """Yield (left operand, operator, right operand) for each comparison in an expression tree."""
    for subtree in iter_nodes(node):
        if isinstance(subtree, Chain) and subtree.operators[0] in COMPARISONS:
            yield from subtree.iter_links()


class Limit(NamedTuple):
    name: Name
    number: Number


def iter_limits(node: Node) -> Iterator[Limit]:
    """Yield (variable, number) for each direct comparison of the two in an expression, such as `slump >= 100`."""
    for left, _, right in iter_comparisons(node):
        for name, number in ((left, right), (right, left)):
            if isinstance(name, Name) and isinstance(number, Number):
                yield Limit(name, number)


def find_quantities(node: Node) -> list[Number]:
    """Return an expression's numbers that have a unit to convert, which excludes limits of building-code rules."""
    rule_spans = {limit.number.span for limit in iter_limits(node) if limit.name.statistic in CODE_RULE_NAMES}
    numbers = (subtree for subtree in iter_nodes(node) if isinstance(subtree, Number))
    return [number for number in numbers if number.unit and number.span not in rule_spans]


class CategoryTest(NamedTuple):
    name: Name
    category: str


def match_category_test(node: Node) -> CategoryTest | None:
    """Return (variable, category) if an expression is `name == "A"` or `name != "A"`, in either order; else None."""
    match node:
        case Chain(("==",) | ("!=",), (Name() as name, Text(category)) | (Text(category), Name() as name)):
            return CategoryTest(name, category)
    return None


def list_category_tests(node: Node) -> list[CategoryTest]:
    """Return every comparison of a variable with a string in an expression tree, such as `supplier == "A"`."""
    return [test for subtree in iter_nodes(node) if (test := match_category_test(subtree))]
