"""The diagonal of the empirical Fisher information, from one backward pass for each batch."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, cross_entropy

from kdrift_core.network.batching import block_bytes
from kdrift_core.numerics.gradients.patches import Window
from kdrift_core.numerics.gradients.per_sample import WeightUse, summed_squared_gradient
from kdrift_train.method import Batch, Tensors
from kdrift_train.networks.multihead import MultiHead

BATCH_SIZE = 128


def fisher(model: MultiHead, data: Batch, samples: int, generator: torch.Generator) -> Tensors:
    """For each shared parameter, the mean of the squared per-sample gradients, in eval mode.

    The mean is taken over at most `samples` samples, which are drawn from `data` at random.
    """
    model.eval()
    total = {key: torch.zeros_like(value) for key, value in model.shared_parameters().items()}
    layers = {name: model.get_submodule(name) for name in (key.rpartition(".")[0] for key in total)}
    chosen = torch.randperm(len(data.y), generator=generator)[:samples].to(data.y.device)
    for part in chosen.split(BATCH_SIZE):
        captured = _inputs_and_gradients(model, list(layers.values()), Batch(data.x[part], data.y[part], data.task))
        for name, layer in layers.items():
            x, gradient = captured[layer]
            total[f"{name}.weight"] += _weight_squares(layer, x, gradient)
            if f"{name}.bias" in total:
                total[f"{name}.bias"] += _channel_squares(gradient)
    return {key: value / len(chosen) for key, value in total.items()}


@torch.enable_grad()
def _inputs_and_gradients(
    model: MultiHead, layers: list[nn.Module], batch: Batch
) -> dict[nn.Module, tuple[Tensor, Tensor]]:
    """Each layer's input, and the gradient of each sample's loss at the layer's output. A layer may run only once."""
    inputs, outputs = {}, {}

    def keep(layer: nn.Module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
        assert layer not in outputs
        inputs[layer] = arguments[0].detach()
        outputs[layer] = output
        # The next operation gets a copy, since it may change its input in place.
        return output.clone()

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(keep))
        loss = cross_entropy(model(batch.x, batch.task), batch.y, reduction="sum")
    gradients = torch.autograd.grad(loss, list(outputs.values()))
    return {layer: (inputs[layer], gradient) for layer, gradient in zip(outputs, gradients, strict=True)}


def _weight_squares(layer: nn.Module, x: Tensor, gradient: Tensor) -> Tensor:
    """The sum over the samples of the squared gradient of a layer's weight."""
    if isinstance(layer, nn.BatchNorm2d):
        return _channel_squares(gradient * batch_norm(x, layer.running_mean, layer.running_var, eps=layer.eps))
    if isinstance(layer, nn.Linear):
        return summed_squared_gradient(WeightUse(x[:, None], gradient[:, None], None), block_bytes(x.device))
    if isinstance(layer, nn.Conv2d):
        # `Window.of` takes the arguments of `aten.convolution`. False and [0] are `transposed` and `output_padding`.
        window = Window.of(
            [x, layer.weight, None, layer.stride, layer.padding, layer.dilation, False, [0], layer.groups]
        )
        use = WeightUse(x.movedim(1, -1)[:, None], gradient.movedim(1, -1)[:, None], window)
        return summed_squared_gradient(use, block_bytes(x.device)).unflatten(1, (*window.kernel, -1)).movedim(-1, 1)
    raise NotImplementedError(f"The Fisher information has no rule for {type(layer).__name__}.")


def _channel_squares(gradient: Tensor) -> Tensor:
    """The sum over the samples of the squared gradient of a parameter that has one entry for each channel.

    `gradient[sample, channel, ...]` holds what each position of the feature map contributes to that gradient.
    """
    return gradient.reshape(*gradient.shape[:2], -1).sum(dim=2).square().sum(dim=0)
