"""What an interrupted training goes on from: one safetensors file, replaced after each task."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from kdrift_core.base.files import write_atomically
from kdrift_core.errors import UsageError
from kdrift_train.method import Method, Model, Tensors

FILE = "training.safetensors"


def save_checkpoint(
    path: Path, config: dict[str, Any], tasks: int, model: Model, method: Method[Model], order: torch.Generator
) -> None:
    """Store all that the training after the first `tasks` tasks depends on."""
    random = {"order": order.get_state(), "cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        random["cuda"] = torch.cuda.get_rng_state()
    parts = {"model": model.state_dict(), "method": method.state(), "random": random}
    flat = {f"{part}/{key}": value.cpu().contiguous() for part in parts for key, value in parts[part].items()}
    write_atomically(path, save(flat, {"config": json.dumps(config), "tasks": str(tasks)}))


def load_checkpoint(
    path: Path,
    config: dict[str, Any],
    model: Model,
    method: Method[Model],
    order: torch.Generator,
    device: torch.device,
) -> int:
    """Put a new model, method and generator where a checkpoint left them, and say how many tasks they have learned."""
    parts: dict[str, Tensors] = {"model": {}, "method": {}, "random": {}}
    try:
        with safe_open(path, "pt") as file:
            stored, tasks = json.loads(file.metadata()["config"]), int(file.metadata()["tasks"])
            for name in file.keys():  # noqa: SIM118
                part, _, key = name.partition("/")
                parts[part][key] = file.get_tensor(name).to("cpu" if part == "random" else device, copy=True)
    except SafetensorError as error:
        raise UsageError(f"{path} is damaged ({error}). Delete {path.parent}, and train again.") from None
    if differing := [key for key in config if stored.get(key) != config[key]]:
        key = differing[0]
        raise UsageError(
            f"{path.parent} holds an unfinished training whose {key} is {stored.get(key)!r}, not {config[key]!r}. "
            "Repeat its command to resume it, or choose another folder."
        )
    for task in range(tasks):
        method.add_task(model, task)
    # Not `load_state_dict`: the layers may have grown.
    for key, tensor in model.to(device).state_dict(keep_vars=True).items():
        tensor.data = parts["model"][key]
    method.restore(parts["method"])
    order.set_state(parts["random"]["order"])
    torch.set_rng_state(parts["random"]["cpu"])
    if device.type == "cuda" and "cuda" in parts["random"]:
        torch.cuda.set_rng_state(parts["random"]["cuda"])
    return tasks
