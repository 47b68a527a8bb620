"""Selection of the PyTorch device."""

import torch

from raremap.errors import InputError


def select_device(name: str) -> torch.device:
    """Return the device for `name`: `cpu`, `cuda`, or `auto`, which selects a GPU if one is available."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("parameter 'device' is 'cuda', but PyTorch finds no GPU. Use 'auto' or 'cpu'.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
