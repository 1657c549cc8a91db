"""Tests of which stages a spec change invalidates, and of which results survive an upgrade."""

import json
import subprocess
import sys
from typing import get_args, get_type_hints

import pytest

from matdesign import Experiment, RunDirectoryError, load_model
from matdesign.config.expectations import ResultStage
from matdesign.config.load import load_spec
from matdesign.config.root import Spec
from matdesign.report.outline import CHAPTER_BUILDERS
from matdesign.results.base import ResultModel
from matdesign.results.stages import StageResults
from matdesign.ui.cli.main import STAGE_HELP
from matdesign.workflow.caching import StageCache, hash_settings
from matdesign.workflow.registry import STAGES, UNKEYED_SECTIONS, Stage, TrainStage
from tests.pipeline.test_noise import make_heteroscedastic_table
from tests.support import make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")

SPEC = {"inputs": ["a", "b"], "outputs": ["y"], "models": {"m": {"type": "linear"}}, "optimize": {"maximize": "y"}}
COMPUTING_STAGES = {name for name, stage in STAGES.items() if stage.uses_torch}


def create_experiment(output_directory, overrides=None, row_count=12):
    return Experiment(SPEC, data=make_synthetic_table(row_count), out=output_directory, overrides=overrides, jobs=1)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"seed": 0, "krige.grid": 60, "models.m.type": "linear"}, set()),
        ({"seed": 1}, COMPUTING_STAGES),
        ({"derived.c": "a * b"}, COMPUTING_STAGES),
        ({"krige.grid": 9}, {"krige"}),
        ({"krige.kernel": "gaussian"}, {"krige", "enrich"}),
        ({"evaluate.folds": 3}, {"evaluate", "optimize"}),
        ({"optimize.confidence": 0.8}, {"optimize"}),
        ({"explain.folds": 2}, {"explain"}),
        ({"outputs.y.production": {"sd": 2}}, {"optimize"}),
        ({"models.m.type": "tree"}, {"train", "evaluate", "explain", "optimize"}),
    ],
)
def test_a_setting_invalidates_only_the_stages_that_read_it(overrides, expected, tmp_path):
    before, after = (create_experiment(tmp_path, changes).runner.cache.input_hashes for changes in ({}, overrides))
    assert {name for name in COMPUTING_STAGES if before[name] != after[name]} == expected


def test_a_stage_that_declares_no_sections_depends_on_the_whole_spec(tmp_path):
    class UndeclaredStage(Stage):
        def run(self, runner, files, set_status):
            return ResultModel()

    specs = [create_experiment(tmp_path, overrides).runner.dataset.spec for overrides in ({}, {"evaluate.folds": 3})]
    before, after = map(UndeclaredStage().get_settings, specs)
    assert before != after


def test_a_stack_of_named_models_has_another_key_than_the_default_stack(tmp_path):
    default = {"models.kriging": {"type": "kriging", "kernel": "gaussian"}, "models.s": {"type": "stack"}}
    named = default | {"models.s": {"type": "stack", "models": ["kriging", "linear", "xgboost"]}}
    before, after = (create_experiment(tmp_path, overrides).runner.cache.input_hashes for overrides in (default, named))
    assert before["train"] != after["train"]


def test_a_record_with_an_earlier_hash_format_is_stale_once_a_pending_row_is_added(cli, lab_directory, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(StageCache, "input_hashes", dict.fromkeys(STAGES, "0" * 64))
        cli("optimize", "lab.yaml", "--set", "optimize.maximize=y")
    with (lab_directory / "lab.csv").open("a") as table_file:
        table_file.write("0.5,0.5,,\n")
    cli("krige", "lab.yaml", "--set", "optimize.maximize=y")
    assert json.loads((lab_directory / "runs/lab/run.json").read_text())["stages"]["optimize"]["state"] != "current"


def test_train_reruns_when_the_design_model_changes_but_not_on_other_optimize_edits(tmp_path):
    table = make_heteroscedastic_table()
    table.loc[:5, "y"] += 40  # one outlying mix, which only the auto model excludes before it fits the noise
    spec = SPEC | {"models": {"m": {"type": "linear"}, "a": {"type": "auto"}}}

    def run_train(directory_name, overrides):
        experiment = Experiment(spec, data=table, out=tmp_path / directory_name, overrides=overrides, jobs=1)
        return experiment.summary("train")["scatter"], experiment.runner.executed_stages

    linear_noise, _ = run_train("cached", {})
    auto_noise, _ = run_train("fresh", {"optimize.model": "a"})
    assert auto_noise != linear_noise
    assert run_train("cached", {"optimize.model": "m", "optimize.confidence": 0.8}) == (linear_noise, [])
    assert run_train("cached", {"optimize.model": "a"}) == (auto_noise, ["train"])


def test_a_section_that_no_stage_declares_invalidates_every_stage():
    class ExtendedSpec(Spec):
        curing: int = 0

    values = load_spec(SPEC).spec.model_dump()
    before, after = (ExtendedSpec.model_validate(values | {"curing": days}) for days in (7, 28))
    assert all(hash_settings(before, name) != hash_settings(after, name) for name in STAGES)


def test_stages_declare_existing_sections_and_follow_their_dependencies():
    for index, stage in enumerate(STAGES.values()):
        assert {*stage.spec_sections, *UNKEYED_SECTIONS} <= set(Spec.model_fields)
        assert set(stage.dependencies) <= set(list(STAGES)[:index])


def test_every_stage_with_a_result_has_a_reader_a_chapter_and_a_command():
    result_types = {
        name: get_type_hints(stage.run, localns={"StageRunner": object})["return"] for name, stage in STAGES.items()
    }
    result_types = {name: result_type for name, result_type in result_types.items() if result_type is not ResultModel}
    assert set(result_types) == set(CHAPTER_BUILDERS) == set(get_args(ResultStage)) == {"data", *STAGE_HELP}
    assert result_types == {name: get_type_hints(vars(StageResults)[name].func)["return"] for name in result_types}


@pytest.mark.parametrize("release", ["earlier_hash_format", "new_setting"])
@pytest.mark.parametrize(
    ("changes", "is_kept"), [({}, True), ({"overrides": {"seed": 1}}, False), ({"row_count": 13}, False)]
)
def test_an_upgrade_keeps_a_model_unless_its_spec_or_table_changed(release, changes, is_kept, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        if release == "new_setting":
            patch.setattr(TrainStage, "spec_sections", TrainStage.spec_sections[1:])
        else:
            patch.setattr(StageCache, "input_hashes", dict.fromkeys(STAGES, "0" * 64))
        create_experiment(tmp_path).train()
    create_experiment(tmp_path, **changes).krige()
    if is_kept:
        assert len(load_model(tmp_path).predict(make_synthetic_table(3)))
    else:
        with pytest.raises(RunDirectoryError, match="changed since it was trained"):
            load_model(tmp_path)


def test_an_up_to_date_run_does_not_import_torch(cli, lab_directory):
    cli("train", "lab.yaml")
    script = (
        "import sys, matdesign; matdesign.Experiment('lab.yaml').update_stage('train'); print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
