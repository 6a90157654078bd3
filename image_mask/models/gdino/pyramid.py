"""Where each image token lies, once the levels of a padded batch are flattened into one sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from image_mask.models.gdino.layers import sine_embedding
from image_mask.ops.tables import keep_last

Size = tuple[int, int]  # height, width


@dataclass
class Pyramid:
    shapes: Tensor  # (L, 2): each level's height and width
    valid: Tensor | None  # (B, N); None where nothing is padded
    valid_ratios: Tensor  # (B, L, 2): the image's share of each level's width and height
    anchors: Tensor  # (B, N, 4): a cxcywh box on each token, in shares of the image
    positions: Tensor  # (B, N, C)

    def on_levels(self, coordinates: Tensor) -> Tensor:
        """(B, n, 2 or 4) in shares of the image to (B, n, L, 2 or 4) in shares of each padded level."""
        return coordinates[:, :, None] * self.valid_ratios.repeat(1, 1, coordinates.shape[-1] // 2)[:, None]


def _shape_table(shapes: Sequence[Size], device: torch.device) -> Tensor:
    if not torch.jit.is_tracing():
        return torch.tensor(shapes, device=device)
    # `torch.tensor` and `tolist`, by which deformable attention reads the table, would fix the traced sizes.
    table = torch.stack([torch.as_tensor(side) for shape in shapes for side in shape]).view(-1, 2).to(device)
    vars(table)["tolist"] = lambda: shapes
    return table


def describe_pyramid(
    shapes: Sequence[Size], image_sizes: Sequence[Size], padded: Size, level_embed: Tensor
) -> Pyramid:
    """The geometry of levels of `shapes`, made from images of `image_sizes` padded to `padded`."""
    sizes, half = tuple(map(tuple, image_sizes)), level_embed.shape[1] // 2
    geometry, codes = _geometry(tuple(shapes), sizes, padded, half, level_embed.device)
    positions = [
        torch.cat(torch.broadcast_tensors(by_row + embed[:half], by_column + embed[half:]), -1).flatten(1, 2)
        for (by_row, by_column), embed in zip(codes, level_embed.unbind(), strict=True)
    ]
    return Pyramid(**geometry, positions=torch.cat(positions, 1))


@keep_last(8)
def _geometry(
    shapes: Sequence[Size], image_sizes: Sequence[Size], padded: Size, half: int, device: torch.device
) -> tuple[dict[str, Any], list[tuple[Tensor, Tensor]]]:
    """All that no weight changes: a `Pyramid` but for its positions, and each level's sine codes."""
    sizes = torch.tensor(image_sizes, device=device)
    pixels = [(torch.arange(padded[axis], device=device) < sizes[:, axis, None]).float() for axis in (0, 1)]
    valid, ratios, anchors, codes = [], [], [], []
    for level, (height, width) in enumerate(shapes):
        # Everything is separable: work on rows (B, height, 1) and columns (B, 1, width), then broadcast.
        rows = F.interpolate(pixels[0][:, None], height).transpose(1, 2)
        columns = F.interpolate(pixels[1][:, None], width)
        row_count, column_count = rows.sum(1, keepdim=True), columns.sum(2, keepdim=True)
        y = torch.arange(1, height + 1, device=device)[:, None]
        x = torch.arange(1, width + 1, device=device)
        side = rows.new_full((), 0.05 * 2**level)
        boxes = torch.broadcast_tensors((x - 0.5) / column_count, (y - 0.5) / row_count, side, side)
        by_row = sine_embedding(y / (row_count + 1e-6), half, temperature=20)
        codes.append((by_row, sine_embedding(x / (column_count + 1e-6), half, temperature=20)))
        valid.append((rows * columns).flatten(1) > 0)
        ratios.append(torch.cat([column_count / width, row_count / height], -1))
        anchors.append(torch.stack(boxes, -1).view(len(image_sizes), -1, 4))
    geometry = dict(
        shapes=_shape_table(shapes, device),
        valid=torch.cat(valid, 1) if any(size != padded for size in image_sizes) else None,
        valid_ratios=torch.cat(ratios, 1),
        anchors=torch.cat(anchors, 1),
    )
    return geometry, codes
