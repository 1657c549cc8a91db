import numpy as np
from sklearn.linear_model import LinearRegression

from tests.support import fit_test_pipeline, make_synthetic_table


def test_baselines_match_least_squares_and_mean():
    frame = make_synthetic_table().drop([0, 5, 7])
    inputs, outputs = frame[["a", "b"]].to_numpy(), frame[["y", "z"]].to_numpy()
    np.testing.assert_allclose(
        fit_test_pipeline(frame, "linear").predict_means(inputs),
        LinearRegression().fit(inputs, outputs).predict(inputs),
    )
    np.testing.assert_allclose(fit_test_pipeline(frame, "mean").predict_means(inputs[:1])[0], outputs.mean(axis=0))
