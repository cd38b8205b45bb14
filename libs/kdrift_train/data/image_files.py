"""Finds and decodes the images in a folder. An image that cannot be converted without loss is refused."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from kdrift_core.errors import UsageError

# Files with these suffixes or names are notes that lie beside the images, and are skipped.
_NOTE_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".log", ".db", ".ini", ".cache"}
_NOTE_NAMES = {"readme", "license", "licence"}
_16_TO_8_BITS = 65535 // 255


def class_folder_names(split: Path) -> list[str]:
    """The names of a split's class folders in sorted order. Names that are numbers come last, sorted by value."""
    entries = _entries(split)
    if loose := [path for path in entries if not path.is_dir()]:
        raise UsageError(f"{loose[0]} is in no class folder. Move it into the folder of its class, or out of {split}.")
    return sorted((path.name for path in entries), key=lambda name: (int(name) if name.isdecimal() else -1, name))


def image_files(folder: Path) -> list[Path]:
    """The files in a folder and its subfolders, except hidden files and notes."""
    if folder.is_symlink() and folder.resolve() in [parent.resolve() for parent in folder.parents]:
        raise UsageError(f"{folder} links to a folder that holds it. Delete the link.")
    files = []
    for path in _entries(folder):
        files += image_files(path) if path.is_dir() else [path]
    return files


def read_image(path: Path, channels: int, side: int) -> np.ndarray:
    """An image's pixels, from 0 to 255, as `[height, width]` or `[height, width, 3]`.

    A 16-bit image is scaled to that range as floats, so that it keeps its precision.
    """
    try:
        with Image.open(path) as image:
            if problem := _problem(image, channels, side):
                raise UsageError(f"{path} {problem}")
            upright = ImageOps.exif_transpose(image)
            if _is_16_bit_grey(image):
                grey = np.asarray(upright).astype(np.float32) / _16_TO_8_BITS
                return grey if channels == 1 else np.stack([grey] * 3, axis=-1)
            return np.asarray(upright.convert("L" if channels == 1 else "RGB"))
    except OSError as error:
        raise UsageError(f"{path} cannot be read as an image ({error}). Replace or delete it.") from None


def _problem(image: Image.Image, channels: int, side: int) -> str | None:
    """Why the image cannot be converted without loss, and the remedy. None if it can be."""
    if image.size != (side, side):
        return f"is {image.width} x {image.height} pixels. Resize it to the benchmark's {side} x {side}."
    frames = getattr(image, "n_frames", 1)
    if frames > 1:
        return f"has {frames} frames. Save each as a file of its own."
    if _is_16_bit_grey(image):
        return None
    if image.mode in ("I", "F"):
        return "has signed or 32-bit pixels, whose range is not known. Save it with 8 or 16 bits, unsigned."
    # Pillow reports an 8-bit mode for 16-bit colour. The true depth shows only in the decoder's arguments, as a raw
    # mode such as `RGB;16B`, or as the maximum value 65535 of a PPM file.
    decoder_arguments = [arguments for _, _, _, arguments in getattr(image, "tile", ())]
    if re.search(r";16[BLN]|65535", str(decoder_arguments)):
        return "has over 8 bits a colour, and only 8 can be read. Save it with 8."
    pixels = np.asarray(image.convert("RGBA"))
    colours, alpha = pixels[..., :3], pixels[..., 3]
    if alpha.min() < 255:
        return "is partly transparent. Save it on the background that you mean."
    if channels == 1 and (colours != colours[..., :1]).any():
        return "is in colour, and the benchmark is in greyscale. Convert it, or check --benchmark."
    return None


def _is_16_bit_grey(image: Image.Image) -> bool:
    """Whether the image is 16-bit greyscale. Pillow opens such PNG and PPM files in its 32-bit mode, `I`."""
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))


def _entries(folder: Path) -> list[Path]:
    """A folder's subfolders and files in sorted order, without hidden ones and notes."""
    if not folder.is_dir():
        return []
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if path.is_dir() or not _is_note(path))


def _is_note(file: Path) -> bool:
    return file.suffix.lower() in _NOTE_SUFFIXES or file.name.lower() in _NOTE_NAMES
