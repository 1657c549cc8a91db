"""Tests that `init` drafts the materials, the prior, formula outputs and the optimize section."""

import json
import re
from pathlib import Path

import pytest

from tests.data.draft.support import InitResult, draw_noise, make_concrete

pytestmark = pytest.mark.usefixtures("blank_figures")

PRICES = {"OPC": 0.14, "PFA": 0.06, "Water": 0.002, "Sand": 0.015}


def make_mix_table():
    frame, strength = make_concrete(pfa=[0, 60], age=[7, 28])
    paste = frame["cement"] / 3.15 + frame["pfa"] / 2.3 + frame["water"]
    sand = (2.65 * (980 - paste) - 1050 + draw_noise(frame, 15)[::2].repeat(2)).round()
    columns = {"OPC": frame["cement"], "PFA": frame["pfa"], "Water": frame["water"], "Sand": sand, "Gravel": 1050}
    return frame[["age"]].assign(**columns, **{"Compressive strength (MPa)": strength})


def test_init_drafts_materials_and_prior():
    draft = InitResult(make_mix_table())
    kinds = {name: entry["kind"] for name, entry in draft.values["materials"].items()}
    assert kinds == {"opc": "cement", "pfa": "fly_ash", "water": "water", "sand": "fine", "gravel": "coarse"}
    assert (draft.values["prior"], draft.dataset.yields.median) == ("concrete", pytest.approx(980, abs=5))


def test_materials_that_do_not_fill_the_volume_are_commented_out():
    draft = InitResult(make_mix_table().drop(columns="Gravel"))
    assert not {"materials", "prior"} & set(draft.values)
    assert "# materials:" in draft.text


def test_linear_cost_is_drafted_as_formula():
    frame = make_mix_table()
    draft = InitResult(frame.assign(Cost=sum(price * frame[name] for name, price in PRICES.items()).round(4)))
    assert draft.outputs["cost"] == {"formula": "0.14 * opc + 0.06 * pfa + 0.002 * water + 0.015 * sand"}


def test_nonlinear_cost_is_neither_input_nor_output():
    frame = make_mix_table()
    draft = InitResult(frame.assign(Cost=(frame["OPC"] ** 3 / 1e6).round(2)))
    assert "cost" not in {*draft.outputs, *draft.values["inputs"]}


@pytest.mark.parametrize(("last_age", "design_age"), [(28, 28), (14, 14)])
def test_drafted_goal_runs_when_uncommented(cli, last_age, design_age):
    draft = InitResult(make_mix_table().replace({"age": {28: last_age}}))
    spec, _, goal = draft.text.partition("# optimize:")
    Path("lab.yaml").write_text(spec + "optimize:" + re.sub(r"(?m)^# ", "", goal))
    result = json.loads(cli("optimize", "lab.yaml", "--json", "--set", "optimize.next=0").stdout)
    assert {entry["name"]: entry["value"] for entry in result["settings"]}["age"] == design_age
