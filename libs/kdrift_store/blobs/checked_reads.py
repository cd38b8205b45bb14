"""Reading manifests and results, so that a damaged one is noticed."""

import hashlib

from safetensors import SafetensorError

from kdrift_core.errors import InvalidRunError
from kdrift_core.results import Result, load_result
from kdrift_core.run.manifest import Manifest, parse_manifest
from kdrift_store.blobs.blob_store import BlobStore


def as_stored(manifest: Manifest) -> tuple[str, bytes]:
    """A manifest's revision, and the bytes that have this hash."""
    data = manifest.model_dump_json(exclude_defaults=True).encode()
    return hashlib.sha256(data).hexdigest(), data


def stored_manifest(shelf: BlobStore, revision: str) -> Manifest:
    """A manifest whose bytes match their hash."""
    data = shelf.get(revision)
    if hashlib.sha256(data).hexdigest() != revision:
        raise InvalidRunError(f"The stored manifest {revision} is corrupt. Upload its run again.")
    return parse_manifest(data)


def stored_result(shelf: BlobStore, key: str) -> Result:
    """A whole result. One that cannot be read counts as missing, and so is computed again."""
    data = shelf.get(key)
    try:
        return load_result(data)
    except (ValueError, KeyError, TypeError, SafetensorError):
        raise shelf.missing(key) from None
