"""Small imitations of what Mammoth, PyCIL and FACIL show to a recipe. Each scores itself without the recorder.

Each framework is a generator that yields the local names of its training function: before the loop,
after each task, and at the end.
"""

from types import SimpleNamespace

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tests.support.runs import fit, task_data

TASKS = 2
FEATURES = 6
TRAIN = [task_data(task, 40, shape=(12,)) for task in range(TASKS)]
TEST = [task_data(task, 50, shape=(12,)) for task in range(TASKS)]


def backbone():
    return nn.Sequential(nn.Linear(12, FEATURES), nn.Tanh())


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@torch.no_grad()
def features_by_class(body, tasks):
    return [body(x[y == label]).numpy() for x, y in TRAIN[:tasks] for label in y.unique()]


def class_means(body, tasks):
    return unit(np.stack([unit(features).mean(axis=0) for features in features_by_class(body, tasks)]))


@torch.no_grad()
def accuracies(score, tasks, given_task=False):
    """Of each task so far, among the classes so far or among its own two."""
    found = []
    for task, (x, y) in enumerate(TEST[:tasks]):
        allowed = np.arange(2 * task, 2 * task + 2) if given_task else np.arange(2 * tasks)
        predicted = allowed[np.asarray(score(x))[:, allowed].argmax(axis=1)]
        found.append((predicted == y.numpy()).mean())
    return np.array(found)


class MammothModel(nn.Module):
    """With `hidden` it keeps its network in an object that is no module, as RanPAC and SLCA do."""

    def __init__(self, hidden):
        super().__init__()
        network = nn.Sequential(backbone(), nn.BatchNorm1d(FEATURES), nn.Linear(FEATURES, 2 * TASKS))
        self.net = SimpleNamespace(network=network) if hidden else nn.ModuleDict({"network": network})

    def forward(self, x):
        return self.net.network(x)


def mammoth(method):
    model = MammothModel(hidden=method == "slca")
    dataset = SimpleNamespace(test_loaders=[], get_class_names=lambda: ["cat", "dog", "ship", "truck"])
    yield {"args": SimpleNamespace(model=method, seed=0), "model": model, "dataset": dataset}
    results, results_mask_classes = [], []
    for task, (x, y) in enumerate(TRAIN):
        fit(model.net.network, x, y, steps=15)
        dataset.test_loaders.append(DataLoader(TensorDataset(*TEST[task]), 16))
        model.net.network.eval()
        results.append(100 * accuracies(model, task + 1))
        results_mask_classes.append(100 * accuracies(model, task + 1, given_task=True))
        model.net.network.train()
        # The third part of a training sample is its input without augmentation.
        yield {"train_loader": DataLoader(TensorDataset(x, y, x), 16, shuffle=True)}
    yield {"results": results, "results_mask_classes": results_mask_classes}


class PycilNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.convnet = backbone()
        self.fc = None

    def extract_vector(self, x):
        return self.convnet(x)

    def forward(self, x):
        features = self.convnet(x)
        return {"features": features, "logits": self.fc(features)}


class PycilLearner:
    """`method` is "cnn", "nme", "pass" or "fecam"."""

    def __init__(self, method):
        self.method = method
        self.stride = 4 if method == "pass" else 1
        self._network = PycilNetwork()

    def learn(self, task):
        self._known_classes = 2 * task
        self._total_classes = 2 * task + 2
        self._network.fc = nn.Linear(FEATURES, self._total_classes * self.stride)
        x, y = TRAIN[task]
        fit(self._network, x, y * self.stride, steps=15, forward=lambda x: self._network(x)["logits"])
        self._class_means = class_means(self._network.convnet, task + 1).astype(np.float64)
        if self.method == "fecam":
            groups = features_by_class(self._network.convnet, task + 1)
            self._network.fc.weight.data = torch.tensor(np.stack([group.mean(axis=0) for group in groups]))
            self.cov_mats = [torch.tensor(np.corrcoef(group.T)).float() for group in groups]

    @torch.no_grad()
    def scores(self, x):
        if self.method in ("cnn", "pass"):
            return self._network(x)["logits"].numpy()[:, :: self.stride]
        vectors = unit(self._network.extract_vector(x).numpy())
        if self.method == "nme":
            return -cdist(vectors, self._class_means)
        classes = zip(unit(self._network.fc.weight.numpy()), self.cov_mats, strict=True)
        return -np.hstack([cdist(vectors, [mean], "mahalanobis", VI=np.linalg.inv(cov)) for mean, cov in classes])

    def _eval_cnn(self, loader):
        ((_, x, y),) = loader
        return np.argsort(-self.scores(x), axis=1), y.numpy()


def pycil_dataset(indices, source, mode):
    parts = TRAIN if source == "train" else TEST
    rows = [(x, int(y)) for part in parts for x, y in zip(*part, strict=True) if int(y) in indices]
    return [(index, x, y) for index, (x, y) in enumerate(rows)]


def pycil(method):
    model = PycilLearner(method)
    data_manager = SimpleNamespace(get_dataset=pycil_dataset, _class_order=[3, 0, 2, 1])
    yield {"args": {"model_name": method, "seed": 0}, "model": model, "data_manager": data_manager}
    results = []
    for task in range(TASKS):
        model.learn(task)
        results.append(100 * accuracies(model.scores, task + 1))
        yield {}
    yield {"results": results, "nme_accy" if method == "nme" else "cnn_accy": {"top1": results[-1].mean()}}


class FacilNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = backbone()
        self.heads = nn.ModuleList()

    def forward(self, x, return_features=False):
        features = self.model(x)
        outputs = [head(features) for head in self.heads]
        return (outputs, features) if return_features else outputs


def facil(method):
    net = FacilNetwork()
    appr = SimpleNamespace(bias_forward=lambda outputs: [output - task for task, output in enumerate(outputs)])
    score = {
        "finetuning": lambda x: np.hstack(net(x)),
        "bic": lambda x: np.hstack(appr.bias_forward(net(x))),
        "icarl": lambda x: -cdist(unit(net.model(x).numpy()), np.stack(appr.exemplar_means)),
    }[method]
    yield {
        "args": SimpleNamespace(approach=method, seed=0),
        "net": net,
        "appr": appr,
        "trn_loader": [DataLoader(TensorDataset(*part), 16, shuffle=True) for part in TRAIN],
        "tst_loader": [DataLoader(TensorDataset(*part), 16) for part in TEST],
    }
    acc_tag, acc_taw = [], []
    for task in range(TASKS):
        net.heads.append(nn.Linear(FEATURES, 2))
        fit(net, *TRAIN[task], steps=15, forward=lambda x: torch.cat(net(x), dim=1))
        appr.exemplar_means = list(torch.tensor(class_means(net.model, task + 1)))
        acc_tag.append(accuracies(score, task + 1))
        acc_taw.append(accuracies(score, task + 1, given_task=True))
        yield {"t": task}
    yield {"acc_tag": acc_tag, "acc_taw": acc_taw}
