"""A researcher's script, which needs only the base install. It records one run for each of the named networks."""

import sys
import warnings
from pathlib import Path

import torch
from torch import nn

from kdrift_core import Recorder
from kdrift_core.errors import RecordingWarning
from tests.support.runs import TinyNet, fit, task_data


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(8, 6)
        self.lstm = nn.LSTM(6, 8, batch_first=True)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.lstm(self.embed(x.flatten(1, 2)))[0].mean(dim=1))


class LowRank(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(192, 16).requires_grad_(False)
        self.lora_A = nn.Linear(192, 2, bias=False)
        self.lora_B = nn.Linear(2, 16, bias=False)
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        x = x.flatten(1)
        return self.head((self.frozen(x) + self.lora_B(self.lora_A(x))).relu())


def attention():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.Sequential(nn.Flatten(2), nn.Linear(64, 8), layer, nn.Flatten(), nn.Linear(24, 4))


def resnet():
    from torchvision.models.resnet import BasicBlock, ResNet

    return ResNet(BasicBlock, [1, 1, 1, 1], num_classes=4)


def vit():
    from torchvision.models import VisionTransformer

    return VisionTransformer(8, 4, 2, 2, 16, 16, num_classes=4)


NETWORKS = {
    "cnn": lambda: TinyNet(4),
    "half": lambda: TinyNet(4),
    "compiled": lambda: torch.compile(TinyNet(4), backend="eager"),
    "lstm": Recurrent,
    "lora": LowRank,
    "attention": attention,
    "resnet": resnet,
    "vit": vit,
}


def tasks():
    return [{"train": task_data(task, 80), "test": task_data(task, 40)} for task in range(2)]


def build():
    """For `kdrift import` of the CNN's checkpoints."""
    return TinyNet(4), tasks()


def record(name):
    """Write the run, the checkpoints, and the logits that the model itself gives on the first task."""
    torch.manual_seed(0)
    model = NETWORKS[name]()
    recorder = Recorder(name, scenario="class")
    checkpoints = Path(f"{name}-checkpoints")
    checkpoints.mkdir()
    logits = []
    for index, task in enumerate(tasks()):
        fit(model, *task["train"], range(2 * index + 2))
        if name == "half":
            model.half()
        recorder.end_task(model, **task)
        torch.save(model.state_dict(), checkpoints / f"task{index}.pt")
        with torch.no_grad():
            logits.append(model.float().eval()(tasks()[0]["test"][0]))
    torch.save(logits, f"{name}-logits.pt")


if __name__ == "__main__":
    warnings.simplefilter("error", RecordingWarning)
    warnings.filterwarnings("ignore", ".*near chance")
    torch.set_float32_matmul_precision("high")
    for name in sys.argv[1:]:
        record(name)
    assert torch.get_float32_matmul_precision() == "high"
    assert torch.backends.cudnn.allow_tf32
