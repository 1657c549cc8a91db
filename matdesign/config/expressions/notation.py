"""Formatting of expression trees in spec, Python and Excel syntax."""

from collections.abc import Mapping

from matdesign.config.expressions.tree import Call, Chain, Name, Node, Number, Text, is_condition, match_category_test

# Precedence levels, from the loosest binding to the tightest.
PREC_CONDITION, PREC_SUM, PREC_NEGATIVE, PREC_PRODUCT, PREC_POWER, PREC_ATOM = range(6)


def format_float(value: float) -> str:
    """Return the shortest text that round-trips `value`, without a trailing ".0" or a negative zero."""
    return repr(float(value) + 0.0).removesuffix(".0")


class ExpressionFormatter:
    """Formats a tree in spec syntax by `format_node`. `symbols` maps each name to the text that stands for it."""

    def __init__(self, symbols: Mapping[str, str]) -> None:
        self.symbols = symbols

    def format_node(self, node: Node) -> str:
        """Format an expression tree as text, dispatching on the type of its root node."""
        match node:
            case Number(value):
                return self.format_number(value)
            case Name(name):
                return self.symbols[name]
            case Text(text):
                return self.format_text(text)
            case Call("negative", (operand,)):
                return "-" + self.format_operand(operand, PREC_ATOM)
            case Call("power", (base, exponent)):
                return self.format_power(base, exponent)
            case Call(function, operands):
                return self.format_call("log" if function == "ln" else function, operands)
        return self.format_condition(node) if is_condition(node) else self.format_chain(node)

    def get_precedence(self, node: Node) -> int:
        match node:
            case _ if is_condition(node):
                return PREC_CONDITION
            case Chain(("+" | "-", *_)):
                return PREC_SUM
            case Chain():
                return PREC_PRODUCT
            case Call("negative"):
                return PREC_NEGATIVE
            case Call("power"):
                return PREC_POWER
            case Number(value) if value < 0:
                return PREC_NEGATIVE
        return PREC_ATOM

    def format_operand(self, node: Node, min_precedence: int) -> str:
        """Format a subexpression, in parentheses if its operator precedence is below `min_precedence`."""
        text = self.format_node(node)
        return text if self.get_precedence(node) >= min_precedence else self.parenthesize(text)

    def parenthesize(self, text: str) -> str:
        return f"({text})"

    def format_number(self, value: float) -> str:
        return format_float(value)

    def format_text(self, text: str) -> str:
        """Format a string literal in double quotes, or in single quotes if it contains a double quote."""
        return f"'{text}'" if '"' in text else f'"{text}"'

    def format_operator(self, operator: str) -> str:
        return f" {operator} "

    def format_power(self, base: Node, exponent: Node) -> str:
        return f"{self.format_operand(base, PREC_ATOM)}^{self.format_operand(exponent, PREC_ATOM)}"

    def format_call(self, function: str, operands: tuple[Node, ...]) -> str:
        return function + self.parenthesize(", ".join(map(self.format_node, operands)))

    def format_chain(self, node: Chain) -> str:
        """Format a sum or a product, such as a + b - c, parenthesizing its operands where needed."""
        first = self.format_operand(node.operands[0], min(self.get_precedence(node), PREC_NEGATIVE))
        return first + self._format_links(node, PREC_PRODUCT if self.get_precedence(node) == PREC_SUM else PREC_POWER)

    def format_condition(self, node: Chain) -> str:
        return self.format_operand(node.operands[0], PREC_SUM) + self._format_links(node, PREC_SUM)

    def _format_links(self, node: Chain, min_precedence: int) -> str:
        """Format an operator sequence without its first operand, such as the " + b - c" of a + b - c."""
        links = zip(node.operators, node.operands[1:], strict=True)
        return "".join(self.format_operator(sign) + self.format_operand(right, min_precedence) for sign, right in links)


class PythonFormatter(ExpressionFormatter):
    """Formats a tree as a scalar Python expression that needs only the `math` module."""

    def format_text(self, text: str) -> str:
        """Format a category's name as a Python string literal."""
        return repr(text)

    def format_power(self, base: Node, exponent: Node) -> str:
        return f"{self.format_operand(base, PREC_ATOM)} ** {self.format_operand(exponent, PREC_ATOM)}"

    def format_call(self, function: str, operands: tuple[Node, ...]) -> str:
        if function == "count":
            tests = (f"({self.format_operand(operand, PREC_SUM)} != 0)" for operand in operands)
            return self.parenthesize(" + ".join(tests))
        if function == "not":
            return f"not {self.format_operand(operands[0], PREC_ATOM)}"
        return super().format_call(function if function in ("abs", "min", "max") else f"math.{function}", operands)

    def format_condition(self, node: Chain) -> str:
        if test := match_category_test(node):
            return f"str({self.format_node(test.name)}) {node.operators[0]} {self.format_text(test.category)}"
        return super().format_condition(node)


class ExcelFormatter(ExpressionFormatter):
    """Formats a tree for Excel, which reads -x^2 as (-x)^2, cannot chain comparisons, and stores "1" as a number."""

    def format_node(self, node: Node) -> str:
        """Format an expression tree as an Excel formula, converting a condition to 1 or 0 with IF."""
        return f"IF({super().format_node(node)},1,0)" if is_condition(node) else super().format_node(node)

    def format_number(self, value: float) -> str:
        return format_float(value).upper()

    def format_text(self, text: str) -> str:
        """Format a category's name as an Excel string literal."""
        return '"' + text.replace('"', '""') + '"'

    def format_operator(self, operator: str) -> str:
        return {"==": "=", "!=": "<>"}.get(operator, operator)

    def format_call(self, function: str, operands: tuple[Node, ...]) -> str:
        arguments = list(map(self.format_node, operands))
        if function == "count":
            function, arguments = "sum", [f"IF({argument}<>0,1,0)" for argument in arguments]
        return f"{'LN' if function == 'log' else function.upper()}({','.join(arguments)})"

    def format_condition(self, node: Chain) -> str:
        if test := match_category_test(node):
            cell_as_text = f'{self.format_node(test.name)}&""'
            return cell_as_text + self.format_operator(node.operators[0]) + self.format_text(test.category)
        if node.operators[0] in ("and", "or"):
            return self.format_call(node.operators[0], node.operands)
        links = node.iter_links()
        tests = [self.format_operator(sign).join(map(self.format_node, (left, right))) for left, sign, right in links]
        return f"AND({','.join(tests)})" if len(tests) > 1 else tests[0]
