"""Moves tensors between the layouts of `names`. A key that no row knows passes through, to be reported."""

import re
from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor

from image_mask.errors import UserError
from image_mask.weights.names import Layout, Row, detector_rows

State = dict[str, Tensor]

_PARTS = ("query", "key", "value")
# transformers 5 renames Swin's modules as it loads them, and does not undo all of that as it saves.
_PUBLISHED_SPELLING = {
    ".model.swin.": ".model.",
    ".attention.q_proj.": ".attention.self.query.",
    ".attention.k_proj.": ".attention.self.key.",
    ".attention.v_proj.": ".attention.self.value.",
    ".attention.o_proj.": ".attention.output.dense.",
    ".attention.relative_position_bias.": ".attention.self.",
    ".mlp.fc1.": ".intermediate.dense.",
    ".mlp.fc2.": ".output.dense.",
}


def count_indices(keys: Iterable[str], before: str) -> int:
    """How many distinct numbers follow the text `before`."""
    pattern = re.compile(rf"{re.escape(before)}(\d+)\.")
    return len({found[1] for key in keys if (found := pattern.search(key))})


def rows_for(state: Mapping[str, Tensor]) -> list[Row]:
    """The table for a whole detector, which may be in any layout."""
    pointwise = sum(tensor.shape[2:] == (1, 1) for tensor in state.values())
    return list(detector_rows(count_indices(state, "decoder.layers."), pointwise))


def to_mmdet(state: Mapping[str, Tensor], layout: Layout, rows: list[Row], source: str) -> State:
    if layout is Layout.MMDET:
        return dict(state)
    if layout is Layout.TRANSFORMERS:
        state = _fuse_attention({_as_published(key): tensor for key, tensor in state.items()})
    converted: State = {}
    for key, tensor in state.items():
        name = next(_other_names(key, rows, layout, Layout.MMDET), key)
        if ".downsample." in name:
            tensor = _swap_merge_order(tensor, (2, 2, -1))
        elif ".cls_branches." in name:
            tensor = torch.atleast_1d(tensor)
        if name in converted and not torch.equal(converted[name], tensor):
            raise UserError(f"{source}: {key} differs from the file's other copy of that tensor.")
        converted[name] = tensor
    return converted


def to_transformers(state: Mapping[str, Tensor]) -> State:
    rows = rows_for(state)
    last = f"_branches.{count_indices(state, 'decoder.layers.')}."
    converted: State = {}
    for key, tensor in state.items():
        names = list(_other_names(key, rows, Layout.MMDET, Layout.TRANSFORMERS)) or [key]
        if ".downsample." in key:
            tensor = _swap_merge_order(tensor, (-1, 2, 2))
        elif ".cls_branches." in key:
            tensor = tensor.squeeze()
        for name in names[:1] if last in key else names:  # The proposals' heads are not the decoder's.
            pieces = zip(_PARTS, tensor.chunk(3), strict=True) if "*" in name else [("", tensor)]
            # safetensors takes no views and no shared memory.
            converted |= {name.replace("*", part): piece.contiguous().clone() for part, piece in pieces}
    return converted


def _other_names(key: str, rows: list[Row], source: Layout, target: Layout) -> Iterator[str]:
    words = key.split(".")
    for row in rows:
        template = row[source].split(".")
        pairs = list(zip(template, words, strict=False))
        if len(pairs) == len(template) and all(a == b or (a == "#" and b.isdigit()) for a, b in pairs):
            name = row[target].replace("#", "{}").format(*(b for a, b in pairs if a == "#"))
            yield ".".join([name, *words[len(template) :]])


def _as_published(key: str) -> str:
    for today, published in _PUBLISHED_SPELLING.items():
        key = key.replace(today, published)
    return key


def _fuse_attention(state: State) -> State:
    for key in [key for key in state if ".query." in key and "text_backbone" not in key]:
        parts = [key.replace(".query.", f".{part}.") for part in _PARTS]
        if state[key].dim() and all(
            part in state and state[part].shape == state[key].shape for part in parts
        ):
            state[key.replace(".query.", ".*.")] = torch.cat([state.pop(part) for part in parts])
    return state


def _swap_merge_order(tensor: Tensor, sizes: tuple[int, int, int]) -> Tensor:
    """Patch merging's last axis is (channel, row, column) in mmdet, and (column, row, channel) elsewhere."""
    if tensor.dim() == 0 or tensor.shape[-1] % 4:  # The loader reports the shape.
        return tensor
    return tensor.unflatten(-1, sizes).transpose(-3, -1).flatten(-3)
