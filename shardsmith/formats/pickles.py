"""Reads pickles of plain values and numpy arrays, and runs no code from them.

Not even numpy's constructors are called: given an object type and a buffer, they would follow any pointer in it.
Inert stand-ins take their arguments instead, and arrays are made afterwards, of plain numbers only.
"""

import io
import pickle
import re
from typing import Any

import numpy as np


class UnreadablePickleError(Exception):
    """The file is damaged, or holds more than data."""


def load(content: bytes) -> dict[str, Any]:
    """A pickled dictionary. Its keys are text, and its arrays are numpy arrays or, if they hold objects, lists."""
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        if not isinstance(loaded, dict):
            raise UnreadablePickleError("it does not hold a dictionary")
        return {_text(key): _plain(value) for key, value in loaded.items()}
    except UnreadablePickleError:
        raise
    except Exception as error:  # Unpickling bad bytes can raise nearly anything, and nothing here does I/O.
        raise UnreadablePickleError("it is cut short, or not a pickle") from error


class _Dtype:
    def __init__(self, code: object, *_: object) -> None:
        self.code, self.order = _text(code), "|"

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.order = _text(state[1])

    def numbers(self, buffer: bytes) -> np.ndarray:
        if not re.fullmatch(r"[biufSU]\d{1,3}", self.code):
            raise UnreadablePickleError("it holds an array of neither numbers nor text")
        return np.frombuffer(buffer, np.dtype(self.order + self.code))


class _Array:
    """Stands in for `_reconstruct` and `ndarray`, whose content arrives as state."""

    def __init__(self, *_: object) -> None:
        self.state: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state[-4:]

    def value(self) -> Any:
        shape, dtype, is_fortran, content = self.state
        if not dtype.code.startswith("O"):
            return dtype.numbers(content).reshape(shape, order="F" if is_fortran else "C")
        items = [_plain(item, depth=1) for item in content]
        return items if len(shape) == 1 else [items[at : at + shape[1]] for at in range(0, len(items), shape[1])]


class _Buffer(_Array):
    """Stands in for `_frombuffer`, of protocol 5."""

    def __init__(self, content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: str, *_: object) -> None:
        self.state = (shape, dtype, order == "F", content)


class _Scalar(_Array):
    def __init__(self, dtype: _Dtype, content: bytes) -> None:
        self.state = (dtype, content)

    def value(self) -> Any:
        dtype, content = self.state
        return dtype.numbers(content).item()


_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _Scalar,
    "numpy.core.numeric._frombuffer": _Buffer,
}


# The C unpickler would allocate whatever size of memo table a file asks for.
class _Unpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if wanted == "_codecs.encode":  # How Python 3 spells bytes in protocol 2.
            return lambda text, _: text.encode("latin-1")
        if wanted not in _STAND_INS:
            raise UnreadablePickleError(f"it would run {wanted[:80]}, and a batch may hold data only")
        return _STAND_INS[wanted]


def _plain(value: Any, depth: int = 0) -> Any:
    # A list may contain itself, or one long list many times. So only the levels that a batch uses are followed.
    if isinstance(value, _Array):
        return value.value()
    return [_plain(item, 1) for item in value] if isinstance(value, list) and not depth else value


def _text(value: object) -> str:
    if not isinstance(value, bytes | str):
        raise UnreadablePickleError("a key is not text")
    return value.decode("latin-1") if isinstance(value, bytes) else value
