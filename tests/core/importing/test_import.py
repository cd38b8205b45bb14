"""Checkpoints as frameworks leave them give the run that the recorder would have written."""

import argparse
import copy
import errno
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from torch import nn

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.errors import RecordingWarning, UsageError
from kdrift_core.importing.checkpoints import in_order
from kdrift_core.importing.importer import import_run
from kdrift_core.run.folder import RunFolder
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
        (lambda s: s | {"conv1.weight": torch.ones(4, 3, 5, 5)}, r"conv1.weight has the shape \[4, 3, 5, 5\]"),
        (lambda s: s | {"prompt": torch.ones(2), "gate.bias": torch.ones(2)}, "It has prompt, gate.bias, which"),
        (lambda s: {"state_dict": s, "state_dict_ema": zeros(s)}, "Choose one with --prefix"),
        (lambda s: s | {"ema": zeros(s)}, r"each of \['', 'ema'\]"),
        (lambda s: {"net": s, "swa": zeros(dict(TinyNet().named_parameters()))}, r"each of \['net', 'swa'\]"),
        (lambda s: {"epoch": 3}, "It has no tensors"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_before_anything_is_written(tmp_path, trained, change, message):
    with pytest.raises(UsageError, match=message):
        imported(tmp_path, save(tmp_path, [trained[0][0], change(trained[0][1])]))
    assert not (tmp_path / "run").exists()


def test_a_prefix_chooses_and_the_rest_is_named(tmp_path, trained):
    paths, said = save(tmp_path, [{"model": zeros(state), "model_ema": state} for state in trained[0]]), []
    run = imported(tmp_path, paths, prefix="model_ema", report=said.append)
    assert (run.manifest.name, run.manifest.stages) == ("run", trained[1].manifest.stages)
    assert said[0] == f"M1: {paths[0]} (not used: model)"


def mlp(hidden):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, hidden), nn.ReLU(), nn.Linear(hidden, 4))


def test_hidden_units_may_be_added_and_nothing_else(tmp_path):
    def states(*widths):
        return save(tmp_path, [mlp(width).state_dict() for width in widths])

    for widths in [(5, 5), (8, 5)]:
        with pytest.raises(UsageError, match=r"weight has the shape \[\d, \d+\], and the model's has"):
            imported(tmp_path, states(*widths), lambda: mlp(8))
    run = imported(tmp_path, states(5, 8), lambda: mlp(8))
    assert [len(run.state_dict(stage)["1.bias"]) for stage in (0, 1)] == [5, 8]


class Backbones(nn.Module):
    """A backbone for each task, a head over all of them, and a training head for the newest, as in DER."""

    def __init__(self, sizes):
        super().__init__()
        self.nets = nn.ModuleList(TinyNet(3) for _ in sizes)
        self.fc, self.aux_fc = nn.Linear(3 * len(sizes), sum(sizes)), nn.Linear(3, sizes[-1] + 1)

    def forward(self, x):
        return self.fc(torch.cat([net(x) for net in self.nets], dim=1))


def test_backbones_that_are_added(tmp_path):
    states = [dict(Backbones(sizes).state_dict()) for sizes in ([4], [4, 2])]
    run = imported(tmp_path, save(tmp_path, states), lambda: Backbones([4, 2]), scenario="class")
    torch.testing.assert_close([run.state_dict(stage) for stage in (0, 1)], states)


def test_a_kept_key_has_the_built_value_and_not_another_stages(tmp_path, trained):
    first, second = trained[0]
    model = TinyNet()
    built = model.fc.bias.detach().clone()
    paths = save(tmp_path, [{key: v for key, v in first.items() if key != "fc.bias"}, second])
    run = imported(tmp_path, paths, lambda: model, keep="fc.bias")
    torch.testing.assert_close([run.state_dict(stage)["fc.bias"] for stage in (0, 1)], [built, second["fc.bias"]])


def test_weights_that_no_state_dict_holds_are_refused_unless_they_are_kept(tmp_path, trained):
    class Corrected(TinyNet):
        def __init__(self):
            super().__init__()
            self.plain_list = [nn.Linear(self.fc.out_features, self.fc.out_features)]

        def forward(self, x):
            return self.plain_list[0](super().forward(x))

    paths, model = save(tmp_path, trained[0]), Corrected()
    with pytest.raises(UsageError, match=r"uses plain_list\.0\.bias, plain_list\.0\.weight, which"):
        imported(tmp_path, paths, lambda: model)
    assert not (tmp_path / "run").exists()
    run = imported(tmp_path, paths, lambda: model, keep="plain_list")
    assert torch.equal(run.state_dict(1)["plain_list.0.bias"], model.plain_list[0].bias)


