"""The chance baseline."""

import zlib
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS

from arp.grounding.gradcam import to_heatmaps
from arp.models.base import GroundingModel

GRID, SIDE = 24, 384  # as ALBEF's maps


@MODELS.register_module()
class NoiseMaps(GroundingModel):
    """A uniformly random map for each image and phrase, which the order of the images does not change."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.seed = seed

    def describe(self) -> dict[str, Any]:
        return dict(model="Noise", seed=self.seed)

    def test_step(self, batch: dict[str, list]) -> list[dict[str, Any]]:
        grids = (
            torch.stack([self._draw(photo.name, phrase) for phrase in photo.phrases])
            for photo in batch["photo"]
        )
        return [dict(grids=each, heatmaps=to_heatmaps(each, SIDE, "bilinear")) for each in grids]

    def _draw(self, *words: str) -> torch.Tensor:
        generator = np.random.default_rng([self.seed, *(zlib.crc32(word.encode()) for word in words)])
        return torch.from_numpy(generator.random((GRID, GRID), np.float32))
