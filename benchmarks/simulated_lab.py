"""A simulated lab: its table, its spec, and the true probability that any mix meets its requirements.

Each trait of `TRAIT_RATES` is drawn independently from the seed, so that no combination is chosen by hand.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

TRAIT_RATES = {
    "ages": 0.45,
    "replicates": 0.5,
    "categories": 0.25,  # fibres, each with its own doses
    "near_total": 0.25,  # percentages that total 90 to 100
    "studies": 0.12,  # each with its own mixes and its own offset
    "test_condition": 0.15,  # freeze-thaw cycles
    "unread_cause": 0.12,  # a curing temperature that the spec omits
    "unread_labels": 0.5,  # columns with no effect, and a second result
    "drift": 0.12,
    "typos": 0.2,  # one or two values multiplied by 0.1 or 10
    "second_output": 0.35,
    "noise_output": 0.12,  # a required output that does not depend on the mix
}
# With any of these, the inputs in the spec do not determine the required outputs.
UNLEARNABLE_TRAITS = frozenset({"studies", "unread_cause", "drift", "noise_output"})
RANGES = {"cement": (260, 480), "water": (150, 205), "admixture": (0.5, 6), "sand": (620, 880)}
FIBER_DOSES = {"steel": (20, 50), "glass": (3, 9), "pp": (0.8, 3)}
DESIGN_AGE, DESIGN_CYCLES = 28, 100
ROUND_COUNT = 4
CONFIDENCE = 0.9
# A mix is feasible if its true probability of passing reaches this.
FEASIBLE_PROBABILITY = 0.99


@dataclass(frozen=True)
class ResponseModel:
    """The true model of one output: a material law times a smooth random deviation, with lognormal noise."""

    kind: str
    sign: int  # 1 if the requirement is a lower limit, -1 if it is an upper limit
    directions: np.ndarray  # (len(RANGES), 3)
    phases: np.ndarray  # (3,)
    amplitude: float
    fiber_gains: dict[str, float]
    batch_sd: float
    specimen_sd: float

    @classmethod
    def from_rng(cls, kind: str, rng: np.random.Generator) -> "ResponseModel":
        return cls(
            kind,
            sign=-1 if kind == "shrinkage" else 1,
            directions=rng.normal(0, 2, (len(RANGES), 3)),
            phases=rng.uniform(0, 2 * np.pi, 3),
            amplitude=rng.uniform(0.005, 0.05),
            fiber_gains=dict(zip(FIBER_DOSES, rng.uniform(0, 0.2, len(FIBER_DOSES)), strict=True)),
            batch_sd=rng.uniform(0.01, 0.05),
            specimen_sd=rng.uniform(0.015, 0.05),
        )

    def compute_log_mean(self, rows: pd.DataFrame) -> np.ndarray:
        age = rows.get("age", DESIGN_AGE)
        log_mean = np.log(age / (4 + 0.85 * age)) + np.zeros(len(rows))
        if self.kind == "noise":
            return np.asarray(log_mean + np.log(20))
        scaled = [
            (rows.get(name, low) - low) / (high - low) + np.zeros(len(rows)) for name, (low, high) in RANGES.items()
        ]
        log_mean += self.amplitude * np.sin(np.column_stack(scaled) @ self.directions + self.phases).sum(axis=1)
        if self.kind == "shrinkage":
            return np.asarray(log_mean + np.log(4 * rows["water"] + 0.3 * rows["cement"] - 300))
        ratio = rows["water"] / rows["cement"]
        log_mean += np.log(120) - 2.1 * ratio - 0.004 * ratio * rows.get("cycles", 0)
        log_mean += 0.004 * rows.get("slag", 0) + 0.001 * rows.get("ash", 0)
        if "fibre" in rows:  # a dose above the fiber's range reduces strength
            relative_dose = rows["dose"] / rows["fibre"].map({name: high for name, (_, high) in FIBER_DOSES.items()})
            gain = rows["fibre"].map(self.fiber_gains) * relative_dose.clip(upper=1)
            log_mean += gain - 0.3 * (relative_dose - 1).clip(0, 2)
        return np.asarray(log_mean)


@dataclass(frozen=True)
class SimulatedLab:
    traits: frozenset[str]
    mixes: pd.DataFrame
    table: pd.DataFrame
    spec: dict[str, Any]
    responses: dict[str, ResponseModel]
    log_limits: dict[str, float]
    final_drift: float  # in the log of strength, at the time of the design
    omitted_sd: float  # of the log of strength, from a new study or an uncontrolled curing temperature

    def compute_true_probability(self, mixes: pd.DataFrame) -> np.ndarray:
        """Return the probability that one new specimen of each mix meets every requirement."""
        probability = np.ones(len(mixes))
        for name, response in self.responses.items():
            drift, omitted_sd = (self.final_drift, self.omitted_sd) if name == "strength" else (0, 0)
            sd = np.linalg.norm([response.batch_sd, response.specimen_sd, omitted_sd])
            probability *= ndtr(response.sign * (response.compute_log_mean(mixes) + drift - self.log_limits[name]) / sd)
        if "ash" in mixes:  # a mix fails if its percentages do not total about 100
            probability *= (mixes["ash"] + mixes["slag"]).between(88, 102).to_numpy()
        return probability

    @property
    def is_learnable(self) -> bool:
        """Whether the spec's inputs determine the outputs, and some tested mix is feasible."""
        is_feasible = self.compute_true_probability(self.mixes).max() >= FEASIBLE_PROBABILITY
        return bool(is_feasible) and not self.traits & UNLEARNABLE_TRAITS


