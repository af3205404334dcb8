"""Turns pictures into embeddings with PyTorch, on a GPU if there is one. Only the embed job imports this."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from shardsmith.audit.model import Model
from shardsmith.errors import ConfigError
from shardsmith.strings.text import quoted

_DINO_SIDE = 168  # DINOv2 takes any multiple of 14. This is nearly twice as quick as its usual 224.
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class Network:
    def __init__(self, model: Model) -> None:
        folder = Path(model.folder())
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            loaded = transformers.AutoModel.from_pretrained(
                folder, trust_remote_code=False, use_safetensors=True, local_files_only=True, dtype=torch.float32
            )
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().splitlines()[0].rstrip(".")
            raise ConfigError(f"The model {quoted(model.name)} cannot be loaded: {cause}. Choose another.") from error
        self._device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        self._network = getattr(loaded, "vision_model", loaded).eval().to(self._device)
        if self._network.main_input_name != "pixel_values":
            raise ConfigError(f"The model {quoted(model.name)} does not take pictures. Choose one that does.")
        config, file = self._network.config, folder / "preprocessor_config.json"
        settings = _IMAGENET | (json.loads(file.read_bytes()) if file.exists() else {})
        self._mean, self._deviation = (torch.tensor(settings[key], device=self._device) for key in _IMAGENET)
        self.side = _DINO_SIDE if config.model_type.startswith("dinov2") else int(getattr(config, "image_size", 224))

    def embeddings(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """One embedding for each square picture: the features of the whole, then of its middle, where the object is."""
        batch = (torch.from_numpy(np.stack(pictures)).to(self._device) / 255 - self._mean) / self._deviation
        with torch.inference_mode():
            whole, grid = self._whole_and_grid(self._network(pixel_values=batch.permute(0, 3, 1, 2)).last_hidden_state)
            margin = grid.shape[1] // 4
            middle = grid[:, margin : -margin or None, margin : -margin or None].mean((1, 2))
            halves = torch.nn.functional.normalize(torch.stack([whole, middle], dim=1), dim=2)
        return np.asarray(halves.flatten(1).cpu().numpy(), np.float16)

    def _whole_and_grid(self, states: Any) -> tuple[Any, Any]:
        """The features of the whole picture, and a grid of local features, from the network's last hidden state.

        A convolutional network gives a feature map. A transformer gives a row of patches, usually after a class token.
        """
        if states.ndim == 4:
            return states.mean((2, 3)), states.permute(0, 2, 3, 1)
        side = int(states.shape[1] ** 0.5)
        whole = states[:, 0] if states.shape[1] > side**2 else states.mean(1)
        return whole, states[:, -(side**2) :].unflatten(1, (side, side))


network_of = functools.lru_cache(1)(Network)
