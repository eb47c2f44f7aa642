"""Finds a public model's files: on the Hugging Face hub, or in a folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy


def find(model: str, name: str) -> Path:
    """A file of `model`, which is a folder or a name on the hub. A download shows its progress."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise OSError(f"the folder {folder} has no {name}")
        return folder / name
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise OSError(
            f"{model} is not a folder, and downloads need `pip install huggingface-hub`"
        ) from None
    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the hub's client has errors of many families
        reason = str(error).strip().partition("\n")[0]
        raise OSError(
            f"{model} is not a folder, and its {name} could not be downloaded: {reason}\n"
            "To work offline, put the model's files in a folder, and pass that."
        ) from None


def config(model: str) -> dict[str, Any]:
    path = find(model, "config.json")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise OSError(f"{path} is not JSON: {error}") from None


class Weights(dict[str, np.ndarray]):
    """A model's tensors as float32, by name."""

    def __init__(self, model: str) -> None:
        self.path = find(model, "model.safetensors")
        try:
            tensors = safetensors.numpy.load_file(self.path)
        except safetensors.SafetensorError as error:
            raise OSError(
                f"{self.path} is damaged, or is not a safetensors file: {error}"
            ) from None
        super().__init__({key: np.asarray(value, np.float32) for key, value in tensors.items()})

    def __missing__(self, key: str) -> np.ndarray:
        raise OSError(f"{self.path} has no {key!r}: it is a model of another kind")

    def of(self, layer: str) -> dict[str, np.ndarray]:
        """A layer's ports."""
        return {"weights": self[f"{layer}.weight"], "bias": self[f"{layer}.bias"]}
