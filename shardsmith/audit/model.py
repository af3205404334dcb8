"""Finds the pretrained model, on the Hugging Face hub or in a folder. Only its settings and its weights are read."""

import importlib.util
import os
from pathlib import Path
from typing import NamedTuple

import xxhash

from shardsmith.errors import ConfigError
from shardsmith.io import storage
from shardsmith.strings.text import quoted

_PACKAGES = ("torch", "transformers", "huggingface_hub", "faiss", "scipy")
_FILES = ("config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json")
_METHOD = b"1"  # Raise this when the same picture would get another embedding, to invalidate the cache.


class Model(NamedTuple):
    name: str
    revision: str | None  # None for a folder.
    digest: str

    def folder(self) -> str:
        """The model's local folder. A worker on another machine downloads the revision that `digest` was taken of."""
        return _downloaded(self.name, self.revision) if self.revision else self.name


def check_installed() -> None:
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        raise ConfigError(
            "An audit needs PyTorch, Transformers and Faiss. Install them: pip install 'shardsmith[audit]'"
        )


def find_model(name: str) -> Model:
    is_folder = os.path.isdir(name)
    folder = Path(name if is_folder else _downloaded(name, None))
    files = sorted({file for pattern in _FILES for file in folder.glob(pattern)})
    if not ((folder / "config.json").exists() and any(file.suffix == ".safetensors" for file in files)):
        raise ConfigError(
            f"The model {quoted(name)} needs a config.json and a model.safetensors, as Transformers saves them. "
            "Weights in a pickle are not read, since that would run code."
        )
    digest = xxhash.xxh3_128(_METHOD)
    for file in files:
        digest.update(storage.digest_of(str(file)).xxh3.encode())
    return Model(str(folder.resolve()) if is_folder else name, None if is_folder else folder.name, digest.hexdigest())


def _downloaded(name: str, revision: str | None) -> str:
    from huggingface_hub import errors, snapshot_download, utils

    utils.disable_progress_bars()
    try:
        return str(snapshot_download(name, revision=revision, allow_patterns=list(_FILES)))
    except (OSError, ValueError, errors.HfHubHTTPError) as error:
        raise ConfigError(
            f"The model {quoted(name)} is no folder, and could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check its name and the network, or download it and name its folder."
        ) from error
