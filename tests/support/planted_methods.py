"""Faults with a known cause, planted in the kinds of model that continual-learning methods use.

Each fault is a function from the model after its first task to the model at the next stage.
"""

import copy
import itertools
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from kdrift_core import Recorder, open_run
from tests.support.planted import KINDS, data, trained


class Prototypes(nn.Module):
    """The nearest class mean, by distance or by cosine."""

    def __init__(self, plain, seed, cosine):
        super().__init__()
        self.body, self.last, self.cosine = plain.body, plain.last, cosine
        x, y = data(seed, 600)
        features = self.last(self.body(x)).detach()
        means = torch.stack([features[y == label].mean(dim=0) for label in range(4)])
        # The second task's classes are far from all of these.
        far = torch.linalg.svd(features).Vh[-4:] * 5 * means.norm(dim=1).max()
        self.register_buffer("means", torch.cat([means, far]))

    def forward(self, x):
        features = self.last(self.body(x))
        if self.cosine:
            return 8 * functional.normalize(features) @ functional.normalize(self.means).T
        return -(features[:, None] - self.means).square().sum(dim=2)


class Expanded(nn.Module):
    """As in DER: the old backbone is frozen, a new one stands beside it, and the head reads both."""

    def __init__(self, plain, new_columns):
        super().__init__()
        self.body, self.last = plain.body, plain.last
        self.second = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU())
        self.fc = nn.Linear(32, 8)
        self.fc.weight.copy_(torch.cat([plain.fc.weight, new_columns * torch.randn(8, 16)], dim=1))
        self.fc.bias.copy_(plain.fc.bias)

    def forward(self, x):
        return self.fc(torch.cat([self.last(self.body(x)), self.second(x)], dim=1))


class Adapted(nn.Module):
    """A frozen layer with a LoRA pair that makes it compute with `weight`."""

    def __init__(self, base, weight):
        super().__init__()
        rank = base.in_features
        self.base = base
        self.lora_A, self.lora_B = nn.Linear(rank, rank, bias=False), nn.Linear(rank, base.out_features, bias=False)
        self.lora_A.weight.copy_(torch.linalg.qr(torch.randn(rank, rank)).Q)
        self.lora_B.weight.copy_((weight - base.weight) @ self.lora_A.weight.T)

    def forward(self, x):
        return self.base(x) + self.lora_B(self.lora_A(x))


class Prompted(nn.Module):
    """A frozen transformer with a prompt token beside its patches."""

    def __init__(self, tokens, size):
        super().__init__()
        self.tokens = tokens
        self.prompt = nn.Parameter(size * torch.randn(1, 1, 8))

    def forward(self, x):
        patches = self.tokens.patch(x).flatten(2).mT
        return self.tokens.block(torch.cat([self.prompt.expand(len(x), 1, 8), patches], dim=1)).mean(dim=1)


def unchanged(model):
    return model


def shift_statistics(model):
    for norm in (m for m in model.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)):
        norm.running_mean += 2 * norm.running_var.sqrt() * torch.randn_like(norm.running_mean)
    return model


def rotate_features(model):
    rotation = torch.linalg.qr(torch.randn(16, 16)).Q
    model.last.weight.copy_(rotation @ model.last.weight)
    model.last.bias.copy_(rotation @ model.last.bias)
    return model


def destroy_features(model):
    next(m for m in model.body.modules() if isinstance(m, nn.Conv2d | nn.Linear)).weight.zero_()
    return model


def swap_rows(model):
    rows = model.means if isinstance(model, Prototypes) else model.fc.weight
    rows[:4] = rows[:4].roll(1, 0)
    return model


def inflate_new_logits(model):
    model.fc.bias[4:] += 30
    return model


def adapt(model, weight):
    model.last = Adapted(model.last, weight)
    return model


def prompt(model, size):
    model.body = Prompted(model.body, size)
    return model


def rotated(weight):
    return torch.linalg.qr(torch.randn(16, 16)).Q @ weight


FAULTS = {
    "plain": {
        "nothing changed": ("none", unchanged),
        "statistics shifted": ("statistics", shift_statistics),
        "head rows swapped": ("head", swap_rows),
        "head rows swapped, and wrapped": ("head", lambda model: nn.Sequential(swap_rows(model))),
        "features rotated": ("misalignment", rotate_features),
        "features destroyed": ("features", destroy_features),
        "new logits inflated": ("task_confusion", inflate_new_logits),
    },
    "prototype": {
        "nothing changed": ("none", unchanged),
        "statistics shifted": ("statistics", shift_statistics),
        "prototypes swapped": ("head", swap_rows),
        "features rotated": ("stale_prototypes", rotate_features),
        "features destroyed": ("features", destroy_features),
    },
    "expanding": {
        "new backbone ignored": ("none", lambda model: Expanded(model, 0)),
        "old rows read the new backbone": ("head", lambda model: old_rows_only(Expanded(model, 30))),
        "new logits inflated": ("task_confusion", lambda model: inflate_new_logits(Expanded(model, 0))),
    },
    "adapter": {
        "adapter at zero": ("none", lambda model: adapt(model, model.last.weight)),
        "adapter rotates the features": ("misalignment", lambda model: adapt(model, rotated(model.last.weight))),
        "adapter cancels the features": ("features", lambda model: adapt(model, 0 * model.last.weight)),
        "head rows swapped": ("head", lambda model: swap_rows(adapt(model, model.last.weight))),
    },
    "prompt": {
        "prompt shifts the features": ("misalignment", lambda model: prompt(model, 100)),
        "head rows swapped": ("head", lambda model: swap_rows(prompt(model, 0.01))),
        "new logits inflated": ("task_confusion", lambda model: inflate_new_logits(prompt(model, 0.01))),
    },
}


def old_rows_only(model):
    model.fc.weight[4:, 16:] = 0
    return model


class Case(NamedTuple):
    method: str
    fault: str
    network: str
    scenario: str
    seed: int

    @property
    def cause(self):
        return FAULTS[self.method][self.fault][0]

    @property
    def exists(self):
        if self.fault == "new logits inflated" and self.scenario != "class":
            return False
        has_tokens = self.network == "vit"
        return has_tokens if self.method == "prompt" else not (has_tokens and self.fault == "statistics shifted")

    @torch.no_grad()
    def record(self, path):
        """A run of two stages. The second task is noise, which no fault is meant to help."""
        with torch.enable_grad():
            model = copy.deepcopy(trained(self.network, self.seed))
        torch.manual_seed(self.seed)
        if self.method == "prototype":
            model = Prototypes(model, self.seed, cosine=self.seed % 2)
        classes = {"classes": range(4)} if self.scenario == "domain" else {}
        recorder = Recorder(path, scenario=self.scenario)
        recorder.end_task(model, test=data(self.seed, 300), train=data(self.seed, 600), **classes)
        later = FAULTS[self.method][self.fault][1](model)
        labels = torch.arange(8) % 4 + (0 if self.scenario == "domain" else 4)
        recorder.end_task(later, test=(torch.randn(8, 1, 8, 8), labels), train=None, **classes)
        return open_run(path)


def cases(seeds):
    faults = [(method, fault) for method in FAULTS for fault in FAULTS[method]]
    grid = itertools.product(faults, KINDS, ("task", "class", "domain"), seeds)
    return [case for fault, *rest in grid if (case := Case(*fault, *rest)).exists]
