"""The kernels against dense float64 versions, over shapes that Hypothesis draws."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kdrift_core.numerics.embedding import cluster, embed
from kdrift_core.numerics.gradients.patches import Window
from kdrift_core.numerics.gradients.per_sample import NARROW, WeightUse, mean_absolute_gradient
from kdrift_core.numerics.information.entropy import class_blocks, mutual_information
from kdrift_core.numerics.landscape.mapping import map_landscape
from kdrift_core.numerics.landscape.plane import fit_plane
from kdrift_core.numerics.landscape.spline import Spline
from kdrift_core.numerics.metrics import METRICS, Scores
from kdrift_core.numerics.profiles import Moments
from kdrift_core.numerics.sampling import balanced_sample, label_batches
from kdrift_core.results import dump_result, jsonable, load_result
from tests.support import literal

small = st.integers(1, 3)
labels = st.lists(st.integers(0, 30), min_size=1, max_size=400).map(np.array)


@given(st.data(), small, small, small, st.sampled_from([1, 3, NARROW]), st.booleans(), st.sampled_from([1, 2**20]))
def test_filter_gradients_and_their_derivative(data, rank, groups, inputs, outputs, transposed, block):
    kernel, stride, dilation, padding = (
        data.draw(st.lists(st.integers(low, 3), min_size=rank, max_size=rank)) for low in (1, 1, 1, 0)
    )
    shape = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    weight = torch.randn(*shape, *kernel, dtype=torch.float64, requires_grad=True)
    x = torch.randn(3, groups * inputs, *[8] * rank, dtype=torch.float64, requires_grad=True)
    args = [x, weight, None, stride, padding, dilation, transposed, [0] * rank, groups]
    gradient = torch.randn_like(torch.convolution(*args), requires_grad=True)

    expected = []
    for row in range(3):
        output = torch.convolution(x[row : row + 1], *args[1:])
        (own,) = torch.autograd.grad(output, weight, gradient[row : row + 1], create_graph=True)
        own = own.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1) if transposed else own
        expected.append(own.abs().flatten(1).mean(dim=1))
    found = mean_absolute_gradient(
        [WeightUse(*(t.movedim(1, -1)[:, None] for t in (x, gradient)), Window.of(args))], block
    )
    torch.testing.assert_close(found, torch.stack(expected))
    mix = torch.randn_like(found)
    torch.testing.assert_close(
        torch.autograd.grad(found, [x, gradient], mix),
        torch.autograd.grad(torch.stack(expected), [x, gradient], mix),
    )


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


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(lambda sizes: sum(sizes) > 1))
def test_moments_in_any_batches(sizes):
    rows, moments = torch.randn(sum(sizes), 3) + 1000, Moments()
    rows[:, 2] = 7
    for part in rows.split(sizes):
        moments.add(part)
    torch.testing.assert_close((moments.mean, moments.sd), literal.statistics(rows.double()))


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


@given(st.integers(1, 6), st.integers(0, 3))
def test_plane_of_any_rank(stages, rank):
    moved = torch.randn(stages, rank, dtype=torch.float64) @ torch.randn(rank, 20, dtype=torch.float64)
    moved[0] = 0
    plane, (_, axes) = fit_plane((moved @ moved.T).numpy()), literal.plane(moved)
    assert plane.dimensions == min(rank, stages - 1, 2)
    np.testing.assert_allclose(np.abs(plane.position[:, : len(axes)]), (moved @ axes.T).abs(), atol=1e-7)
    np.testing.assert_allclose(plane.off_plane, (moved - moved @ axes.T @ axes).norm(dim=1), atol=1e-6)


@given(st.integers(0, 100), st.sampled_from([0, 0.01, 0.3, 1]))
def test_a_landscape_of_kinked_logits_is_within_its_tolerance_everywhere(seed, height):
    generator = torch.Generator().manual_seed(seed)
    first, second = (torch.randn(shape, generator=generator, dtype=torch.float64) for shape in ((3, 60), (60, 120)))
    targets, path = [torch.arange(40) % 3], np.array([[0, 0], [0.4, height], [0.41, height], [1, height / 2]])

    def logits_at(points):
        return ((torch.from_numpy(points) @ first[:2] + first[2]).relu() @ second / 4).view(-1, 40, 3)

    found = map_landscape(logits_at, targets, path, 25, 0.02)
    cells = np.stack(np.meshgrid(found.x, found.y), axis=2).reshape(-1, 2)
    expected = [float(torch.nn.functional.cross_entropy(logits, targets[0])) for logits in logits_at(cells)]
    assert found.converged
    assert found.nodes < 100
    np.testing.assert_allclose(found.loss.ravel(), expected, rtol=0.02)


def test_a_landscape_masks_only_the_cells_near_a_broken_node():
    def logits_at(points):
        return [torch.tensor([[torch.inf if x > 1.1 else float(x + y), 0.0]], dtype=torch.float64) for x, y in points]

    found = map_landscape(logits_at, [torch.tensor([1])], np.array([[0.0, 0], [1, 1]]), 21, 0.02)
    expected = np.logaddexp(found.x[None] + found.y[:, None], 0)
    assert np.isnan(found.loss[0][:, found.x > 1.1]).all()
    np.testing.assert_allclose(found.loss[0][:, found.x < 0.9], expected[:, found.x < 0.9], atol=1e-6)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 9, 10, 11, 40])
@pytest.mark.parametrize("kind", ["random", "equal", "zero", "orthogonal"])
def test_any_profiles_get_finite_points(count, kind):
    profiles = {
        "random": np.random.default_rng(0).random((count, 50)),
        "equal": np.ones((count, 50)),
        "zero": np.zeros((count, 50)),
        "orthogonal": np.eye(count, 50),
    }[kind].astype(np.float32)
    points, _ = embed(profiles, 0)
    assert points.shape == (count, 2)
    assert np.isfinite(points).all()
    assert cluster(points, 0).shape == (count,)


def test_profiles_of_three_kinds_make_three_clusters_whatever_their_length():
    random, kind = np.random.default_rng(0), np.repeat([0, 1, 2], [50, 30, 20])
    profiles = (np.eye(3, 40)[kind] * 5 + random.random((100, 40))) * random.uniform(0.1, 10, (100, 1))
    points, method = embed(profiles.astype(np.float32), 0)
    assert method == "umap"
    assert cluster(points, 0).tolist() == kind.tolist()
    np.testing.assert_array_equal(points, embed(profiles.astype(np.float32), 0)[0])


def test_the_embedding_leaves_the_number_of_threads_alone():
    code = "import runpy, torch; runpy.run_module('kdrift_core.numerics.embedding', run_name='__main__'); "
    done = subprocess.run(
        [sys.executable, "-c", code + "exit(10 + torch.get_num_threads())"], env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert done.returncode == 11


def metrics_of(accuracy, sizes, untrained=None):
    untrained = np.full(len(sizes), np.nan) if untrained is None else np.array(untrained)
    scores = Scores(np.array(accuracy), np.array(sizes), untrained)
    return {name: metric.of(scores) for name, metric in METRICS.items()}


def test_each_metric_has_its_published_meaning():
    found = metrics_of([[0.8, 0.55, np.nan], [0.9, 0.7, 0.6], [0.6, 0.85, 0.65]], [500, 100, 100], [0.5] * 3)
    assert found == pytest.approx(
        {
            "final_accuracy": 0.7,
            "final_accuracy_pooled": 0.6429,
            "incremental_accuracy": 0.7667,
            "incremental_accuracy_pooled": 0.7698,
            "forgetting": 0.025,
            "peak_forgetting": 0.075,
            "peak_forgetting_with_final": 0.15,
            "bwt": -0.025,
            "forward_transfer": 0.075,
        },
        abs=5e-5,
    )


def test_forgetting_is_undefined_with_one_task_and_exact_with_two():
    one, two = metrics_of([[0.9]], [10]), metrics_of([[0.9, np.nan], [0.6, 0.8]], [10, 10])
    assert one["final_accuracy"] == 0.9
    assert all(np.isnan(one[name]) for name in ("forgetting", "peak_forgetting", "bwt", "forward_transfer"))
    assert (two["forgetting"], two["bwt"]) == pytest.approx((0.3, -0.3))


def test_a_result_survives_both_of_its_forms():
    result = {
        "a": np.array([[1.5, np.nan], [3, 4]]).T,
        "none": np.zeros((0, 2)),
        "n": float("nan"),
        "s": ["é"],
    }
    np.testing.assert_equal(load_result(dump_result(result)), result)
    assert jsonable(result) == {"a": [[1.5, 3], [None, 4]], "none": [], "n": None, "s": ["é"]}


@pytest.mark.parametrize("dimensions", [1, 2])
def test_adding_nodes_one_by_one_gives_the_freedom_of_a_new_spline(dimensions):
    nodes, points = np.split(np.random.default_rng(0).uniform(-1, 1, (60, dimensions)), [10])
    freedoms = Spline(nodes).freedom(points)
    freedom = next(freedoms)
    for _ in range(6):
        nodes = np.vstack([nodes, points[freedom.argmax()]])
        freedom = freedoms.send(freedom.argmax())
        np.testing.assert_allclose(freedom**2, next(Spline(nodes).freedom(points)) ** 2, atol=1e-8)
