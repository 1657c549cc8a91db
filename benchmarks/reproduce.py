"""Run the five papers' specs on their stand-in tables, and print the measured values of each `expect` entry."""

import argparse
import sys
from itertools import groupby
from pathlib import Path

from matdesign import Experiment, run_batch
from matdesign.errors import ExitStatus
from matdesign.results.stages import ExpectationOutcome
from matdesign.workflow.batch import BatchJobResult
from matdesign.workflow.result_paths import format_metric_value, is_numeric_value

PAPERS_DIRECTORY = Path(__file__).parents[1] / "configs" / "papers"
SPECS_BY_RUNTIME = ["pervious_stacking", "concrete_dnn", "ks_ann", "clay_equations", "input_selection", "grout_design"]


def format_outcomes(outcomes: list[ExpectationOutcome]) -> str:
    """Return the range of the values of one `expect` entry if they are numeric, or else its distinct values."""
    values = [outcome.value for outcome in outcomes]
    if all(map(is_numeric_value, values)):
        return " to ".join(dict.fromkeys(map(format_metric_value, (min(values), max(values)))))
    return "; ".join(dict.fromkeys(map(format_metric_value, values)))


def print_claims(name: str, outcomes: list[ExpectationOutcome]) -> None:
    print(f"\n{name}")
    for _, group in groupby(outcomes, lambda outcome: outcome.line):
        line_outcomes = list(group)
        state = "MISSED" if any(outcome.miss for outcome in line_outcomes) else "met"
        print(f"  {state:6} {line_outcomes[0].claim}  ({format_outcomes(line_outcomes)})")


def print_job_result(result: BatchJobResult) -> None:
    print(f"{result.job.out.name}: {' '.join(result.messages) or 'done'}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", default=SPECS_BY_RUNTIME, help="names in configs/papers; by default all")
    parser.add_argument("--out", type=Path, default=Path("runs", "papers"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    paths, overrides = [PAPERS_DIRECTORY / f"{name}.yaml" for name in arguments.specs], {"seed": arguments.seed}
    runs = run_batch(paths, out=arguments.out, overrides=overrides, finished=print_job_result)
    statuses = dict(zip(runs["run"], runs["status"].tolist(), strict=True))
    for path in paths:
        if statuses[path.stem] in (ExitStatus.SUCCESS, ExitStatus.MISSED_EXPECTATION):
            experiment = Experiment(path, out=arguments.out / path.stem, overrides=overrides)
            print_claims(path.stem, experiment.expectations())
    return min(set(statuses.values()) - {0}, default=0)


if __name__ == "__main__":
    sys.exit(main())
