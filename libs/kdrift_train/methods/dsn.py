"""DSN: Gao, Shan, Zhang and Zhou, "Enhancing Knowledge Transfer for Task Incremental Learning with Data-free
Subnetwork", NeurIPS 2023."""

from functools import partial

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import linear

from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.numerics.similarity import class_similarity, mask_similarity
from kdrift_train.loop import new_optimiser
from kdrift_train.method import Batch, Tensors
from kdrift_train.shared.gating import SHARPEST, GateLearning
from kdrift_train.shared.impressions import craft, mismatch, soft_labels
from kdrift_train.structures.gated import Gated

HELD_OUT = 0.2
WITNESSES = 256
"""How many of the new task's inputs measure how far the old task's function has moved."""
_CLOSED = -0.01
"""The embedding of an offered gate at the start."""


class DSN(GateLearning):
    """Learns a task as HAT does. Then it offers the task's units to the most similar old one, with no old data."""

    transfer: bool = True
    impression_count: int = Field(default=1000, ge=5)
    impression_steps: PositiveInt = 1500
    impression_rate: PositiveFloat = 0.01
    transfer_steps: PositiveInt = 50
    transfer_rate: PositiveFloat = 1e-5
    gate_steps: PositiveInt = 40
    """How many steps the gate with the steepest slope takes to open."""
    max_shift: float = Field(default=0.01, gt=0, le=1)
    """The share of its probability that the old task may move between classes, on the new task's inputs."""

    def end_task(self, model: Gated, data: Batch) -> None:
        if not (self.transfer and data.task):
            return
        model.eval()
        masks = [model.subnetwork(task) for task in range(data.task + 1)]
        old = int(mask_similarity(masks)[-1, :-1].argmax())
        rows = model.net.heads[old].get_parameter("weight").detach() * masks[old][model.net.links[-1].name]
        labels = soft_labels(class_similarity(rows), self.impression_count, self._generator)
        noise = torch.randn(len(labels), *data.x.shape[1:], generator=self._generator).to(labels)
        x = craft(partial(model, task=old), noise, labels, self.impression_steps, self.impression_rate)
        self._kept = {"old": torch.tensor(old), "x": x, "labels": labels}
        self._offer(model, old, data, x, labels)

    def impressions(self) -> dict[int, tuple[Tensor, Tensor]]:
        return {int(self._kept["old"]): (self._kept["x"], self._kept["labels"])} if self._kept else {}

    def _offer(self, model: Gated, old: int, new: Batch, x: Tensor, labels: Tensor) -> None:
        """Tune the old task's gates and head on impressions, and keep the change if the held-out ones agree.

        It starts from exactly the old function: offered units of the last layer are open with zero weights in the
        head, and those of earlier layers are closed. Both tasks' units are frozen already, so nothing else can move.

        Impressions lie far from real inputs: a gate that helps on them may change a third of the real predictions.
        So the tuning is taken back until it is within `max_shift` on the only real inputs at hand, the new task's.
        """
        own, head, last = model.subnetwork(old), model.net.heads[old], model.net.links[-1].name
        offered = {name: gates * (1 - own[name]) for name, gates in model.subnetwork(new.task).items()}
        embeddings = {name: torch.full_like(own[name], _CLOSED).requires_grad_() for name in own if name != last}
        weight = (head.get_parameter("weight").detach() * own[last]).requires_grad_()
        bias = head.get_parameter("bias").detach().clone().requires_grad_()
        tuned = [weight, bias, *embeddings.values()]

        def gates(sharpness: float = SHARPEST) -> Tensors:
            found = {last: own[last] + offered[last]}
            for name, embedding in embeddings.items():
                # Always 0 or 1, so that what is tuned is what is kept. Only the gradient sees the sigmoid.
                soft = torch.sigmoid(sharpness * embedding)
                found[name] = own[name] + offered[name] * ((embedding > 0) + (soft - soft.detach()))
            return found

        def logits(inputs: Tensor, sharpness: float = SHARPEST) -> Tensor:
            return linear(model.net.features(inputs, gates(sharpness)), weight, bias)

        order = torch.randperm(len(x), generator=self._generator).to(x.device)
        held, fitted = order.tensor_split([round(HELD_OUT * len(x))])
        optimiser, records = new_optimiser("adam", [weight, bias], self.transfer_rate), list[tuple[Tensor, ...]]()
        for step in range(1, self.transfer_steps + 1):
            loss = mismatch(logits(x[fitted], SHARPEST * step / self.transfer_steps), labels[fitted])
            # A gate opens with a jump, which may do harm. So only a state that beats all before it counts.
            if not records or loss < records[-1][0]:
                records.append(tuple(tensor.detach().clone() for tensor in (loss, *tuned)))
            weight.grad, bias.grad, *slopes = torch.autograd.grad(loss, tuned)
            optimiser.step()
            # Not Adam, which would open every gate of the right sign at once.
            for embedding, slope in zip(embeddings.values(), slopes, strict=True):
                embedding.detach().add_(slope / slope.abs().max().clamp(min=1e-30), alpha=_CLOSED / self.gate_steps)

        with torch.no_grad():
            witnesses = new.x[balanced_sample(new.y.cpu().numpy(), WITNESSES)]
            before = model(witnesses, old)
            for _, *state in reversed(records):
                for tensor, value in zip(tuned, state, strict=True):
                    tensor.copy_(value)
                if _shift(before, logits(witnesses)) <= self.max_shift:
                    break
            if _agree(model(x[held], old), logits(x[held]), labels[held]):
                for name, values in gates().items():
                    own[name].copy_(values)
                head.load_state_dict({"weight": weight, "bias": bias})


def _shift(before: Tensor, after: Tensor) -> Tensor:
    """The mean total variation between two sets of predictions. The true class's probability falls by no more."""
    return (before.softmax(dim=1) - after.softmax(dim=1)).abs().sum(dim=1).mean() / 2


def _agree(before: Tensor, after: Tensor, labels: Tensor) -> bool:
    """Whether the labels are matched more closely, and their top class no less often."""
    hits = [(logits.argmax(dim=1) == labels.argmax(dim=1)).sum() for logits in (before, after)]
    return bool(mismatch(after, labels) < mismatch(before, labels) and hits[1] >= hits[0])
