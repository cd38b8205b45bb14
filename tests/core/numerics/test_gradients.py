"""The quick layers and each sample's own gradients, against torch's operators in float64."""

import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from kdrift_core.numerics.gradients.patches import Window
from kdrift_core.numerics.gradients.per_sample import NARROW, WeightUse, mean_absolute_gradient
from kdrift_core.numerics.gradients.products import convolution, linear

small = st.integers(1, 3)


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


@pytest.mark.parametrize("uses", [1, 2])
def test_wide_layers_in_float32_equal_the_float64_route(uses):
    window = Window((3, 3), (1, 1), (1, 1), (1, 1), 1, False, (0, 0))
    tensors = [torch.randn(5, 1, 8, 8, channels) for _ in range(uses) for channels in (32, 64)]

    def values_and_derivative(dtype):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
        values = mean_absolute_gradient([WeightUse(*leaves[i : i + 2], window) for i in range(0, 2 * uses, 2)], 2**18)
        return [part.double() for part in (values, *torch.autograd.grad(values.square().sum(), leaves))]

    torch.testing.assert_close(
        values_and_derivative(torch.float32), values_and_derivative(torch.float64), rtol=1e-4, atol=1e-4
    )


@given(st.sampled_from([(300,), (2, 150)]), st.booleans(), st.booleans())
def test_large_products_and_two_of_their_derivatives(rows, transposed, biased):
    tensors = [torch.randn(*rows, 70), torch.randn(70, 60).T if transposed else torch.randn(60, 70), torch.randn(60)]

    def derivatives(function, dtype):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors[: 2 + biased]]
        output = function(*leaves)
        first = torch.autograd.grad(output.square().mean(), leaves, create_graph=True)
        return [output, *first, *torch.autograd.grad(first[0].square().sum(), leaves)]

    for found, expected in zip(
        derivatives(linear, torch.float32), derivatives(functional.linear, torch.float64), strict=True
    ):
        torch.testing.assert_close(
            found.double(), expected, rtol=1e-4, atol=1e-5 * float(expected.detach().abs().max())
        )


@pytest.mark.parametrize(("size", "stride"), [([9], [2]), ([8, 7], [2, 3]), ([8, 7], [2]), ([4, 5, 6], [1, 2, 2])])
def test_a_strided_pointwise_convolution_has_pytorchs_values_and_gradients(size, stride):
    shapes = (3, 4, *size), (8, 4, *[1] * len(size)), (8,)
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    found, expected = (each(*tensors, stride, [0], [1], False, [0], 1) for each in (convolution, torch.convolution))
    torch.testing.assert_close(found, expected)
    mix = torch.randn_like(expected)
    torch.testing.assert_close(torch.autograd.grad(found, tensors, mix), torch.autograd.grad(expected, tensors, mix))


NARROW_RESNET = """
import sys, torch
from torch import nn
from kdrift_core import Recorder, analyze, open_run

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 4, 3, padding=1), nn.Linear(8, 2)
        self.block, self.shortcut = nn.Conv2d(4, 8, 3, stride=2, padding=1), nn.Conv2d(4, 8, 1, stride=2)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head((self.block(x) + self.shortcut(x)).relu().mean(dim=(2, 3)))

torch.manual_seed(0)
model, recorder = Net(), Recorder(sys.argv[1], scenario="domain")
test = torch.randn(8, 3, 32, 32), torch.arange(8) % 2
for _ in range(2):
    recorder.end_task(model, test=test, train=None)
    model.shortcut.weight.data += 1
for threads in (3, 8):
    torch.set_num_threads(threads)
    print(analyze(open_run(recorder.path), "model_drift", 0, device="cpu", grid=3, tolerance=10)["distance"][1])
"""


def test_the_drift_of_a_narrow_resnet_is_found_on_several_threads(tmp_path):
    """oneDNN's weight gradient of a strided 1x1 convolution overwrites memory, so this runs in its own process."""
    done = subprocess.run([sys.executable, "-c", NARROW_RESNET, tmp_path], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert [float(line) for line in done.stdout.split()] == pytest.approx([(4 * 8) ** 0.5] * 2)
