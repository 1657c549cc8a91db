"""A small sample of `benchmarks.supported`, which detects only a large drop in calibration or in the supported rate."""

import pandas as pd

from benchmarks.supported import run_lab, summarize_results

LAB_COUNT = 24


def test_supported_verdict_is_calibrated_on_simulated_labs():
    results = pd.DataFrame(map(run_lab, range(LAB_COUNT)))
    metrics = summarize_results(results)
    assert metrics["learnable_labs"] >= 8
    assert metrics["learnable_supported_rate"] >= 0.7
    assert metrics["large_gap_rate"] * metrics["supported"] <= 1
    assert metrics["mean_gap"] < 0.03
    assert not (results["verdict"] == "supported")[results["noise_output"] | results["unread_cause"]].any()
