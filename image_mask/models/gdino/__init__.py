"""Grounding DINO with mmdet's parameter names and arithmetic, right in batches and quick on CPUs.

Shape letters: B images, N image tokens over all levels, L levels, T text tokens, Q queries, C channels,
H heads. A `valid` mask is True at real tokens and False at padding.
"""
