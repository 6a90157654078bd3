"""A trained or published detector, run on a user's images."""

from image_mask.prediction.detections import Detections
from image_mask.prediction.detector import Detector

__all__ = ["Detections", "Detector"]
