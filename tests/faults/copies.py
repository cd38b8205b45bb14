"""Copies of one tiny run that a server takes for new runs, and that must give the original's results."""

import itertools

import torch

from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest import parse_manifest
from tests.support.runs import TinyNet, record_model


class Copies:
    def __init__(self, folder):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            # With so few test samples UMAP is not used. Every new child would take seconds to import it.
            record_model(folder / "original", TinyNet(), tasks=2, test_size=8)
        self.original = RunFolder(folder / "original")
        self._folder = folder
        self._numbers = itertools.count(1)

    def fresh(self):
        """A run that shares no blob and no result with any other."""
        return self.altered(self.original, _padded, self.original.read_manifest().blobs())

    def twin(self, source):
        """A run that shares all blobs but one with `source`, and so some of its results."""
        return self.altered(source, _padded, [source.read_manifest().stages[-1].logits])

    def altered(self, source, change, blobs):
        """A run with a new id, in which these blobs hold `change(their bytes, the copy's number)`."""
        number, manifest = next(self._numbers), source.read_manifest()
        copy = RunFolder(self._folder / str(number))
        text = manifest.model_copy(update={"id": f"{number:016x}"}).model_dump_json(exclude_defaults=True)
        for blob in manifest.blobs():
            data = source.blob_path(blob).read_bytes()
            text = text.replace(blob, copy.add(change(data, number) if blob in blobs else data))
        copy.write_manifest(parse_manifest(text.encode()))
        return copy


def _padded(data, number):
    """The same graph or tensors, with white space after the JSON."""
    if data.startswith(b'{"nodes"'):
        return data + b" " * number
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end] + b" " * 8 * number
    return len(header).to_bytes(8, "little") + header + data[end:]
