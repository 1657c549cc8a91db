import pytest

from matdesign.data.training_set import FitTask
from matdesign.design.problem import DesignProblem
from matdesign.pipeline.fitting import fit_pipelines
from matdesign.space.build import build_design_space
from tests.support import CONTEXT, load_spec_and_table


@pytest.fixture(scope="session")
def build_design():
    def build(frame, model="kriging", **spec):
        loaded_spec, table = load_spec_and_table(frame, models={"m": {"type": model}}, **spec)
        (pipeline,) = fit_pipelines(loaded_spec.spec.resolve_models()["m"], [FitTask(table.data, 0)], CONTEXT)
        return DesignProblem(pipeline, build_design_space(loaded_spec, table.data), loaded_spec.spec.optimize)

    return build
