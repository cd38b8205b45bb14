"""A restarted script gives the undisturbed run or a refusal, and a copied folder becomes another run."""

import copy
import itertools
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from kdrift_core import Recorder, open_run
from kdrift_core.errors import RecordingWarning, UsageError
from tests.support.runs import fit, task_data

pytestmark = pytest.mark.filterwarnings("ignore::kdrift_core.errors.RecordingWarning")
TASKS = 3


def network():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 8), nn.ReLU(), nn.Linear(8, 2 * TASKS))


def data(task, scenario="class"):
    first = 0 if scenario == "domain" else None
    return {"train": task_data(task, 40, first_label=first), "test": task_data(task, 20, first_label=first)}


class Killed(BaseException):
    pass


@dataclass(frozen=True)
class Script:
    scenario: str
    declares: bool
    snapshots: bool
    loads_checkpoint: bool
    says_task: bool

    @property
    def is_ambiguous(self):
        """Whether the script skips tasks while giving neither data nor an index to say which task a call means."""
        return self.declares and self.loads_checkpoint and not self.says_task

    def run(self, path, checkpoints, seed=0):
        """`checkpoints` survives when the script is killed. Each checkpoint is saved before its task is recorded."""
        torch.manual_seed(seed)
        model = network()
        recorder = Recorder(path, scenario=self.scenario, name="run", resume=True)
        first = recorder.tasks_ended if self.loads_checkpoint else 0
        if self.declares:
            for task in range(TASKS):
                recorder.declare_task(**data(task, self.scenario))
            if self.snapshots and not first:
                recorder.snapshot(model)
        if first:
            model.load_state_dict(checkpoints[first - 1])
        for task in range(first, TASKS):
            torch.manual_seed(100 * seed + task)
            own = data(task, self.scenario)
            index = task if self.says_task else None
            fit(model, *own["train"], steps=4, rate=0.01)
            if self.declares and self.snapshots:
                recorder.snapshot(model, task=index)
            fit(model, *own["train"], steps=4, rate=0.01)
            checkpoints[task] = copy.deepcopy(model.state_dict())
            recorder.end_task(model, task=index, **({} if self.declares else own))

    def run_until_write(self, write, path, checkpoints, seed):
        """Die as a killed process does, with a file half written."""
        writes = itertools.count()
        replace = Path.replace

        def replace_or_die(partial, target):
            if next(writes) == write:
                shutil.copy(partial, partial.with_name(".left.partial"))
                raise Killed
            return replace(partial, target)

        with mock.patch.object(Path, "replace", replace_or_die), suppress(Killed):
            self.run(path, checkpoints, seed)


def contents(path):
    """A run's whole content except its id. Weights are compared by value, since their packing into blobs may differ."""
    if not (path / "manifest.json").exists():
        return [], []
    run = open_run(path)
    stages = [
        (stage.model_dump(exclude={"weights"}), {key: value.tolist() for key, value in run.state_dict(index).items()})
        for index, stage in enumerate(run.manifest.stages)
    ]
    return run.manifest.tasks, stages


@cache
def undisturbed(script, seed):
    with tempfile.TemporaryDirectory() as folder:
        script.run(folder, {}, seed)
        return contents(Path(folder))


SCRIPTS = st.builds(Script, st.sampled_from(["class", "domain"]), *[st.booleans()] * 4)


@settings(max_examples=30)
@given(SCRIPTS, st.lists(st.integers(0, 30), min_size=1, max_size=3))
def test_a_seeded_script_that_is_killed_at_any_write_gives_the_undisturbed_run_or_a_refusal(script, kills):
    with tempfile.TemporaryDirectory() as folder:
        path, checkpoints = Path(folder), {}
        tasks, stages = undisturbed(script, 0)
        try:
            for write in kills:
                script.run_until_write(write, path, checkpoints, seed=0)
            script.run(path, checkpoints)
        except UsageError:
            assert script.is_ambiguous
            recorded = contents(path)[1]
            assert recorded == stages[: len(recorded)]
        else:
            assert contents(path) == (tasks, stages)
            assert not list(path.rglob("*.partial"))


@settings(max_examples=30)
@given(SCRIPTS.filter(lambda script: not script.loads_checkpoint), st.integers(0, 40))
def test_a_restart_with_another_seed_is_refused_unless_nothing_was_recorded(script, write):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder)
        script.run_until_write(write, path, {}, seed=0)
        before = contents(path)
        if before == ([], []):
            script.run(path, {}, seed=1)
            assert contents(path) == undisturbed(script, 1)
        else:
            with pytest.raises(UsageError, match=r"new folder|Say which it ends"):
                script.run(path, {}, seed=1)
            assert contents(path) == before


def record(path, model, tasks, **options):
    recorder = Recorder(path, scenario="class", resume=True, **options)
    for task in tasks:
        fit(model, *data(task)["train"], steps=5, rate=0.01)
        recorder.end_task(model, **data(task))
    return recorder.manifest


def test_another_config_is_refused_before_training(tmp_path):
    record(tmp_path, network(), [0], config={"seed": 0, "optimiser": {"rate": 0.1}, "loss": object()})
    with pytest.raises(UsageError, match=r"optimiser\.rate was 0\.1 and is now 0\.2"):
        record(tmp_path, network(), [], config={"seed": 0, "optimiser": {"rate": 0.2}, "loss": object()})
    assert record(tmp_path, network(), [], config={"seed": 0, "optimiser": {"rate": 0.1}, "loss": object()}).stages


def test_another_split_of_a_recorded_task_is_refused(tmp_path):
    record(tmp_path, network(), [0])
    recorder = Recorder(tmp_path, scenario="class", resume=True)
    with pytest.raises(UsageError, match="other data or classes"):
        recorder.end_task(network(), test=task_data(0, 20, seed=1), train=task_data(0, 40, seed=1))


def test_a_restart_that_forgets_to_load_its_checkpoint_is_told_so(tmp_path):
    record(tmp_path / "one", network(), [0])
    with pytest.warns(RecordingWarning, match="nothing in common with M1"):
        record(tmp_path / "one", network(), [1])
    record(tmp_path / "two", network(), [0, 1])
    with pytest.raises(UsageError, match="nothing in common with M2"):
        record(tmp_path / "two", network(), [2])


@pytest.mark.parametrize("same_name", [False, True])
def test_a_copy_that_goes_its_own_way_is_another_run(tmp_path, same_name):
    model = network()
    options = {"name": "mine"} if same_name else {}
    first = record(tmp_path / "a", model, [0], **options)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    original = record(tmp_path / "a", copy.deepcopy(model), [1], **options)
    branch = record(tmp_path / "b", model, [1], **options)
    assert original.id == first.id != branch.id
    assert branch.name == ("mine" if same_name else "b")
    assert branch.stages[0] == original.stages[0]
    assert record(tmp_path / "b", model, [2], **options).id == branch.id


def test_a_moved_folder_stays_the_same_run(tmp_path):
    model = network()
    first = record(tmp_path / "a", model, [0])
    (tmp_path / "a").rename(tmp_path / "b")
    assert record(tmp_path / "b", model, [1]).id == first.id