def test_a_module_is_not_the_start_of_another(tmp_path, trained):
    paths = save(tmp_path, [s | {"aux.bias": torch.ones(1), "aux2.bias": torch.ones(1)} for s in trained[0]])
    with pytest.raises(UsageError, match=r"It has aux2\.bias, which"):
        imported(tmp_path, paths, ignore="aux")


def test_a_tie_that_the_checkpoint_lacks_is_refused(tmp_path, trained):
    model = TinyNet()
    model.bn1.bias = model.conv1.bias
    with pytest.raises(UsageError, match=r"conv1\.bias and bn1\.bias differ"):
        imported(tmp_path, save(tmp_path, trained[0]), lambda: model)


class Scaled(TinyNet):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def get_extra_state(self):
        return copy.deepcopy(self.scale)

    def set_extra_state(self, state):
        self.scale = state.clone()

    def forward(self, x):
        return super().forward(x) * self.scale


def test_extra_state_is_loaded_or_refused(tmp_path):
    with pytest.raises(UsageError, match="_extra_state, and only dense tensors"):
        imported(tmp_path, save(tmp_path, [Scaled(-1.0).state_dict()] * 2), lambda: Scaled(1.0))
    models = [Scaled(torch.tensor(scale)).eval() for scale in (-1.0, 2.0)]
    run = imported(tmp_path, save(tmp_path, [m.state_dict() for m in models]), lambda: Scaled(torch.tensor(1.0)))
    expected = [model(task_data(0, 60)[0])[:, :2].argmax(dim=1).tolist() for model in models]
    assert analyze(run, "label_drift", 0)["predicted"].tolist() == expected


def test_a_folder_with_two_sets_of_weights_is_refused(tmp_path, trained):
    save_file(trained[0][0], tmp_path / "model.safetensors")
    torch.save(trained[0][1], tmp_path / "pytorch_model.bin")
    with pytest.raises(UsageError, match="hold different weights"):
        imported(tmp_path, tmp_path, count=1)


@pytest.mark.filterwarnings("error:.*has stopped")
def test_an_import_that_fails_midway_leaves_no_run(tmp_path, trained, monkeypatch):
    paths, write = save(tmp_path, trained[0]), RunFolder.write_manifest
    with pytest.raises(UsageError, match=r"Cannot import \S*task1"):
        import_run(paths, lambda: (TinyNet(), [tasks()[0], {"test": None, "train": None}]), tmp_path, scenario="task")
    assert sorted(tmp_path.iterdir()) == paths

    def fill_the_disk(folder, manifest):
        if len(manifest.stages) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(folder, manifest)

    monkeypatch.setattr(RunFolder, "write_manifest", fill_the_disk)
    with pytest.raises(UsageError, match=r"The recording has stopped \(.*No space left"):
        imported(tmp_path, paths)
    assert sorted(tmp_path.iterdir()) == paths


def test_an_import_that_runs_out_of_memory_leaves_no_run(tmp_path, trained):
    class TooLarge(TinyNet):
        def forward(self, x):
            raise MemoryError

    with pytest.raises(UsageError, match=r"The recording has stopped \(out of memory"):
        imported(tmp_path, save(tmp_path, trained[0]), TooLarge)
    assert not (tmp_path / "run").exists()


def test_an_imported_run_keeps_its_id_and_name_when_it_is_resumed(tmp_path, trained):
    paths = save(tmp_path, trained[0])
    first = imported(tmp_path, paths[:1], count=1, name="mine").manifest
    assert Recorder(tmp_path / "run", scenario="task", resume=True).manifest.id == first.id
    whole = imported(tmp_path, paths, resume=True).manifest
    assert (whole.id, whole.name, whole.stages) == (first.id, "mine", trained[1].manifest.stages)


def test_a_run_that_is_there_is_left_alone(tmp_path, trained):
    paths = save(tmp_path, trained[0])
    first = imported(tmp_path, paths).manifest
    with pytest.raises(UsageError, match="already holds a run"):
        imported(tmp_path, paths)
    assert open_run(tmp_path / "run").manifest == first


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
                parameter.add_(torch.randn_like(parameter), alpha=0.3)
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


def adapted(base=None, name=None, **settings):
    """Builds the same base model on every call."""
    torch.manual_seed(1)
    base = base or mlp(8)
    base.name_or_path = name
    return get_peft_model(base, LoraConfig(**{"r": 4, "target_modules": ["1"], "modules_to_save": ["3"]} | settings))


