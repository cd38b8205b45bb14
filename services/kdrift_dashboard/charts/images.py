"""Pictures and attribution maps as data URLs."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps

CLIP_PERCENTILE = 99
"""A map is clipped at this percentile, so that a few extreme pixels do not make all others dark."""
MAP_SIDE = 96
"""The length in pixels of a map's longer side."""
BLUR = 1 / 32
"""The standard deviation of the Gaussian blur, as a share of `MAP_SIDE`."""
MAP_ENCODING: dict[str, Any] = {"format": "jpeg", "quality": 85}
"""Maps are smooth, so JPEG does them little harm. It takes a fifth of the bytes of PNG."""

_GREY_RAMP = Image.frombytes("L", (256, 1), bytes(range(256)))
HEAT_PALETTE = ImageOps.colorize(_GREY_RAMP, black="#1b0c41", mid="#e8562a", white="#fcf6a4").tobytes()
"""The colours of a map. Both themes use them, since the map's background is the picture and not the page."""
DIMMED = [round(0.6 * level) for level in range(256)]
"""A look-up table that darkens the picture under a map."""
OPACITY = [round(0.9 * level) for level in range(256)]
"""A look-up table from a map's strength to its opacity."""


def picture_url(picture: np.ndarray) -> str:
    """Encode `picture[height, width, channel]` without loss."""
    return _data_url(_to_image(picture), format="png", compress_level=1)


def map_url(attribution: np.ndarray, picture: np.ndarray | None) -> str:
    """Draw `attribution[height, width]` as a heat map, over a dimmed grey copy of the picture if there is one."""
    strength = _smoothed_strength(attribution)
    indexed = strength.copy()
    indexed.putpalette(HEAT_PALETTE)
    heat = indexed.convert("RGB")
    if picture is None:
        return _data_url(heat, **MAP_ENCODING)
    background = _to_image(picture).convert("L").point(DIMMED).resize(strength.size, Image.Resampling.NEAREST)
    return _data_url(Image.composite(heat, background.convert("RGB"), strength.point(OPACITY)), **MAP_ENCODING)


def _smoothed_strength(attribution: np.ndarray) -> Image.Image:
    """Clip, resize and blur a map, then scale it so that its peak is 255."""
    values = np.nan_to_num(attribution.astype(float), posinf=0)
    limit = np.percentile(values, CLIP_PERCENTILE) or values.max() or 1
    clipped = Image.fromarray((255 * np.clip(values / limit, 0, 1)).astype(np.uint8))
    zoom = MAP_SIDE / max(clipped.size)
    size = max(1, round(clipped.width * zoom)), max(1, round(clipped.height * zoom))
    blurred = clipped.resize(size, Image.Resampling.BOX).filter(ImageFilter.GaussianBlur(BLUR * MAP_SIDE))
    smooth = np.asarray(blurred, float)
    return Image.fromarray((255 * smooth / max(smooth.max(), 1)).astype(np.uint8))


def _to_image(picture: np.ndarray) -> Image.Image:
    is_grey = picture.shape[-1] == 1
    return Image.fromarray(picture[..., 0] if is_grey else picture)


def _data_url(image: Image.Image, format: str, **options: int) -> str:
    buffer = BytesIO()
    image.save(buffer, format, **options)
    return f"data:image/{format};base64,{b64encode(buffer.getvalue()).decode()}"
