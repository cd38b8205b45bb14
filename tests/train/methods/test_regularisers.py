"""EWC and IMM, against literal versions of their rules."""

import pytest
import torch
from torch.nn.functional import cross_entropy

from kdrift_train.methods.ewc import EWC
from kdrift_train.methods.mean_imm import MeanIMM
from kdrift_train.methods.mode_imm import FISHER_FLOOR, ModeIMM
from kdrift_train.methods.sgd import SGD
from kdrift_train.shared.fisher import fisher
from tests.train.toy_tasks import WIDTHS, Learner, toy_task

pytestmark = pytest.mark.usefixtures("float64")


def literal_fisher(model, data):
    model.eval()
    total = dict.fromkeys(model.shared_parameters(), 0)
    for x, y in zip(data.x, data.y, strict=True):
        loss = cross_entropy(model(x[None], data.task), y[None])
        for key, gradient in zip(
            total, torch.autograd.grad(loss, list(model.shared_parameters().values())), strict=True
        ):
            total[key] = total[key] + gradient**2 / len(data.y)
    return total


def body(learner):
    return {key: value.detach().clone() for key, value in learner.model.shared_parameters().items()}


@pytest.mark.parametrize("network", WIDTHS)
def test_the_fisher_equals_a_one_sample_loop(monkeypatch, network):
    monkeypatch.setattr("kdrift_train.shared.fisher.BATCH_SIZE", 5)
    model, data = Learner(SGD(), network).learn(0).model, toy_task(1, size=12)
    found = fisher(model, data, 100, torch.Generator())
    torch.testing.assert_close(found, literal_fisher(model, data), rtol=1e-9, atol=1e-15)


def test_ewc_descends_the_loss_plus_the_summed_fisher_times_the_distance_from_the_last_solution():
    learner, importance = Learner(EWC(strength=50), settings={"batch_size": 96, "epochs": 3}), []
    for task in range(2):
        importance.append(literal_fisher(learner.learn(task).model, toy_task(task)))
    last, literal, data = body(learner), Learner(SGD()).model, toy_task(2)
    literal.load_state_dict(learner.weights())
    for _ in range(3):
        literal.zero_grad()
        pull = sum(
            (f[key] * (value - last[key]) ** 2).sum()
            for f in importance
            for key, value in literal.shared_parameters().items()
        )
        (cross_entropy(literal(data.x, 2), data.y) + 50 / 2 * pull).backward()
        torch.optim.SGD(literal.parameters(), 0.05).step()
    torch.testing.assert_close(learner.learn(2).weights(), literal.state_dict())


def test_a_stronger_pull_keeps_the_old_logits_closer_and_never_diverges():
    moved = []
    for strength in (0, 1e3, 1e12):
        torch.manual_seed(0)
        learner = Learner(EWC(strength=strength)).learn(0)
        before = learner.logits(0)
        moved.append(float((learner.learn(1).logits(0) - before).norm()))
    assert moved[0] > moved[1] > moved[2]


@pytest.mark.parametrize("kind", [MeanIMM, ModeIMM])
def test_imm_trains_on_from_the_last_solution_and_evaluates_the_merge(kind):
    torch.manual_seed(0)
    plain, solutions, weights = Learner(SGD()), [], []
    for task in range(3):
        solutions.append(body(plain.learn(task)))
        importance = literal_fisher(plain.model, toy_task(task))
        weights.append({key: value + FISHER_FLOOR if kind is ModeIMM else 1 for key, value in importance.items()})
    torch.manual_seed(0)
    learner = Learner(kind(pull=0)).learn(0).learn(1).learn(2)
    merged = {
        key: sum(w[key] * s[key] for w, s in zip(weights, solutions, strict=True)) / sum(w[key] for w in weights)
        for key in solutions[0]
    }
    torch.testing.assert_close(body(learner), merged)
    torch.testing.assert_close(learner.model.heads.state_dict(), plain.model.heads.state_dict())


def test_imms_pull_keeps_a_solution_near_the_last():
    moved = []
    for pull in (0, 5):
        torch.manual_seed(0)
        learner = Learner(MeanIMM(pull=pull)).learn(0)
        before = body(learner)["fc1.weight"]
        moved.append(float((body(learner.learn(1))["fc1.weight"] - before).norm()))
    assert moved[1] < moved[0] / 2
