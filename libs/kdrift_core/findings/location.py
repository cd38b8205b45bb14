"""The sentences of a verdict that say where in the network the task was forgotten."""

import numpy as np

from kdrift_core.results.blame import REPORTED_FRACTION, Blame, fraction_index, restoration_curve
from kdrift_core.run.manifest import Manifest

NAMED_LAYERS = 3
SMALLEST_SHARE = 0.05
"""A smaller share of the rise in loss is not mentioned."""


def locate_forgetting(manifest: Manifest, task: int, blame: Blame) -> tuple[list[str], list[str]]:
    """The layers with the most blame, and sentences on them and on what restoring filters brings back."""
    rise = blame["loss_rise"]
    if not rise > 0:
        return [], ["The loss on the training sample has not risen, so no filter carries blame."]
    shares = _shares_by_layer(blame)
    ranked = sorted(shares, key=lambda layer: -shares[layer])
    layers = [layer for layer in ranked[:NAMED_LAYERS] if shares[layer] >= SMALLEST_SHARE]
    sentences = []
    if layers:
        text = "Blame for the rise in loss: " + ", ".join(f"{_spoken(layer)} ({shares[layer]:.0%})" for layer in layers)
        if sum(shares[layer] for layer in layers) > 1.05:
            text += "; other changes offset some of it"
        sentences.append(f"{text}.")
    if blame["new_classes"] >= SMALLEST_SHARE * rise:
        share = blame["new_classes"] / rise
        sentences.append(f"Admitting the {admitted(manifest)} accounts for {share:.0%} of the rise.")
    return layers, [*sentences, *_effect_of_restoring(manifest, task, blame)]


def admitted(manifest: Manifest) -> str:
    """What `new_classes` stands for. In the task scenario a task's classes never change, but its units may."""
    return "new units and masks" if manifest.scenario == "task" else "new classes"


def _shares_by_layer(blame: Blame) -> dict[str, float]:
    """Each module's share of the rise in loss, from its filters and from its other weights."""
    rise = blame["loss_rise"]
    shares = dict(zip(blame["layers"], blame["layer_blame"] / rise, strict=True))
    for key, share in zip(blame["other_names"], blame["other_blame"] / rise, strict=True):
        module = key.rpartition(".")[0] or key
        shares[module] = shares.get(module, 0) + share
    return shares


def _spoken(layer: str) -> str:
    """The layers of an `nn.Sequential` are named by bare numbers."""
    return f"layer {layer}" if layer[0].isdigit() else layer


def _effect_of_restoring(manifest: Manifest, task: int, blame: Blame) -> list[str]:
    """One sentence, or none if the search has chosen no filter."""
    reported = fraction_index(blame, REPORTED_FRACTION)
    count = blame["reranked"][reported].sum()
    if not count:
        return []
    curve = restoration_curve(blame, "reranked")
    before = curve[fraction_index(blame, 0)]
    after = curve[reported]
    text = f"Restoring {count} of {np.isfinite(blame['blame']).sum():,} filters"
    if after[task] <= before[task]:
        return [f"{text} brings nothing back."]
    text += (
        f" moves {manifest.tasks[task].name} from {before[task]:.1%} to {after[task]:.1%} "
        f"on {len(blame['test_sample'])} test samples"
    )
    changes = np.nan_to_num(after - before)
    most_harmed = changes.argmin()
    if changes[most_harmed] < 0:
        text += f", and costs {manifest.tasks[most_harmed].name} {-100 * changes[most_harmed]:.1f} points"
    return [f"{text}."]
