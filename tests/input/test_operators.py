"""No allowed operator ends the process on wrong arguments, and the checks that see to it let right ones through."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from kdrift_core.network.operators import functions

SWEEP = Path(__file__).with_name("operator_sweep.py")
FRAGILE = ["_weight_norm.default", "embedding_bag.default", "embedding_bag.padding_idx", "lstm.input", "lstm.data"]
FRAGILE += ["gru.data", "rnn_relu.data", "max_pool1d.default", "scaled_dot_product_attention.default"]


@pytest.mark.parametrize("operators", [FRAGILE, pytest.param([], marks=pytest.mark.full, id="all")])
def test_no_call_kills_the_process_or_spins(operators):
    done = subprocess.run([sys.executable, SWEEP, "4000", *operators], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True, "bias": False}])
@pytest.mark.parametrize(
    ("name", "kind", "own"),
    [("lstm", nn.LSTM, {}), ("lstm", nn.LSTM, {"proj_size": 2}), ("gru", nn.GRU, {}), ("rnn_tanh", nn.RNN, {})],
)
def test_recurrent_layers_of_every_layout_pass_their_check(name, kind, own, options, packed):
    layer, x = kind(5, 6, **own, **options), torch.randn(3, 4, 5)
    batch, cells = x.shape[not layer.batch_first], layer.num_layers * (1 + layer.bidirectional)
    hx = [torch.randn(cells, batch, layer.proj_size or 6), torch.randn(cells, batch, 6)]
    hx = hx if name == "lstm" else hx[0]
    rest = [hx, list(layer.parameters()), layer.bias, layer.num_layers, 0.0, False, layer.bidirectional]
    if packed:
        x = pack_padded_sequence(x, [3] + [2] * (batch - 1), layer.batch_first)
        function, args = functions()[f"{name}.data"], [x.data, x.batch_sizes, *rest]
    else:
        function, args = functions()[f"{name}.input"], [x, *rest, layer.batch_first]
    torch.testing.assert_close(function(*args)[0], layer(x, hx)[0].data)
    rest[1][-1] = rest[1][-1][1:]
    with pytest.raises(ValueError, match="do not fit"):
        function(*args)


@pytest.mark.parametrize("dim", [0, 1, 2, -1, -2])
def test_weight_norm_along_any_axis_passes_its_check(dim):
    direction = torch.randn(2, 3, 4)
    gain = torch.norm_except_dim(direction, 2, dim)
    expected = torch._weight_norm(direction, gain, dim)
    torch.testing.assert_close(functions()["_weight_norm.default"](direction, gain, dim), expected)


@pytest.mark.parametrize(("offsets", "with_last"), [([0], False), ([0, 2, 2, 4], False), ([0, 1, 4], True)])
def test_bags_pass_their_check(offsets, with_last):
    args = [torch.randn(5, 3), torch.tensor([1, 4, 0, 1]), torch.tensor(offsets), False, 0, False, None, with_last]
    torch.testing.assert_close(functions()["embedding_bag.default"](*args)[0], torch.embedding_bag(*args)[0])
