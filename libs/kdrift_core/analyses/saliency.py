"""Which filters misbehave on each forgotten sample, and which samples are alike in that (Eq. 4 to 6)."""

from functools import partial

import numpy as np
import torch

from kdrift_core.catalog import SaliencyOptions
from kdrift_core.context import Context
from kdrift_core.evaluation.saliency import filter_saliency, require_independent_samples
from kdrift_core.network.inspect.layers import find_layers
from kdrift_core.numerics.embedding import cluster, embed
from kdrift_core.numerics.forgetting import is_forgotten
from kdrift_core.numerics.profiles import Moments, z_scores
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.results import Result
from kdrift_core.results.filters import describe_filters

TOP_FILTERS = 5


def compute(context: Context, options: SaliencyOptions) -> Result:
    """Profile the forgotten samples against the statistics of the whole task, then embed and group them."""
    network, labels = context.network(context.stage), context.test.labels
    require_independent_samples(network)
    own, later = (context.need("predictions", s)["predicted"] for s in (context.own_stage, context.stage))
    forgotten = is_forgotten(labels, own, later)
    sample = np.flatnonzero(forgotten)
    reference = balanced_sample(labels, options.samples if sample.size else 0, options.seed)

    layers = find_layers(network, context.probe())
    used = torch.cat([layer.used for layer in layers]).cpu()
    wanted, moments, kept, done = np.union1d(sample, reference), Moments(), [torch.empty(0, len(used))], 0
    for values in (
        filter_saliency(network, layers, partial(context.batches, wanted), len(wanted)) if sample.size else ()
    ):
        here, done = wanted[done : done + len(values)], done + len(values)
        moments.add(values[torch.from_numpy(np.isin(here, reference))])
        kept.append(values[torch.from_numpy(forgotten[here])].float())
    mean, sd = (torch.where(used & bool(sample.size), part, torch.nan) for part in (moments.mean, moments.sd))
    profile = z_scores(torch.cat(kept), mean, sd).clamp(min=0).float().numpy()

    filled = np.nan_to_num(profile, nan=0, posinf=0)
    embedding, method = embed(filled, options.seed)
    groups = cluster(embedding, options.seed)
    return {
        "sample": sample,
        "label": labels[sample],
        "predicted": later[sample],
        "profile": profile,
        "mean": mean.numpy(),
        "sd": sd.numpy(),
        "statistics_sample": reference,
        "embedding": embedding,
        "embedding_method": method,
        **_describe_clusters(groups, profile, np.stack([labels[sample], later[sample]], axis=1)),
        **describe_filters({layer.name: layer.filters for layer in layers}),
    }


def _describe_clusters(groups: np.ndarray, profile: np.ndarray, mistakes: np.ndarray) -> Result:
    count, top = groups.max(initial=-1) + 1, min(TOP_FILTERS, profile.shape[1])
    filters, usual, share = np.zeros((count, top), np.int64), np.zeros((count, 2), np.int64), np.zeros(count)
    for group in range(count):
        filters[group] = np.argsort(-profile[groups == group].mean(axis=0), kind="stable")[:top]
        pairs, counts = np.unique(mistakes[groups == group], axis=0, return_counts=True)
        usual[group], share[group] = pairs[counts.argmax()], counts.max() / counts.sum()
    return {
        "cluster": groups,
        "cluster_filters": filters,
        "cluster_mistake": usual,
        "cluster_mistake_share": share,
    }