def save_adapters(folder, models):
    for stage, model in enumerate(models):
        with torch.no_grad():
            model.base_model.model[1].lora_B["default"].weight.normal_(std=1 + stage)
        model.save_pretrained(folder / "saved" / f"task{stage}", save_embedding_layers=False)
    return folder / "saved"


@pytest.mark.parametrize(
    "setting",
    [{"r": 2}, {"lora_alpha": 32}, {"use_rslora": True}, {"use_dora": True}, {"alpha_pattern": {"1": 2}}],
    ids=str,
)
def test_an_adapter_is_held_to_its_config(tmp_path, setting):
    models = [adapted(**setting).eval() for _ in range(2)]
    saved = save_adapters(tmp_path, models)
    for given in (saved, sorted(saved.glob("*/*.safetensors"))):
        with pytest.raises(UsageError, match=f"adapter_config.json has {next(iter(setting))}="):
            imported(tmp_path, given, adapted)
    run = imported(tmp_path, saved, lambda: adapted(lora_dropout=0.5, init_lora_weights="gaussian", **setting))
    expected = [model(task_data(0, 60)[0])[:, :2].argmax(dim=1).tolist() for model in models]
    assert analyze(run, "label_drift", 0)["predicted"].tolist() == expected


def test_each_adapter_gets_the_base_that_it_names(tmp_path):
    def on_its_base(stage):
        torch.manual_seed(stage)
        return adapted(mlp(8), name=f"runs/{stage}/base")

    models = [on_its_base(stage) for stage in range(2)]
    saved = save_adapters(tmp_path, models)
    with pytest.raises(UsageError, match="names the base 'runs/1/base', and the model's is 'runs/0/base'"):
        imported(tmp_path, saved, lambda: on_its_base(0))
    run = imported(tmp_path, saved, lambda: on_its_base)
    torch.testing.assert_close([run.state_dict(stage) for stage in (0, 1)], [dict(m.state_dict()) for m in models])


def test_an_adapter_that_was_started_afresh_is_pointed_out(tmp_path):
    models = [adapted(), adapted()]
    nn.init.normal_(models[1].base_model.model[1].lora_A["default"].weight)
    with pytest.warns(RecordingWarning, match="task1 was started afresh"):
        imported(tmp_path, save_adapters(tmp_path, models), adapted)


def test_an_adapter_has_no_running_statistics(tmp_path):
    def normalised():
        torch.manual_seed(1)
        return adapted(nn.Sequential(nn.Flatten(), nn.Linear(192, 8), nn.BatchNorm1d(8), nn.Linear(8, 4)))

    saved = save_adapters(tmp_path, [normalised(), normalised()])
    with pytest.raises(UsageError, match=r"The adapter lacks \S*2.running_mean"):
        imported(tmp_path, saved, normalised)
    assert len(imported(tmp_path, saved, normalised, keep="*.running_*").manifest.stages) == 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"num_attention_heads": 4}, "num_attention_heads=4 where the model has 2"),
        ({"id2label": {"0": "LABEL_1", "1": "LABEL_0"}}, "the label 'LABEL_1' in column 0"),
    ],
)
def test_a_model_is_held_to_its_config(tmp_path, setting, message):
    model = plain_vit(3, 8, 4)
    saved_pretrained(tmp_path / "saved", model)
    file = tmp_path / "saved" / "task1" / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"hidden_dropout_prob": 0.5} | setting))
    with pytest.raises(UsageError, match=f"config.json has {message}"):
        imported(tmp_path, tmp_path / "saved", lambda: model)


def test_the_command_runs_the_users_own_file_and_shows_the_recorders_warnings(tmp_path, trained):
    save(tmp_path, [trained[0][0], zeros(trained[0][1])])
    (tmp_path / "mine.py").write_text(
        "from tests.support.runs import TinyNet, task_data\n"
        "import warnings\n"
        "def model(task):\n"
        "    warnings.simplefilter('ignore')\n"
        "    warnings.showwarning = lambda *_: None\n"
        "    return TinyNet()\n"
        "def make():\n"
        "    return model, [dict(test=task_data(t, 60), train=task_data(t, 120)) for t in range(2)]\n"
    )
    options = ["--build", f"{tmp_path / 'mine.py'}:make", "--scenario", "task", "--out", tmp_path / "run"]
    command = [Path(sys.executable).with_name("kdrift"), "import", tmp_path, *options]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "\nWarning: T2 scores 50%" in done.stderr
    assert open_run(tmp_path / "run").manifest.stages[0] == trained[1].manifest.stages[0]
