"""Accounts for every key of a state dict."""

from collections.abc import Mapping

from torch import Tensor

from image_mask.errors import UserError


def require_fit(given: Mapping[str, Tensor], wanted: Mapping[str, Tensor], heading: str) -> None:
    faults = {
        "missing": [key for key in wanted if key not in given],
        "unexpected": [key for key in given if key not in wanted],
        "of another shape": [key for key in wanted if key in given and given[key].shape != wanted[key].shape],
    }
    lines = [
        f"  {len(keys)} {fault}: {', '.join(keys[:3])}{', ...' if keys[3:] else ''}"
        for fault, keys in faults.items()
        if keys
    ]
    if lines:
        raise UserError("\n".join([heading, *lines]))
