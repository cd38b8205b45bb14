"""The quick entropies, against the literal formula in float64."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kdrift_core.numerics.information import entropy
from kdrift_core.numerics.information.determinants import determinant_entropy
from kdrift_core.numerics.information.entropy import class_blocks, mutual_information
from tests.support import literal


@given(
    st.lists(st.integers(0, 4), min_size=4, max_size=40),
    st.integers(1, 50),
    st.sampled_from([1.0, 1.01, 2.0]),
    st.sampled_from([1e-6, 1.0, 1e6]),
)
def test_mutual_information_at_any_scale(classes, features, alpha, scale):
    y = torch.tensor(classes)
    outputs = (torch.randn(4, len(y), features) + y[:, None] + 30) * scale
    outputs[2] = scale / 3
    outputs[3, 0] = torch.nan
    found = mutual_information(outputs, [class_blocks(y)], alpha, 2.0)[0]
    expected = [literal.mutual_information(output.double(), y, alpha) for output in outputs[:3]]
    np.testing.assert_allclose(found[:3], expected, atol=1e-4)
    assert found[2] == 0
    assert found[3].isnan()


@pytest.mark.parametrize("features", [1, 3, 500])
@pytest.mark.parametrize("numba", [True, False])
def test_the_entropy_is_the_literal_one_with_and_without_numba(monkeypatch, features, numba):
    monkeypatch.setattr(entropy, "_HAS_NUMBA", numba)
    outputs, labels = torch.randn(40, 100, features).relu(), torch.arange(100) % 3
    outputs[0, 1:] = 0
    quick = entropy.mutual_information(outputs, [entropy.class_blocks(labels)], 1.0, 2.0)
    expected = [literal.mutual_information(output.double(), labels) for output in outputs]
    np.testing.assert_allclose(quick[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [1, 7, 100, 500])
@pytest.mark.parametrize("features", [1, 3, 300])
def test_the_entropy_from_determinants_is_that_of_the_eigenvalues(size, features):
    x = torch.randn(4, size, features, dtype=torch.float64)
    x[0], x[1] = 0, 100 * x[1]
    exact = (-(torch.cdist(x, x) ** 2) / features).exp() / (2 * size)
    expected = torch.special.entr(torch.linalg.eigvalsh(exact).clamp(min=0)).sum(dim=1) / math.log(2)
    torch.testing.assert_close(determinant_entropy(exact.float()), expected, atol=1e-4, rtol=0)


def test_the_entropy_from_determinants_outlasts_an_eigenvalue_below_zero():
    assert determinant_entropy(torch.tensor([0.5, 0.5, -3e-6]).diag()) == pytest.approx(1, abs=1e-3)
