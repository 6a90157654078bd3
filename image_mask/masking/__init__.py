"""IMAGE: masks on a detector's feature maps, in training only.

Shape letters: B images, H x W tokens of one level, C channels, D the masking modules' own width, K kernels.
A mask is (B, H, W) and multiplies the features: 1 keeps a token and 0 hides it. Only `plugin` knows about
padding; the other modules get maps with the padding cut off.
"""
