"""A perceptual hash: 256 bits that a resized or re-saved copy of a picture mostly keeps."""

import numpy as np
from PIL import Image

MIN_SIDE = 64
BITS = 256

_SIDE, _FREQUENCIES = 32, 17
_LEAST_CONTRAST = 2.0  # Of 255. Below it, the bits are noise.
_COSINES = np.cos(np.pi / _SIDE * np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5)).astype(np.float32)
# The coarsest waves come first, as they change least. The mean brightness is left out.
_ORDER = np.argsort(np.add.outer(np.arange(_FREQUENCIES) ** 2, np.arange(_FREQUENCIES) ** 2).ravel(), kind="stable")[
    1 : BITS + 1
]


def look_of(grey: Image.Image, extent: tuple[float, float], turn: Image.Transpose | None) -> int:
    """The hash of a grey picture, of which `extent` is not padding. 0 if it is all but blank."""
    small = grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, (0, 0, *extent))
    values = np.asarray(small if turn is None else small.transpose(turn), np.float32)
    if values.std() < _LEAST_CONTRAST:
        return 0
    waves = (_COSINES @ values @ _COSINES.T).ravel()[_ORDER]
    return int.from_bytes(np.packbits(waves > np.median(waves), bitorder="little").tobytes(), "little")
