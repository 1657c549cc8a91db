"""`learn`, the Python API for learning a prior from a table of many studies or projects."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from matdesign.config.base import check_device
from matdesign.config.load import LoadedSpec, load_spec
from matdesign.errors import MatdesignError
from matdesign.priors.corpus import Corpus
from matdesign.priors.storage import PRIOR_CARD_FILE, PRIOR_README_FILE, Prior
from matdesign.report.priors import build_prior_card_chapter, to_markdown
from matdesign.results.base import JsonSummary
from matdesign.results.directory import write_file_atomically
from matdesign.workflow.runner import ProgressCallback


def learn(
    spec: str | Path | Mapping[str, Any] | LoadedSpec,
    out: str | Path,
    *,
    data: pd.DataFrame | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> JsonSummary:
    """Pretrain and cross-validate a prior on many studies, write it to `out`, and return its model card as JSON.

    The other arguments are as in `Experiment`, except that `jobs` defaults to 1 and `progress` counts fits. Raises
    `MatdesignError` if the directory `out` cannot be created, or is not empty and holds no earlier prior.
    """
    check_device(device)
    loaded_spec = spec if isinstance(spec, LoadedSpec) else load_spec(spec, overrides)
    corpus, directory = Corpus.read(loaded_spec, data), Path(out)
    _prepare_prior_directory(directory)
    prior = _learn_and_score_prior(corpus, device, jobs, progress or (lambda done, total, activity: None))
    readme = to_markdown(build_prior_card_chapter(prior.card)).encode()
    for name, content in (prior.files | {PRIOR_README_FILE: readme}).items():
        write_file_atomically(directory / name, content)
    return prior.card.as_json()


def _prepare_prior_directory(directory: Path) -> None:
    """Create a prior's output directory. Raise `MatdesignError` if that fails, or if it has files but no prior."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        names = {entry.name for entry in directory.iterdir() if not entry.name.startswith(".")}
    except OSError as error:
        raise MatdesignError(f"{directory}: cannot write a folder here: {error.strerror}.") from None
    if names and PRIOR_CARD_FILE not in names:
        raise MatdesignError(f"{directory} holds other things. Give --out a new or empty folder.")


def _learn_and_score_prior(corpus: Corpus, device_name: str, jobs: int | None, progress: ProgressCallback) -> Prior:
    """Fit a prior to all studies of `corpus`, and return it with its cross-validation scores on held-out studies."""
    from matdesign.models.numerics.device import choose_device, limit_threads
    from matdesign.priors.learning import build_study_folds, cross_validate_prior, learn_prior

    # Each matrix has the size of one study, however many studies there are.
    device, seed = choose_device(device_name, n_conditions=0), corpus.spec.seed
    n_folds = len(build_study_folds(corpus))
    with limit_threads(jobs or 1):
        progress(0, 1 + n_folds, "Learning from all the studies")
        prior = learn_prior(corpus, seed, device)
        scores = cross_validate_prior(
            corpus, seed, device, lambda fold: progress(1 + fold, 1 + n_folds, "Scoring on studies left out")
        )
    return Prior(prior.card.model_copy(update={"folds": n_folds, "scores": scores}), prior.arrays)
