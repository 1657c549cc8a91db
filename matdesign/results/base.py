"""The base class and field types of all stage results."""

import json
import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

JsonSummary = dict[str, Any]  # a result as plain JSON values, as stored and as returned to users


# JSON has null for a number that is not finite. A `Real` reads that back as NaN, and a `float | None` as None.
Real = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
InputValue = str | Real  # a category or a number
OutputScale = Literal["linear", "log", "pass_fail"]
FigureCaptions = dict[str, str]  # by the path of each figure in the run directory


class ResultModel(BaseModel):
    """An immutable result whose fields are its JSON keys, in order. A field that equals its default is omitted."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def as_json(self) -> JsonSummary:
        """Return the result as plain JSON values, with None for NaN and infinity."""
        text = json.dumps(self.model_dump(exclude_defaults=True))
        return json.loads(text, parse_constant=lambda constant: None)
