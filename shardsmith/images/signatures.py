"""A picture's signature: its lowest frequencies, which a resized or re-saved copy keeps.

The distance between two signatures is about 1.3 for unrelated photographs, and near 0 for copies. An output's memory
stores signatures, so they must stay the same from release to release. `test_signature_is_pinned` holds them to that.
"""

import functools

import numpy as np
import pyarrow as pa

MIN_SIDE = 16
FREQUENCIES = 13
SIZE = FREQUENCIES**2  # In bytes.

_LEAST_CONTRAST = 0.3  # Of 255. Below it, a signature would be noise.
_SIGNS = np.resize(np.array([1, -1], np.float32), FREQUENCIES)
# A photograph's amplitudes fall with the frequency. These weights even them out, and leave out the mean brightness.
_WEIGHTS = np.hypot(*np.indices((FREQUENCIES, FREQUENCIES))).astype(np.float32)


def signature_of(grey: np.ndarray, extent: tuple[float, float], orientation: int) -> bytes:
    """The signature of a grey picture as it is displayed, or nothing if it is flat. Beyond `extent` lies padding."""
    waves = _cosines(grey.shape[0], extent[1]) @ grey.astype(np.float32) @ _cosines(grey.shape[1], extent[0]).T
    waves[0, 0] = 0
    if 4 * np.vdot(waves, waves) < _LEAST_CONTRAST**2:
        return b""
    weighted = _oriented(waves, orientation) * _WEIGHTS
    # The curve keeps a few strong edges, such as those of a border, from drowning all else.
    return bytes(np.rint(127 * np.tanh(weighted * (SIZE / 2 / np.abs(weighted).sum()))).astype(np.int8))


def array_of(column: pa.ChunkedArray) -> np.ndarray:
    """A column of signatures as a NumPy array, with one signature in each row."""
    whole = column.cast(pa.binary(SIZE)).combine_chunks()
    return np.frombuffer(whole.buffers()[1] or b"", np.int8, len(whole) * SIZE, whole.offset * SIZE).reshape(-1, SIZE)


def unit_vectors(signatures: np.ndarray) -> np.ndarray:
    vectors = signatures.astype(np.float32)
    return np.asarray(vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None])


def distances(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distance from each unit vector of `ones` to each of `others`, in the rotation or mirror that fits best."""
    squares = ones.reshape(-1, FREQUENCIES, FREQUENCIES)
    turned = np.stack([_oriented(squares, orientation) for orientation in range(1, 9)]).reshape(-1, SIZE)
    cosines = (turned @ others.T).reshape(8, len(ones), len(others)).max(axis=0)
    return np.asarray(np.sqrt(np.maximum(2 - 2 * cosines, 0)))


def _oriented(waves: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation. A mirror flips the sign of the odd frequencies, and a transposition swaps them."""
    waves = waves * _SIGNS if orientation in (2, 3, 7, 8) else waves
    waves = waves * _SIGNS[:, None] if orientation in (3, 4, 6, 7) else waves
    return waves.swapaxes(-1, -2) if orientation > 4 else waves


@functools.lru_cache(maxsize=1024)
def _cosines(pixels: int, extent: float) -> np.ndarray:
    """The weight of each pixel along one side, for each frequency. With these, no picture has to be resized."""
    edges = np.minimum(np.arange(pixels + 1) / extent, 1)
    frequencies = np.arange(FREQUENCIES)[:, None]
    return np.diff(edges * np.sinc(frequencies * edges)).astype(np.float32)
