"""All six views on the usual architectures, with the gradients checked against a one-sample loop."""

import numpy as np
import pytest
import torch
from torch import nn

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.loading.networks import load_network
from kdrift_core.network.switches import fused_attention_off
from tests.support import literal
from tests.support.architectures import ARCHITECTURES
from tests.support.runs import fit, task_data

pytestmark = pytest.mark.filterwarnings("ignore:.*near chance")
SIDE = 32


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_view(tmp_path, name):
    build, channels = ARCHITECTURES[name]
    model, recorder = build(channels, SIDE, 4), Recorder(tmp_path, scenario="class")

    def logits(x):
        return getattr(output := model(x), "logits", output)

    for task in range(2):
        data = task_data(task, 8, shape=(channels, SIDE, SIDE))
        for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
            # Two steps must give the data's statistics, and eight samples give variances that are nearly zero.
            norm.momentum, norm.eps = 0.9, 0.1
        fit(model, *data, steps=2, rate=0.01, forward=logits)
        with torch.no_grad():
            # The new classes win outright, so all that the first stage had right is forgotten.
            head = [p for key, p in model.named_parameters() if p.shape == (4,) and "original" not in key][-1]
            head[2:] += 3 * task
        recorder.end_task(model, test=data, train=data)
    run, (x, y) = open_run(tmp_path), task_data(0, 8, shape=(channels, SIDE, SIDE))
    assert load_network(run, 0, 1, torch.device("cpu")).graph.batch is None

    model.eval().requires_grad_().double()
    assert analyze(run, "label_drift", 0)["predicted"][1].tolist() == logits(x.double()).argmax(dim=1).tolist()
    assert analyze(run, "pictures", 0)["picture"].shape[:3] == (8, SIDE, SIDE)
    drift = analyze(run, "model_drift", 0)
    np.testing.assert_allclose(drift["plane_loss"], drift["true_loss"], rtol=1e-3)
    assert np.nanmax(np.abs(analyze(run, "information", 0)["delta"][1])) > 0

    saliency, maps = (analyze(run, analysis, 0, 1) for analysis in ("saliency", "attribution"))
    parameters = dict(model.named_parameters())
    weights = [parameters.get(f"{layer}.weight", parameters.get(f"{layer}_weight")) for layer in saliency["layers"]]
    layers = [module for module in model.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
    assert len(weights) >= len(layers) - 2
    with fused_attention_off():
        values = torch.stack(
            [literal.saliency(logits, weights, *pair, range(4)) for pair in zip(x.double(), y, strict=True)]
        )
    used = ~np.isnan(saliency["mean"])
    expected = values.mean(dim=0).numpy()
    np.testing.assert_allclose(saliency["mean"][used], expected[used], rtol=1e-2, atol=1e-5 * expected.mean())
    assert (expected[~used] < 1e-12).all()
    assert maps["map"].shape == (len(saliency["sample"]), SIDE, SIDE)
    assert np.isfinite(maps["map"]).all()
    assert maps["map"].max() > 0
