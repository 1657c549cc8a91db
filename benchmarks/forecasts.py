"""Compare 28-day strength forecasts from early results: by the concrete prior, and by fixed strength ratios.

The model is trained on only the early results of some of a table's mixes. It forecasts those mixes at 28 days, and also
the table's other mixes. A ratio can forecast only a mix that was cast. Tables must use the prior's column names.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.suite import DATA_DIRECTORY, compute_geometric_mean
from matdesign import Experiment

TYPICAL_RATIOS = {3: 0.40, 7: 0.65}  # age in days to the typical fraction of 28-day strength
# EN 1992-1-1, 3.1.2, for a cement of normal hardening.
EUROCODE_RATIOS = {age: float(np.exp(0.25 * (1 - np.sqrt(28 / age)))) for age in TYPICAL_RATIOS}
COLUMN_ALIASES = {
    "blast_furnace_slag": "slag",
    "coarse_aggregate": "coarse",
    "fine_aggregate": "fine",
    "compressive_strength": "strength",
}
REPEAT_COUNT = 5


def build_tables_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", nargs="*", type=Path, default=[DATA_DIRECTORY / "concrete.csv"], help="CSV files")
    return parser


def read_concrete_table(path: Path) -> pd.DataFrame:
    """Read the CSV file at `path`, and rename its columns to those of the concrete prior."""
    return pd.read_csv(path).rename(columns=COLUMN_ALIASES)


def print_scores(scores_by_table: dict[str, pd.Series]) -> None:
    """Print a row for each table, then the geometric mean of each RMSE and the arithmetic mean of each coverage."""
    results = pd.DataFrame(scores_by_table).T
    overall = compute_geometric_mean(results).mask(results.columns.str.contains("coverage"), results.mean())
    print(pd.concat([results, overall.to_frame("all").T]).round(2).to_string())


def compute_rmse(errors: "pd.Series[float]") -> float:
    return float(np.sqrt(np.square(errors).mean())) if len(errors) else np.nan


def score_forecasts(table: pd.DataFrame, early_age: int, n_mixes: int, seed: int) -> dict[str, float] | None:
    """Return the RMSE and coverage of forecasts from `n_mixes` random mixes, or None if `table` has too few."""
    inputs = [name for name in table if name != "strength"]
    mix = table.groupby([name for name in inputs if name != "age"]).ngroup()
    eligible_mixes = np.intersect1d(mix[table["age"] == early_age], mix[table["age"] == 28])
    if len(eligible_mixes) < n_mixes:
        return None
    is_cast = mix.isin(np.random.default_rng(seed).permutation(eligible_mixes)[:n_mixes])
    early, late = table[is_cast & (table["age"] == early_age)], table[table["age"] == 28]
    spec = {"inputs": inputs, "outputs": {"strength": {"unit": "MPa"}}, "prior": "concrete"}
    with tempfile.TemporaryDirectory() as directory:
        predictions = Experiment(spec, data=early, out=Path(directory, "run")).train().predict(late[inputs])
    errors = predictions["strength_predicted"] - late["strength"]
    is_inside = late["strength"].between(predictions["strength_lower"], predictions["strength_upper"])
    is_late_cast = is_cast[late.index]
    early_strength = mix[late.index][is_late_cast].map(early["strength"].groupby(mix).mean())
    return {
        "prior": compute_rmse(errors[is_late_cast]),
        "typical_ratio": compute_rmse(early_strength / TYPICAL_RATIOS[early_age] - late["strength"][is_late_cast]),
        "eurocode_ratio": compute_rmse(early_strength / EUROCODE_RATIOS[early_age] - late["strength"][is_late_cast]),
        "coverage": is_inside[is_late_cast].mean(),
        "other_mixes": compute_rmse(errors[~is_late_cast]),
        "other_mixes_coverage": is_inside[~is_late_cast].mean(),
    }


def main() -> None:
    parser = build_tables_parser(__doc__)
    parser.add_argument("--age", type=int, choices=list(TYPICAL_RATIOS), default=7, help="age of the early results")
    parser.add_argument("--mixes", type=int, default=8, help="number of training mixes")
    arguments = parser.parse_args()
    scores_by_table = {}
    for path in arguments.tables:
        table = read_concrete_table(path)
        if {"age", "cement"} <= set(table):
            draws = [score_forecasts(table, arguments.age, arguments.mixes, seed) for seed in range(REPEAT_COUNT)]
            if draws[0]:
                scores_by_table[path.stem] = pd.DataFrame(draws).mean()
    print_scores(scores_by_table)


if __name__ == "__main__":
    main()
