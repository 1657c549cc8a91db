"""A prior's files: its card as JSON and as text, and its arrays. Reading them executes no code."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from matdesign.config.expressions.parse import ExpressionError, parse_names
from matdesign.errors import DataError
from matdesign.results.data import PriorCard
from matdesign.results.directory import hash_bytes
from matdesign.results.formats import encode_json

PRIOR_CARD_FILE, PRIOR_ARRAYS_FILE, PRIOR_README_FILE = "prior.json", "arrays.safetensors", "README.md"
BUILTIN_PRIOR_DIRECTORY = Path(__file__).with_name("shipped")
BUILTIN_PRIORS = tuple(sorted(path.parent.name for path in BUILTIN_PRIOR_DIRECTORY.glob(f"*/{PRIOR_CARD_FILE}")))
FINGERPRINTS_KEY = "fingerprints"
NO_OFFSET_LOG = "ln"  # the log with no offset, for an output that a lab models on a log scale

ArrayDict = dict[str, NDArray[np.generic]]


@dataclass(frozen=True)
class Prior:
    """A learned prior: the card that describes it, and the arrays of its parameters."""

    card: PriorCard
    arrays: ArrayDict  # keyed by output index, warp name and parameter name, as in "0/log/coefficients"

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The serialized contents of the prior's JSON metadata file and parameter array file, by file name."""
        arrays = {key: np.array(array, order="C") for key, array in self.arrays.items()}
        return {PRIOR_CARD_FILE: encode_json(self.card.as_json()), PRIOR_ARRAYS_FILE: safetensors.numpy.save(arrays)}

    @property
    def digest(self) -> str:
        """A hash of the prior, omitting its outputs' test details, which act only through the column match's hash."""
        unknown_test: dict[str, object] = {"kind": None, "age_days": None, "specimens": {}}
        outputs = [entry.model_copy(update=unknown_test) for entry in self.card.outputs]
        card = self.card.model_copy(update={"outputs": outputs})
        return hash_bytes(encode_json(card.as_json()) + self.files[PRIOR_ARRAYS_FILE])

    @property
    def used_inputs(self) -> set[str]:
        """The names of the inputs that the prior's feature formulas refer to."""
        quantities = self.card.quantities + self.card.terms
        return parse_names(*(quantity.formula for quantity in quantities))

    def get_arrays_by_warp(self, output: int) -> dict[str, ArrayDict]:
        """Return one output's parameter arrays, by output transform (such as "log") and then by parameter name."""
        by_warp: dict[str, ArrayDict] = {}
        for key, array in self.arrays.items():
            if key.startswith(f"{output}/"):
                _, warp_kind, parameter = key.split("/")
                by_warp.setdefault(warp_kind, {})[parameter] = array
        return dict(sorted(by_warp.items()))


def read_prior(directory: Path) -> Prior:
    """Return the prior in `directory`. Raise DataError if it is missing, damaged or in a newer format."""
    try:
        card = PriorCard.model_validate_json((directory / PRIOR_CARD_FILE).read_bytes())
        prior = Prior(card, dict(safetensors.numpy.load((directory / PRIOR_ARRAYS_FILE).read_bytes())))
        has_inputs = prior.used_inputs <= {entry.name for entry in card.inputs}
        is_valid = has_inputs and all(map(prior.get_arrays_by_warp, range(len(card.outputs))))
    except OSError as error:
        hint = "A prior is a folder that `matdesign learn` wrote."
        raise DataError(f"{error.filename}: {error.strerror}. {hint}") from None
    except (ValueError, SafetensorError, ExpressionError):
        is_valid = False
    if not is_valid:
        raise DataError(f"The prior in {directory} is damaged, or of a later release. Run `matdesign learn` again.")
    return prior
