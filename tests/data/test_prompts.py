from collections import Counter

import numpy as np
import pytest

from image_mask.data.prompts import SamplePrompt


def draw(names, labels, **options):
    sample = dict(
        text=names, gt_bboxes_labels=np.array(labels, int), gt_ignore_flags=np.zeros(len(labels), bool)
    )
    return SamplePrompt(**options)(sample)


@pytest.mark.parametrize("seed", range(30))
def test_each_box_keeps_its_name_or_is_ignored_with_its_class(seed):
    np.random.seed(seed)
    names = tuple(f"class {number}" for number in range(np.random.randint(1, 200)))
    labels = np.random.randint(len(names), size=np.random.randint(12))
    drawn = draw(names, labels, subset_probability=0.5, max_classes=20)
    assert 1 <= len(set(drawn["text"])) == len(drawn["text"]) <= 20
    for old, new, ignored in zip(labels, drawn["gt_bboxes_labels"], drawn["gt_ignore_flags"], strict=True):
        assert names[old] not in drawn["text"] if ignored else drawn["text"][new] == names[old]
    assert not len(labels) or not drawn["gt_ignore_flags"].all()


def test_a_long_list_keeps_the_images_own_classes():
    drawn = draw(tuple(map(str, range(1200))), [7, 1199, 600], subset_probability=0)
    assert len(drawn["text"]) == 80 and not drawn["gt_ignore_flags"].any()


def test_every_order_and_subset_comes_up():
    np.random.seed(0)
    seen = Counter(draw(("a", "b", "c"), [0, 1, 2])["text"] for _ in range(1000))
    assert len(seen) == 6 + 6 + 3
    assert 750 < sum(count for names, count in seen.items() if len(names) == 3) < 850
