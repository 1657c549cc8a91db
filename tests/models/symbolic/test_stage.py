import io
import json
import re
import runpy

import numpy as np
import pandas as pd
import pytest

from matdesign.config.expressions.numeric import evaluate_formula
from matdesign.report.blocks import Paragraph
from matdesign.report.equations import build_equation_blocks
from matdesign.report.numbers import ColumnUnits
from matdesign.workflow.stages.files import StageFiles
from matdesign.workflow.stages.train import write_equations
from tests.models.symbolic.support import fit_model, sample_formula
from tests.support import make_synthetic_table

MODELS = {
    "surface": {"type": "polynomial"},
    "net": {"type": "gmdh"},
    "found": {"type": "equation", "families": "created"},
}


def test_train_writes_equations_that_agree_with_predict(cli, lab_directory):
    options = ("--set", f"models={json.dumps(MODELS)}", "--set", "derived={bend: sin(3 * a)}")
    result = cli("train", "lab.yaml", "--out", "out", *options)
    assert all(fragment in result.stdout for fragment in ("bend = sin(3 * a)", "y = ", "lack of fit", "hold for"))
    for file in ("surface/anova_y.csv", "net/network_z.png", "found/front_y.png", "found/equation_z.tex"):
        assert (lab_directory / "out" / "train" / file).stat().st_size
    for name in MODELS:
        table = pd.read_csv(io.StringIO(cli("predict", "out", "lab.csv", "--model", name).stdout))
        function = runpy.run_path(f"out/train/{name}/equation_y.py")["y"]
        np.testing.assert_allclose(list(map(function, table["a"], table["b"])), table["y_predicted"], rtol=1e-5)


def test_similar_output_names_get_distinct_files_and_constant_warns():
    files, frame = StageFiles(), make_synthetic_table()[["a", "y"]]
    models = [
        fit_model(frame.rename(columns={"y": output}), {"type": "formula", "formula": source})
        for output, source in (("f/c", "2 * a"), ("f c", "7"))
    ]
    equations = write_equations(files, "m", models)
    assert len(files.contents) == 8
    blocks = build_equation_blocks(equations, ColumnUnits())
    (warning,) = (block.text for block in blocks if isinstance(block, Paragraph) and block.style == "caution")
    assert "every mix the same f c" in warning


@pytest.mark.parametrize(("low", "is_short"), [(0, True), (1000, False)])
def test_report_equation_uses_minimum_sufficient_precision(low, is_short):
    frame = sample_formula(f"(x - {low + 0.31234567})^2 * 50 / 7 + 1", x=(low, low + 1))
    model = fit_model(frame, "polynomial")
    (equation,) = write_equations(StageFiles(), "m", [model])
    (line,) = equation.short_lines
    evaluated = evaluate_formula(line.removeprefix("y = "), {"x": frame["x"].to_numpy()})
    assert np.abs(evaluated - frame["y"]).max() < 0.002 * frame["y"].std()
    assert (re.search(r"\d{6}", line) is None) == is_short
