"""IMAGE feature masking and a fast Grounding DINO, for mmdet.

Importing this package registers its parts with mmdet, and imports neither torch nor mmdet to do it.
"""

from typing import TYPE_CHECKING, Any

from image_mask.compat import bases, extension, finder, registries

if TYPE_CHECKING:
    from image_mask.prediction.detector import Detector

__all__ = ["Detector"]

bases.install()
extension.install()
finder.install()
registries.add_location("image_mask.registration")


def __getattr__(name: str) -> Any:
    if name == "Detector":
        from image_mask.prediction.detector import Detector

        return Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
