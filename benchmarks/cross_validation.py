"""Compare the cross-validation time and RMSE of `kriging` and `auto` with BoTorch's SingleTaskGP, fitted per fold.

All models use their defaults and the same folds. Peers receive the same inputs as matdesign's models: condition means,
with log age. `batched` is BoTorch on all folds at once, and `raw` is BoTorch on individual specimens with raw age.
The times exclude imports and one warm-up table.
"""

import warnings
from pathlib import Path

import pandas as pd

from benchmarks.kriging_peers import PeerInputs, predict_botorch_batched, predict_botorch_by_fold, predict_smt_by_fold
from benchmarks.suite import (
    DATA_DIRECTORY,
    BenchmarkCase,
    build_suite_parser,
    compute_geometric_mean,
    iter_cases,
    predict_by_fold,
    time_call,
)
from matdesign.config.models import AutoSpec, KrigingSpec

MODELS = {"kriging": KrigingSpec(), "auto": AutoSpec()}
PEERS = {
    "botorch": (predict_botorch_by_fold, PeerInputs.from_condition_means),
    "batched": (predict_botorch_batched, PeerInputs.from_condition_means),
    "raw": (predict_botorch_by_fold, PeerInputs.from_specimens),
    "smt": (predict_smt_by_fold, PeerInputs.from_condition_means),
}


def compare_case(case: BenchmarkCase, peers: list[str]) -> dict[tuple[str, str], float]:
    """Return each peer's time in seconds, and the speedup and RMSE ratio of each of `MODELS` against it."""
    our_results = {name: time_call(predict_by_fold, spec, case) for name, spec in MODELS.items()}
    row = {}
    for peer in peers:
        cross_validate, build_inputs = PEERS[peer]
        peer_predictions, row[peer, "s"] = time_call(cross_validate, case, build_inputs(case))
        for name, (intervals, seconds) in our_results.items():
            row[peer, f"{name} ×"] = row[peer, "s"] / seconds
            row[peer, f"{name} RMSE"] = compute_geometric_mean(
                case.compute_rmse(intervals[0]) / case.compute_rmse(peer_predictions)
            )
    return row


def compare_cases(suite: Path, tables: list[str] | None, conditions: tuple[int, int], peers: list[str]) -> pd.DataFrame:
    """Return a row for each table whose condition count is in the range `conditions`, and their geometric mean."""
    warnings.simplefilter("ignore")
    low, high = conditions
    selected_cases = [case for case in iter_cases(suite, tables) if low <= case.n_conditions < high]
    compare_case(next(iter_cases(DATA_DIRECTORY)), peers)
    results = pd.DataFrame({case.name: compare_case(case, peers) for case in selected_cases}).T
    results.loc["geometric mean"] = compute_geometric_mean(results)
    return results


def main() -> None:
    parser = build_suite_parser(__doc__)
    parser.add_argument("--conditions", nargs=2, type=int, default=(0, 150), help="range of condition counts")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS)[1:], default=[], help="peers besides `botorch`")
    arguments = parser.parse_args()
    results = compare_cases(arguments.suite, arguments.tables, arguments.conditions, ["botorch", *arguments.peers])
    print(results.round(2).to_string())


if __name__ == "__main__":
    main()
