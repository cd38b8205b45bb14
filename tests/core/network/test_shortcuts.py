"""A ResNet's strided 1x1 convolution, whose weight gradient oneDNN gets wrong on few channels and several threads."""

import subprocess
import sys

import pytest
import torch

from kdrift_core.numerics.gradients.products import convolution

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
    """In a process of its own, since the fault overwrites memory."""
    done = subprocess.run([sys.executable, "-c", NARROW_RESNET, tmp_path], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert [float(line) for line in done.stdout.split()] == pytest.approx([(4 * 8) ** 0.5] * 2)


@pytest.mark.parametrize(("size", "stride"), [([9], [2]), ([8, 7], [2, 3]), ([8, 7], [2]), ([4, 5, 6], [1, 2, 2])])
def test_a_strided_pointwise_convolution_has_pytorchs_values_and_gradients(size, stride):
    shapes = (3, 4, *size), (8, 4, *[1] * len(size)), (8,)
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    found, expected = (each(*tensors, stride, [0], [1], False, [0], 1) for each in (convolution, torch.convolution))
    torch.testing.assert_close(found, expected)
    mix = torch.randn_like(expected)
    torch.testing.assert_close(torch.autograd.grad(found, tensors, mix), torch.autograd.grad(expected, tensors, mix))
