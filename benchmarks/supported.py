"""Measure the calibration of "supported" designs, and how often a learnable lab gets one.

Each simulated lab runs `train`, `evaluate` and `optimize` with their defaults. Only the figures, the window and the
trade-offs are skipped, since the verdict does not depend on them.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd

from benchmarks.simulated_lab import TRAIT_RATES, simulate_lab
from benchmarks.suite import map_parallel
from matdesign import Experiment, MatdesignError

LARGE_GAP = 0.15
MIN_MIX_COUNT = 20
# Lower seeds were used during development, so they are not an independent test.
FIRST_REPORTED_SEED = 300_000
SKIPPED_WRITERS = {
    "write_window": None,
    "write_passing_ranges": [],
    "write_tolerance_box": [],
    "write_confidence_cost": [],
}


def design_mix(spec: dict[str, Any], table: pd.DataFrame) -> dict[str, Any]:
    """Return the summary of `optimize`."""
    writers = {name: Mock(return_value=result) for name, result in SKIPPED_WRITERS.items()}
    with (
        TemporaryDirectory() as directory,
        patch.multiple("matdesign.workflow.stages.optimize", **writers),
        patch("matdesign.workflow.stages.files.StageFiles.add_figure"),
    ):
        return Experiment(spec, data=table, out=directory, jobs=1, device="cpu").summary("optimize")


def run_lab(seed: int) -> dict[str, Any]:
    """Simulate the lab of `seed`, and return its traits and its design's verdict, stated and true probability."""
    lab = simulate_lab(seed)
    row = {"seed": seed, "mixes": len(lab.mixes), "learnable": lab.is_learnable}
    row |= {trait: trait in lab.traits for trait in TRAIT_RATES}
    try:
        summary = design_mix(lab.spec, lab.table)
    except MatdesignError as error:
        return row | {"verdict": "refused", "doubts": str(error)}
    mix = pd.DataFrame([{entry["name"]: entry["value"] for entry in summary["settings"]}])
    return row | {
        "verdict": summary["verdict"],
        "stated": summary["probability"],
        "true": lab.compute_true_probability(mix)[0],
        "cost": next(output["predicted"] for output in summary["outputs"] if output["name"] == "cost"),
        "doubts": " ".join(summary["doubts"]),
    }


def summarize_results(results: pd.DataFrame) -> dict[str, float]:
    """Return the benchmark's metrics, from a row of `run_lab` for each lab. A gap is stated minus true probability."""
    is_supported = results["verdict"].isin(["supported", "confirmed"])
    gaps = (results["stated"].astype(float) - results["true"])[is_supported]
    is_eligible = results["learnable"] & (results["mixes"] >= MIN_MIX_COUNT)
    return {
        "labs": len(results),
        "supported": int(is_supported.sum()),
        "mean_stated": results["stated"][is_supported].astype(float).mean(),
        "large_gap_rate": (gaps > LARGE_GAP).mean(),
        "mean_gap": gaps.mean(),
        "mean_gap_error": gaps.sem(),
        "learnable_labs": int(is_eligible.sum()),
        "learnable_supported_rate": is_supported[is_eligible].mean() if is_eligible.any() else np.nan,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labs", type=int, default=1200)
    parser.add_argument("--first-seed", type=int, default=FIRST_REPORTED_SEED)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--csv", type=Path, help="write a row for each lab to this file")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.labs)
    results = pd.DataFrame(map_parallel(run_lab, seeds, arguments.jobs))
    if arguments.csv:
        results.to_csv(arguments.csv, index=False)
    subsets = {"all": results} | {trait: results[results[trait]] for trait in TRAIT_RATES}
    summary = pd.DataFrame({name: summarize_results(rows) for name, rows in subsets.items()}).T
    print(summary.round(3).to_string())
    print(results["verdict"].value_counts().to_string())


if __name__ == "__main__":
    main()
