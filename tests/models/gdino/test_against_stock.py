"""Our detector beside stock mmdet's, with the same random weights."""

import copy

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.hub import get_config

from image_mask.engine.config import load_config

STOCK = "mmdet::grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py"
NAMES = ("cat", "big dog", "t-shirt", "dump truck", "truck")
SMALL = {
    "model.backbone.embed_dims": 16,
    "model.backbone.depths": (2, 2, 2, 2),
    "model.backbone.num_heads": (1, 2, 2, 4),
    "model.backbone.drop_path_rate": 0.0,
    "model.neck.in_channels": [32, 64, 128],
    "model.encoder.num_layers": 2,
    "model.decoder.num_layers": 3,
    "model.num_queries": 30,
}


def build_pair(bert, log_scale="auto", bias=True):
    head = dict(log_scale=log_scale, bias=bias)
    small = SMALL | {"model.language_model.name": bert}
    own = {"model.bbox_head": head, "model.encoder.fusion_dropout": 0.0, "model.max_per_img": 50}
    own["model.train_all_proposals"] = False
    ours = MODELS.build(load_config("gdino_swint_baseline", small | own).model)
    with torch.no_grad():
        for name, parameter in ours.named_parameters():
            parameter.add_(torch.randn_like(parameter) * (0.5 if "gamma" in name else 0.03))

    cfg = get_config(STOCK)
    cfg.merge_from_dict(small | {"model.encoder.num_cp": 0, "model.test_cfg.max_per_img": 50})
    cfg.model.bbox_head.contrastive_cfg.update(head)
    stock = MODELS.build(cfg.model)
    stock.load_state_dict(ours.state_dict(), strict=True)
    for layer in stock.encoder.fusion_layers:
        layer.attn.dropout = 0.0
    # Stock's text wrapper is written for transformers 4.
    text = stock.language_model
    text.tokenizer.batch_encode_plus = text.tokenizer
    text.language_backbone.body.model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"attention_mask": kwargs["attention_mask"][:, None]}),
        with_kwargs=True,
    )
    return ours, stock


@pytest.fixture(scope="module")
def pair(tiny_bert):
    torch.manual_seed(0)
    return build_pair(tiny_bert)


@torch.no_grad()
def predict(model, batch):
    return [sample.pred_instances for sample in model.eval().test_step(copy.deepcopy(batch))]


def assert_same_detections(found, expected):
    torch.testing.assert_close(found.scores, expected.scores, atol=1e-4, rtol=1e-4)
    assert found.labels.tolist() == expected.labels.tolist()
    torch.testing.assert_close(found.bboxes, expected.bboxes, atol=1e-2, rtol=0)


@pytest.mark.parametrize("sizes", [[(97, 131)], [(128, 160), (128, 160)], [(150, 96), (101, 140)]])
def test_predictions(pair, make_batch, sizes):
    batch = make_batch(sizes, [NAMES] * len(sizes))
    for found, expected in zip(*(predict(model, batch) for model in pair), strict=True):
        assert_same_detections(found, expected)


@pytest.mark.parametrize("log_scale", [None, -3.0])
def test_the_original_models_logits(tiny_bert, make_batch, log_scale):
    batch = make_batch([(97, 131)], [NAMES])
    (found,), (expected,) = (predict(model, batch) for model in build_pair(tiny_bert, log_scale, bias=False))
    torch.testing.assert_close(found.scores, expected.scores, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("sizes", "counts"), [([(97, 131)], [4]), ([(150, 96), (101, 140), (90, 90)], [5, 0, 2])]
)
def test_losses_and_gradients(pair, make_batch, sizes, counts):
    results = []
    for model in pair:
        model.train().zero_grad()
        torch.manual_seed(1)
        batch = model.data_preprocessor(make_batch(sizes, [NAMES] * len(sizes), counts), True)
        losses = model(**batch, mode="loss")
        sum(losses.values()).backward()
        results.append((losses, {name: p.grad for name, p in model.named_parameters()}))
    (losses, gradients), (stock_losses, stock_gradients) = results
    for name, value in losses.items():
        layers = [v for key, v in stock_losses.items() if key.split(".")[-1].removeprefix("enc_") == name]
        torch.testing.assert_close(value, sum(layers).squeeze(), atol=1e-4, rtol=1e-4)
    for name, expected in stock_gradients.items():
        assert (gradients[name] - expected).norm() <= 5e-3 * expected.norm() + 1e-4, name


def test_batch_mates_prompts_change_stock_results_but_not_ours(pair, make_batch):
    ours, stock = pair
    batch = make_batch([(96, 128)] * 3, [("cat",), NAMES, ("dog", "a very long name")])
    alone = [predict(stock, {key: value[i : i + 1] for key, value in batch.items()})[0] for i in (1, 2)]
    for found, expected in zip(predict(ours, batch)[1:], alone, strict=True):
        assert_same_detections(found, expected)
    del batch["inputs"][0], batch["data_samples"][0]  # stock cannot rank 50 pairs from one class
    assert (predict(stock, batch)[1].scores - alone[1].scores).abs().max() > 1e-3
