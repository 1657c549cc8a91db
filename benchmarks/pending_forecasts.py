"""Compare 28-day forecasts for pending batches that have early results with forecasts made before casting.

Twelve mixes of a table have all their results, and four more have only those of the first week. No prior is used.
"""

import numpy as np
import pandas as pd

from benchmarks.forecasts import build_tables_parser, compute_rmse, print_scores, read_concrete_table
from benchmarks.suite import build_design
from matdesign.config.load import load_spec
from matdesign.data.reading.specimens import read_table
from matdesign.design.campaign.status import collect_pending_batches, forecast_pending_mixes

COMPLETE_MIX_COUNT, PENDING_MIX_COUNT, REPEAT_COUNT = 12, 4, 20


def forecast_pending(table: pd.DataFrame, seed: int) -> pd.DataFrame | None:
    """Return the forecasts for each 28-day specimen of the pending mixes, or None if `table` has too few mixes."""
    inputs = [name for name in table if name != "strength"]
    mix_columns = [name for name in inputs if name != "age"]
    mix, rng = table.groupby(mix_columns).ngroup(), np.random.default_rng(seed)
    eligible_mixes = rng.permutation(np.intersect1d(mix[table["age"] <= 7], mix[table["age"] == 28]))
    if len(eligible_mixes) < COMPLETE_MIX_COUNT + PENDING_MIX_COUNT:
        return None
    complete_rows = table[mix.isin(eligible_mixes[:COMPLETE_MIX_COUNT])]
    pending_rows = table[mix.isin(eligible_mixes[-PENDING_MIX_COUNT:])]
    spec = {"inputs": inputs, "outputs": ["strength"], "optimize": {"maximize": "strength"}}
    observed_rows = pd.concat([complete_rows, pending_rows.query("age <= 7")])
    design = build_design(spec, observed_rows)
    pending = collect_pending_batches(design, read_table(load_spec(spec), observed_rows))
    forecasts = pd.DataFrame(
        mix.settings | dict(zip(("same_batch", "lower", "upper"), mix.expected["strength"], strict=True))
        for mix in forecast_pending_mixes(design, pending, rng)
    )
    late_rows = pending_rows.query("age == 28").merge(forecasts, on=mix_columns)
    points = late_rows[inputs].to_numpy()
    before = build_design(spec, complete_rows).pipeline.predict_means(points)[:, 0]
    return late_rows.assign(before=before, new_batch=design.pipeline.predict_means(points)[:, 0])


def main() -> None:
    scores_by_table = {}
    for path in build_tables_parser(__doc__).parse_args().tables:
        table = read_concrete_table(path)
        if "age" in table and forecast_pending(table := table.astype(float).query("age <= 28"), 0) is not None:
            rows = pd.concat(forecast_pending(table, seed) for seed in range(REPEAT_COUNT))
            rmse = {name: compute_rmse(rows[name] - rows["strength"]) for name in ("before", "new_batch", "same_batch")}
            coverage = rows["strength"].between(rows["lower"], rows["upper"]).mean()
            scores_by_table[path.stem] = pd.Series(rmse | {"coverage": coverage})
    print_scores(scores_by_table)


if __name__ == "__main__":
    main()
