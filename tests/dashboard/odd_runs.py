"""Small real runs that cover the edge cases of the run format."""

import warnings

import torch
from torch import nn

from kdrift_core import Recorder
from kdrift_core.errors import RecordingWarning
from tests.support.runs import TinyNet, fit, task_data

MARKUP = "<b>x</b>&lt;%{y}<img src=a>"
SCRIPT = '"></script><script>window.broken=1</script><!--$x'
WIDE_LAYER = 1100
MANY_SAMPLES = 1100


def record(kind, path):
    """Record the run of one of the functions below."""
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore", RecordingWarning)
        torch.manual_seed(0)
        kind(path)
    return path


def many_classes(path):
    """Class-incremental, with snapshots, a task that has not ended, no training data, and markup in names."""
    model = TinyNet(24)
    width = 6
    recorder = Recorder(path, scenario="class", name=f"run {MARKUP}", config={MARKUP: MARKUP})
    for task in range(4):
        names = [f"{MARKUP}{task}.{place}" for place in range(width)]
        test = task_data(task, 48, classes=width)
        recorder.declare_task(test=test, train=None, class_names=names, name=f"{MARKUP} {task}")
    recorder.snapshot(model, name="before")
    for task in range(3):
        data = task_data(task, 180, classes=width)
        columns = range(width * (task + 1))
        fit(model, *data, columns, steps=20)
        if task == 1:
            recorder.snapshot(model, name=f"mid {MARKUP}")
        fit(model, *data, columns, steps=40)
        recorder.end_task(model)


def diverging_features(path):
    """Domain-incremental on feature vectors, with a very wide layer. Its last stage has diverged."""
    model = nn.Sequential(nn.Linear(12, WIDE_LAYER), nn.ReLU(), nn.Linear(WIDE_LAYER, 2))
    recorder = Recorder(path, scenario="domain", name="features")
    x, y = task_data(0, 20, shape=(12,))
    for labels in (y, 1 - y):
        fit(model, x, labels, rate=0.01)
        recorder.end_task(model, test=(x + recorder.tasks_ended / 100, labels), train=(x, labels))
    model[0].weight.data.fill_(torch.nan)
    recorder.end_task(model, test=(-x, y), train=(x, y))


def unchanged(path, tasks=2):
    """A model that is never trained again after its first task, and need not be: the tasks barely differ."""
    model = nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 2))
    recorder = Recorder(path, scenario="domain", name="unchanged", resume=True)
    x, y = task_data(0, 20, shape=(6,))
    x = x + 2 * (2 * y[:, None] - 1)
    fit(model, x, y)
    for task in range(tasks):
        data = x + 0.01 * task, y
        recorder.end_task(model, test=data, train=data)


def several_batches(path):
    """Enough test samples for a standard error. Half of the filters are replaced; the rest barely move."""
    model = nn.Sequential(nn.Linear(6, 40), nn.ReLU(), nn.Linear(40, 2))
    recorder = Recorder(path, scenario="domain", name="batches")
    x, y = task_data(0, 400, shape=(6,))
    fit(model, x, y)
    recorder.end_task(model, test=(x, y), train=None)
    model[0].weight.data[:20] = torch.randn(20, 6)
    model[0].weight.data[20:] += 1e-3 * torch.randn(20, 6)
    model[2].weight.data *= -1
    recorder.end_task(model, test=(-x[::10], y[::10]), train=None)


def own_heads(path):
    """Each task replaces the head and negates two filters. The names contain a script tag."""
    model = TinyNet()
    recorder = Recorder(path, scenario="task", task_head="fc", name=f"../é {SCRIPT}")
    for task in range(3):
        model.fc = nn.Linear(96, 2)
        x, y = task_data(task, 120)
        model.conv1.weight.data[:2] *= -1
        fit(model, x, y % 2, steps=80)
        names = [f"{task}{SCRIPT}", f"{task}{MARKUP}"]
        recorder.declare_task(test=task_data(task, 60), train=(x, y), class_names=names, name=f"{task}{SCRIPT}")
        recorder.end_task(model)


def many_forgotten(path):
    """More images are forgotten than the number of attribution maps that are computed by default."""
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))
    recorder = Recorder(path, scenario="domain", name="many")
    x, y = task_data(0, MANY_SAMPLES, shape=(1, 4, 4))
    x = x + 4 * (2 * y - 1).view(-1, 1, 1, 1)
    fit(model, x, y)
    recorder.end_task(model, test=(x, y), train=None)
    model[2].weight.data *= -1
    recorder.end_task(model, test=(-x[::100], y[::100]), train=None)
