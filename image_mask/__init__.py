"""IMAGE feature masking and a fast Grounding DINO, for mmdet."""

from image_mask.compat import extension

extension.install()
