"""Checkpoints as frameworks leave them give the run that the recorder would have written."""

import argparse
import copy
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from kdrift_core import analyze, open_run
from kdrift_core.errors import UsageError
from kdrift_core.importing.checkpoints import in_order
from kdrift_core.importing.importer import import_run
from tests.support.architectures import plain_vit, with_lora
from tests.support.runs import TinyNet, record_model, task_data

pytestmark = pytest.mark.filterwarnings("ignore:.*near chance")


def tasks(count=2):
    return [{"test": task_data(task, 60), "train": task_data(task, 120)} for task in range(count)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("run")
    return record_model(path, TinyNet(), tasks=2), open_run(path)


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def zeros(state):
    return {key: torch.zeros_like(value) for key, value in state.items()}


class Touch:
    """Unpickling this would make a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def whole_module(state):
    model = TinyNet()
    model.load_state_dict(state)
    return model


CONTAINERS = {
    "bare": lambda state: state,
    "compiled": lambda state: under("_orig_mod.", state),
    "parallel": lambda state: {"state": under("module.", state) | {"EWC_fisher_conv1__weight": torch.ones(3)}},
    "mammoth": lambda state: {
        "model": under("old_net.module.", zeros(state)) | under("net.module.", state),
        "args": argparse.Namespace(lr=0.1, device=torch.device("cpu")),
        "results": [np.float64(91.5), np.arange(3), defaultdict(list, a=[1]), {1, 2}],
    },
    "pycil": lambda state: {"tasks": 1, "model_state_dict": state},
    "timm": lambda state: {
        "state_dict_ema": copy.deepcopy(state),
        "state_dict": state,
        "optimizer": {"state": {0: {"momentum_buffer": torch.ones(4)}}},
    },
    "module": whole_module,
}


def save(folder, contents, name="task{}.pt", **options):
    for index, content in enumerate(contents):
        torch.save(content, folder / name.format(index), **options)
    return [folder / name.format(index) for index in range(len(contents))]


def imported(folder, paths, model=TinyNet, count=2, scenario="task", **options):
    import_run(paths, lambda: (model(), tasks(count)), folder / "run", scenario=scenario, **options)
    return open_run(folder / "run")


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}], ids=str)
def test_any_container_gives_the_recorded_run(tmp_path, trained, container, options):
    states, recorded = trained
    run = imported(tmp_path, save(tmp_path, [CONTAINERS[container](state) for state in states], **options))
    assert (run.manifest.tasks, run.manifest.stages) == (recorded.manifest.tasks, recorded.manifest.stages)


def test_no_code_from_a_file_runs(tmp_path, trained):
    paths = save(tmp_path, [{"model": state, "hook": Touch(tmp_path / "ran")} for state in trained[0]])
    assert len(imported(tmp_path, paths).manifest.stages) == 2
    assert not (tmp_path / "ran").exists()


def test_sharded_half_precision_safetensors(tmp_path, trained):
    for index, state in enumerate(trained[0]):
        (folder := tmp_path / "saved" / f"checkpoint-{index + 9}").mkdir(parents=True)
        shards = {key: f"model-0000{place % 2 + 1}-of-00002.safetensors" for place, key in enumerate(state)}
        for shard in set(shards.values()):
            save_file({key: value.half() for key, value in state.items() if shards[key] == shard}, folder / shard)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    run = imported(tmp_path, [tmp_path / "saved"])
    assert torch.equal(run.state_dict(1)["fc.weight"], trained[0][1]["fc.weight"].half().float())


def test_numbers_decide_the_order_unless_the_names_say_nothing(tmp_path):
    paths = save(tmp_path, [{}] * 12)
    assert in_order(sorted(paths)) == in_order([tmp_path]) == paths
    chosen = [tmp_path / f"task{number}.pt" for number in (9, 4, 6)]
    assert in_order(chosen) == chosen
    named = save(tmp_path, [{}], "mnist.pt") + save(tmp_path, [{}], "cifar.pt")
    assert in_order(named) == named
    with pytest.raises(UsageError, match="List the files yourself"):
        in_order([tmp_path])


def test_a_head_that_grows(tmp_path):
    models = [TinyNet(width).eval() for width in (2, 4, 6)]
    run = imported(tmp_path, save(tmp_path, [m.state_dict() for m in models]), lambda: TinyNet(6), 3, "class")
    expected = [model(task_data(0, 60)[0]).argmax(dim=1).tolist() for model in models]
    assert analyze(run, "label_drift", 0)["predicted"].tolist() == expected


class Heads(nn.Module):
    def __init__(self, count=2):
        super().__init__()
        self.body, self.heads = TinyNet(8), nn.ModuleList(nn.Linear(8, 2) for _ in range(count))

    def forward(self, x):
        return [head(self.body(x)) for head in self.heads]


def test_a_list_of_heads_that_grows(tmp_path):
    states = [Heads(count).state_dict() for count in (1, 2)]
    run = imported(tmp_path, save(tmp_path, states), Heads, scenario="class")
    torch.testing.assert_close([run.state_dict(stage) for stage in (0, 1)], [dict(state) for state in states])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {key: v for key, v in s.items() if "fc" not in key}, r"task1\.pt\. It lacks fc.weight, fc.bias"),
        (lambda s: s | {"conv2.lora_A": torch.ones(2)}, "It has conv2.lora_A, which the model lacks"),
        (lambda s: under("a.", s) | under("b.", s), r"each of \['a', 'b'\]. Choose one with --prefix"),
        (lambda s: s | {"fc.weight": torch.ones(3)}, "fc.weight has the shape"),
        (lambda s: {"epoch": 3}, "It has no tensors"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_before_anything_is_written(tmp_path, trained, change, message):
    with pytest.raises(UsageError, match=message):
        imported(tmp_path, save(tmp_path, [trained[0][0], change(trained[0][1])]))
    assert not (tmp_path / "run" / "manifest.json").exists()


def test_a_lone_folder_or_key_is_not_read_letter_by_letter(tmp_path, trained):
    save(tmp_path, [{key: v for key, v in state.items() if key != "conv2.weight"} for state in trained[0]])
    with pytest.raises(UsageError, match=r"It lacks conv2\.weight"):
        imported(tmp_path, str(tmp_path), keep="fc")


def test_weights_for_a_slot_that_the_built_model_left_empty_are_refused(tmp_path, trained):
    model = TinyNet()
    model.correction = None
    with pytest.raises(UsageError, match=r"It has correction\.bias"):
        imported(tmp_path, save(tmp_path, [s | {"correction.bias": torch.ones(1)} for s in trained[0]]), lambda: model)


def test_a_cut_off_file_and_a_missing_one(tmp_path, trained):
    paths = save(tmp_path, trained[0])
    with pytest.raises(UsageError, match="1 checkpoints and 2 tasks"):
        imported(tmp_path, paths[:1])
    paths[1].write_bytes(paths[1].read_bytes()[:-100])
    with pytest.raises(UsageError, match="cut off"):
        imported(tmp_path, paths)


def saved_pretrained(folder, model):
    predicted = []
    for stage in range(2):
        with torch.no_grad():
            for parameter in filter(lambda parameter: parameter.requires_grad, model.parameters()):
                parameter.normal_(std=0.3)
            predicted.append(model.eval()(task_data(0, 60)[0]).logits[:, :2].argmax(dim=1).tolist())
        model.save_pretrained(folder / f"task{stage}", max_shard_size="10KB")
    return predicted


@pytest.mark.parametrize("adapt", [with_lora, lambda model: model], ids=["adapter", "whole"])
def test_what_transformers_and_peft_save(tmp_path, adapt):
    base = plain_vit(3, 8, 4)
    predicted = saved_pretrained(tmp_path / "saved", adapt(copy.deepcopy(base)))
    run = imported(tmp_path, [tmp_path / "saved"], lambda: adapt(copy.deepcopy(base)))
    assert analyze(run, "label_drift", 0)["predicted"].tolist() == predicted


def test_an_adapter_without_its_head_or_on_a_random_base_is_refused(tmp_path):
    base = plain_vit(3, 8, 4)
    saved_pretrained(tmp_path / "saved", with_lora(copy.deepcopy(base), head=False))
    with pytest.raises(UsageError, match=r"It lacks \S*classifier.weight"):
        imported(tmp_path, [tmp_path / "saved"], lambda: with_lora(copy.deepcopy(base), head=False))
    saved_pretrained(tmp_path / "saved", with_lora(copy.deepcopy(base)))
    with pytest.raises(UsageError, match=r"It lacks \S*cls_token"):
        imported(tmp_path, [tmp_path / "saved"], lambda: with_lora(plain_vit(3, 8, 4)))


def test_the_command_runs_the_users_own_file(tmp_path, trained):
    save(tmp_path, trained[0])
    (tmp_path / "mine.py").write_text(
        "from tests.support.runs import TinyNet, task_data\n"
        "def make():\n"
        "    return TinyNet(), [dict(test=task_data(t, 60), train=task_data(t, 120)) for t in range(2)]\n"
    )
    options = ["--build", f"{tmp_path / 'mine.py'}:make", "--scenario", "task", "--out", tmp_path / "run"]
    subprocess.run([Path(sys.executable).with_name("kdrift"), "import", tmp_path, *options], check=True)
    assert open_run(tmp_path / "run").manifest.stages == trained[1].manifest.stages
