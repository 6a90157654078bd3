"""The mmdet and transformers formats, each opened by the library that it is for."""

import argparse
import copy

import pytest
import torch
import transformers
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.hub import get_config
from PIL import Image

from image_mask.cli import export
from image_mask.engine.checkpoints import description, save_model
from image_mask.engine.config import load_config
from image_mask.errors import UserError
from image_mask.export import transformers_format
from image_mask.export.mmdet_format import export_mmdet
from image_mask.export.transformers_format import export_transformers
from image_mask.weights import StoredModel, open_model
from tests.weights import references
from tests.weights.references import NAMES, assert_same_outputs, run_ours, run_transformers, shake

SMALL = dict(
    encoder=dict(num_layers=1, ffn_channels=64),
    decoder=dict(num_layers=2, ffn_channels=48),
    num_heads=4,
    num_queries=20,
    max_per_img=30,
    denoising_labels=7,
)
SWIN = dict(embed_dims=8, depths=(2, 1, 2, 1), num_heads=(1, 2, 2, 4), window_size=5)
RESNET = dict(
    _delete_=True, type="TimmBackbone", model_name="resnet18", out_indices=(1, 2, 3), pretrained=False
)


@pytest.fixture(scope="module")
def make_stored(tmp_path_factory):
    bert = tmp_path_factory.mktemp("bert")
    transformers.BertModel(transformers.BertConfig(**references.BERT_SIZES)).save_pretrained(bert)
    references.tokenizer().save_pretrained(bert)

    def make(name="gdino_swint_image_rg", **options):
        small = dict(
            SMALL, backbone=SWIN, neck=dict(in_channels=[16, 32, 64]), language_model=dict(name=str(bert))
        )
        config = load_config(name, {"model": small})
        config.merge_from_dict({"model": options})
        model = shake(MODELS.build(config.model), 0.02)
        if options.get("bbox_head", {}).get("log_scale", "auto") != "auto":  # Else every score saturates.
            model.decoder.norm.weight.data *= 0.05
        return StoredModel(config, model.state_dict(), list(NAMES), source="runs/model.pth")

    return make


def open_in_mmdet(path):
    config = Config.fromfile(path.with_suffix(".py"))
    model = MODELS.build(config.model)
    model.load_state_dict(torch.load(path, weights_only=True)["state_dict"], strict=True)
    assert not any(type(part).__module__.startswith("image_mask") for part in model.modules())
    if text := getattr(model, "language_model", None):  # mmdet's wrapper is written for transformers 4.
        text.tokenizer.batch_encode_plus = text.tokenizer
        text.language_backbone.body.model.register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | {"attention_mask": kwargs["attention_mask"][:, None]}),
            with_kwargs=True,
        )
    model.eval()
    return model, config


@torch.no_grad()
def assert_same_detections(stock, stored, batch):
    found, expected = (m.test_step(copy.deepcopy(batch))[0].pred_instances for m in (stock, stored.build()))
    assert len(expected) >= 10 and found.labels.tolist() == expected.labels.tolist()
    torch.testing.assert_close(found.scores, expected.scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(found.bboxes, expected.bboxes, atol=1e-2, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(bbox_head=dict(log_scale=-0.5, bias=False)),
        dict(name="gdino_swint_baseline", backbone=RESNET, neck=dict(in_channels=[64, 128, 256])),
    ],
)
def test_stock_mmdet_gives_the_same_detections(make_stored, make_batch, tmp_path, options):
    stored = make_stored(**options)
    export_mmdet(stored, tmp_path / "out.pth")
    stock, config = open_in_mmdet(tmp_path / "out.pth")
    assert_same_detections(stock, stored, make_batch([(97, 131)], [NAMES]))
    dataset = config.test_dataloader.dataset
    assert dataset.metainfo.classes == NAMES and dataset.return_classes
    assert [step.type for step in dataset.pipeline] == [
        "LoadImageFromFile",
        "FixScaleResize",
        "PackDetInputs",
    ]


def test_mmdets_format_opens_again_with_a_logit_form_that_no_tensor_shows(make_stored, tmp_path):
    stored = make_stored(bbox_head=dict(log_scale="auto", bias=False))
    export_mmdet(stored, tmp_path / "out.pth")
    assert_same_outputs(run_ours(open_model(tmp_path / "out.pth").build()), run_ours(stored.build()))


