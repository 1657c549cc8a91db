"""Helpers that fit one equation and evaluate each export format independently of the code that printed it."""

import math
import re

import numpy as np
import pandas as pd

from matdesign.config.expressions.numeric import evaluate_formula
from matdesign.data.training_set import FitTask
from matdesign.models.base import get_learner_class
from matdesign.models.symbolic.printing import to_column_letters
from tests.support import CPU, load_spec_and_table


def fit_model(frame, model, seed=0, **spec):
    """Fit `model` to `frame`. The last column is the output, and text columns are categorical."""
    inputs = {name: {"categorical": not pd.api.types.is_numeric_dtype(frame[name])} for name in frame.columns[:-1]}
    model = model if isinstance(model, dict) else {"type": model}
    defaults = {"inputs": inputs, "outputs": [frame.columns[-1]], "models": {"m": model}}
    loaded_spec, table = load_spec_and_table(frame, **defaults | spec)
    return get_learner_class(model["type"]).fit(loaded_spec.spec.models["m"], [FitTask(table.data, seed)], CPU)[0]


def sample_formula(formula, n_rows=80, noise=0.0, seed=0, **ranges):
    """Return `n_rows` uniform samples of `formula`. `noise` is the noise SD as a fraction of the output's SD."""
    rng = np.random.default_rng(seed)
    inputs = {name: rng.uniform(*bounds, n_rows) for name, bounds in ranges.items()}
    y = evaluate_formula(formula, inputs)
    return pd.DataFrame(inputs).assign(y=y + noise * y.std() * rng.normal(size=n_rows))


def compute_nrmse(model, frame):
    """Return the RMSE of `model` on `frame`, divided by the output's standard deviation."""
    values = frame.to_numpy()
    return np.sqrt(np.square(model.estimate(values[:, :-1])[:, 0] - values[:, -1]).mean()) / values[:, -1].std()


def eval_source(source, namespace):
    return eval(source, namespace)  # noqa: S307


def evaluate_text(printer, row):
    values = {name: np.array(value) for name, value in row.items()}
    for line in printer.to_text():
        name, source = line.split(" = ", 1)
        values[name.strip("`")] = result = evaluate_formula(source, values)
    return float(result)


def evaluate_python(printer, row):
    namespace = {}
    exec(printer.to_python(), namespace)  # noqa: S102
    return list(namespace.values())[-1](*row.values())


EXCEL_FUNCTIONS = {name.upper(): getattr(math, name) for name in dir(math)} | {
    "LN": math.log,
    "LOG": math.log10,
    "ABS": abs,
    "MAX": max,
    "MIN": min,
    "SUM": lambda *parts: sum(parts),
    "AND": lambda *parts: all(parts),
    "OR": lambda *parts: any(parts),
    "NOT": lambda part: not part,
    "NA": lambda: "#N/A",
    "IF": lambda test, yes, no: yes if test else no,
}


def evaluate_excel(printer, row):
    cells = {f"{to_column_letters(index)}2": value for index, value in enumerate(row.values())}
    for index, formula in list(enumerate(printer.to_excel().splitlines()[1].split("\t")))[len(row) :]:
        assert not re.search(r"[=(,]-[\w.]+\^|\^[\w.]+\^", formula), "Excel would group these powers differently"
        source = re.sub(r"(?<![<>])=", "==", formula[1:].replace('&""', "")).replace("<>", "!=").replace("^", "**")
        cells[f"{to_column_letters(index)}2"] = result = eval_source(source, EXCEL_FUNCTIONS | cells)
    return result


LATEX_REPLACEMENTS = (
    (r"([\d.]+) \\times 10\^\{(-?\d+)\}", r"\1e\2"),
    (r"\\log_\{10\}", "log10"),
    (r"\\operatorname\{(\w+)\}", r"\1"),
    (r"\\mathbin\{\\big/\}", "/"),
    (r"\\(left|[bB]igl)\|", "abs("),
    (r"\\(left|[bB]igl)[(\[]|\{", "("),
    (r"\\(right|[bB]igr)[)\]|]|\}", ")"),
    (r"\\cdot", "*"),
    (r" = ", " == "),
    (r"\\(le|ge|ne)\b", lambda match: {"le": "<=", "ge": ">=", "ne": "!="}[match[1]]),
    (r"\\l(and|or|not)\b", r"\1"),
    (r"\\arc", "a"),
    (r"\\", ""),
)


def rewrite_fractions(source):
    """Rewrite each \\frac{a}{b} in `source` as {{a} / {b}}."""
    for start in reversed([match.end() - 1 for match in re.finditer(r"\\frac\{", source)]):
        depth = np.cumsum([{"{": 1, "}": -1}.get(char, 0) for char in source[start:]])
        middle, end = start + 1 + np.flatnonzero(depth == 0)[:2]
        source = f"{source[: start - 5]}{{{source[start:middle]} / {source[middle:end]}}}{source[end:]}"
    return source


def rewrite_powers(source):
    """Rewrite each pow(a, b) in `source` as ((a) ^ (b))."""
    for start in reversed([match.end() - 1 for match in re.finditer(r"pow\(", source)]):
        depth = np.cumsum([{"(": 1, ")": -1}.get(char, 0) for char in source[start:]])
        end = start + np.flatnonzero(depth == 0)[0]
        comma = next(index for index in range(start, end) if source[index] == "," and depth[index - start] == 1)
        source = (
            f"{source[: start - 3]}(({source[start + 1 : comma]}) ^ ({source[comma + 1 : end]})){source[end + 1 :]}"
        )
    return source


def iter_latex_values(latex, row):
    """Yield the value of each equation line in `latex` at `row`. Names and categories must be plain text."""
    values = {name: np.array(value) for name, value in row.items()}
    for line in re.findall(r"\$\\displaystyle (.*?)\$", latex, re.DOTALL):
        line = re.sub(r"\\penalty\d+ |\n ", "", line)
        line = re.sub(r"\\text\{``\}\\text\{(.*?)\}\\text\{''\}", r'"\1"', line)
        name, source = re.sub(r"\\text\{([^}]*)\}", r"`\1`", line).replace("``", "").replace(r"\_", "_").split(" = ", 1)
        source = rewrite_fractions(source)
        for pattern, replacement in LATEX_REPLACEMENTS:
            source = re.sub(pattern, replacement, source)
        values[name.strip("`")] = result = evaluate_formula(rewrite_powers(source), values)
        yield float(result)


def evaluate_latex(printer, row):
    return list(iter_latex_values(printer.to_latex(), row))[-1]


EVALUATORS = (evaluate_text, evaluate_python, evaluate_excel, evaluate_latex)
