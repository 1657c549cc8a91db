"""Measure how time and memory scale, through the Python API, on synthetic tables. Each case runs in a new process.

`models`: training and prediction for every model type, on a small and a large table.
`stages`: every stage at 50 mixes, at 500 mixes, and at 50 inputs.
`large`: `auto` on up to 20,000 conditions.
"""

import argparse
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.suite import time_call
from benchmarks.synthetic_tables import make_friedman_table
from matdesign import Experiment
from matdesign.config.models import get_model_spec_types

STAGES = ("enrich", "krige", "train", "evaluate", "optimize", "explain")


def measure_case(device: str, case: tuple[str, int, int, tuple[str, ...]]) -> dict[str, object]:
    model_type, n_rows, n_inputs, stages = case
    options = {"formula": "A + B * x3", "constants": ["A", "B"]} if model_type == "formula" else {}
    model = {"type": model_type} | options
    row: dict[str, object] = {"model": model_type, "rows": n_rows, "inputs": n_inputs}
    with tempfile.TemporaryDirectory() as out:
        frame, test_rows = make_friedman_table(n_rows, n_inputs), make_friedman_table(5000, n_inputs, seed=1)
        spec = {"inputs": list(frame)[:-1], "outputs": ["y"], "models": {"m": model}}
        spec["optimize"] = {"require": ["y >= 22"], "minimize": "x3"}
        # An untimed warm-up keeps imports and compilation out of the times.
        Experiment(spec, data=make_friedman_table(30, n_inputs), out=out, device=device).train()
        experiment = Experiment(spec, data=frame, out=out, device=device)
        row |= {f"{stage} s": time_call(experiment.update_stage, stage)[1] for stage in stages}
        predicted, row["predict 5,000 s"] = time_call(experiment.train().predict, test_rows)
    row["RMSE"] = np.sqrt(np.square(predicted["y_predicted"] - test_rows["y"]).mean())
    row["coverage"] = test_rows["y"].between(predicted["y_lower"], predicted["y_upper"]).mean()
    return row | {"MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


def main() -> None:
    studies = {
        "models": [(kind, n_rows, 6, ("train",)) for kind in get_model_spec_types() for n_rows in (50, 1000)],
        "stages": [("auto", n_rows, n_inputs, STAGES) for n_rows, n_inputs in ((50, 5), (500, 5), (100, 50))],
        "large": [("auto", n_rows, 10, ("train",)) for n_rows in (2000, 5000, 20_000)],
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--study", nargs="+", choices=list(studies), default=list(studies))
    parser.add_argument("--device", nargs="+", default=["cpu"])
    arguments = parser.parse_args()
    for study in arguments.study:
        for device in arguments.device:
            with ProcessPoolExecutor(1, mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
                results = pd.DataFrame(pool.map(partial(measure_case, device), studies[study]))
            print(f"{study}, on {device}\n{results.round(2).to_string(index=False)}\n", flush=True)


if __name__ == "__main__":
    main()