def test_a_masked_atss_exports_to_mmdet_alone(make_batch, tmp_path):
    config = get_config("mmdet::atss/atss_r18_fpn_8xb8-amp-lsj-200e_coco.py")
    masking = dict(method=dict(type="RFGAM"), ratios=(0.2, 0.3, 0.4, 0.5), where="neck")
    config.model.update(type="MaskedDetector", detector="ATSS", masking=masking)
    config.model.bbox_head.update(num_classes=3, stacked_convs=1)
    state = shake(MODELS.build(config.model)).state_dict()
    assert any(key.startswith("masking.") for key in state)
    stored = StoredModel(config, state, list(NAMES))
    with pytest.raises(UserError, match="only its own classes"):
        export_mmdet(stored, tmp_path / "out.pth", sorted(NAMES))
    with pytest.raises(UserError, match="type ATSS"):
        export_transformers(stored, tmp_path / "out")
    export_mmdet(stored, tmp_path / "out.pth")
    assert_same_detections(open_in_mmdet(tmp_path / "out.pth")[0], stored, make_batch([(64, 96)]))


@pytest.mark.parametrize(
    ("head", "family"),
    [
        (dict(log_scale="auto", bias=True), "MMGroundingDino"),
        (dict(log_scale="auto", bias=False), "MMGroundingDino"),
        (dict(log_scale=None, bias=False), "GroundingDino"),
    ],
)
def test_transformers_gives_the_same_outputs(make_stored, tmp_path, head, family):
    stored, out = make_stored(bbox_head=head), tmp_path / "out"
    stored.config.test_dataloader.dataset.pipeline[1].scale = (100, 60)
    export_transformers(stored, out)
    theirs, report = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(
        out, output_loading_info=True
    )
    assert type(theirs).__name__ == f"{family}ForObjectDetection" and not any(report.values())
    assert tuple(theirs.config.id2label.values()) == NAMES
    processor, expected = transformers.AutoProcessor.from_pretrained(out), run_ours(stored.build())
    assert_same_outputs(run_transformers(theirs, tokenize=processor.tokenizer), expected)
    red = processor(images=Image.new("RGB", (40, 30), "red"), text=["cat"], return_tensors="pt").pixel_values
    assert red.shape == (1, 3, 60, 80)
    assert red[0, :, 0, 0].tolist() == pytest.approx([2.2489, -2.0357, -1.8044], abs=1e-3)

    reopened = open_model(out)
    assert_same_outputs(run_ours(reopened.build()), expected)
    assert reopened.config.test_dataloader.dataset.pipeline[1].scale == (60, 100)


@pytest.mark.parametrize(
    ("write", "options", "message"),
    [
        (export_transformers, dict(bbox_head=dict(log_scale=-3.0, bias=False)), "log_scale=-"),
        (export_transformers, dict(bbox_head=dict(log_scale=None, bias=True)), "bias=-4"),
        (export_transformers, dict(backbone=dict(qk_scale=0.1)), "qk_scale=0.1"),
        (export_transformers, dict(neck=dict(norm_cfg=dict(num_groups=16))), "norm_cfg"),
        (export_mmdet, dict(channels=64, neck=dict(out_channels=64)), "64 channels wide"),
        (
            export_mmdet,
            dict(name="gdino_swint_baseline", backbone=dict(RESNET, model_name="test_resnet")),
            "no backbone equal to this test_resnet",
        ),
    ],
)
def test_what_a_format_cannot_express_is_refused(make_stored, tmp_path, write, options, message):
    with pytest.raises(UserError, match=rf"runs/model\.pth: .*{message}"):
        write(make_stored(**options), tmp_path / "out.pth")
    assert not list(tmp_path.iterdir())


def test_another_vocabulary_is_refused(make_stored, tiny_bert, tmp_path):
    with pytest.raises(UserError, match="this vocabulary"):
        export_transformers(make_stored(language_model=dict(name=tiny_bert)), tmp_path / "out")


def test_a_full_disk_leaves_nothing(make_stored, tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", fail)
    monkeypatch.setattr(transformers_format, "save_file", fail)
    stored = make_stored()
    for write in (export_mmdet, export_transformers):
        with pytest.raises(UserError, match="No space"):
            write(stored, tmp_path / "out.pth")
    assert not list(tmp_path.iterdir())


def test_the_command_takes_classes_through_their_aliases_and_overwrites_nothing(make_stored, tmp_path):
    stored, parser = make_stored(language_model=dict(aliases=[("b", "dog")])), argparse.ArgumentParser()
    save_model(tmp_path / "model.pth", stored.build(masking=True), **description(stored.config, NAMES))
    export.add_commands(parser.add_subparsers())
    out = tmp_path / "new" / "out.pth"
    words = [
        "export",
        str(tmp_path / "model.pth"),
        "--format",
        "mmdet",
        "--out",
        str(out),
        "--classes",
        "a",
        "b",
    ]
    args = parser.parse_args(words)
    args.run(args)
    assert torch.load(out, weights_only=True)["meta"]["dataset_meta"]["classes"] == ("a", "dog")
    for existing in (out, out.with_suffix(".py")):
        with pytest.raises(UserError, match=f"{existing.name}: exists"):
            args.run(args)
        existing.unlink()
