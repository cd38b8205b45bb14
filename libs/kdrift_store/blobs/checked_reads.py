"""Reading manifests and results, with checks that detect a damaged file."""

import hashlib

from safetensors import SafetensorError

from kdrift_core.errors import InvalidRunError
from kdrift_core.results import Result, load_result
from kdrift_core.run.manifest import Manifest, parse_manifest
from kdrift_store.blobs.blob_store import BlobStore


def as_stored(manifest: Manifest) -> tuple[str, bytes]:
    """A manifest's revision and the bytes to store for it. The revision is the SHA-256 of those bytes."""
    data = manifest.model_dump_json(exclude_defaults=True).encode()
    return hashlib.sha256(data).hexdigest(), data


def stored_manifest(manifests: BlobStore, revision: str) -> Manifest:
    """Read a manifest. Raises `InvalidRunError` if its bytes do not have the hash `revision`."""
    data = manifests.get(revision)
    if hashlib.sha256(data).hexdigest() != revision:
        raise InvalidRunError(f"The stored manifest {revision} is corrupt. Upload its run again.")
    return parse_manifest(data)


def stored_result(results: BlobStore, key: str) -> Result:
    """Read a whole result. A damaged result raises `NotFoundError` as a missing one does, so that it is recomputed."""
    data = results.get(key)
    try:
        return load_result(data)
    except (ValueError, KeyError, TypeError, SafetensorError):
        raise results.missing(key) from None
