"""Tests of `init` on the table layouts that labs and their software produce."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from matdesign.errors import DataError
from tests.data.draft.support import InitResult, build_factorial, draw_noise, make_concrete


def make_csv_body(n_replicates=1):
    """Return headerless CSV rows of cement, water, and `n_replicates` specimens at each of 7 and 28 days."""
    frame, strength = make_concrete()
    for index, fraction in enumerate(np.repeat([0.7, 1], n_replicates)):
        frame[index] = (fraction * strength + draw_noise(frame, 0.7, index + 1)).round(1)
    return frame.to_csv(index=False, header=False)


@pytest.mark.parametrize(
    "header",
    [
        "Cement,Water,7 days,28 days",
        "Cement,Water,CS 7 Days,CS 28 Days",
        "Cement,Water,7d strength (MPa),28d strength (MPa)",
        "Cement,Water,Strength (7 days),Strength (28 days)",
        "Cement,Water,Day 7,Day 28",
        "Cement,Water,fc7,fc28",
        "Cement,Water,Strength (MPa),\n,,7,28",
        "Cement,Water,Strength (MPa),\n,,7 days,28 days",
        ",,Strength (MPa),\nCement,Water,7 days,28 days",
        "Cement,Water,7 days,28 days\nkg/m3,kg/m3,MPa,MPa",
        "Input,Input,Output,Output\nCement,Water,7 days,28 days",
        "Trial mixes\nInputs,,Results,\nCement,Water,7-day,28-day",
    ],
)
def test_wide_age_headers_are_parsed(header):
    draft = InitResult(f"{header}\n{make_csv_body()}")
    frame = draft.dataset.table.frame
    assert (draft.input_headers, len(draft.outputs), draft.counts) == (["Cement", "Water"], 1, (12, 24))
    assert frame["age"].tolist() == [7, 28] * 12
    expected = [float(cell) for line in make_csv_body().split() for cell in line.split(",")[2:]]
    assert frame.iloc[:, -1].tolist() == expected


@pytest.mark.parametrize(
    "header",
    [
        "Cement,Water,7d-1,7d-2,7d-3,28d-1,28d-2,28d-3",
        "Cement,Water,CS 7 days a,CS 7 days b,CS 7 days c,CS 28 days a,CS 28 days b,CS 28 days c",
        "Cement,Water,7 days,,,28 days,,\n,,Cube 1,Cube 2,Cube 3,Cube 1,Cube 2,Cube 3",
        "Cement,Water,7 days,,,28 days,,\n,,1,2,3,1,2,3",
        "Cement,Water,7 days,,,28 days,,",
        "Cement,Water,7 days,7 days,7 days,28 days,28 days,28 days",
        "Cement,Water,Strength (MPa),,,,,\n,,7 days,,,28 days,,",
        "Cement,Water,Strength (MPa),,,,,\n,,7 days,,,28 days,,\n,,S1,S2,S3,S1,S2,S3",
    ],
)
def test_wide_age_headers_with_replicates_are_parsed(header):
    draft = InitResult(f"{header}\n{make_csv_body(3)}")
    assert (len(draft.outputs), draft.counts) == (1, (12, 72))
    assert draft.dataset.table.frame["age"].tolist() == [7, 7, 7, 28, 28, 28] * 12


@pytest.mark.parametrize("is_named", [True, False])
def test_mean_of_replicate_columns_is_excluded(is_named):
    frame, strength = make_concrete()
    for age, fraction in (("7 days", 0.7), ("28 days", 1)):
        cubes = {f"{age} {cube}": (fraction * strength + draw_noise(frame, 0.7, cube)).round(1) for cube in (1, 2, 3)}
        frame = frame.assign(**cubes, **{f"{age} avg": (sum(cubes.values()) / 3).round(1)})
    merged_header_csv = "cement,water,7 days,,,,28 days,,,\n" + frame.to_csv(index=False, header=False)
    draft = InitResult(frame if is_named else merged_header_csv)
    assert (list(draft.outputs), draft.counts) == (["strength"], (12, 72))


def test_slump_times_are_not_ages():
    frame, strength = make_concrete()
    slumps = {f"Slump {minutes} min": (frame["water"] - minutes - strength).round() for minutes in (5, 30)}
    draft = InitResult(frame.assign(**slumps))
    assert (draft.age_header, list(draft.outputs)) == (None, ["slump_5min", "slump_30min"])


def test_ages_with_unit_suffix_are_parsed():
    frame, strength = make_concrete(age=[7, 28])
    draft = InitResult(frame.assign(age=frame["age"].astype(str) + " days", strength=strength))
    assert (draft.age_header, draft.counts) == ("age", (12, 24))


def test_role_header_row_assigns_roles():
    frame = pd.DataFrame(np.random.default_rng(0).random((12, 4)).round(3), columns=list("pqrs"))
    draft = InitResult("Output,Input,Input,Output\n" + frame.to_csv(index=False))
    assert (draft.input_headers, list(draft.outputs)) == (["q", "r"], ["p", "s"])


def make_box_behnken():
    edges = build_factorial(A=[-1, 0, 1], B=[-1, 0, 1], C=[-1, 0, 1]).loc[lambda frame: frame.abs().sum(axis=1) == 2]
    frame = pd.concat([edges, 0 * edges[:3]], ignore_index=True)
    frame["Y"] = (40 + 5 * frame["A"] - 2 * frame["B"] ** 2 + draw_noise(frame, 0.8)).round(1)
    return frame.sample(frac=1, random_state=0)


@pytest.mark.parametrize("top_row", ["", "C1,C2,C3,C4,C5,C6,C7,C8,C9,C10\n"])
def test_minitab_worksheet_is_parsed(top_row):
    runs = make_box_behnken()
    metadata = {"StdOrder": runs.index + 1, "RunOrder": range(1, 16), "PtType": 2 * (runs.index < 12), "Blocks": 1}
    fits = {"FITS1": 40 + 5.1 * runs["A"], "RESI1": runs["Y"] - 40 - 5.1 * runs["A"]}
    draft = InitResult(top_row + pd.DataFrame(metadata, index=runs.index).join(runs).assign(**fits).to_csv(index=False))
    assert (draft.input_headers, list(draft.outputs), draft.counts) == (list("ABC"), ["y"], (13, 15))


def test_jmp_table_is_parsed():
    runs = make_box_behnken()
    runs.insert(0, "Pattern", runs[list("ABC")].map({-1: "-", 0: "0", 1: "+"}.get).sum(axis=1))
    runs.insert(1, "Block", np.arange(15) % 3 + 1)
    draft = InitResult(runs.assign(**{"Pred Formula Y": 40 + 5 * runs["A"]}))
    assert (draft.input_headers, list(draft.outputs), draft.counts) == (list("ABC"), ["y"], (13, 15))


def test_design_expert_sheet_is_parsed():
    runs = make_box_behnken()
    header = ",,,Factor 1,Factor 2,Factor 3,Response 1\nStd,Run,Space Type,A:Lime,B:Q,C:Rate,UCS\n,,,%,%,rpm,kPa\n"
    metadata = {"Std": runs.index + 1, "Run": range(1, 16), "Type": np.where(runs.index < 12, "IBFact", "Center")}
    draft = InitResult(header + pd.DataFrame(metadata, index=runs.index).join(runs).to_csv(index=False, header=False))
    assert (list(draft.values["inputs"]), draft.counts) == (["lime", "q", "rate"], (13, 15))
    assert draft.outputs == {"ucs": {"column": "UCS", "unit": "kPa"}}


def test_columns_with_missing_values_do_not_drop_rows():
    frame, strength = make_concrete(slag=[0, 50])
    for index, name in enumerate(["clay", "silt", "lime", "gypsum"]):
        amounts = pd.Series(np.random.default_rng(index).uniform(5, 40, 24).round(1))
        frame[name] = amounts.mask(frame.index // 6 == index)
    draft = InitResult(frame.assign(strength=strength))
    assert (draft.input_headers, draft.counts) == (["cement", "water", "slag"], (24, 24))


@pytest.mark.parametrize(("blank", "replaces_cement"), [("-", False), ("", True)])
def test_blank_is_zero_if_dash_or_constant_sum_implies_it(blank, replaces_cement):
    frame = build_factorial(slag=[0, 40, 80, 120], water=[160, 175, 190])
    frame.insert(0, "cement", 400 - frame["slag"] * replaces_cement)
    frame["strength"] = (70 - frame["slag"] / 15 - frame["water"] / 6 + draw_noise(frame, 0.5)).round(1)
    draft = InitResult(frame.astype(object).replace({"slag": {0: blank}}))
    assert draft.dataset.table.frame["slag"].tolist() == frame["slag"].tolist()


def test_inputs_on_first_row_of_mix_are_forward_filled():
    frame, strength = make_concrete(age=[7, 28, 56])
    sparse_table = frame.assign(strength=strength).astype(object)
    sparse_table.loc[frame["age"] > 7, ["cement", "water"]] = ""
    draft = InitResult(sparse_table)
    assert draft.dataset.table.data.inputs.tolist() == frame.to_numpy().tolist()


def test_ingredient_in_alternate_mixes_is_not_forward_filled():
    frame, strength = make_concrete(fibre=[20, np.nan])
    frame["fibre length"] = frame["fibre"] + frame.index
    draft = InitResult(frame[["fibre", "fibre length", "cement", "water"]].assign(strength=strength))
    assert (draft.input_headers, "blank_inputs" in draft.values["data"]) == (["cement", "water"], False)


@pytest.mark.parametrize("labels", [[f"M{number}" for number in range(1, 13)], list(range(1, 13))])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_transposed_table_is_detected(labels, suffix):
    frame, strength = make_concrete()
    ratio = (frame["water"] / frame["cement"]).round(3)
    transposed = frame.assign(**{"w/c": ratio, "28 days": strength}).set_axis(labels).T
    if suffix == "csv":
        transposed.to_csv("lab.csv", index_label="Mix")
    else:
        transposed.to_excel("lab.xlsx", index_label="Mix", engine=openpyxl.__name__)
    draft = InitResult(None, path=f"lab.{suffix}")
    assert (draft.values["data"]["transposed"], draft.input_headers) == (True, ["cement", "water"])
    assert draft.dataset.table.data.outputs[:, 0].tolist() == strength.tolist()


@pytest.mark.parametrize("column", ["cement", "strength"])
def test_non_numeric_ingredient_or_strength_raises_data_error(column):
    frame, strength = make_concrete()
    frame = frame.assign(strength=strength, slump=strength.to_numpy()[::-1] * 3).astype(object)
    frame.loc[2, column] = "3O0"
    with pytest.raises(DataError, match=f'line 4, column "{column}"'):
        InitResult(frame)
