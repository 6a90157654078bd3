"""IMAGE feature masking and a fast Grounding DINO, for mmdet."""
