"""The SHAP values and input importances of the `explain` stage."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from matdesign.analysis.attribution import Attribution, compute_attribution, select_distinct_rows, to_shap_explanation
from matdesign.analysis.importance import HeldOutImportance, compute_sobol_indices
from matdesign.config.stages import ExplainSpec
from matdesign.data.columns import Column
from matdesign.data.output_types import to_score_column
from matdesign.data.screening.summary import is_barely_varied
from matdesign.data.text import SourceLines
from matdesign.data.training_set import TrainingSet
from matdesign.pipeline.fitted import Pipeline
from matdesign.report.blocks import SHAP_NOTE
from matdesign.report.figures.attribution import OutputShapValues, plot_shap_dependence, plot_shap_summary
from matdesign.results.analysis import InputImportance
from matdesign.utils.arrays import IntArray
from matdesign.workflow.stages.files import StageFiles, make_file_stems, to_records

if TYPE_CHECKING:
    from shap import Explanation

SHAP_CAPTION = (
    "From the left: its average size; its value in each mix, coloured by the input; how the values add up for the "
    "highest prediction; and how they add up for every mix. Held-out rows use a refit without them."
)


class AttributedRows(NamedTuple):
    rows: IntArray
    shap: Attribution

    @property
    def n_inputs(self) -> int:
        """The number of attributed inputs, including derived ones if they are credited separately."""
        return self.shap.values.shape[1]

    def select_output(self, output: int, data: TrainingSet, lines: SourceLines) -> OutputShapValues:
        features = data.features[self.rows, : self.n_inputs]
        return OutputShapValues(features, self.shap.values[..., output], self.shap.base[output], lines[self.rows])


def compute_shap_values(
    spec: ExplainSpec, data: TrainingSet, pipeline: Pipeline, held_out: HeldOutImportance, rng: np.random.Generator
) -> tuple[AttributedRows, AttributedRows]:
    """Return the SHAP values of training rows, and of a quarter as many held-out rows from a refit without them."""

    def attribute_rows(model: Pipeline, rows: IntArray) -> AttributedRows:
        shap = compute_attribution(model, data.features[rows], rng, separate=spec.derived == "separate")
        return AttributedRows(rows, shap)

    fold, fold_pipeline = held_out.first_fold_fit
    held_out_rows = fold.held_out[select_distinct_rows(data.take_rows(fold.held_out), spec.rows // 4 + 1)]
    return attribute_rows(pipeline, select_distinct_rows(data, spec.rows)), attribute_rows(fold_pipeline, held_out_rows)


def write_shap(
    files: StageFiles,
    data: TrainingSet,
    row_numbers: IntArray,
    lines: SourceLines,
    training: AttributedRows,
    held_out_rows: AttributedRows,
) -> None:
    """Write the SHAP table and plots. `row_numbers` and `lines` locate each row of `data` in data.csv and the table."""
    row_sets = {"training": training, "held_out": held_out_rows}
    tables = [_build_shap_table(data, row_numbers, kind, rows) for kind, rows in row_sets.items()]
    files.add_table("explain/shap", pd.concat(tables))

    inputs, outputs = data.columns.features[: training.n_inputs], data.columns.outputs
    stems = make_file_stems(column.name for column in outputs)
    by_output = [training.select_output(output, data, lines) for output in range(len(outputs))]
    for output, column in enumerate(outputs):
        held_out = held_out_rows.select_output(output, data, lines)
        figure = plot_shap_summary(to_score_column(column), inputs, by_output[output], held_out)
        caption = f"What moves {column.name}. {SHAP_NOTE} {SHAP_CAPTION}"
        files.add_figure(f"explain/shap_{stems[column.name]}", figure, caption)
    figure = plot_shap_dependence(list(map(to_score_column, outputs)), inputs, by_output)
    files.add_figure("explain/dependence", figure, f"The effect of each input against its value. {SHAP_NOTE}")


def _build_shap_table(data: TrainingSet, row_numbers: IntArray, kind: str, attributed: AttributedRows) -> pd.DataFrame:
    """Return the SHAP values in long format, with one row per data row, input and output."""
    columns, shap = data.columns, attributed.shap
    row, feature, output = np.indices(shap.values.shape).reshape(3, -1)
    input_values = np.array(list(columns.decode_features(data.features[attributed.rows]).values()), dtype=object)
    return pd.DataFrame(
        {
            "rows": kind,
            "row": row_numbers[attributed.rows[row]],
            "output": _get_column_names(columns.outputs)[output],
            "input": _get_column_names(columns.features)[feature],
            "value": input_values[feature, row],
            "shap": shap.values.ravel(),
            "base": shap.base[output],
            "predicted": shap.predicted[row, output],
        }
    )


def restore_shap_explanation(table: pd.DataFrame, data: TrainingSet, output: str | None) -> "Explanation":
    """Rebuild the explanation of the training rows from `table` (shap.csv). `data` has every row of data.csv."""
    training = table[table["rows"] == "training"].sort_values("row", kind="stable")
    rows, n_outputs = training["row"].unique(), len(data.columns.outputs)
    values = training["shap"].to_numpy(float, copy=True).reshape(len(rows), -1, n_outputs)
    base_values = training["base"].to_numpy(float)[:n_outputs]
    return to_shap_explanation(values, base_values, data.features[rows], data.columns, output)


def write_importance(
    files: StageFiles, pipeline: Pipeline, shap: Attribution, held_out: HeldOutImportance
) -> list[InputImportance]:
    """Write each input's mean absolute SHAP value, drop and permutation importance, and Sobol indices."""
    data = pipeline.data
    n_inputs = shap.values.shape[1]
    sobol_first, sobol_total = compute_sobol_indices(pipeline)
    measures = {  # each is (inputs, outputs)
        "shap": np.abs(shap.values).mean(axis=0),
        "without": held_out.drop_importance,
        "shuffled": held_out.permutation_importance,
        "sobol_first": sobol_first,
        "sobol_total": sobol_total,
    }
    output, feature = np.indices((len(data.columns.outputs), n_inputs)).reshape(2, -1)
    output_names, input_names = _get_column_names(data.columns.outputs), _get_column_names(data.columns.features)
    table = pd.DataFrame({"output": output_names[output], "input": input_names[feature]})
    for name, values in measures.items():  # only the SHAP values can cover derived inputs
        padded = np.pad(values, ((0, n_inputs - len(values)), (0, 0)), constant_values=np.nan)
        table[name] = padded[feature, output]
    is_determined = np.array([not is_barely_varied(data, index) for index in range(n_inputs)])
    table["determined"] = is_determined[feature]
    files.add_table("explain/importance", table)
    return to_records(InputImportance, table)


def _get_column_names(columns: Sequence[Column]) -> NDArray[np.str_]:
    return np.array([column.name for column in columns])
