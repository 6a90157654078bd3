import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from image_mask.data.records import Sample
from image_mask.data.subsets import draw_subset
from image_mask.errors import UserError

CLASSES = ("cat", "dog", "owl", "yak")


def sample(number, labels, ignored=False):
    count = len(labels)
    flags = np.full(count, ignored)
    columns = np.zeros((count, 4)), np.array(labels, dtype=np.int64), np.ones(count), flags, flags
    return Sample(Path("pets", f"{number}.jpg"), number, 8, 8, *columns)


MANY = [sample(n, [0] * (n % 3) + [1] * (n % 5 == 0) + [2] * (n % 20 == 0)) for n in range(60)]


def names(samples, **rule):
    return {samples[index].path.name for index in draw_subset(samples, CLASSES, **rule).indices}


def test_shots_count_images_and_the_summary_has_the_real_counts():
    samples = [
        sample(0, [0, 0, 0, 1]),
        sample(1, [0, 2]),
        sample(2, [0]),
        sample(3, [3], True),
        sample(4, []),
    ]
    subset = draw_subset(samples, CLASSES, shots=2, seed=3)
    assert subset.indices == [0, 1]
    assert json.loads(json.dumps(subset.summary(Path("pets")))) == {
        "rule": "at least 2 images of each class",
        "shots": 2,
        "fraction": None,
        "seed": 3,
        "images": ["0.jpg", "1.jpg"],
        "classes": {
            "cat": {"images": 2, "boxes": 4},
            "dog": {"images": 1, "boxes": 1},
            "owl": {"images": 1, "boxes": 1},
            "yak": {"images": 0, "boxes": 0},
        },
        "short": ["dog", "owl", "yak"],
    }


@pytest.mark.parametrize("seed", range(5))
def test_each_class_reaches_k_where_it_can(seed):
    summary = draw_subset(MANY, CLASSES, shots=5, seed=seed).summary()
    assert (summary["short"], summary["classes"]["owl"]["images"]) == (["owl", "yak"], 3)
    assert len(summary["images"]) <= 5 + 5 - 2  # two of the owls' images hold a cat too


@pytest.mark.parametrize(("rule", "sizes"), [("shots", [1, 4, 9]), ("fraction", [0.1, 0.5, 0.9])])
def test_draws_are_seeded_nested_and_free_of_file_order(rule, sizes):
    drawn = [names(MANY, **{rule: size}) for size in sizes]
    assert all(smaller < larger for smaller, larger in pairwise(drawn))
    assert names(MANY[::-1], **{rule: sizes[1]}) == drawn[1] != names(MANY, seed=1, **{rule: sizes[1]})


def test_a_fraction_is_rounded_and_never_without_a_box():
    assert [len(names(MANY, fraction=share)) for share in (0.001, 0.11, 1)] == [1, 7, 60]
    assert names([sample(n, [0] * (n == 7)) for n in range(50)], fraction=0.01) == {"7.jpg"}


@pytest.mark.parametrize("rule", [{}, {"shots": 1, "fraction": 0.5}, {"shots": 0}, {"fraction": 10}])
def test_bad_rules_are_refused(rule):
    with pytest.raises(UserError, match=r"--shots|--fraction"):
        draw_subset(MANY, CLASSES, **rule)
