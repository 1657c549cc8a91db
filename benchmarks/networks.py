"""Compare stacked network training with a sequential torch loop, for equal members, rows, batch size and steps."""

from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from torch import nn

from benchmarks.suite import DATA_DIRECTORY, iter_cases, time_call
from matdesign.config.models import NetworkSpec
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.models.networks.model import NetworkModel

NETWORK_SPECS = {
    "9 members of 3 × 128": NetworkSpec(hidden=[128] * 3, members=9, iterations=2000),
    "800-640-160-40": NetworkSpec(
        hidden=[800, 640, 160, 40],
        activation="tanh",
        optimizer="adamax",
        learning_rate=0.001,
        members=1,
        iterations=2000,
    ),
}


def fit_stacked(spec: NetworkSpec, data: TrainingSet, test_inputs: np.ndarray) -> np.ndarray:
    """Train all members at once with matdesign, and return their mean prediction for `test_inputs`."""
    members = NetworkModel.fit(spec, [FitTask(data, seed) for seed in range(spec.members)], torch.device("cpu"))
    return np.mean([member.estimate(test_inputs) for member in members], axis=0)


def fit_sequential(spec: NetworkSpec, data: TrainingSet, test_inputs: np.ndarray) -> np.ndarray:
    """Train one member at a time with torch, and return their mean prediction for `test_inputs`."""

    def standardize(values: np.ndarray, reference: np.ndarray) -> torch.Tensor:
        return torch.tensor((values - reference.mean(axis=0)) / reference.std(axis=0)).float()

    inputs, targets = standardize(data.features, data.features), standardize(data.outputs, data.outputs)
    predictions = []
    for seed in range(spec.members):
        torch.manual_seed(seed)
        widths = pairwise([inputs.shape[1], *spec.hidden, targets.shape[1]])
        activation = {"relu": nn.ReLU, "tanh": nn.Tanh}[spec.activation]
        network = nn.Sequential(*[layer for pair in widths for layer in (nn.Linear(*pair), activation())][:-1])
        optimizer = getattr(torch.optim, spec.optimizer.capitalize())(network.parameters(), lr=spec.learning_rate)
        order = torch.cat([torch.randperm(len(inputs)) for _ in range(1 + spec.iterations * spec.batch // len(inputs))])
        for rows in order.split(spec.batch)[: spec.iterations]:
            optimizer.zero_grad()
            nn.functional.mse_loss(network(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        predictions.append(network(standardize(test_inputs, data.features)).detach().numpy())
    return np.mean(predictions, axis=0) * data.outputs.std(axis=0) + data.outputs.mean(axis=0)


def main() -> None:
    (case,) = iter_cases(DATA_DIRECTORY, ["concrete"])
    rows = []
    for name, spec in NETWORK_SPECS.items():
        for fold in case.folds[:3]:
            training, held_out = case.data.take_rows(fold.training), case.data.take_rows(fold.held_out)
            row = {"network": name}
            for method, fit_function in (("stacked", fit_stacked), ("sequential", fit_sequential)):
                fit_function(spec.model_copy(update={"iterations": 20}), training, held_out.features)
                predicted, row[f"{method} s"] = time_call(fit_function, spec, training, held_out.features)
                row[f"{method} RMSE"] = np.sqrt(np.square(predicted - held_out.outputs).mean())
            rows.append(row)
    results = pd.DataFrame(rows).groupby("network", sort=False).mean()
    print(results.assign(speedup=results["sequential s"] / results["stacked s"]).round(2).to_string())


if __name__ == "__main__":
    main()
