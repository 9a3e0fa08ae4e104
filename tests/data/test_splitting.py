import numpy as np
import pytest

from berkson.data.splitting import make_stratified_folds, sample_holdout

LABELS = np.repeat([0, 1, 2], [503, 90, 7])


def test_folds_partition_each_class_evenly():
    weights = np.arange(len(LABELS)) % 10.0
    folds = [(train.indices, test.indices) for train, test in make_stratified_folds(LABELS, weights, 5)]
    expected = np.flatnonzero(weights).tolist()
    assert sorted(np.concatenate([test for _, test in folds])) == expected
    assert all(sorted([*train, *test]) == expected for train, test in folds)
    assert np.ptp([np.bincount(LABELS[test], minlength=3) for _, test in folds], axis=0).max() <= 1


@pytest.mark.parametrize("scale", [1, 1.3, 1e9])
def test_folds_partition_the_observations_of_each_row(scale):
    labels, counts = np.array([0, 0, 0, 1, 1, 1]), np.array([500, 1, 0, 300, 200, 7]) * scale
    sides = np.zeros((5, 2, len(counts)))
    for fold, split in enumerate(make_stratified_folds(labels, counts, 5, are_counts=True)):
        for side, (rows, fractions) in enumerate(split):
            sides[fold, side, rows] = counts[rows] * fractions
    np.testing.assert_allclose(sides.sum(axis=1), [counts] * 5)
    np.testing.assert_allclose(sides[:, 1].sum(axis=0), counts)
    np.testing.assert_allclose(sides[:, 1, :3].sum(axis=1), 501 * scale / 5, rtol=0.011)


@pytest.mark.parametrize(("group_count", "fold_count"), [(40, 5), (3, 3)])
def test_folds_keep_groups_together(group_count, fold_count):
    groups = np.arange(len(LABELS)) % group_count * 7
    folds = make_stratified_folds(LABELS, None, 5, groups)
    assert len(folds) == fold_count
    for train, test in folds:
        assert not set(groups[train.indices]) & set(groups[test.indices])
        assert 2 in LABELS[test.indices]


@pytest.mark.parametrize("holdout_count", [1, 150, 599])
def test_holdout_takes_the_same_fraction_of_each_class(holdout_count):
    mask = sample_holdout(LABELS, holdout_count / len(LABELS), seed=0) == 1
    assert mask.sum() == holdout_count
    expected = np.bincount(LABELS) * holdout_count / len(LABELS)
    np.testing.assert_allclose(np.bincount(LABELS[mask], minlength=3), expected, atol=1)


def test_holdout_depends_only_on_the_seed():
    first, repeated, other = (sample_holdout(LABELS, 0.25, seed).tolist() for seed in (1, 1, 2))
    assert first == repeated != other
