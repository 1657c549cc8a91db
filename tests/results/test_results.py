import json
import math
import shutil

import pytest

from matdesign import RunDirectoryError, load_model
from matdesign.results.data import EnrichResult, McmcChainSummary
from matdesign.results.design import PassingRange
from matdesign.results.models import TrainedModels
from matdesign.results.stages import StageResults
from matdesign.workflow.migration import upgrade_summary
from tests.support import STORED_DIRECTORY, STORED_RUNS

FORMAT_2_RUN = STORED_DIRECTORY / "format-2"


def read_manifest(directory):
    return json.loads((directory / "run.json").read_text())


def read_summaries(directory):
    return {stage: record["summary"] for stage, record in read_manifest(directory)["stages"].items()}


@pytest.mark.parametrize("stage", ["data", "krige", "train", "evaluate", "optimize", "explain"])
def test_stage_result_round_trips_through_json(demo_run, stage):
    summaries = read_summaries(demo_run[0])
    assert json.dumps(getattr(StageResults(summaries), stage).as_json()) == json.dumps(summaries[stage])


def test_equation_diagnostics_keep_keys_and_types():
    summaries = read_summaries(FORMAT_2_RUN)
    equations = StageResults(summaries).train.as_json()["equations"]
    assert json.dumps(equations) == json.dumps(summaries["train"]["equations"])


def test_non_finite_serializes_as_null_and_defaults_are_omitted():
    chain = McmcChainSummary(rows={"measured": 3}, notes=[], draws=10, rhat=math.inf, effective_size=math.nan)
    summary = EnrichResult(chains={"c": chain}, normality={}).as_json()
    expected = {"rows": {"measured": 3}, "notes": [], "draws": 10, "rhat": None, "effective_size": None}
    assert summary == {"chains": {"c": expected}, "normality": {}}
    assert math.isnan(EnrichResult.model_validate(summary).chains["c"].rhat)

    bounds = dict.fromkeys(["expected_low", "expected_high", "confident_low", "confident_high"], math.nan)
    assert PassingRange.model_validate(PassingRange(input="a", value=1, **bounds).as_json()).expected_low is None


@pytest.mark.parametrize("directory", STORED_RUNS, ids=lambda directory: directory.name)
def test_model_names_are_readable_in_every_format_version(directory):
    expected = list(read_manifest(directory)["spec"]["models"])
    assert list(TrainedModels.model_validate(read_summaries(directory)["train"]).models) == expected


def test_format_1_results_are_migrated_without_losing_a_value():
    stages = json.loads((STORED_DIRECTORY / "format_1_results.json").read_text("utf-8"))["stages"]
    stored = {stage: stages[stage]["summary"] for stage in ("train", "evaluate", "optimize")}
    results = StageResults({stage: upgrade_summary(stage, summary) for stage, summary in stored.items()})
    assert results.train.models == stored["train"]["models"]
    assert [score.rmse for score in results.evaluate.metrics] == [row["rmse"] for row in stored["evaluate"]["metrics"]]
    assert results.optimize.coded == stored["optimize"]["coded"]


def test_legacy_summary_loads_model_and_is_recomputed_for_display(cli, lab_directory, monkeypatch):
    run_directory = lab_directory / "runs" / "lab"
    with monkeypatch.context() as patch:
        patch.setattr("matdesign.results.directory.hash_package_source", lambda: "the first release")
        cli("train", "lab.yaml")
    legacy_manifest = read_manifest(run_directory)
    legacy_choices = read_summaries(STORED_RUNS[0])["train"]["choices"]["auto"]
    legacy_manifest["stages"]["train"]["summary"]["choices"]["auto"] = legacy_choices
    (run_directory / "run.json").write_text(json.dumps(legacy_manifest))

    assert cli("krige", "lab.yaml").exit_code == 0
    assert "suspects" not in read_summaries(run_directory)["train"]["choices"]["auto"]
    assert len(load_model(run_directory).predict("lab.csv")) == 24
    assert cli("explain", "lab.yaml", "--set", "explain.folds=1").exit_code == 0
    assert read_summaries(run_directory)["train"]["choices"]["auto"]["suspects"] == []


def test_manifest_without_models_raises_run_directory_error(tmp_path):
    run_directory = shutil.copytree(STORED_RUNS[-1], tmp_path / "run")
    corrupt_manifest = read_manifest(run_directory)
    del corrupt_manifest["stages"]["train"]["summary"]["models"]
    (run_directory / "run.json").write_text(json.dumps(corrupt_manifest))
    with pytest.raises(RunDirectoryError, match="is damaged"):
        load_model(run_directory)
