"""Subsamples and batches are balanced by class, whatever the order of the data."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kdrift_core.numerics.sampling import balanced_sample, label_batches

labels = st.lists(st.integers(0, 30), min_size=1, max_size=400).map(np.array)


@given(labels, st.integers(0, 500), st.integers(0, 5))
def test_a_balanced_sample_is_as_even_as_the_data_allows(y, size, seed):
    sample = balanced_sample(y, size, seed)
    assert len(set(sample)) == len(sample) == min(size, len(y))
    taken, there = np.bincount(y[sample], minlength=31), np.bincount(y, minlength=31)
    assert (taken[taken < there] >= taken.max() - 1).all()
    assert sample.tolist() == balanced_sample(y, size, seed).tolist()


@given(labels, st.integers(4, 100))
def test_label_batches_are_disjoint_with_few_classes(y, batch):
    batches = label_batches(y, 300, batch)
    everything = np.concatenate(batches)
    assert len(set(everything)) == len(everything) <= 300
    assert all(0 < len(rows) <= batch and len(set(y[rows])) <= 10 for rows in batches)


def test_label_batches_mix_sorted_classes():
    y = np.arange(2000) // 20
    batches = label_batches(y, 2000, 100)
    assert [sorted(np.unique(y[rows], return_counts=True)[1]) for rows in batches] == [[10] * 10] * 20
