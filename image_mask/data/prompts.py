"""Varies the prompt in training: a model that has only seen one list of classes fails on any other."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS


@TRANSFORMS.register_module()
class SamplePrompt(BaseTransform):
    """Shuffles the class names in `text`, draws some of them, and renumbers the labels to match.

    The boxes of a class that is left out become ignored ones, so the model learns to find only what it is
    asked for.

    Args:
        subset_probability: The chance of a random subset, of a random size, in place of the whole list.
        max_classes: A longer list is cut to this many, with the image's own classes kept first.
    """

    def __init__(self, subset_probability: float = 0.3, max_classes: int = 80) -> None:
        self.subset_probability, self.max_classes = subset_probability, max_classes

    def transform(self, results: dict) -> dict:
        names, labels, ignored = results["text"], results["gt_bboxes_labels"], results["gt_ignore_flags"]
        present = np.isin(np.arange(len(names)), labels[~ignored])
        chosen = np.random.permutation(len(names))
        chosen = chosen[np.argsort(~present[chosen], kind="stable")][: self.max_classes]
        if np.random.rand() < self.subset_probability:
            # The first is one of the image's own, if it has any, so that few images are spent as negatives.
            others = np.random.permutation(chosen[1:])[: np.random.randint(len(chosen))]
            chosen = np.append(chosen[0], others)
        chosen = np.random.permutation(chosen)
        renumbered = np.full(len(names), -1)
        renumbered[chosen] = np.arange(len(chosen))
        results["text"] = tuple(names[label] for label in chosen)
        results["gt_bboxes_labels"] = renumbered[labels]
        results["gt_ignore_flags"] = ignored | (renumbered[labels] < 0)
        return results
