"""Whatever a model does in its forward pass, the stored graph gives its logits, or the reason is named."""

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.errors import NotApplicableError, RecordingWarning, UsageError
from kdrift_core.loading.networks import load_network
from kdrift_core.network.allowed import ATEN
from kdrift_core.network.operators import aten_overloads
from tests.support import literal

pytestmark = pytest.mark.filterwarnings("ignore:.*near chance")
CPU = torch.device("cpu")


class Custom(nn.Module):
    """A small network whose forward pass is a given function."""

    def __init__(self, function):
        super().__init__()
        self.conv, self.hidden, self.fc = nn.Conv2d(3, 4, 3), nn.Linear(4, 6), nn.Linear(6, 4)
        self.function, self.plain = function, torch.rand(6)
        self.register_buffer("unsaved", torch.rand(6), persistent=False)

    def features(self, x):
        return self.hidden(self.conv(x).relu().mean(dim=(2, 3)))

    def forward(self, x):
        return self.function(self, x)


def masked_through_data(m, x):
    logits = m.fc(m.features(x))
    logits[:, 3:].data.fill_(-1e3)
    return logits


def written_through_views(m, x):
    h = m.features(x)
    early = h[:, 1:4]
    h.view(-1, 2, 3)[:, 0].mul_(2).add_(1)
    h[:, 5] = early.sum(dim=1)
    h.unsqueeze_(1).squeeze_(1)
    return m.fc(h) + torch.add(early, 1, out=torch.empty(len(x), 3))[:, :1]


def tensor_task_labels(m, x):
    tasks, h, out = torch.full((len(x),), 1), m.features(x), torch.zeros(len(x), 4)
    for task in tasks.unique():
        out[tasks == task] = m.fc(h[tasks == task]) * task.item()
    return out


def sliced_by_item(m, x):
    return m.fc(m.features(x))[:, : int(torch.tensor([2, 2]).sum())]


def weights_changed_in_the_pass(m, x):
    m.hidden.weight.data *= m.plain[:, None] > 0.3
    m.fc.weight.data = m.fc.weight.data * 2
    return m.fc(m.features(x))


def logs_a_value(m, x):
    h = m.features(x)
    m.last_norm = h.norm().item()
    assert not h.isnan().any()
    return m.fc(h)


def under_autocast(m, x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return m.fc(m.features(x))


RESEARCH_CODE = {
    "data_fill": masked_through_data,
    "views": written_through_views,
    "task_labels": tensor_task_labels,
    "item": sliced_by_item,
    "weight_writes": weights_changed_in_the_pass,
    "logging": logs_a_value,
    "attributes": lambda m, x: m.fc(m.features(x) * m.plain + m.unsaved),
    "squeeze": lambda m, x: m.fc(m.hidden(functional.adaptive_avg_pool2d(m.conv(x), 1).squeeze())),
    "split_batch": lambda m, x: torch.cat([m.fc(m.features(part)) for part in x.split(16)]),
    "list_of_len": lambda m, x: m.fc(m.features(x)) + torch.tensor([[0.5]] * len(x)),
    "matmul_head": lambda m, x: m.features(x) @ m.fc.weight.T,
    "cosine_head": lambda m, x: 9 * functional.linear(*map(functional.normalize, (m.features(x), m.fc.weight))),
    "log_softmax": lambda m, x: m.fc(functional.dropout(m.features(x), 0.5, m.training)).log_softmax(dim=1),
    "per_sample_choice": lambda m, x: m.fc(m.features(x) * m.plain[m.features(x).argmax(dim=1), None]),
    "rare_operators": lambda m, x: m.fc(torch.sinc(m.features(x)).fliplr().clip(-1, 1)),
    "preallocated": lambda m, x: m.fc(m.features(x) + m.unsaved.expand(40, 6)[: len(x)]),
    "complex": lambda m, x: m.fc((torch.fft.fft(m.features(x)) * torch.fft.fft(m.features(x)).conj()).real),
    "cond": lambda m, x: torch.cond(m.plain.sum() > 0, m.fc, lambda h: -m.fc(h), (m.features(x),)),
    "normalised_logits": lambda m, x: functional.normalize(m.fc(m.features(x)).repeat(1, 2))[:, :4],
    "detached": lambda m, x: m.fc(m.features(x).detach()),
}


def record(path, model, shape=(3, 6, 6), classes=4, size=40, **options):
    x, y = torch.randn(size, *shape) + torch.randn(size, *[1] * len(shape)), torch.arange(size) % classes
    Recorder(path, scenario="task", **options).end_task(model, test=(x, y), train=None)
    return open_run(path), x, y


def assert_same_logits(run, model, x, sizes=(1, 2, 7, 40)):
    network = load_network(run, 0, 0, CPU)
    with torch.no_grad():
        live = model.eval()(x)[:, network.columns].float()
    for size in sizes:
        torch.testing.assert_close(network.logits(x, size), live, atol=1e-4 * float(live.abs().median()), rtol=1e-4)


@pytest.mark.parametrize("name", RESEARCH_CODE)
def test_research_code(tmp_path, name):
    model = Custom(RESEARCH_CODE[name])
    run, x, _ = record(tmp_path, model)
    assert_same_logits(run, model, x)
    assert len(load_network(run, 0, 0, CPU).logits(x.repeat(2, 1, 1, 1), 80)) == 80
    assert analyze(run, "information", task=0)["layers"] == ["conv", "hidden"]


def test_autocast_and_half_precision_are_recorded_in_float32(tmp_path):
    model = Custom(under_autocast).bfloat16()
    run, x, _ = record(tmp_path, model)
    assert run.state_dict(0)["fc.weight"].dtype == model.fc.weight.dtype == torch.bfloat16
    model.float().function = lambda m, x: m.fc(m.features(x))
    assert_same_logits(run, model, x)


def test_pruned_and_weight_normed_layers(tmp_path):
    model = Custom(lambda m, x: m.fc(m.features(x)))
    prune.l1_unstructured(model.conv, "weight", 0.5)
    parametrizations.weight_norm(model.hidden)
    run, x, _ = record(tmp_path, model)
    assert_same_logits(run, model, x)
    assert analyze(run, "information", task=0)["layers"] == ["conv", "hidden"]


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile], ids=["parallel", "compiled"])
def test_wrapped_models_keep_their_own_keys(tmp_path, wrap):
    model = Custom(lambda m, x: m.fc(m.features(x)))
    wrapped = wrap(model)
    run, x, _ = record(tmp_path, wrapped)
    assert_same_logits(run, model.cpu(), x)
    assert run.state_dict(0).keys() == wrapped.state_dict().keys()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.fc = nn.Linear(6, 5), nn.LSTM(5, 7, batch_first=True), nn.Linear(7, 4)

    def forward(self, x):
        return self.fc(self.lstm(self.embed(x.flatten(1, 2)))[0][:, -1])


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.Sequential(nn.Flatten(2), nn.Linear(36, 8), layer, nn.Flatten(), nn.Linear(24, 4))


