"""Opens a model, whichever library wrote it."""

from image_mask.weights.opening import open_model
from image_mask.weights.stored import StoredModel

__all__ = ["StoredModel", "open_model"]
