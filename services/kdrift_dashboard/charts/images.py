"""Pictures and attribution maps as data URLs."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps

CLIP_PERCENTILE = 99
BLUR = 1 / 32
"""The Gaussian's standard deviation, as a share of the longer side."""
MAP_SIDE = 96
LOSSY: dict[str, Any] = {"format": "jpeg", "quality": 85}
"""For maps, which are smooth anyway. It takes a fifth of the bytes."""
_RAMP = Image.frombytes("L", (256, 1), bytes(range(256)))
HEAT = ImageOps.colorize(_RAMP, black="#1b0c41", mid="#e8562a", white="#fcf6a4").tobytes()
"""A palette. It is the same in both themes, since it lies on the picture."""
DIMMED, COVER = ([round(share * level) for level in range(256)] for share in (0.6, 0.9))


def picture_url(picture: np.ndarray) -> str:
    """`picture[height, width, channel]` as it is."""
    return _url(_image(picture), format="png", compress_level=1)


def map_url(attribution: np.ndarray, picture: np.ndarray | None) -> str:
    """`attribution[height, width]`, clipped, smoothed and scaled to its own peak, over the dimmed picture."""
    values = np.nan_to_num(attribution.astype(float), posinf=0)
    limit = np.percentile(values, CLIP_PERCENTILE) or values.max() or 1
    strength = Image.fromarray((255 * np.clip(values / limit, 0, 1)).astype(np.uint8))
    scale = MAP_SIDE / max(strength.size)
    size = max(1, round(strength.width * scale)), max(1, round(strength.height * scale))
    strength = strength.resize(size, Image.Resampling.BOX).filter(ImageFilter.GaussianBlur(BLUR * MAP_SIDE))
    smooth = np.asarray(strength, float)
    strength = Image.fromarray((255 * smooth / max(smooth.max(), 1)).astype(np.uint8))
    heat = strength.copy()
    heat.putpalette(HEAT)
    if picture is None:
        return _url(heat.convert("RGB"), **LOSSY)
    ground = _image(picture).convert("L").point(DIMMED).resize(size, Image.Resampling.NEAREST)
    return _url(Image.composite(heat.convert("RGB"), ground.convert("RGB"), strength.point(COVER)), **LOSSY)


def _image(picture: np.ndarray) -> Image.Image:
    return Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)


def _url(image: Image.Image, format: str, **options: int) -> str:
    buffer = BytesIO()
    image.save(buffer, format, **options)
    return f"data:image/{format};base64,{b64encode(buffer.getvalue()).decode()}"
