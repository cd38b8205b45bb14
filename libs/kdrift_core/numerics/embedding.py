"""Lays saliency profiles out in the plane, and groups them. Run as a module, it compiles UMAP's kernels."""

import warnings

import numpy as np
import torch

from kdrift_core.base.extras import missing_extra, needs_extra, release

UMAP_FROM = 10
MAX_CLUSTERS = 8
MIN_SILHOUETTE = 0.5


def embed(profiles: np.ndarray, seed: int) -> tuple[np.ndarray, str]:
    """`[sample, 2]` by cosine distance, and the method: UMAP, or PCA where there are too few samples for it."""
    unit = profiles / np.linalg.norm(profiles, axis=1, keepdims=True).clip(min=1e-30)
    distinct, inverse = np.unique(unit, axis=0, return_inverse=True)
    if len(distinct) < UMAP_FROM:
        points = np.zeros((len(unit), 2), dtype=np.float32)
        if len(distinct) > 1:
            left, sizes, _ = np.linalg.svd(unit - unit.mean(axis=0), full_matrices=False)
            points[:, : len(sizes)] = (left * sizes)[:, :2]
        return points, "pca"
    threads = torch.get_num_threads()
    with needs_extra("analysis"):
        import umap
    if release(umap.__version__) < (0, 5, 4):
        raise missing_extra("analysis", f"a later umap-learn than {umap.__version__}")
    # From 0.6 on, the layout of earlier versions is an option.
    layout = {"compatibility_layout": True} if release(umap.__version__) >= (0, 6) else {}

    # The neighbours come from matrix products here: UMAP's own search compiles anew in each process.
    neighbours = min(15, len(distinct) - 1)
    indices, distances = _nearest(distinct, neighbours)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        reducer = umap.UMAP(
            n_neighbors=neighbours,
            metric="cosine",
            precomputed_knn=(indices, distances),
            force_approximation_algorithm=True,
            random_state=seed,
            n_jobs=1,
            init="pca",
            disconnection_distance=np.inf,
            **layout,
        )
        points = reducer.fit_transform(distinct)
    # UMAP leaves OpenMP, which it shares with PyTorch, set to all cores.
    torch.set_num_threads(threads)
    return points[inverse.ravel()].astype(np.float32), "umap"


def cluster(points: np.ndarray, seed: int) -> np.ndarray:
    """`[sample]`: the k-means grouping with the best silhouette, largest first; one group if none is clear."""
    best, labels = MIN_SILHOUETTE, np.zeros(len(points), dtype=np.int64)
    for count in range(2, min(MAX_CLUSTERS, len(np.unique(points, axis=0)) // UMAP_FROM) + 1):
        from sklearn.cluster import KMeans
        from sklearn.metrics import silhouette_score

        found = KMeans(count, n_init=2, random_state=seed).fit_predict(points)
        score = silhouette_score(points, found, sample_size=min(len(points), 2000), random_state=seed)
        if score > best:
            best, labels = score, found
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def _nearest(unit: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The nearest rows to each row, itself first, and their cosine distances."""
    indices, distances = [], []
    for start in range(0, len(unit), 1024):
        block = (1 - unit[start : start + 1024] @ unit.T).clip(min=0)
        np.fill_diagonal(block[:, start:], -1)
        nearest = np.argsort(block, axis=1, kind="stable")[:, :count]
        indices.append(nearest.astype(np.int32))
        distances.append(np.take_along_axis(block, nearest, axis=1).clip(min=0))
    return np.concatenate(indices), np.concatenate(distances)


if __name__ == "__main__":
    embed(np.random.default_rng(0).random((40, 20), dtype=np.float32), 0)
