"""Tests that next.csv has the layout, encoding and dialect of the source table."""

import codecs
import io

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

from matdesign import Experiment, load_model
from matdesign.data.reading.layout import SheetLayout
from matdesign.errors import OutdatedModelWarning
from tests.design.campaign.support import INPUTS, cast_mixes, simulate_round
from tests.support import load_spec_and_table

pytestmark = pytest.mark.usefixtures("blank_figures")


def run_optimize(directory, path, **spec):
    spec = {"data": path, "inputs": INPUTS, "outputs": ["strength"], "optimize": {"next": 2}} | spec
    spec |= {"models": {"m": {"type": "kriging"}}, "evaluate": {"folds": 2}}
    experiment = Experiment(spec, out=directory / "run", jobs=1)
    experiment.optimize()
    return experiment


@pytest.mark.parametrize(
    ("options", "expected_prefix"),
    [
        (
            {"sep": ";", "decimal": ",", "lineterminator": "\r\n"},
            codecs.BOM_UTF8 + "cement;water;strength;Prüfer\r\n".encode(),
        ),
        ({"sep": ";", "decimal": ",", "encoding": "cp1252"}, "cement;water;strength;Prüfer\n".encode("cp1252")),
        ({"sep": "\t", "encoding": "utf-16"}, "cement\twater\tstrength\tPrüfer\n".encode("utf-16")),
    ],
)
def test_next_csv_uses_source_encoding_and_dialect(tmp_path, options, expected_prefix):
    simulate_round(8, 0).assign(Prüfer="").to_csv(tmp_path / "lab.csv", index=False, **options)
    inputs = INPUTS | {"water": {"range": [150.5, 200], "step": 1}}
    experiment = run_optimize(tmp_path, str(tmp_path / "lab.csv"), inputs=inputs)
    content = (tmp_path / "run/optimize/next.csv").read_bytes()
    assert content.startswith(expected_prefix)
    sheet = pd.read_csv(io.BytesIO(content), **{key: options[key] for key in options.keys() - {"lineterminator"}})
    assert (sheet["water"] % 1 == 0.5).all()
    pd.testing.assert_frame_equal(experiment.read("optimize/next.csv"), sheet)


def test_workbook_source_gives_workbook_with_same_header_rows(tmp_path):
    rows = [
        ["cement", "water", "strength", "=1+1"],
        ["kg/m3", "kg/m3", "MPa", ""],
        *simulate_round(8, 0).assign(note=1).to_numpy().tolist(),
    ]
    pd.DataFrame(rows).to_excel(
        tmp_path / "lab.xlsx",
        sheet_name="Results",
        header=False,
        index=False,
        engine_kwargs={"options": {"strings_to_formulas": False}},
        engine="xlsxwriter",
    )
    run_optimize(tmp_path, str(tmp_path / "lab.xlsx"))
    workbook = CalamineWorkbook.from_path(tmp_path / "run/optimize/next.xlsx")
    sheet = workbook.get_sheet_by_name("Results", load_merged_cells=False).to_python()
    assert sheet[:2] == rows[:2]
    assert len(sheet) == 2 + 2 * 2
    assert (tmp_path / "run/optimize/next.csv").read_text().startswith("cement,water,strength,'=1+1\nkg/m3,")


def test_filled_sheet_adds_round_and_unedited_sheet_stays_cached(tmp_path):
    simulate_round(8, 0).to_csv(tmp_path / "lab.csv", index=False)
    paths = [str(tmp_path / "lab.csv"), str(tmp_path / "run/optimize/next*.csv")]
    run_optimize(tmp_path, paths)
    assert not run_optimize(tmp_path, paths).runner.executed_stages
    sheet = tmp_path / "run/optimize/next.csv"
    cast_mixes(pd.read_csv(sheet), 1).to_csv(sheet, index=False)
    with pytest.warns(OutdatedModelWarning):
        load_model(tmp_path / "run")
    assert run_optimize(tmp_path, paths).check()["rounds"] == 2
    assert (tmp_path / "run/optimize/next_2.csv").exists()
    assert not run_optimize(tmp_path, paths).runner.executed_stages


def test_sheet_continues_ids_ages_and_replicates():
    mix, age, replicate = np.array(np.meshgrid(range(7, 12), [7, 28], [1, 2], indexing="ij")).reshape(3, -1)
    frame = pd.DataFrame(
        {
            "no": range(101, 121),
            "mix": [f"C30-M{number:02d}" for number in mix],
            "specimen": [f"{number}{letter}" for number, letter in zip(mix, "abcd" * 5, strict=True)],
            "cube": replicate,
            "round": [f"R{1 + number // 10}" for number in mix],
            "lab": "north",
            "tester": "AB",
            "date": [f"{number}/3/2026" for number in mix],
            "density": 2300 + 7 * np.arange(20),
            "temperature": 19 + replicate * (mix % 2),
            "a": mix,
            "age": age,
            "y": mix * age + replicate,
        }
    )
    data = {"where": 'lab == "north"', "round": "round"}
    loaded_spec, table = load_spec_and_table(frame, data=data, inputs=["a", "age"], outputs=["y"])
    layout = SheetLayout.from_table(table, loaded_spec.spec)
    first, second = layout.iter_mix_rows(np.array([[[2.5, 28]], [[3.5, 28]]]), 2)
    assert first[0] == ["121", "C30-M12", "12a", "1", "R3", "north", "", "", "", "", 2.5, 7, ""]
    assert second[3] == ["128", "C30-M13", "13d", "2", "R3", "north", "", "", "", "", 3.5, 28, ""]
