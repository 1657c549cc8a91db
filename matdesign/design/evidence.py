"""The evidence that a "supported" verdict needs for each output that a design depends on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from matdesign.config.base import Skill
from matdesign.config.expressions.evaluate import compute_max_gap
from matdesign.config.expressions.tree import AxisOverride, Name, list_names
from matdesign.data.output_types import list_output_axes
from matdesign.data.reading.specimens import LabTable
from matdesign.design.problem import DesignProblem
from matdesign.design.tested_mixes import build_record_at
from matdesign.errors import format_count
from matdesign.priors.selection import MIN_LATE_FRACTION
from matdesign.results.analysis import EvaluateResult, UnreadEffect
from matdesign.results.design import BlendEvidence, BlendPart, SkillEvidence
from matdesign.space.hull import Blend
from matdesign.utils.arrays import FloatArray, IntArray

MIN_COVERAGE = 0.8  # of the 90 % intervals; below it, the stated probabilities are overconfident
# A blend of the mixes tested at the design's own age is preferred if it is within this distance.
NEAR_BLEND_DISTANCE = 0.05
# The blend's measured results must show this fraction of the margin that the model predicts.
MIN_MEASURED_MARGIN = 0.25


class Severity(IntEnum):
    """How much a finding downgrades the verdict."""

    NOTE = 0  # is reported, but does not change the verdict
    DOUBT = 1
    NO_SKILL = 2


class Finding(NamedTuple):
    """A message about a recommended mix, with its severity."""

    severity: Severity
    message: str


@dataclass(frozen=True)
class EvidenceBuilder:
    """Collects three kinds of evidence for `mix`. Each `check_*` method yields a finding for what is not shown.

    1. The model has skill on held-out mixes, at the design's age and test conditions.
    2. The mix is a blend of tested ones.
    3. No column that the model does not read explains its errors.
    """

    design: DesignProblem
    mix: FloatArray  # (inputs,)
    table: LabTable
    evaluation: EvaluateResult
    model: str

    def get_inputs(self, at: AxisOverride | None) -> FloatArray:
        """Return the recommended mix's inputs, with its age or a test condition overridden by `at` if given."""
        return self.design.space.columns.apply_override(self.mix, at)

    def _describe_axes(self, output: str, at: AxisOverride | None) -> dict[str, str]:
        """Return the age and each test condition that `output` depends on, as text by name."""
        data = self.design.pipeline.data
        values = [value.item() for value in data.columns.decode_features(self.get_inputs(at)[None]).values()]
        axes = list_output_axes(data, self.design.requirements.outputs.index(output))
        texts = {axis: values[axis] if isinstance(values[axis], str) else f"{values[axis]:g}" for axis in axes}
        return {data.columns.inputs[axis].name: text for axis, text in texts.items()}

    def build_skill_evidence(self, output: str, at: AxisOverride | None) -> SkillEvidence:
        """Return whether an output's model beats a baseline on held-out mixes, at the age and conditions used."""
        input_names = (column.name for column in self.design.space.columns.inputs)
        inputs = dict(zip(input_names, self.get_inputs(at), strict=True))
        skill, level = self.evaluation.get_skill_at(self.model, output, inputs)
        return SkillEvidence(
            output=output,
            at=self._describe_axes(output, at),
            skill=skill,
            mixes=level.mixes if level else 0,
            rmse=level.rmse if level else None,
            baseline_rmse=level.baseline_rmse if level else None,
        )

    def check_skill(self, output: str, at: AxisOverride | None) -> Iterator[Finding]:
        """Yield warnings if an output's held-out accuracy is poor or unproven, or its intervals are too narrow."""
        evidence, score = self.build_skill_evidence(output, at), self.evaluation.get_verdict_scores(self.model)[output]
        data, is_forecast = self.design.pipeline.data, output in self.design.pipeline.forecast_outputs
        message = f"On unseen mixes the model of {output} is {evidence.skill}{evidence.location_text}"
        if evidence.skill == Skill.NONE:
            yield Finding(Severity.NO_SKILL, f"{message}.")
        elif is_forecast and evidence.mixes < MIN_LATE_FRACTION * len(np.unique(data.mix)):
            forecast = f"Its {output}{evidence.location_text} is a forecast from other labs' results."
            yield Finding(Severity.DOUBT, f"{forecast} The scores here are of earlier ages, and do not vouch for it.")
        elif evidence.skill == Skill.UNCLEAR and evidence.location_text and evidence.mixes:
            yield Finding(Severity.DOUBT, f"{message}, where it was scored on {format_count(evidence.mixes, 'mix')}.")
        elif evidence.skill == Skill.UNCLEAR:
            yield Finding(Severity.DOUBT, _describe_unmeasured(evidence) if evidence.location_text else f"{message}.")
        if score.coverage < MIN_COVERAGE:
            message_start = f"The 90 % intervals of {output} held only {100 * score.coverage:.0f} % of unseen specimens"
            yield Finding(Severity.DOUBT, f"{message_start}, so the stated chance may be too high.")

    def find_blend(self, output: str, at: AxisOverride | None) -> tuple[Blend, IntArray] | None:
        """Return the convex combination of tested mixes nearest the recommendation, and their ids, for one output."""
        support, inputs = self.design.pipeline.output_supports[output], self.get_inputs(at)
        is_tested = support.select_tested_rows(inputs)
        candidates = [support.get_subset_support(is_tested)] if is_tested.any() else []
        for candidate in [*candidates, support.full_support]:
            blend = candidate.hull.find_blend(inputs)
            if blend and (blend.distance <= NEAR_BLEND_DISTANCE or candidate is support.full_support):
                return blend, candidate.data.mix[candidate.hull_rows]
        return None

    @cached_property
    def blends(self) -> list[BlendEvidence]:
        """The convex combinations of tested mixes that approximate the recommendation, with the outputs of each."""
        names_by_blend: dict[tuple[float, tuple[int, ...], tuple[float, ...]], list[Name]] = {}
        for output, at in self.design.output_queries:
            if nearest := self.find_blend(output, at):
                blend, mixes = nearest
                key = blend.distance, tuple(mixes[blend.indices].tolist()), tuple(blend.fractions.round(6).tolist())
                names_by_blend.setdefault(key, []).append(Name(output, at))
        blends = []
        for (distance, mix_ids, fractions), outputs in names_by_blend.items():
            parts = [self._build_blend_part(*part, outputs) for part in zip(mix_ids, fractions, strict=True)]
            blends.append(BlendEvidence(outputs=list(map(str, outputs)), distance=distance, parts=parts))
        return blends

    def _build_blend_part(self, mix: int, fraction: float, outputs: list[Name]) -> BlendPart:
        """Return one tested mix's entry in a convex combination: its fraction, table lines and measured means."""
        data, is_mix = self.table.data, self.table.data.mix == mix
        record = build_record_at(self.design, data, self.mix)
        rows = {name: is_mix & record.select_measured_rows(name.name, name.at) for name in outputs}
        is_measured = np.logical_or.reduce(list(rows.values()))
        lines = self.table.lines[is_measured if is_measured.any() else is_mix]
        output_names = self.design.requirements.outputs
        specimens = {name: data.outputs[rows[name], output_names.index(name.name)] for name in outputs}
        return BlendPart(
            fraction=fraction,
            lines=np.unique(lines.numbers).tolist(),
            location=lines.format_lines(max_count=3),
            measured={str(name): values.mean() if len(values) else None for name, values in specimens.items()},
        )

    def check_blend(self) -> Iterator[Finding]:
        """Yield a warning if the recommended mix is extrapolated, and one per output that no nearby mix measured."""
        design = self.design
        if design.is_extrapolated(self.mix[None])[0]:
            yield Finding(Severity.DOUBT, "It lies outside what has been tested.")
        for output, at in design.output_queries:
            features = design.space.columns.compute_features(self.get_inputs(at)[None])
            if design.pipeline.output_supports[output].compute_relative_distance(features)[0] > 0:
                yield Finding(Severity.DOUBT, _describe_unmeasured(self.build_skill_evidence(output, at)))

    @cached_property
    def expected_values(self) -> list[dict[str, float]]:
        """The recommended mix's expected value of each variable, for each requirement."""
        return [variants[0] for variants in self.design.requirements.compute_expected_values(self.mix)]

    def _compute_margins(self, offsets: Mapping[str, float]) -> FloatArray:
        """Return each requirement's margin with `offsets` added to the predictions; NaN if it is a target value."""
        margins = []
        for tree, expected in zip(self.design.requirements.trees, self.expected_values, strict=True):
            shifts = {str(name): offsets.get(str(Name(name.name, name.at)), 0) for name in list_names(tree)}
            with np.errstate(all="ignore"):
                shifted = {name: np.array(expected[name] + shifts[name]) for name in shifts}
                margins.append(-compute_max_gap(tree, shifted, np))
        return np.where(self.design.requirements.is_target, np.nan, margins)

    def predict_mean(self, output: str, at: AxisOverride | None) -> float:
        prediction = self.design.pipeline.predict(self.get_inputs(at)[None, None], [output])[output]
        return float(prediction.get_point_estimate().item())

    def check_measured_margins(self) -> Iterator[Finding]:
        """Yield a warning where interpolating the tested mixes' results leaves much less margin than predicted."""
        margins, columns = self._compute_margins({}), self.design.pipeline.columns
        for output, at in self.design.output_queries:
            name = str(Name(output, at))
            blend = next((blend for blend in self.blends if name in blend.outputs), None)
            is_log_scale = columns.by_name[output].scale == "log"
            measured = blend.interpolate_output(name, is_log_scale=is_log_scale) if blend else None
            if measured is None:
                continue
            predicted = self.predict_mean(output, at)
            is_short = self._compute_margins({name: measured - predicted}) < MIN_MEASURED_MARGIN * margins
            for index in np.flatnonzero(is_short & (margins > 0)):
                comparison = f"give {name} {measured:.3g}, where the model predicts {predicted:.3g}"
                consequence = f"That leaves little or no margin on {self.design.spec.require[index]}."
                yield Finding(Severity.DOUBT, f"The tested mixes that it is a blend of {comparison}. {consequence}")

    def _is_adverse(self, effect: UnreadEffect) -> bool:
        """Return whether a drift in an output down the table's rows reduces the margin of some requirement."""
        step = (1e-6 if effect.kind == "rise" else -1e-6) * abs(self.predict_mean(effect.output, None))
        offsets = {str(Name(output, at)): step for output, at in self.design.output_queries if output == effect.output}
        return bool((self._compute_margins(offsets) < self._compute_margins({})).any())

    @cached_property
    def unread_effects(self) -> list[UnreadEffect]:
        """The effects on the design's outputs of table columns that the model ignores, except harmless drifts."""
        effects = [effect for effect in self.evaluation.unread_effects if effect.model == self.model]
        effects = [effect for effect in effects if effect.output in self.design.used_outputs]
        return [effect for effect in effects if not effect.is_trend or self._is_adverse(effect)]

    def list_cleared_columns(self) -> list[str]:
        """Return the table columns that the model ignores and that were found to have no effect that matters."""
        with_effect = {effect.column for effect in self.unread_effects}
        return [column for column in self.evaluation.tested_columns if column not in with_effect]

    def check_unread_columns(self) -> Iterator[Finding]:
        """Yield a warning for each table column that the model ignores but that explains errors or names studies."""
        for effect in self.unread_effects:
            if effect.kind in ("errors", "skill"):
                yield Finding(Severity.DOUBT, effect.message)
        if (column := self.evaluation.ungrouped_study_column) and self.design.used_outputs:
            cause = f'The column "{column}" seems to name studies, which were not held out whole'
            hint = "Name it under `group` or, if it does not name studies, under data.ignore."
            yield Finding(Severity.DOUBT, f"{cause}, so the scores may be too good to be true. {hint}")


def _describe_unmeasured(skill: SkillEvidence) -> str:
    """Return a sentence saying that no mix near the recommended one had this output measured."""
    return f"No mix near it had its {skill.output} measured{skill.location_text}."