ARCHITECTURES = {
    "lstm": (Recurrent, (3, 6, 6)),
    "frozen_encoder": (lambda: encoder().requires_grad_(False), (3, 6, 6)),
    "decoder": (
        lambda: nn.Sequential(
            nn.ConvTranspose2d(3, 4, 3, 2, 1, 1),
            nn.GroupNorm(2, 4),
            nn.PReLU(),
            nn.Upsample(scale_factor=2.0),
            nn.Conv2d(4, 4, 1),
            nn.AdaptiveMaxPool2d(1),
            nn.Flatten(),
        ),
        (3, 6, 6),
    ),
    "resnet18": (lambda: torchvision.models.resnet18(num_classes=4), (3, 32, 32)),
    "shufflenet": (lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=4), (3, 32, 32)),
    "vit": (lambda: torchvision.models.VisionTransformer(16, 4, 2, 2, 16, 16, num_classes=4), (3, 16, 16)),
    "swin": (
        lambda: torchvision.models.SwinTransformer([2, 2], 8, [2, 2], [2, 2], [2, 2], num_classes=4),
        (3, 16, 16),
    ),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architectures_hold_at_any_batch_size(tmp_path, name):
    build, shape = ARCHITECTURES[name]
    model = build()
    run, x, _ = record(tmp_path, model, shape)
    assert load_network(run, 0, 0, CPU).graph.batch is None
    assert_same_logits(run, model, x)


def test_samples_are_found_where_attention_has_moved_them(tmp_path):
    model, recorder = encoder(), Recorder(tmp_path, scenario="task")
    x = torch.randn(30, 3, 6, 6)
    y = model.eval()(x).argmax(dim=1)
    recorder.end_task(model, test=(x, y), train=None, classes=range(4))
    with torch.no_grad():
        model[4].weight.neg_()
    recorder.snapshot(model)
    result = analyze(open_run(tmp_path), "saliency", task=0, stage=1)
    weights = [weight for weight in model.double().parameters() if weight.ndim == 2][:-1]
    values = torch.stack(
        [literal.saliency(model, weights, *pair, range(4)) for pair in zip(x.double(), y, strict=True)]
    )
    np.testing.assert_allclose(result["mean"], values.mean(dim=0), rtol=1e-4, atol=1e-9)


