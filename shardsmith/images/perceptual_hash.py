"""A perceptual hash: 256 bits that a resized or re-saved copy of a picture mostly keeps."""

import functools

import numpy as np

MIN_SIDE = 64
BITS = 256

_FREQUENCIES = 17
_LEAST_CONTRAST = 2.0  # Of 255. Below it, the bits are noise.
_SIGNS = np.resize(np.array([1, -1], np.float32), _FREQUENCIES)
# The lowest frequencies come first, as they change least. The mean brightness is left out.
_ORDER = np.argsort(np.add.outer(np.arange(_FREQUENCIES) ** 2, np.arange(_FREQUENCIES) ** 2).ravel(), kind="stable")[
    1 : BITS + 1
]


def hash_of(grey: np.ndarray, extent: tuple[float, float], orientation: int) -> bytes:
    """The hash of a grey picture as it is displayed, or nothing if it is blank. Beyond `extent` lies padding."""
    waves = _cosines(grey.shape[0], extent[1]) @ grey.astype(np.float32) @ _cosines(grey.shape[1], extent[0]).T
    if orientation > 1:
        # Mirroring a picture flips the sign of its odd frequencies, and transposing it transposes them.
        waves = waves * _SIGNS if orientation in (2, 3, 7, 8) else waves
        waves = waves * _SIGNS[:, None] if orientation in (3, 4, 6, 7) else waves
        waves = waves.T if orientation > 4 else waves
    chosen = waves.ravel()[_ORDER]
    if 4 * (chosen @ chosen) < _LEAST_CONTRAST**2:
        return b""
    middle = np.partition(chosen, BITS // 2)[BITS // 2]
    return np.packbits(chosen >= middle, bitorder="little").tobytes()


@functools.lru_cache(maxsize=1024)
def _cosines(pixels: int, extent: float) -> np.ndarray:
    """The weight of each pixel along one side, for each frequency. With these, no picture has to be resized."""
    edges = np.minimum(np.arange(pixels + 1) / extent, 1)
    frequencies = np.arange(_FREQUENCIES)[:, None]
    return np.diff(edges * np.sinc(frequencies * edges)).astype(np.float32)
