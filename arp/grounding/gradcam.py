"""Grad-CAM on an attention map: the paper's equations 4 to 6, for every model."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from arp.models.blocks import Match, Tap, select

if TYPE_CHECKING:
    from arp.models.vlm import VisionLanguageModel

MAX_CACHED_BYTES = 256 * 2**20
PHRASES_PER_PASS = 128


def relevance(
    model: VisionLanguageModel, images: list[Any], text: Tensor, valid: Tensor
) -> tuple[Tensor, Match]:
    """ReLU(A x dy/dA), averaged over heads and rows: (P, side, side) on the grid of patches.

    Outside `no_grad` it is differentiable, through A and through dy/dA.
    """
    with Tap(second_order=torch.is_grad_enabled()) as tap, torch.enable_grad():
        match = model.match(images, text, valid, tap)
        (gradient,) = torch.autograd.grad(match.score.sum(), tap.attention, create_graph=tap.second_order)
    weighted, rows = (tap.attention * gradient.relu())[..., 1:].mean(1), match.rows  # (P, queries, patches)
    maps = weighted.mean(1) if rows is None else (weighted * rows[..., None]).sum(1) / rows.sum(1)[:, None]
    return maps.unflatten(1, (math.isqrt(maps.shape[1]), -1)), match


def to_heatmaps(grids: Tensor, side: int, mode: str) -> Tensor:
    """(P, side, side), each from 0 to 1. A grid that singles nothing out gives all zeros."""
    maps = F.interpolate(grids[:, None], (side, side), mode=mode, align_corners=False)[:, 0]
    low, high = maps.amin((1, 2), keepdim=True), maps.amax((1, 2), keepdim=True)
    varies = grids.amax((1, 2), keepdim=True) > grids.amin((1, 2), keepdim=True)  # False for NaN too
    maps.sub_(low).div_(high - low)[~varies.flatten()] = 0
    return maps


def padded(rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The rows as one tensor, as long as the longest, and where it holds their values."""
    lengths = torch.tensor([len(row) for row in rows], device=rows[0].device)
    batch = pad_sequence(list(rows), batch_first=True)
    return batch, torch.arange(batch.shape[1], device=batch.device) < lengths[:, None]


class GradCAM:
    """Encodes each image once, and each distinct phrase once for as long as the cache has room."""

    def __init__(self, model: VisionLanguageModel) -> None:
        self.model = model
        self.forget()

    def forget(self) -> None:
        """To be called when the weights change."""
        self._texts: dict[str, Tensor] = {}
        self._bytes = 0

    @torch.inference_mode(False)
    @torch.no_grad()
    def __call__(self, squashed: Sequence[Tensor], phrases: Sequence[Sequence[str]]) -> list[Tensor]:
        """For each image, the grids (P, side, side) of its phrases, on the CPU."""
        model, grids = self.model, []
        self._encode([phrase for each in phrases for phrase in each])
        for start in range(0, len(squashed), model.images_per_pass):
            group = slice(start, start + model.images_per_pass)
            images = model.encode_images(model.normalize(squashed[group]))
            pairs = [(image, phrase) for image, each in enumerate(phrases[group]) for phrase in each]
            for first in range(0, len(pairs), model.pairs_per_pass):
                owners, asked = zip(*pairs[first : first + model.pairs_per_pass], strict=True)
                text, valid = padded([self._texts[phrase] for phrase in asked])
                rows = torch.tensor(owners, device=text.device)
                grids.append(relevance(model, select(images, rows), text, valid)[0].float().cpu())
        return list(torch.cat(grids).split([len(each) for each in phrases]))

    @torch.no_grad()
    def odds(self, squashed: Tensor, phrases: Sequence[str]) -> Tensor:
        """(P,): how well each phrase matches the one image."""
        model, odds = self.model, []
        self._encode(phrases)
        image = model.encode_images(model.normalize([squashed]))
        for start in range(0, len(phrases), model.pairs_per_pass):
            text, valid = padded(
                [self._texts[each] for each in phrases[start : start + model.pairs_per_pass]]
            )
            rows = torch.zeros(len(text), dtype=torch.long, device=text.device)
            odds.append(model.match(select(image, rows), text, valid, None).odds)
        return torch.cat(odds).float().cpu()

    def _encode(self, phrases: Sequence[str]) -> None:
        if self._bytes > MAX_CACHED_BYTES:
            self.forget()
        device = next(self.model.parameters()).device
        ids = {phrase: self.model.tokenize(phrase)[0] for phrase in phrases if phrase not in self._texts}
        new = sorted(ids, key=lambda phrase: len(ids[phrase]))
        for start in range(0, len(new), PHRASES_PER_PASS):
            group = new[start : start + PHRASES_PER_PASS]
            encoded = self.model.encode_texts(*padded([torch.tensor(ids[p], device=device) for p in group]))
            for phrase, tokens in zip(group, encoded, strict=True):
                self._texts[phrase] = tokens[: len(ids[phrase])].clone()
                self._bytes += self._texts[phrase].nbytes
