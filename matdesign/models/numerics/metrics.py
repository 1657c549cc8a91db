"""Accuracy scores, each a function of sums over specimens, so that a bootstrap only has to resample those sums."""

import numpy as np

from matdesign.utils.arrays import FloatArray

INTERVAL_MISS_PENALTY = 20  # 2 / (1 - 0.9), the interval score's penalty for each unit outside a 90 % interval


def compute_point_terms(observed: FloatArray, predicted: FloatArray) -> dict[str, FloatArray]:
    """Return each specimen's terms (squared error and so on) of the sums behind accuracy scores; 0 if unmeasured."""
    present = ~np.isnan(observed)
    observed = np.nan_to_num(observed)
    center = observed.sum(-1, keepdims=True) / np.maximum(present.sum(-1, keepdims=True), 1)
    errors, nonzero = predicted - observed, observed != 0
    divisor = np.where(nonzero, observed, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        log_errors = np.log1p(predicted) - np.log1p(observed)
    terms = {
        "n": 1.0,
        "o": observed - center,
        "p": predicted - center,
        "oo": np.square(observed - center),
        "pp": np.square(predicted - center),
        "op": (observed - center) * (predicted - center),
        "squared": np.square(errors),
        "absolute": np.abs(errors),
        "n_nonzero": nonzero,
        "relative": np.where(nonzero, np.abs(errors / divisor), 0),
        "ratio": np.where(nonzero, predicted / divisor, 0),
        "log_squared": np.where(np.isfinite(log_errors), np.square(log_errors), np.nan),
        "log_cosh": np.logaddexp(errors, -errors) - np.log(2),
    }
    return {name: np.where(present, term, 0.0) for name, term in terms.items()}


def compute_interval_terms(observed: FloatArray, lower: FloatArray, upper: FloatArray) -> dict[str, FloatArray]:
    """Return each specimen's coverage (0 or 1) and interval score for the 90 % interval from `lower` to `upper`."""
    outside = np.maximum(lower - observed, 0) + np.maximum(observed - upper, 0)
    return {"covered": (outside == 0).astype(float), "interval": upper - lower + INTERVAL_MISS_PENALTY * outside}


def compute_scores_from_sums(sums: dict[str, FloatArray], n_specimens: FloatArray | float) -> dict[str, FloatArray]:
    """Return R², RMSE and other scores from summed error terms, NaN if undefined. `n_specimens` counts each once."""
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = {name: total / sums["n"] for name, total in sums.items()}
        variance = mean["oo"] - mean["o"] ** 2
        predicted_variance = mean["pp"] - mean["p"] ** 2
        variance = np.where(variance > 1e-12 * mean["oo"], variance, np.nan)
        covariance = mean["op"] - mean["o"] * mean["p"]
        pearson_r2 = covariance**2 / (variance * predicted_variance)
        scores = {
            "r2": 1 - mean["squared"] / variance,
            "pearson_r2": np.where(predicted_variance > 1e-12 * variance, pearson_r2, 0.0),
            "rmse": np.sqrt(mean["squared"]),
            "mae": mean["absolute"],
            "mse": mean["squared"],
            "mape": 100 * sums["relative"] / sums["n_nonzero"],
            "msle": mean["log_squared"],
            "log_cosh": mean["log_cosh"],
            "mean_ratio": sums["ratio"] / sums["n_nonzero"],
            "u95": 1.96 * np.sqrt((variance + mean["squared"]) / n_specimens),
        }
    if "covered" in sums:
        scores |= {"coverage": mean["covered"], "interval_score": mean["interval"]}
    return scores


def compute_point_scores(observed: FloatArray, predicted: FloatArray) -> dict[str, FloatArray]:
    """Return R², RMSE and the other point scores by name, over the last axis. NaN in `observed` is skipped."""
    sums = {name: term.sum(-1) for name, term in compute_point_terms(observed, predicted).items()}
    shape = sums["squared"].shape
    return compute_scores_from_sums({name: np.broadcast_to(total, shape) for name, total in sums.items()}, sums["n"])


def compute_obj_score(
    training: dict[str, FloatArray], held_out: dict[str, FloatArray], training_fraction: FloatArray | float
) -> FloatArray:
    """Return the OBJ error score: (RMSE + MAE) / (r² + 1), averaged over training and held-out rows by their counts."""
    train_score, test_score = ((side["rmse"] + side["mae"]) / (side["pearson_r2"] + 1) for side in (training, held_out))
    return training_fraction * train_score + (1 - training_fraction) * test_score
