"""Runs of any size that pass every check short of running a graph. Their tensors hold one number each."""

import json

import numpy as np
from safetensors.numpy import save

from kdrift_core.run.folder import RunFolder


def graph_reading(keys, module=""):
    nodes = [{"op": "parameter", "args": [key], "module": module} for key in keys]
    return json.dumps({"nodes": [{"op": "input"}, *nodes]}).encode()


def header_blob(header, data=b""):
    header = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(header).to_bytes(8, "little") + header + data


def made_up(path, *, tasks=1, stages_a_task=1, classes=2, keys=2, packs=1, samples=4, scenario="class", changing=False):
    """A folder with the blobs, and the manifest as a dict. Every stage evaluates every task.

    With `changing`, each stage has weights and logits of its own, as in training.
    """
    folder, total = RunFolder(path), tasks * classes
    (folder.path / "blobs").mkdir(parents=True)
    names = [f"encoder.layers.encoder_layer_{key // 12}.self_attention.weight_{key % 12}" for key in range(keys)]
    graph, x = folder.add(graph_reading(names)), folder.add(save({"x": np.zeros((samples, 1), np.uint8)}))
    manifest = {"format": 1, "id": "0" * 16, "name": "run", "scenario": scenario, "batch_size": 8}
    manifest |= {"tasks": [], "stages": []}
    for task in range(tasks):
        own = list(range(task * classes, (task + 1) * classes))
        labels = folder.add(save({"y": np.full(samples, own[0]), "index": np.arange(samples)}))
        split = {"size": samples, "shape": [1], "inputs": [x], "labels": labels}
        described = {"name": f"T{task + 1}", "classes": own, "class_names": [str(label) for label in own]}
        manifest["tasks"].append(described | {"test": split, "train": None})
    for stage in range(tasks * stages_a_task):
        task, ends = stage // stages_a_task, (stage + 1) % stages_a_task == 0
        seen = (task + 1) * classes
        if changing or stage == 0:
            value = np.full(1, stage, np.float32)
            weights = {folder.add(save(dict.fromkeys(names[p::packs], value))): names[p::packs] for p in range(packs)}
        if changing or stage == 0 or (scenario == "class" and stage % stages_a_task == 0):
            widths = [classes if scenario == "task" else seen + classes * (t > task) for t in range(tasks)]
            live = {f"logits.{t}": np.full((1, width), stage, np.float32) for t, width in enumerate(widths)}
            logits = folder.add(save(live | {f"sample.{t}": np.zeros(1, np.int64) for t in range(tasks)}))
        manifest["stages"].append(
            {
                "name": f"M{stage + 1}",
                "ends_task": task if ends else None,
                "classes": list(range(seen if scenario == "class" else 1)),
                "weights": weights,
                "logits": logits,
                "evaluations": {str(t): {"graph": graph, "width": total} for t in range(tasks)},
            }
        )
    return folder, manifest


def write(folder, manifest, **raw):
    """Write the manifest. Each of `raw` is JSON text that takes the place of the string that is its name."""
    data = json.dumps(manifest, separators=(",", ":")).encode()
    for name, text in raw.items():
        data = data.replace(f'"{name}"'.encode(), text)
    folder.manifest_path.write_bytes(data)
    return folder
