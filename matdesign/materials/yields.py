"""The volumes that a table's mixes fill, and the batching that follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from matdesign.config.columns import get_entry_unit
from matdesign.config.expressions.numeric import evaluate_formula
from matdesign.config.expressions.parse import parse_names
from matdesign.config.root import sort_formulas
from matdesign.materials.amounts import METRIC_UNITS
from matdesign.materials.batching import BatchingRules, MeasuredAir
from matdesign.materials.masses import MassFormulaBuilder
from matdesign.materials.recipe import MixRecipe, has_soil
from matdesign.utils.arrays import FloatArray, is_constant
from matdesign.utils.units import find_unit_factor, round_significant

# As fractions of a full volume.
MAX_SCALED_GAP = 0.15  # amounts that are farther from it lack a material or have a wrong unit
MAX_IMPLIED_AIR = 0.1
MAX_PARTS_GAP = 0.3  # parts that are nearer to it are amounts in a volume
VOLUME_NOISE_THRESHOLD = 0.002
# New mixes are held to the target volume itself if that lies between these quantiles of the tested volumes.
CENTRAL_QUANTILES = (0.15, 0.85)
MIN_UNITLESS_AMOUNT = 100  # an input with no unit that is this large, and sets a mass, is no ratio or percentage


@dataclass(frozen=True)
class TableYields:
    """The yields of tested or planned mixes. Arrays are by mix; volumes are in `system.component_volume`."""

    recipe: MixRecipe
    mixes: FloatArray  # (mixes, inputs)
    values: Mapping[str, Any]  # their columns by name
    measured_air: MeasuredAir | None = None

    def evaluate_per_mix(self, formula: str) -> FloatArray:
        """Evaluate a formula of the columns for every mix, and return one value per mix."""
        return np.broadcast_to(evaluate_formula(formula, self.values), len(self.mixes))

    @cached_property
    def volumes(self) -> FloatArray:
        """The volume that each mix fills, including its measured air or else the air that the spec states."""
        recipe = self.recipe
        if self.measured_air is None or recipe.is_always_full:
            return self.evaluate_per_mix(recipe.volume)
        extra_air = self.measured_air.estimate_air(self.mixes) - self.evaluate_per_mix(recipe.air)
        return self.evaluate_per_mix(recipe.volume) + extra_air * recipe.system.full_volume / 100

    @property
    def median_volume(self) -> float:
        """The median of the volumes that the mixes fill, in litres or cubic feet."""
        return float(np.median(self.volumes))

    @property
    def fill_fraction(self) -> float:
        """The median volume as a fraction of a m³ or a yd³."""
        return self.median_volume / self.recipe.system.full_volume

    @property
    def has_air(self) -> bool:
        """Whether the air content is stated in the spec, implied by a soil's voids, or measured."""
        return self.recipe.spec.batch.air is not None or has_soil(self.recipe.spec) or self.measured_air is not None

    @property
    def is_paste_only(self) -> bool:
        """Whether the mixes have no aggregate and fall well short of a full volume."""
        return not self.recipe.list_family("aggregate") and self.fill_fraction < 1 - MAX_SCALED_GAP

    @property
    def is_scalable(self) -> bool:
        """Whether the mixes' median volume is near enough to the target volume for their amounts to be scaled to it."""
        gap = self.median_volume / self.recipe.target_volume - 1
        max_shortfall = MAX_SCALED_GAP if self.has_air else MAX_IMPLIED_AIR
        return self.recipe.is_always_full or -max_shortfall <= gap <= MAX_SCALED_GAP

    @property
    def is_per_volume(self) -> bool:
        """Whether the amounts as the table writes them are meant for a full volume, even if they are read as parts."""
        is_near_full = abs(np.median(self.evaluate_per_mix(self.recipe.parts_scale)) - 1) <= MAX_PARTS_GAP
        return self.is_scalable and bool(is_near_full)

    @property
    def has_no_balance_input(self) -> bool:
        """Whether the aggregates are constant while mix volume varies, so fixing it would use binder as a filler."""
        aggregates = [self.evaluate_per_mix(ingredient.mass) for ingredient in self.recipe.list_family("aggregate")]
        is_eligible = bool(aggregates) and all(map(is_constant, aggregates)) and self.is_scalable
        return is_eligible and bool(self.volumes.std() > VOLUME_NOISE_THRESHOLD * self.median_volume)

    @property
    def spans_target(self) -> bool:
        """Whether the target volume is within the mixes' central range of volumes (full range if the spec sets it)."""
        low, high = np.quantile(self.volumes, (0, 1) if self.recipe.requested_yield else CENTRAL_QUANTILES)
        margin = VOLUME_NOISE_THRESHOLD / 2 * self.median_volume
        return bool(low - margin <= self.recipe.target_volume <= high + margin)

    @property
    def fixed_volume(self) -> float | None:
        """The computed volume that new mixes are constrained to, so they match tested ones; None if unconstrained."""
        recipe = self.recipe
        if recipe.is_always_full or recipe.spec.batch.yield_ == "free" or self.has_no_balance_input:
            return None
        if not self.is_scalable and (recipe.requested_yield or self.is_paste_only):
            return recipe.requested_yield
        if self.spans_target and self.measured_air is None:
            return recipe.target_volume
        return round_significant(np.median(self.evaluate_per_mix(recipe.volume)), 4)

    @property
    def implied_air(self) -> float:
        """The air content in per cent inferred from the volume that the mixes leave unfilled; 0 if air is given."""
        if self.has_air or not self.is_scalable or self.spans_target:
            return 0
        unfilled = self.recipe.target_volume - (self.fixed_volume or self.median_volume)
        return max(0, 100 * unfilled / self.recipe.system.full_volume)

    def _list_amount_columns(self) -> tuple[str, ...]:
        """Return the columns that scale with the mix: amounts per volume, not ratios, percentages or fixed doses."""
        spec, masses = self.recipe.spec, MassFormulaBuilder(self.recipe.spec)
        scaled = [name for name in spec.materials if name not in masses.absolute_materials and not masses.is_rest(name)]
        amounts = [name for name in scaled if masses.get_dose(name).base is None]
        used_names = {name for material in scaled for name in parse_names(masses.format_mass(material))}
        for derived in reversed(sort_formulas(spec.derived)):
            if derived in used_names:
                used_names |= parse_names(spec.derived[derived])

        def is_amount(name: str) -> bool:
            """Return whether an input is a mass or a mass per volume: by its unit, else by its use or magnitude."""
            if unit := get_entry_unit(name, spec.inputs[name]):
                return any(find_unit_factor(unit, target) for target in (METRIC_UNITS.amount_unit, METRIC_UNITS.mass))
            is_material_amount = any(str(spec.materials[material].amount).strip("` ") == name for material in amounts)
            return is_material_amount or bool(np.median(self.values[name]) > MIN_UNITLESS_AMOUNT)

        material_columns = list(filter(masses.is_column, spec.materials))
        other_columns = [name for name, entry in spec.inputs.items() if name in used_names and not entry.has_categories]
        other_columns = [name for name in other_columns if name not in material_columns and is_amount(name)]
        return (*(name for name in material_columns if name in amounts), *other_columns) if self.is_per_volume else ()

    def build_batching(self) -> BatchingRules:
        """Return the rules for scaling a mix to a true unit volume, as inferred from these mixes' volumes."""
        amounts, air = self._list_amount_columns(), self.measured_air
        return BatchingRules(self.recipe, self.is_scalable, self.fixed_volume, self.implied_air, amounts, air)
