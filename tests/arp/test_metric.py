import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from arp.benchmark.dataset import read_annotations
from arp.benchmark.records import SPLITS, Question
from arp.evaluation import analyses
from arp.evaluation.metric import score_photo
from arp.evaluation.scoring import answer_by_boxes, answer_by_heatmaps, mean_inside
from arp.evaluation.statistics import accuracy, paired_test
from arp.models import noise

LEFT, RIGHT = (0, 0, 4, 10), (6, 0, 10, 10)
PAIR = Question("attribute", ("a", "b"), (LEFT, RIGHT))


def painted(box, size, side=224):
    """1 on the pixels whose centres lie in the box."""
    x, y = ((np.arange(side) + 0.5) / side * extent for extent in size)
    return np.outer((y >= box[1]) & (y < box[3]), (x >= box[0]) & (x < box[2])).astype(np.float32)


@pytest.fixture(scope="module")
def published(shared_data):
    photos = read_annotations(shared_data / "arpgrounding")
    for photo in photos:  # the pickles have no sizes
        photo.size = tuple(np.max([box for each in photo.questions for box in each.boxes], 0)[2:].tolist())
    return photos


def test_true_boxes_score_100_and_swapped_ones_0_on_all_published_pairs(published):
    counts = {split: np.zeros(3, int) for split in SPLITS}
    for photo in published:
        for pair in photo.questions:
            maps = np.stack([painted(box, photo.size) for box in pair.boxes])
            counts[pair.task] += [
                1,
                *(answer_by_heatmaps(pair, each, photo.size)["right"] for each in (maps, maps[::-1])),
            ]
    assert [each.tolist() for each in counts.values()] == [[6632, 6632, 0], [370, 370, 0], [4423, 4423, 0]]


def test_noise_scores_25_on_all_published_pairs(published, monkeypatch):
    monkeypatch.setattr(noise, "SIDE", 96)
    model, answers = noise.NoiseMaps(), []
    for photo in published:
        (output,) = model.test_step(dict(photo=[photo]))
        answers += [dict(each, image=photo.name) for each in score_photo(photo, output)["answers"]]
    figures = analyses.accuracies(answers)
    assert figures["mean"].n == 11_425
    for name in (*SPLITS, "mean"):
        assert figures[name].low < 25 < figures[name].high < figures[name].low + 10
    assert figures["priority_one_phrase"].value == pytest.approx(50, abs=2)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 31), st.integers(0, 31), st.integers(1, 50), st.integers(1, 50))
def test_the_mean_is_equation_1(x, y, width, height):
    heatmap, box = (
        np.random.default_rng(x).random((32, 32)),
        (4 * x, 2 * y, 4 * (x + width), 2 * (y + height)),
    )
    mask = painted(box, (128, 64), 32)
    assert mean_inside(heatmap, box, (128, 64)) == pytest.approx((mask * heatmap).sum() / mask.sum())


def test_ties_and_flat_maps_are_wrong_and_counted():
    maps = np.stack([painted(LEFT, (10, 10)), np.zeros((224, 224), np.float32)])
    answer = answer_by_heatmaps(PAIR, maps, (10, 10))
    assert (answer["right"], answer["each"], answer["ties"], answer["flat"]) == (False, [True, False], 1, 1)
    assert not answer_by_heatmaps(Question("vg", ("a",), (LEFT,)), maps[1:], (10, 10))["right"]


def test_pointing_averages_mentions_and_includes_the_edges():
    maps = np.zeros((2, 10, 10), np.float32)
    maps[:, 3, 4], maps[0, 0, 9], maps[1, 9, 9] = 0.7, 1, 1
    answer = answer_by_heatmaps(Question("flickr", ("a", "b"), (LEFT,)), maps, (10, 10))
    assert answer["right"] and answer["point"] == (4, 3)
    assert not answer_by_heatmaps(Question("vg", ("a",), (LEFT,)), maps[:1], (10, 10))["right"]


def test_detectors_go_by_iou():
    answer = answer_by_boxes(PAIR, [(0, 0, 7, 10), (4, 0, 6, 10)])
    assert answer["values"] == [[4 / 7, 1 / 10], [0, 0]] and answer["each"] == [True, False]


def test_intervals_treat_images_as_the_unit():
    hits = np.random.default_rng(0).random(400) < 0.3
    single = accuracy((str(image), hit) for image, hit in enumerate(hits))
    repeated = accuracy((str(image), hit) for image, hit in enumerate(hits) for _ in range(9))
    half_width = 196 * np.sqrt(hits.var() / 400)
    for figure in (single, repeated):
        assert figure.value == pytest.approx(100 * hits.mean())
        assert (figure.high - figure.low) / 2 == pytest.approx(half_width, rel=0.1)
    assert accuracy([(str(image), False) for image in range(5)]).high > 40


def test_the_paired_test_is_mcnemars_for_one_question_an_image():
    figure, p = paired_test([(str(image), d) for image, d in enumerate([1] * 20 + [-1] * 10 + [0] * 70)])
    assert figure.value == pytest.approx(10) and p == pytest.approx(binomtest(20, 30).pvalue, abs=0.01)
    assert paired_test([("a", 0), ("b", 0)])[1] == 1


def test_categories_bias_and_failures():
    def answer(image, task, terms, values):
        each = [values[0][0] > values[0][1], values[1][1] > values[1][0]]
        return dict(image=image, task=task, terms=terms, values=values, each=each, right=all(each))

    first, right, swapped = [[1, 0], [1, 0]], [[1, 0], [0, 1]], [[0, 1], [1, 0]]
    answers = [
        answer("1", "attribute", ["light blue", "large"], first),
        answer("1", "relation", ["sitting on", "to left of"], first),
        answer("2", "priority", ["man", "horse"], first),
        answer("3", "priority", ["horse", "man"], right),
        answer("4", "priority", ["horse", "man"], swapped),
    ]
    figures = {name: figure.value for name, figure in analyses.accuracies(answers).items()}
    kinds = "attribute_color", "attribute_size", "relation_action", "relation_spatial"
    assert [figures[name] for name in kinds] == [100, 0, 100, 0] and figures["mean"] == pytest.approx(100 / 9)
    assert analyses.object_bias(answers) == [[("man", 4), ("horse", 2)]]
    assert [each["image"] for each in analyses.worst_failures(answers[2:], 5)] == ["4", "2"]
