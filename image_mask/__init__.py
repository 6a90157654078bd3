"""IMAGE feature masking and a fast Grounding DINO, for mmdet.

Importing this package registers its parts with mmdet, and imports neither torch nor mmdet to do it.
"""

from image_mask.compat import extension, registries

extension.install()
registries.add_location("image_mask.registration")
