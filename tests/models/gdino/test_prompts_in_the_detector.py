import copy

import pytest
import torch

from image_mask.errors import UserError
from image_mask.models.gdino.text import TextEncoder


@pytest.fixture
def encoder(tiny_bert):
    encoder = TextEncoder(tiny_bert, max_tokens=16).eval()
    encoder.init_weights()
    return encoder


@torch.no_grad()
def detections(model, batch):
    return model.eval().test_step(copy.deepcopy(batch))[0].pred_instances


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"])
def test_published_weights_give_the_features_of_transformers_own_class(name):
    from transformers import AutoModel

    ours, theirs = TextEncoder(name).eval(), AutoModel.from_pretrained(name).eval()
    ours.init_weights()
    names = ["red blood cell", "St. Bernard", "t-shirt"]
    prompts = ours([names])
    for label, phrase in enumerate(names):
        ids = ours.tokenizer(f"{phrase} .", add_special_tokens=False, return_tensors="pt").input_ids
        expected = theirs(ids).last_hidden_state[0, :-1].detach()
        torch.testing.assert_close(prompts.features[prompts.labels == label], expected, atol=1e-4, rtol=0)


def test_each_name_has_its_own_tokens(encoder):
    names = ["truck", "dump truck", "bat (cat)", "bat (dog)", "st. cat", "t-a", "a_b"]
    prompts = encoder([names])
    counts = [int((prompts.labels == label).sum()) for label in range(len(names))]
    assert counts == [1, 5, 6, 6, 4, 3, 2]


@pytest.mark.parametrize("names", [["a_b", "a b"], ["Cat", "cat"], ["猫", "犬"]])
def test_names_that_read_alike_are_both_named(encoder, names):
    with pytest.raises(UserError, match=f"{names[0]!r} and {names[1]!r}"):
        encoder([names])


@pytest.mark.parametrize("name", [" ", "x" * 14])
def test_a_name_that_is_blank_or_fits_no_prompt_is_refused(encoder, name):
    with pytest.raises(UserError, match="needs 1 to 13"):
        encoder([[name]])


def test_long_lists_split_by_token_count(encoder):
    assert encoder.split(["abcdef", "ghijkl", "a", "x" * 13, "cat"]) == [
        range(2),
        range(2, 3),
        range(3, 4),
        range(4, 5),
    ]


def test_cached_features_follow_the_weights(encoder):
    before = encoder([["cat"]]).features
    encoder.load_state_dict({name: value * 1.5 for name, value in encoder.state_dict().items()})
    cached = encoder([["cat"]]).features
    assert not torch.allclose(before, cached)
    torch.testing.assert_close(cached, encoder.train()([["cat"]]).features)


def test_the_order_of_classes_changes_nothing(build_tiny, make_batch):
    model, names = build_tiny(), ("cat", "dog", "dump truck")
    first, second = (detections(model, make_batch([(96, 96)], [order])) for order in (names, names[::-1]))
    torch.testing.assert_close(first.scores, second.scores)
    assert first.labels.tolist() == (2 - second.labels).tolist()


def test_1200_classes_give_the_best_of_all_their_prompts(build_tiny, make_batch):
    model, names = build_tiny(), [f"c{number}" for number in range(1200)]
    found = detections(model, make_batch([(64, 64)], [names]))
    expected = []
    for part in model.language_model.split(names):
        alone = detections(model, make_batch([(64, 64)], [names[part.start : part.stop]]))
        expected += zip(alone.scores.tolist(), (alone.labels + part.start).tolist(), strict=True)
    best = sorted(expected, key=lambda pair: -pair[0])[: len(found)]
    scores, labels = zip(*best, strict=True)
    assert found.scores.tolist() == pytest.approx(scores, abs=1e-6)
    assert sorted(found.labels.tolist()) == sorted(labels)
    assert found.labels.max() > 100


def test_fewer_tokens_than_queries(build_tiny, make_batch):
    model, batch = build_tiny(num_queries=900), make_batch([(8, 392)])
    found = detections(model, batch)
    assert len(found) == 100 and found.bboxes.isfinite().all() and found.bboxes[:, 3].max() <= 8
    assert sum(model.train()(**model.data_preprocessor(batch, True), mode="loss").values()).isfinite()


@pytest.mark.parametrize("counts", [[0, 0], [50, 1]])
def test_no_boxes_and_more_boxes_than_queries_reach_every_parameter(build_tiny, make_batch, counts, recwarn):
    model, names = build_tiny().train(), [f"c{number}" for number in range(90)]
    batch = model.data_preprocessor(make_batch([(64, 64)] * 2, [names] * 2, counts), True)
    sum(model(**batch, mode="loss").values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    assert any("has 50 boxes" in str(each.message) for each in recwarn) == (counts[0] == 50)


@pytest.mark.parametrize("variant", ["bf16", "checkpointing"])
def test_gradients_agree_with_plain_fp32(build_tiny, make_batch, variant):
    gradients = []
    for changed in (False, True):
        model = build_tiny(encoder__with_cp=changed and variant == "checkpointing").train()
        batch = model.data_preprocessor(make_batch([(256, 256)] * 2), True)
        with torch.autocast("cpu", enabled=changed and variant == "bf16"):
            losses = model(**batch, mode="loss")
        # The denoising losses, as bf16 may pick other queries and matches.
        sum(value for name, value in losses.items() if name.startswith("dn_")).backward()
        gradients.append(torch.cat([p.grad.flatten() for p in model.encoder.parameters()]))
    assert (gradients[0] - gradients[1]).norm() <= (0.15 if variant == "bf16" else 1e-5) * gradients[0].norm()


def test_training_all_proposals_finds_closer_matches_and_leaves_the_decoder_alone(build_tiny, make_batch):
    results = []
    for everywhere in (False, True):
        model = build_tiny(train_all_proposals=everywhere, num_queries=4).train()
        results.append(model(**model.data_preprocessor(make_batch([(128, 128)] * 2), True), mode="loss"))
    chosen, every = results
    assert every["loss_iou"] < chosen["loss_iou"] - 0.5
    assert every["dn_loss_cls"].item() == pytest.approx(chosen["dn_loss_cls"].item(), rel=1e-5)
