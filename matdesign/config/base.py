"""The base class of all spec sections, device names, and the skill and verdict labels."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from matdesign.errors import SpecError, suggest_name

DEVICE_NAMES = ("auto", "cpu", "cuda")
NO_OUTLIERS_PROTOCOL = "without_suspects"  # the honest protocol with outliers excluded


@dataclass(frozen=True)
class UnknownKey:
    """Replaces the value of an unknown key, so that the error message can suggest the valid keys."""

    valid_keys: tuple[str, ...]


class SpecSection(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def mark_unknown_keys(cls, values: Any) -> Any:
        """Mark a config section's unknown keys for error reporting, and drop null values so that defaults apply."""
        if not isinstance(values, dict):
            return {} if values is None else values
        valid_keys = tuple(field.alias or key for key, field in cls.model_fields.items())
        entries = {key: value for key, value in values.items() if value is not None or key not in valid_keys}
        return {key: value if key in valid_keys else UnknownKey(valid_keys) for key, value in entries.items()}


def as_list(value: Any) -> Any:
    """Wrap a single value in a list. A list or a tuple is returned unchanged."""
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = BeforeValidator(as_list, json_schema_input_type=list[str | float] | str | float)
TextList = Annotated[list[str], OneOrMore]


def check_device(device: str) -> None:
    """Raise SpecError unless `device` is auto, cpu, cuda, or a numbered GPU such as cuda:1."""
    if device not in DEVICE_NAMES and not re.fullmatch("cuda:(0|[1-9][0-9]?)", device):
        raise SpecError(f'"{device}" is not a device. {suggest_name(device, DEVICE_NAMES)}')


class Skill(StrEnum):
    """How a model's held-out error compares with that of the mean. Scripts may rely on the values."""

    CLEAR = "better than the mean"
    UNCLEAR = "not clearly better than the mean"
    NONE = "no better than the mean"


class Verdict(StrEnum):
    """How well the data support a recommended mix. Scripts may rely on the values."""

    CONFIRMED = "confirmed"
    SUPPORTED = "supported"
    TRIAL = "trial batch first"
    NOT_ENOUGH_DATA = "not enough data"

    @property
    def is_acceptable(self) -> bool:
        """Whether the data confirm or support the recommended mix."""
        return self in (Verdict.CONFIRMED, Verdict.SUPPORTED)
