"""Recognises what a MODEL argument names, and reads it."""

from pathlib import Path

from image_mask.engine.checkpoints import read_checkpoint, stored_config
from image_mask.weights.stored import StoredModel


def open_model(source: str | Path) -> StoredModel:
    """Read a model without building it. Runs no code from the file."""
    checkpoint = read_checkpoint(source)
    return StoredModel(
        stored_config(checkpoint, source),
        checkpoint["state_dict"],
        checkpoint.get("classes"),
        checkpoint.get("thresholds"),
        str(source),
    )
