"""The manual's recipes for Mammoth, PyCIL and FACIL, run as printed against stand-ins for those frameworks."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from kdrift_core import Recorder, analyze, open_run
from tests.support import stand_ins

pytestmark = pytest.mark.filterwarnings("ignore::kdrift_core.errors.RecordingWarning")
PAGE = (Path(__file__).parents[3] / "docs/frameworks.md").read_text()


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def code_under(title):
    section = re.search(rf"^### {title}.*?(?=^##|\Z)", PAGE, re.M | re.S)[0]
    return "\n".join(re.findall(r"^```python\n(.*?)^```", section, re.M | re.S))


def follow(title, framework, *, forward=None, edits=None):
    """Run a recipe's three pieces within a framework, after the edits that the manual asks for. Returns all names."""
    recipe = code_under(title)
    edits = dict(edits or {})
    if forward:
        edits["config=args"] = f"config=args, forward={forward}"
    for old, new in edits.items():
        assert old in recipe
        recipe = recipe.replace(old, new)
    _, before, inside, end = re.split(r"^# (?:Before the loop|In the loop|At the end).*", recipe, flags=re.M)
    names = {"Recorder": Recorder, "analyze": analyze, "open_run": open_run, "np": np, "torch": torch}
    exec(code_under("Methods that predict"), names)
    for piece, local_names in zip([before, *[inside] * stand_ins.TASKS, end], framework, strict=True):
        names |= local_names
        exec(piece, names)
    return names


def assert_recorded(names, rows, *, scale=1, captured=True):
    run = open_run(names["recorder"].path)
    ours = scale * analyze(run, "performance")["accuracy"]
    assert ours[np.tril_indices(stand_ins.TASKS)] == pytest.approx(np.concatenate(rows))
    graphs = [evaluation.graph for stage in run.manifest.stages for evaluation in stage.evaluations.values()]
    assert [graph is not None for graph in graphs] == [captured] * 3


@pytest.mark.parametrize("method", ["derpp"])
@pytest.mark.parametrize(("scenario", "theirs"), [("class", "results"), ("task", "results_mask_classes")])
def test_mammoths_recipe_gives_its_accuracies(method, scenario, theirs):
    edits = {'"class"': f'"{scenario}"', "results[-1]": f"{theirs}[-1]"}
    names = follow("Mammoth", stand_ins.mammoth(method), edits=edits)
    assert_recorded(names, names[theirs], scale=100)
    assert names["recorder"].manifest.tasks[1].class_names == ["ship", "truck"]


SET_INVERSES = re.search(r"set `(inverses = .*)`", PAGE)[1]
NME_EDITS = {"cnn_accy[": "nme_accy["}


@pytest.mark.parametrize(
    ("method", "forward", "edits"),
    [
        ("cnn", None, None),
        ("nme", "nme", NME_EDITS),
        ("pass", "unrotated", None),
        ("fecam", "mahalanobis", {"recorder.end_task": f"{SET_INVERSES}\nrecorder.end_task"}),
        ("fecam", "own_choice", None),
    ],
    ids=["cnn", "nme", "pass", "fecam", "own_choice"],
)
def test_pycils_recipe_gives_its_accuracies(method, forward, edits):
    names = follow("PyCIL", stand_ins.pycil(method), forward=forward, edits=edits)
    assert_recorded(names, names["results"], scale=100, captured=forward != "own_choice")
    assert names["recorder"].manifest.tasks[1].class_names == ["2", "1"]


@pytest.mark.parametrize(
    ("method", "forward"), [("finetuning", None), ("icarl", "nearest_mean"), ("bic", "bias_corrected")]
)
@pytest.mark.parametrize(("scenario", "theirs"), [("class", "acc_tag"), ("task", "acc_taw")])
def test_facils_recipe_gives_its_accuracies(method, forward, scenario, theirs):
    edits = {'"class"': f'"{scenario}"', "acc_tag": theirs}
    names = follow("FACIL", stand_ins.facil(method), forward=forward, edits=edits)
    assert_recorded(names, names[theirs])


@pytest.mark.parametrize(
    ("title", "framework", "method", "edits"),
    [
        ("PyCIL", stand_ins.pycil, "nme", NME_EDITS),
        ("PyCIL", stand_ins.pycil, "pass", None),
        ("PyCIL", stand_ins.pycil, "fecam", None),
        ("FACIL", stand_ins.facil, "icarl", None),
        ("FACIL", stand_ins.facil, "bic", None),
    ],
    ids=["nme", "pass", "fecam", "icarl", "bic"],
)
def test_a_recipe_fails_where_it_records_another_predictor(title, framework, method, edits):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        follow(title, framework(method), edits=edits)
