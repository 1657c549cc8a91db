import numpy as np

from matdesign.data.holdout import build_group_folds
from tests.support import load_spec_and_table, make_synthetic_table


def test_each_row_is_held_out_once_and_no_mix_is_split():
    data = load_spec_and_table(make_synthetic_table(23, 3))[1].data
    folds = build_group_folds(data, 10, seed=0)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(69))
    assert not any(set(data.mix[fold.training]) & set(data.mix[fold.held_out]) for fold in folds)
    assert len(build_group_folds(data, 100, seed=0)) == 23


def test_folds_hold_out_whole_groups_and_exclude_shared_mixes():
    frame = make_synthetic_table(12).assign(study=np.repeat(list("pqrs"), 6))
    frame.loc[0, "study"] = "s"
    data = load_spec_and_table(frame, group="study")[1].data
    folds = build_group_folds(data, 10, seed=0)
    assert [len(set(data.group[fold.held_out])) for fold in folds] == [1] * 4
    assert not any(set(data.mix[fold.training]) & set(data.mix[fold.held_out]) for fold in folds)


def test_sparse_output_is_stratified_across_folds():
    frame = make_synthetic_table(30, 1)
    frame.loc[3:, "z"] = np.nan
    data = load_spec_and_table(frame)[1].data
    for seed in range(5):
        assert [np.isfinite(data.outputs[f.held_out, 1]).sum() for f in build_group_folds(data, 3, seed)] == [1, 1, 1]
