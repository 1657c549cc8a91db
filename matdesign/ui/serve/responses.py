"""The response models of `matdesign serve`. The server computes and formats every number that the page shows."""

from pydantic import BaseModel, ConfigDict


class PageResponse(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class InputField(PageResponse):
    name: str
    label: str
    categories: list[str] | None
    low: float
    high: float
    step: float
    tested: str
    is_locked: bool
    can_be_locked: bool  # false for an age or a measured input, which is always locked unless it is an objective


class SetupResponse(PageResponse):
    title: str
    models: list[str]
    model: str
    fields: list[InputField]
    mix: dict[str, str]
    origin: str  # a sentence that says where `mix` comes from
    require: list[str]
    constraints: list[str]
    confidence: str
    objective: str
    warning: str | None


class OutputRow(PageResponse):
    name: str
    expected: str
    interval: str
    is_extrapolated: bool


class RequirementProbability(PageResponse):
    label: str
    chance: str


class TotalStatus(PageResponse):
    label: str
    value: str
    wanted: str
    holds: bool


class CurveSeries(PageResponse):
    """One output along one input, by point, as fractions of that output's axis."""

    mean: list[float]
    lower: list[float]
    upper: list[float]
    extrapolated: list[bool]


class InputCurve(PageResponse):
    label: str
    low: str
    high: str
    note: str
    is_categorical: bool
    x: list[float]
    here: int  # the index of the point that is the current mix
    lines: list[CurveSeries]  # in the order of `ResponseCurves.scales`


class OutputAxis(PageResponse):
    label: str
    low: str
    high: str


class ResponseCurves(PageResponse):
    scales: list[OutputAxis]
    curves: list[InputCurve]


class NearestMixRow(PageResponse):
    place: str
    mix: dict[str, str]
    results: list[str]  # by measured output


class MixViewResponse(PageResponse):
    headline: str
    is_sound: bool  # whether the mix is supported by the data, is feasible, and reaches the confidence
    cautions: list[str]
    outputs: list[OutputRow]
    chances: list[RequirementProbability]
    totals: list[TotalStatus]
    breaks: list[str]
    field_notes: dict[str, str]
    measured: list[str]  # the labels of the measured outputs
    nearest: list[NearestMixRow]
    profile: ResponseCurves


class BestMixResponse(PageResponse):
    mix: dict[str, str]
    headline: str
    verdict: str
    is_good: bool
    doubts: list[str]
