"""Seeded subsets of a split, for training on few labels. A chosen image keeps all its boxes."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from image_mask.data.records import Sample, count_boxes
from image_mask.errors import UserError


@dataclass(frozen=True)
class Subset:
    indices: list[int]  # positions in the split, ascending
    samples: list[Sample]
    classes: tuple[str, ...]
    shots: int | None
    fraction: float | None
    seed: int

    def summary(self, root: Path | None = None) -> dict[str, Any]:
        """Ready for JSON. File names are relative to `root`, if they lie under it.

        `short` has the classes with fewer images than `shots`; for a fraction, those with none.
        """
        boxes = count_boxes(self.samples, self.classes)
        held = Counter(self.classes[label] for sample in self.samples for label in sample.trained_labels)
        paths = (sample.path for sample in self.samples)
        names = (path.relative_to(root) if root and path.is_relative_to(root) else path for path in paths)
        return {
            "rule": f"at least {self.shots} images of each class"
            if self.shots
            else f"{self.fraction:g} of the images",
            "shots": self.shots,
            "fraction": self.fraction,
            "seed": self.seed,
            "images": sorted(name.as_posix() for name in names),
            "classes": {name: {"images": held[name], "boxes": boxes[name]} for name in self.classes},
            "short": [name for name in self.classes if held[name] < (self.shots or 1)],
        }


def draw_subset(
    samples: Sequence[Sample],
    classes: Sequence[str],
    shots: int | None = None,
    fraction: float | None = None,
    seed: int = 0,
) -> Subset:
    """With one seed, a larger `shots` or `fraction` gives a superset, whatever the order of the files.

    Args:
        shots: K, the least number of images that hold each class. Images drawn for one class count for the
            others that they hold, and a common class can end above K.
        fraction: The share of the images, drawn uniformly; at least one image with a box.
    """
    order = shuffled(samples, seed)
    if shots is not None and fraction is None:
        if shots < 1:
            raise UserError(f"--shots must be at least 1, not {shots}")
        chosen = _draw_shots(samples, classes, order, shots)
    elif fraction is not None and shots is None:
        if not 0 < fraction <= 1:
            raise UserError(f"--fraction must be above 0 and at most 1, not {fraction:g}")
        first = next(([index] for index in order if samples[index].trained_labels), [])
        chosen = list(dict.fromkeys(first + order))[: max(1, round(fraction * len(samples)))]
    else:
        raise UserError("give either --shots or --fraction")
    indices = sorted(chosen)
    return Subset(indices, [samples[index] for index in indices], tuple(classes), shots, fraction, seed)


def shuffled(samples: Sequence[Sample], seed: int) -> list[int]:
    """The samples' positions in a seeded order, which does not depend on the order that they came in."""
    order = sorted(range(len(samples)), key=lambda index: samples[index].path.parts)
    random.Random(seed).shuffle(order)
    return order


def _draw_shots(samples: Sequence[Sample], classes: Sequence[str], order: list[int], shots: int) -> list[int]:
    holders: dict[int, list[int]] = {}
    for index in order:
        for label in samples[index].trained_labels:
            holders.setdefault(label, []).append(index)
    # The rarest class first, as its images often bring the common ones along.
    labels = sorted(holders, key=lambda label: (len(holders[label]), classes[label]))
    queues = {label: iter(holders[label]) for label in labels}
    chosen: set[int] = set()
    held: Counter[int] = Counter()
    # One shot at a time, which is what makes the subsets nested.
    for level in range(1, min(shots, len(samples)) + 1):
        for label in labels:
            if held[label] < level <= len(holders[label]):
                index = next(index for index in queues[label] if index not in chosen)
                chosen.add(index)
                held.update(samples[index].trained_labels)
    return list(chosen)
