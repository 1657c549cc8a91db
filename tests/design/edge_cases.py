"""Randomized synthetic labs with the data defects of real ones, and the ground truth of each."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass
class SyntheticLab:
    frame: pd.DataFrame
    spec: dict
    relations: list = field(default_factory=list)  # (dependent input, formula for DataFrame.eval)
    limits: list = field(default_factory=list)  # (output, age or None, operator, limit)
    age: str | None = None
    outlier_rows: list = field(default_factory=list)


def sample_mixes(rng):
    mix_count = rng.integers(12, 45)
    mixes = pd.DataFrame(
        {"cement": rng.integers(56, 96, mix_count) * 5.0, "water": rng.integers(150, 206, mix_count) * 1.0}
    )
    mixes["slag"] = rng.integers(8, 30, mix_count) * 5.0 * (rng.random(mix_count) < rng.choice([0.6, 1]))
    mixes["sp"] = rng.uniform(1, 6, mix_count).round(1) * (rng.random(mix_count) < rng.choice([0.7, 1]))
    formulas = {
        "binder": ("cement + slag", 0),
        "wb": ("water / (cement + slag)", 3),
        "sp_percent": ("100 * sp / (cement + slag)", 3),
        "sand": ("2650 * (0.62 - cement / 3150 - slag / 2900 - water / 1000)", 0),
    }
    relations = [(name, *formulas[name]) for name in formulas if rng.random() < 0.3]
    for name, formula, digits in relations:
        mixes[name] = mixes.eval(formula).round(digits)
    return mixes, [relation[:2] for relation in relations]


def simulate_results(rng, mixes, days):
    frame = mixes.rename_axis("mix").reset_index().merge(pd.DataFrame({"days": days}), how="cross")
    frame = frame.loc[frame.index.repeat(rng.integers(1, 3))].reset_index(drop=True)
    ratio = frame["water"] / (frame["cement"] + 0.7 * frame["slag"])
    maturity = frame["days"] / (4 + 0.85 * frame["days"])
    noise = rng.normal(size=(4, len(frame)))
    frame["strength"] = (110 / 8**ratio * maturity * (1 + 0.03 * noise[0])).round(1)
    frame["shrinkage"] = ((3.2 * frame["water"] + 0.2 * frame["cement"]) * maturity + 12 * noise[1]).round()
    frame["k"] = 10 ** (-15 + 14 * ratio + 0.1 * noise[2])
    frame["sound"] = (ratio + 0.01 * noise[3] < ratio.median()) * 1.0
    slump = (1.8 * mixes["water"] + 14 * mixes["sp"] - 230 + rng.normal(0, 6, len(mixes))).round().clip(5)
    frame["slump"] = slump[frame["mix"]].to_numpy()
    if rng.random() < 0.5:
        frame.loc[frame["mix"].duplicated(), "slump"] = np.nan
    if rng.random() < 0.5:  # measure shrinkage only on high-cement mixes, or only at one age
        is_rich = frame["cement"] >= frame["cement"].quantile(0.4)
        is_measured = is_rich | (frame["days"] == days[0]) if rng.random() < 0.6 else is_rich
        frame["shrinkage"] = frame["shrinkage"].where(is_measured)
    elif rng.random() < 0.3:
        frame["shrinkage"] = frame["shrinkage"].where(frame["days"] == days[0])
    return frame


def add_requirements(rng, lab, standard_age):
    frame, sources = lab.frame, []
    for output in rng.choice(["strength", "shrinkage", "slump", "k", "sound"], rng.integers(1, 3), replace=False):
        age = rng.choice(frame[lab.age].unique()) if lab.age and output != "slump" and rng.random() < 0.3 else None
        values = frame[output]
        if (
            lab.age
            and (age_values := values[frame[lab.age] == (age or standard_age)]).notna().any()
            and output != "slump"
        ):
            values = age_values
        operator = ">=" if output in ("strength", "slump") else "<="
        limit = float(f"{values.quantile(0.35 if operator == '>=' else 0.65):.3g}")
        name = f"{output}({lab.age}={age})" if age else output
        if output == "sound":
            operator, limit = "==", 1
        elif rng.random() < 0.25:
            name = f"characteristic({name})"
        sources.append(f"{name} {operator} {limit}")
        lab.limits.append((str(output), age, operator, limit))
    return sources


def make_noisy_lab(seed):
    rng = np.random.default_rng(seed)
    mixes, relations = sample_mixes(rng)
    days = [[28], [7, 28], [3, 28, 90], [7, 56]][rng.choice(4, p=[0.35, 0.3, 0.25, 0.1])]
    lab = SyntheticLab(simulate_results(rng, mixes, days), {}, relations)
    frame, inputs, standard_age = lab.frame, {name: {} for name in mixes}, 28
    if len(days) > 1:
        lab.age, standard_age = ("age_h", 672) if rng.random() < 0.25 else ("age_days", 28)
        frame[lab.age], inputs[lab.age] = frame["days"] * standard_age // 28, {}
    if rng.random() < 0.5:
        inputs |= {"cement": {"step": 5}, "water": {"step": 1}, "slag": {"step": 5}, "sp": {"step": 0.1}}
    requirements = add_requirements(rng, lab, standard_age)
    for column in ("water", "strength"):
        if rng.random() < 0.25:
            lab.outlier_rows.append(row := rng.integers(len(frame)))
            frame.loc[row, column] *= rng.choice([0.1, 10])
    lab.spec = {
        "inputs": inputs,
        "outputs": list(dict.fromkeys(["strength", *(limit[0] for limit in lab.limits)])),
        "constraints": [source for source in ("water <= 0.5 * (cement + slag)", "slag <= 110") if rng.random() < 0.3],
        "models": {"m": {"type": str(rng.choice(["auto", "kriging", "linear", "polynomial"], p=[0.6, 0.2, 0.1, 0.1]))}},
        "evaluate": {"folds": 4},
        "optimize": {
            "require": requirements,
            "confidence": float(rng.choice([0.3, 0.7, 0.9])),
            "basis": str(rng.choice(["specimen", "mean"])),
            "minimize": str(rng.choice(["cement", "sp", "slag"])),
            "next": 2,
            "grid": 9,
        },
    }
    return lab