def draw_mixes(traits: frozenset[str], study: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    count, names = len(study), list(RANGES)[: rng.integers(2, len(RANGES) + 1)]
    fractions = rng.random((count, len(names)))
    if "studies" in traits:
        fractions = 0.75 * rng.random((study.max() + 1, len(names)))[study] + 0.25 * fractions
    low, high = np.transpose([RANGES[name] for name in names])
    mixes = pd.DataFrame(low + fractions * (high - low), columns=names).round(dict.fromkeys(names[:2], 0)).round(1)
    if "categories" in traits:
        mixes["fibre"] = rng.permutation(np.resize(list(FIBER_DOSES), count))
        mixes["dose"] = np.round([rng.uniform(*FIBER_DOSES[fiber]) for fiber in mixes["fibre"]], 1)
    if "near_total" in traits:
        mixes["slag"] = 10.0 * rng.integers(1, 9, count)
        mixes["ash"] = 100 - mixes["slag"] - rng.choice([0, 5, 10], count, p=[0.7, 0.15, 0.15])
    return mixes


def expand_to_specimens(mixes: pd.DataFrame, traits: frozenset[str], rng: np.random.Generator) -> pd.DataFrame:
    """Return a row for each specimen, indexed by its mix."""
    rows = mixes.reset_index(names="mix")
    if "ages" in traits:
        rows = rows.merge(pd.DataFrame({"age": [[7, 28], [3, 7, 28], [7, 28, 90]][rng.integers(3)]}), how="cross")
    if "test_condition" in traits:
        rows = rows.merge(pd.DataFrame({"cycles": [0, 50, DESIGN_CYCLES]}), how="cross")
    return rows.loc[rows.index.repeat(rng.integers(2, 4) if "replicates" in traits else 1)].set_index("mix")


def simulate_lab(seed: int) -> SimulatedLab:
    rng = np.random.default_rng(seed)
    traits = frozenset(trait for trait, rate in TRAIT_RATES.items() if rng.random() < rate)
    mix_count = int(rng.integers(10, 61))
    study = np.sort(np.arange(mix_count) % rng.integers(3, 9))
    mixes = draw_mixes(traits, study, rng)
    table = expand_to_specimens(mixes, traits, rng)
    inputs, mix = list(table), table.index.to_numpy()

    # The effects on the log of strength that are not in the spec, by mix.
    study_sd = rng.uniform(0.08, 0.25) * ("studies" in traits)
    temperature = rng.choice([10, 20, 30], mix_count)
    temperature_effect = rng.uniform(0.005, 0.02) * (temperature - 20) * ("unread_cause" in traits)
    drift = rng.uniform(-0.25, 0.1) * np.linspace(0, 1, mix_count) * ("drift" in traits)
    omitted_effect = study_sd * rng.normal(size=mix_count)[study] + temperature_effect + drift

    kinds = {"strength": "strength"}
    kinds |= {"shrinkage": "shrinkage"} if "second_output" in traits else {}
    kinds |= {"toughness": "noise"} if "noise_output" in traits else {}
    responses = {name: ResponseModel.from_rng(kind, rng) for name, kind in kinds.items()}
    fixed = {"cycles": DESIGN_CYCLES} if "test_condition" in traits else {}
    log_limits = {}
    for name, response in responses.items():
        errors = rng.normal(0, response.batch_sd, mix_count)[mix] + rng.normal(0, response.specimen_sd, len(table))
        log_values = response.compute_log_mean(table) + errors + omitted_effect[mix] * (name == "strength")
        table[name] = np.exp(log_values).round(1)
        # A limit that 40 to 80 % of the mixes meet on average; on pure noise, one that most specimens meet.
        signed_means = response.sign * response.compute_log_mean(mixes.assign(**fixed))
        margin = rng.uniform(0.03, 0.12) * (response.kind == "noise")
        log_limits[name] = response.sign * (np.quantile(signed_means, rng.uniform(0.2, 0.6)) - margin)

    data: dict[str, str] = {}
    if "studies" in traits:
        table["study"] = [f"Study {number + 1}" for number in study[mix]]
    if "unread_cause" in traits:
        table["T"] = temperature[mix]
    if "drift" in traits:
        table["week"] = 1 + mix * ROUND_COUNT // mix_count
        data |= {"round": "week"} if rng.random() < 0.5 else {}
    if "unread_labels" in traits:
        table["operator"] = rng.choice(list("ABC"), mix_count)[mix]
        table["humidity"] = rng.uniform(50, 70, mix_count).round()[mix]
        table["splitting strength"] = (0.3 * table["strength"] ** (2 / 3) * rng.lognormal(0, 0.05, len(table))).round(2)
    table = table.reset_index(drop=True)
    for _ in range(rng.integers(1, 3) if "typos" in traits else 0):
        table.loc[rng.integers(len(table)), rng.choice(["strength", "strength", "water"])] *= rng.choice([0.1, 10])

    prices = {"cement": 1, "water": -0.3, "admixture": 8, "sand": 0.05, "dose": 1, "slag": 0.5, "ash": 0.2}
    cost = " + ".join(f"{prices[name] * rng.uniform(0.5, 1.5):.3f} * {name}" for name in prices if name in inputs)
    signs = {1: ">=", -1: "<="}
    spec = {
        "data": data,
        "inputs": {name: {"categorical": name == "fibre"} for name in inputs},
        "outputs": {name: {} for name in responses} | {"cost": {"formula": cost}},
        "optimize": {
            "require": [
                f"{name} {signs[responses[name].sign]} {np.exp(limit):.17g}" for name, limit in log_limits.items()
            ],
            "minimize": "cost",
            "confidence": CONFIDENCE,
            "fixed": fixed,
        },
    }
    omitted_sd = float(np.hypot(study_sd, temperature_effect.std()))
    return SimulatedLab(traits, mixes.assign(**fixed), table, spec, responses, log_limits, drift[-1], omitted_sd)
