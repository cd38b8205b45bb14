"""Stores state dicts. A tensor that an earlier stage already stored is not stored again."""

import hashlib
import warnings
from collections.abc import Mapping

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from kdrift_core.errors import RecordingWarning, UsageError
from kdrift_core.network.precision import narrowed
from kdrift_core.numerics.shapes import size_in_bytes
from kdrift_core.recording.capture.tape import Place, place_of
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest import Manifest

PACK_BYTES = 64 * 2**20
_STORED_TYPES = frozenset(
    vars(torch).get(name) for name in ("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64")
)
"""The real types that the format has. Any other becomes float32, and a complex one complex64."""


def model_state(model: nn.Module) -> dict[str, Tensor]:
    """The dense tensors of a state dict, as the model holds them."""
    state = {key: v for key, v in model.state_dict(keep_vars=True).items() if isinstance(v, Tensor)}
    if lazy := [key for key, tensor in state.items() if nn.parameter.is_lazy(tensor) or tensor.is_meta]:
        raise UsageError(f"The model's {lazy[0]} has no values yet. Run the model once before recording it.")
    return {key: v for key, v in state.items() if v.layout == torch.strided and not v.is_quantized}


def dump_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """A safetensors file, whatever the tensors' devices, strides and shared memory."""
    return save({key: _storable(tensor) for key, tensor in tensors.items()})


def _storable(tensor: Tensor) -> Tensor:
    """A packed copy on the CPU, of a type that the format has."""
    return torch.empty(tensor.shape, dtype=_stored_type(tensor), device="cpu").copy_(tensor.detach())


def _stored_type(tensor: Tensor) -> torch.dtype:
    return tensor.dtype if tensor.dtype in _STORED_TYPES else narrowed(tensor.dtype)


class WeightWriter:
    """Packs the changed tensors of each stage into new blobs."""

    def __init__(self, folder: RunFolder, manifest: Manifest) -> None:
        self._folder = folder
        self._stored: dict[tuple[str, bytes], str] = {}
        for blob in dict.fromkeys(blob for stage in manifest.stages for blob in stage.weights):
            for key, tensor in load_file(folder.verified_path(blob)).items():
                self._stored[key, _digest(tensor)] = blob

    def write(self, state: Mapping[str, Tensor]) -> tuple[dict[str, list[str]], dict[str, str]]:
        """Store a state dict, and return a stage's `weights` and `ties`."""
        if rounded := [key for key, tensor in state.items() if tensor.dtype == torch.complex128]:
            warnings.warn(
                f"safetensors has no complex128, so these are recorded as complex64: {', '.join(rounded):.200}.",
                RecordingWarning,
                stacklevel=4,
            )
        first: dict[Place, str] = {}
        owners = {key: first.setdefault(place_of(tensor), key) for key, tensor in state.items()}
        names = [(key, _digest(state[key])) for key in first.values()]
        new = [name for name in names if name not in self._stored]
        pack: list[tuple[str, bytes]] = []
        size = 0
        for name in new:
            pack.append(name)
            size += size_in_bytes(state[name[0]])
            if size >= PACK_BYTES or name is new[-1]:
                blob = self._folder.add(dump_tensors({key: state[key] for key, _ in pack}))
                self._stored.update(dict.fromkeys(pack, blob))
                pack, size = [], 0
        weights: dict[str, list[str]] = {}
        for name in names:
            weights.setdefault(self._stored[name], []).append(name[0])
        return weights, {key: owner for key, owner in owners.items() if key != owner}


def _digest(tensor: Tensor) -> bytes:
    stored = _storable(tensor)
    digest = hashlib.sha256(f"{stored.dtype}{tuple(stored.shape)}".encode())
    digest.update(stored.reshape(-1).view(torch.uint8).numpy().data)
    return digest.digest()


def fingerprint(state: Mapping[str, Tensor]) -> str:
    """The same text for equal tensors in the same order, whatever wrappers have done to their keys."""
    return hashlib.sha256(b"".join(_digest(tensor) for tensor in state.values())).hexdigest()
