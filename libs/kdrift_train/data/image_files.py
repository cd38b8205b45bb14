"""Finds and decodes the images in a folder. An image is read whole, or refused."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from kdrift_core.errors import UsageError

_NOTES = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".log", ".db", ".ini", ".cache"}
_NOTE_NAMES = {"readme", "license", "licence"}


def class_folder_names(split: Path) -> list[str]:
    """The folders of one split in the order of their names, numbers by value."""
    entries = _entries(split)
    if loose := [path for path in entries if not path.is_dir()]:
        raise UsageError(f"{loose[0]} is in no class folder. Move it into the folder of its class, or out of {split}.")
    return sorted((path.name for path in entries), key=lambda name: (int(name) if name.isdecimal() else -1, name))


def image_files(folder: Path) -> list[Path]:
    """The files in a folder and its subfolders, but for hidden ones and notes."""
    if folder.is_symlink() and folder.resolve() in [parent.resolve() for parent in folder.parents]:
        raise UsageError(f"{folder} links to a folder that holds it. Delete the link.")
    return [file for path in _entries(folder) for file in (image_files(path) if path.is_dir() else [path])]


def read_image(path: Path, channels: int, side: int) -> np.ndarray:
    """`[height, width]` or `[height, width, 3]`, from 0 to 255. A 16-bit image has fractions."""
    try:
        with Image.open(path) as image:
            if problem := _problem(image, channels, side):
                raise UsageError(f"{path} {problem}")
            upright = ImageOps.exif_transpose(image)
            if _is_16_bit_grey(image):
                grey = np.asarray(upright).astype(np.float32) / 257
                return grey if channels == 1 else np.stack([grey] * 3, axis=-1)
            return np.asarray(upright.convert("L" if channels == 1 else "RGB"))
    except OSError as error:
        raise UsageError(f"{path} cannot be read as an image ({error}). Replace or delete it.") from None


def _problem(image: Image.Image, channels: int, side: int) -> str | None:
    """What converting this image would lose, and the remedy."""
    if image.size != (side, side):
        return f"is {image.width} x {image.height} pixels. Resize it to the benchmark's {side} x {side}."
    if (frames := getattr(image, "n_frames", 1)) > 1:
        return f"has {frames} frames. Save each as a file of its own."
    if _is_16_bit_grey(image):
        return None
    if image.mode in ("I", "F"):
        return "has signed or 32-bit pixels, whose range is not known. Save it with 8 or 16 bits, unsigned."
    # Pillow gives deep colour an 8-bit mode. Only the decoder's arguments tell: a raw mode, or PPM's largest value.
    if re.search(r";16[BLN]|65535", str([tile[3] for tile in getattr(image, "tile", ())])):
        return "has over 8 bits a colour, and only 8 can be read. Save it with 8."
    pixels = np.asarray(image.convert("RGBA"))
    if pixels[..., 3].min() < 255:
        return "is partly transparent. Save it on the background that you mean."
    if channels == 1 and (pixels[..., :3] != pixels[..., :1]).any():
        return "is in colour, and the benchmark is in greyscale. Convert it, or check --benchmark."
    return None


def _is_16_bit_grey(image: Image.Image) -> bool:
    """Pillow opens some of these in its 32-bit mode, though their formats hold no more than 16 bits."""
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))


def _entries(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if path.is_dir() or not _is_note(path))


def _is_note(file: Path) -> bool:
    return file.suffix.lower() in _NOTES or file.name.lower() in _NOTE_NAMES
