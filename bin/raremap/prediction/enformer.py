"""Enformer (Avsec et al. 2021): loading the model, and predicting the effects of variants on its human tracks."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils.flop_counter import FlopCounterMode

from raremap.errors import InputError, InputFileError
from raremap.formats.genome import VARIANT_KEY
from raremap.prediction.sequences import SEQUENCE_LENGTH, ReferenceGenome
from raremap.progress import log_progress

try:
    from enformer_pytorch import Enformer, EnformerConfig
    from huggingface_hub import snapshot_download
except ModuleNotFoundError:
    raise InputError("Enformer needs the library enformer-pytorch. Install raremap's extra 'enformer'.") from None

CENTRAL_BIN_COUNT = 32
_PUBLISHED_ATTENTION_HEAD_SIZE = 192


def download_model(name: str, directory: Path | None) -> Path:
    """Download a model from the Hugging Face Hub to `directory`, or else to the Hub's cache, and return its path."""
    try:
        return Path(snapshot_download(name, local_dir=directory))
    except (OSError, ValueError) as error:
        raise InputError(
            f"parameter 'model': '{name}' is not a directory, and its download from the Hugging Face Hub failed "
            f"({type(error).__name__}). Check the name, or download the model elsewhere and set its directory."
        ) from None


def read_config(directory: Path) -> EnformerConfig:
    """Return the configuration of the model in `directory`, with its output cropped to the central bins."""
    if not (directory / "config.json").is_file():
        problem = "the directory has no config.json. Use a directory of Enformer weights in the Hugging Face format."
        raise InputFileError(directory, problem)
    config = EnformerConfig.from_pretrained(directory, target_length=CENTRAL_BIN_COUNT)
    if "human" not in config.output_heads:
        raise InputFileError(directory, "the model has no human tracks. Use a model with the output head 'human'.")
    # The published weights were trained with TensorFlow's positional features, whatever their directory is called.
    config.use_tf_gamma = config.dim // config.heads == _PUBLISHED_ATTENTION_HEAD_SIZE
    return config


def load_model(directory: Path, device: torch.device) -> torch.nn.Module:
    """Return the model in `directory`, on `device` and in evaluation mode."""
    config = read_config(directory)
    try:
        model, loading_info = Enformer.from_pretrained(directory, config=config, output_loading_info=True)
    except OSError as error:
        raise InputFileError(directory, f"the weights cannot be read ({error}). Download them again.") from None
    missing_keys = loading_info["missing_keys"]
    if missing_keys:
        raise InputFileError(directory, f"the weights lack {missing_keys[0]}. Use weights of enformer-pytorch.")
    # A delta is a small difference of large sums, which the rounding error of TF32 would exceed.
    torch.backends.cudnn.allow_tf32 = False
    return model.to(device).eval()


def count_flops(config: EnformerConfig) -> int:
    """Return the floating-point operations of one sequence's forward pass, counted without allocating weights."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = Enformer(config).eval()
        model(torch.zeros(1, SEQUENCE_LENGTH, 4), head="human")
    return counter.get_total_flops()


def compute_deltas(
    model: torch.nn.Module,
    reference: ReferenceGenome,
    variants: pd.DataFrame,
    *,
    track_indices: np.ndarray,
    batch_size: int,
) -> np.ndarray:
    """Return the prediction with ALT minus that with REF, each summed over the central bins.

    The result has shape (variant_count, track_count). Variants at one position use the same prediction with REF.
    """
    alt_windows = variants[VARIANT_KEY]
    ref_windows = alt_windows.assign(ref="", alt="")
    window_indices, distinct_windows = pd.MultiIndex.from_frame(pd.concat([ref_windows, alt_windows])).factorize()
    device = next(model.parameters()).device
    batch_sums = []
    for start in log_progress(range(0, len(distinct_windows), batch_size), "Enformer batches"):
        sequences = [
            reference.encode_window(chrom, pos, ref=ref, alt=alt)
            for chrom, pos, ref, alt in distinct_windows[start : start + batch_size]
        ]
        with torch.inference_mode():
            predictions = model(torch.from_numpy(np.stack(sequences)).to(device), head="human")
        batch_sums.append(predictions.cpu().numpy()[:, :, track_indices].sum(axis=1, dtype=float))
    ref_sums, alt_sums = np.split(np.concatenate(batch_sums)[window_indices], 2)
    return alt_sums - ref_sums
