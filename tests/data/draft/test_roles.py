"""Tests that `init` never classifies a result column as an input, for any headers and column order."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.draft.support import InitResult, build_factorial, draw_noise, make_concrete
from tests.support import ROOT

# For each table: the number of trailing result columns, and the factors that must be inputs.
TABLES = {
    "concrete": (1, set()),
    "pervious_factorial": (3, {"water_cement_ratio", "sand_level_pct", "design_porosity_pct"}),
    "pervious_gradation": (4, {"agg_a_pct", "agg_b_pct", "agg_c_pct", "agg_d_pct"}),
    "pervious_replicates": (3, {"water_cement_ratio", "cement_aggregate_ratio"}),
}


def anonymize_columns(frame, seed):
    """Return `frame` with generic headers, and a map to the original headers. A nonzero `seed` shuffles the columns."""
    order = list(np.random.default_rng(seed).permutation(frame.columns)) if seed else list(frame)
    headers = {f"c{index}": header for index, header in enumerate(order)}
    return frame[order].set_axis(list(headers), axis=1), headers


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("seed", range(4))
def test_roles_are_inferred_from_shuffled_anonymous_columns(name, seed):
    frame = pd.read_csv(ROOT / "data" / f"{name}.csv")
    n_results, factors = TABLES[name]
    results = set(frame.columns[-n_results:])
    anonymous, headers = anonymize_columns(frame, seed)
    named_draft = InitResult(anonymous.rename(columns=headers))
    assert {entry.get("column", name) for name, entry in named_draft.outputs.items()} == results
    draft = InitResult(anonymous)
    inputs = {headers[header] for header in [*draft.input_headers, *draft.values.get("derived", ())]}
    assert (inputs & results, factors - inputs) == (set(), set())


def make_repeating_outputs():
    """Return a table whose output columns have repeated values, as input columns do."""
    frame, strength = make_concrete(heated=[20, 200, 400])
    workability = frame["water"] - frame["cement"] / 5 + np.repeat(draw_noise(frame, 6)[:12], 3)
    return frame.assign(
        copied=workability.round(),
        coarse=25 * ((workability + draw_noise(frame, 10, 1)) / 25).round(),
        rating=np.clip((workability / 15).round() - 4, 0, 3),
        cracked=(strength + draw_noise(frame, 3, 2) < 36).astype(int),
        dial=(0.98 * (strength / 1.96).round()).round(2),
        look=np.where(workability > 100, "wet", "stiff"),
        strength=strength,
    )


@pytest.mark.parametrize("seed", range(12))
def test_outputs_with_repeated_values_are_not_inputs(seed):
    frame, headers = anonymize_columns(make_repeating_outputs(), seed)
    assert {headers[header] for header in InitResult(frame).input_headers} <= {"cement", "water", "heated"}


def test_values_take_precedence_over_headers():
    frame = build_factorial(**{"Pressure (MPa)": [5, 10, 15, 20], "Design porosity": [15, 20, 25]})
    frame["Water uptake (%)"] = (20 - frame.iloc[:, 0] / 3 + draw_noise(frame, 0.5)).round(2)
    draft = InitResult(frame)
    assert (draft.input_headers, list(draft.outputs)) == (list(frame)[:2], ["water_uptake"])


def test_column_with_std_column_is_an_output():
    frame, strength = make_concrete(age=[28, 90])
    frame.insert(0, "Dnssm_mean", (900 / strength).round(2))
    frame.insert(1, "Dnssm_std", np.abs(draw_noise(frame, 1)).round(2))
    draft = InitResult(frame.assign(strength=strength))
    assert (list(draft.outputs), draft.counts) == (["dnssm", "strength"], (12, 24))


@pytest.mark.parametrize(
    ("oven_header", "age_header"), [("Curing time (hr)", "Age of testing (days)"), ("curing_time", "t"), ("c2", "c3")]
)
def test_oven_curing_time_is_not_the_age(oven_header, age_header):
    frame = build_factorial(**{"NaOH (M)": [8, 10, 12, 14], oven_header: [24, 48, 72], age_header: [7, 28, 56]})
    frame["UCS"] = (
        frame["NaOH (M)"] + frame[oven_header] / 9 + 3 * np.log(frame[age_header]) + draw_noise(frame, 0.3)
    ).round(1)
    draft = InitResult(frame)
    assert (draft.age_header, draft.counts) == (age_header, (12, 36))


def test_hours_with_temperature_column_are_not_an_age():
    frame = build_factorial(**{"Temperature (°C)": [40, 60, 80], "Curing time (h)": [12, 24, 48]})
    draft = InitResult(frame.assign(strength=(frame.sum(axis=1) / 3 + draw_noise(frame, 1)).round(1)))
    assert (draft.dataset.table.data.columns.age_index, draft.counts) == (None, (9, 9))


def test_duplicate_age_column_does_not_split_mixes():
    frame, strength = make_concrete(age=[7, 28])
    draft = InitResult(frame.assign(curing=frame["age"].map({7: "early", 28: "full"}), strength=strength))
    assert draft.counts == (12, 24)


def make_ambiguous_table():
    frame, strength = make_concrete()
    return frame.assign(q=np.tile([1.5, 1.5, 2.0, 4.0], 3), strength=strength)


def test_ambiguous_column_is_commented_out_with_reason():
    draft = InitResult(make_ambiguous_table())
    assert draft.input_headers == ["cement", "water"]
    assert "  # q: {}  # it repeats a few values" in draft.text
    Path("lab.yaml").write_text(draft.text.replace("# q:", "q:"))
    assert "q" in draft.dataset.spec.inputs


def test_draft_warns_when_no_input_is_certain():
    frame = pd.DataFrame(np.random.default_rng(0).random((12, 3)), columns=list("pqr"))
    draft = InitResult(frame)
    assert (draft.input_headers, "No column is surely an input" in draft.proposal.warnings[0]) == ([], True)


@pytest.mark.parametrize(("answer", "section"), [("input", "inputs"), ("output", "outputs"), ("neither", None)])
def test_prompt_answer_sets_role_of_ambiguous_column(answer, section):
    questions = []
    draft = InitResult(make_ambiguous_table(), prompt=lambda question: questions.append(question) or answer)
    assert [(question.header, question.values) for question in questions] == [("q", ["1.5", "2", "4"])]
    assert [key for key in ("inputs", "outputs") if "q" in draft.values[key]] == [section] * bool(section)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_init_prompts_on_a_terminal():
    make_ambiguous_table().to_csv("lab.csv", index=False)
    master_fd, slave_fd = os.openpty()
    os.write(master_fd, b"s\n")
    command = [sys.executable, "-m", "matdesign", "init", "lab.csv"]
    subprocess.run(command, stdin=slave_fd, stdout=slave_fd, check=True, timeout=120)
    assert b'"q" holds 1.5, 2, 4' in os.read(master_fd, 4000)
    os.close(master_fd)
    os.close(slave_fd)
    assert '\n  q: {role: "set"}' in Path("lab.yaml").read_text()


@pytest.mark.parametrize("header", ["S", "%S", "PHB_wt%"])
def test_dose_series_with_unknown_header_is_an_input(header):
    frame = pd.DataFrame({header: [0, 1, 5, 10, 20, 30, 50], "Strength": [66.1, 64.3, 62.0, 58.2, 51.7, 47.9, 39.4]})
    assert InitResult(frame).input_headers == [header]