def test_gated_off_units_are_unused_and_silent_ones_are_not(tmp_path):
    model = Custom(lambda m, x: m.fc(m.features(x).relu() * m.plain))
    with torch.no_grad():
        model.plain[1], model.hidden.bias[2] = 0, -1e3
    information = analyze(record(tmp_path, model)[0], "information", task=0)["information"][0]
    assert np.flatnonzero(np.isnan(information)).tolist() == [4 + 1]


def test_units_that_compete_are_all_in_use(tmp_path):
    def winner_takes_all(m, x):
        h = m.features(x)
        return m.fc(h * (h >= h.amax(dim=1, keepdim=True)))

    assert np.isfinite(
        analyze(record(tmp_path, Custom(winner_takes_all))[0], "information", task=0)["information"]
    ).all()


def test_probabilities_are_not_taken_for_logits_in_silence(tmp_path):
    with pytest.raises(UsageError, match="is a probability"):
        record(tmp_path, Custom(lambda m, x: m.fc(m.features(x))[:, 0].sigmoid()), classes=2)
    with pytest.warns(RecordingWarning, match="ends in a softmax"):
        record(tmp_path, Custom(lambda m, x: m.fc(m.features(x)).softmax(dim=1)))


def test_a_last_batch_of_one_and_odd_buffers_do_not_stop_the_recording(tmp_path):
    model = Custom(RESEARCH_CODE["squeeze"])
    model.register_buffer("empty", torch.from_numpy(np.array([], dtype=np.int64)))
    model.register_buffer("strided", torch.ones(2, 3)[:1, 0])
    run, x, _ = record(tmp_path, model, size=51)
    assert_same_logits(run, model, x, sizes=[50])


def test_a_nearest_mean_classifier_has_no_head(tmp_path):
    model = Custom(lambda m, x: -torch.cdist(m.features(x), m.fc.weight))
    assert analyze(record(tmp_path, model)[0], "information", task=0)["layers"] == ["conv", "hidden"]


def through_numpy(m, x):
    return m.fc(torch.from_numpy(np.tanh(m.features(x).detach().numpy())))


def branches_on_the_input(m, x):
    h = m.features(x)
    return torch.stack([m.fc(row) if row[0] > h[:, 0].median() else -m.fc(row) for row in h])


def draws_noise(m, x):
    return m.fc(m.features(x)) + 1e-9 * torch.randn(len(x), 4)


@pytest.mark.parametrize("function", [through_numpy, branches_on_the_input, draws_noise])
def test_what_cannot_be_captured_is_named_and_still_scored(tmp_path, function):
    model, line = Custom(function), r"test_capture\.py:\d+ in "
    with pytest.warns(RecordingWarning, match=line):
        run, x, y = record(tmp_path, model)
    predicted = model(x).argmax(dim=1)
    assert analyze(run, "performance")["accuracy"][0, 0] == (predicted == y).double().mean()
    assert analyze(run, "label_drift", task=0)["predicted"][0].tolist() == predicted.tolist()
    for name in ("information", "model_drift"):
        with pytest.raises(NotApplicableError, match=line):
            analyze(run, name, task=0)


def voted(m, x):
    h = m.features(x)
    return m.fc(h + 5 * m.plain.roll(1) * m.plain[(x.mean(dim=(1, 2, 3)) > 0).long().mode(keepdim=True, dim=0).values])


@pytest.mark.parametrize(
    "function", [voted, lambda m, x: m.fc(functional.batch_norm(m.features(x), None, None, training=True))]
)
def test_samples_that_affect_each_other_are_scored_at_the_recorded_batch_size(tmp_path, function):
    model = Custom(function)
    run, x, _ = record(tmp_path, model, batch_size=10)
    live = torch.cat([model(part) for part in x.split(10)])
    assert analyze(run, "label_drift", task=0)["predicted"][0].tolist() == live.argmax(dim=1).tolist()
    assert np.isfinite(analyze(run, "model_drift", task=0)["true_loss"][1, 0])
    with pytest.raises(NotApplicableError, match="affect each other"):
        analyze(run, "saliency", task=0, stage=0)


def test_every_allowed_operator_exists_and_writes_nothing():
    overloads = aten_overloads()
    assert {name.partition(".")[0] for name in overloads} == ATEN
    assert not any(argument.is_write for op in overloads.values() for argument in op._schema.arguments)


def test_a_check_names_the_line_before_training_and_writes_nothing(tmp_path):
    recorder, data = Recorder(tmp_path, scenario="task"), (torch.randn(20, 3, 6, 6), torch.arange(20) % 4)
    assert recorder.check(Custom(sliced_by_item), test=data) is None
    with pytest.warns(RecordingWarning):
        assert "in through_numpy" in recorder.check(Custom(through_numpy), test=data)
    assert not list(tmp_path.iterdir())
