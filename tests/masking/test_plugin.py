import copy

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.hub import get_config
from mmengine.logging import MessageHub

from image_mask.errors import UserError
from image_mask.masking.diagnostics import box_auroc
from image_mask.masking.plugin import FeatureMasking

RATIOS = (0.2, 0.3, 0.4, 0.5)
STAGES = dict(masking__where="stages", masking__ratios=RATIOS)


def swin(kind="FastSwin", **options):
    sizes = dict(embed_dims=16, depths=(2, 2, 2, 2), num_heads=(1, 2, 2, 4), out_indices=(1, 2, 3))
    return MODELS.build(dict(type=kind, drop_path_rate=0.0, **sizes, **options))


def resnet():
    return MODELS.build(dict(type="ResNet", depth=18, base_channels=8, stem_channels=8))


def losses_of(model, batch):
    return model.train()(**model.data_preprocessor(copy.deepcopy(batch), True), mode="loss")


@pytest.mark.parametrize("make_backbone", [swin, resnet])
def test_ratios_are_exact_in_a_padded_batch(make_backbone):
    backbone, sizes = make_backbone(), [(160, 200), (70, 130), (160, 33)]
    masking = FeatureMasking(backbone, dict(type="ThresholdMask"), RATIOS)
    with masking.applied(backbone, sizes, progress=0) as drawn:
        outputs = backbone(torch.randn(3, 3, 160, 200))
    for level, (ratio, stride) in enumerate(zip(RATIOS, (4, 8, 16, 32), strict=True)):
        for image, (height, width) in enumerate(sizes):
            rows, columns = -(-height // stride), -(-width // stride)
            expected = int(ratio * rows * columns + 0.5)
            assert (drawn[level][image].mask == 0).sum() == expected
            if level:
                hidden = (outputs[level - 4][image] == 0).all(0)
                assert hidden[:rows, :columns].sum() == hidden.sum() == expected


@pytest.mark.parametrize("method", ["ThresholdMask", "RFGAM"])
def test_padding_changes_no_importance_or_mask(method):
    class Patches(torch.nn.Conv2d):
        def forward(self, images):
            return (super().forward(images),)

    backbone, images = Patches(3, 8, 8, stride=8), torch.randn(2, 3, 96, 96) * 50
    images[0, :, :64, :40] /= 50
    masking = FeatureMasking(backbone, dict(type=method), [0.3], where="neck")
    results = []
    for batch, sizes in ((images, [(64, 40), (96, 96)]), (images[:1, :, :64, :40], [(64, 40)])):
        torch.manual_seed(0)
        with masking.applied(backbone, sizes, progress=0.5) as drawn:
            backbone(batch)
        results.append(vars(drawn[0][0]))
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["FastSwin", "SwinTransformer"])
def test_the_neck_gets_a_soft_mask_that_swins_norm_has_not_undone(kind):
    backbone, images = swin(kind), torch.randn(1, 3, 128, 96)
    masking = FeatureMasking(backbone, dict(type="RFGAM"), (0, 0.3, 0, 0))
    plain = backbone(images)
    with masking.applied(backbone, [(128, 96)], progress=1) as drawn:
        masked = backbone(images)
    mask = drawn[1][0].mask
    assert ((mask > 0.1) & (mask < 0.9)).any()
    torch.testing.assert_close(masked[0], plain[0] * mask)
    assert not torch.allclose(masked[1], plain[1], atol=1e-2), "the next stage sees the holes"


@pytest.mark.parametrize("with_cp", [False, True])
def test_every_swin_level_gets_a_gradient(with_cp):
    backbone = swin(with_cp=with_cp)
    masking = FeatureMasking(backbone, dict(type="RFGAM"), RATIOS)
    with masking.applied(backbone, [(192, 160)], progress=0):
        outputs = backbone(torch.randn(1, 3, 192, 160))
    sum((level * torch.randn_like(level)).sum() for level in outputs).backward()
    assert [name for name, p in masking.named_parameters() if not p.grad.abs().sum() > 0] == []


@pytest.mark.parametrize("config", ["gdino_mini_image", "gdino_mini_image_rg"])
@pytest.mark.parametrize("options", [{}, STAGES])
def test_every_new_parameter_gets_a_gradient_and_each_level_is_logged(
    build_tiny, make_batch, config, options
):
    model = build_tiny(config, masking__probability=1, **options)
    losses = losses_of(model, make_batch([(160, 192), (130, 150)]))
    model.parse_losses(losses)[0].backward()
    assert [name for name, p in model.masking.named_parameters() if not p.grad.abs().sum() > 0] == []
    for level in range(len(model.masking.levels)):
        assert 0 <= losses[f"auroc{level}"] <= 1 and 0.1 < losses[f"masked{level}"] < 0.6


@pytest.mark.parametrize("config", ["gdino_mini_image", "gdino_mini_image_rg"])
@pytest.mark.parametrize("options", [{}, STAGES])
def test_evaluation_is_bit_identical_and_runs_no_masking(build_tiny, make_batch, config, options):
    plain, masked = build_tiny(), build_tiny(config, masking__probability=1, **options)
    own = {name: value for name, value in masked.state_dict().items() if not name.startswith("masking.")}
    torch.testing.assert_close(own, dict(plain.state_dict()), atol=0, rtol=0)
    batch = make_batch([(96, 128), (80, 70)])
    losses = []
    for model in (plain, masked):
        torch.manual_seed(0)
        losses.append(losses_of(model, batch)["loss_cls"])
    assert losses[0] != losses[1]
    for module in masked.masking.modules():
        module.register_forward_pre_hook(lambda *_: pytest.fail("masking ran in evaluation"))
    found = [model.eval().test_step(copy.deepcopy(batch)) for model in (plain, masked)]
    for ours, theirs in zip(*found, strict=True):
        torch.testing.assert_close(
            ours.pred_instances.to_dict(), theirs.pred_instances.to_dict(), atol=0, rtol=0
        )


def test_the_schedule_follows_the_runners_step(build_tiny, make_batch):
    model, batch = build_tiny("gdino_mini_image_rg", masking__probability=1), make_batch([(160, 192)])
    shares = []
    for step in (0, 50, 100):
        MessageHub.get_current_instance().update_info_dict(dict(iter=step, max_iters=100))
        shares.append(losses_of(model, batch)["masked0"])
    assert shares[0] < shares[1] < shares[2]


@pytest.mark.parametrize("sizes", [[(64, 96)] * 3, [(64, 96), (64, 64), (32, 96)]])
def test_the_logged_auroc_is_the_mean_over_the_images_with_boxes(make_batch, sizes):
    backbone, samples = resnet(), make_batch(sizes, counts=[4, 0, 1])["data_samples"]
    masking = FeatureMasking(backbone, dict(type="ThresholdMask"), RATIOS)
    with masking.applied(backbone, sizes, progress=0) as drawn:
        backbone(torch.randn(3, 3, 64, 96))
    each = [box_auroc(drawn[0][at].importance, samples[at].gt_instances.bboxes, 4) for at in (0, 2)]
    assert masking.report(drawn, samples)["auroc0"] == pytest.approx(sum(each) / 2)
    assert "auroc0" not in masking.report(drawn, [samples[1]] * 3)


def test_probability_spares_whole_images():
    backbone = resnet()
    masking = FeatureMasking(backbone, dict(type="ThresholdMask"), RATIOS, where="neck")
    with masking.applied(backbone, [(32, 32)] * 200, progress=0, probability=0.25):
        finest = backbone(torch.randn(200, 3, 32, 32))[0]
    masked = (finest == 0).all(1).flatten(1).sum(1) >= 13
    assert 35 < masked.sum() < 65


@pytest.mark.parametrize(
    "config",
    [
        "atss/atss_r18_fpn_8xb8-amp-lsj-200e_coco.py",
        "faster_rcnn/faster-rcnn_r18_fpn_8xb8-amp-lsj-200e_coco.py",
    ],
)
def test_a_stock_detector_of_another_family_learns_under_the_plugin(make_batch, config):
    stock = get_config(f"mmdet::{config}").model
    stock.backbone.update(init_cfg=None, base_channels=8, stem_channels=8, frozen_stages=-1)
    stock.neck.in_channels = [8, 16, 32, 64]
    stock.data_preprocessor.batch_augments = None
    masking = dict(method=dict(type="RFGAM"), ratios=RATIOS)
    model = MODELS.build(dict(stock, type="MaskedDetector", detector=stock.type, masking=masking))
    if stock.type == "FasterRCNN":
        model.roi_head.bbox_sampler.num = 16
    model.init_weights()
    before, batch = copy.deepcopy(model.masking.state_dict()), make_batch([(96, 96)], counts=[2])
    optimizer, history = torch.optim.AdamW(model.parameters(), 3e-4, weight_decay=0, fused=True), []
    for _ in range(12):
        loss = model.parse_losses(losses_of(model, batch))[0]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    assert history[-1] < 0.7 * history[0]
    assert [name for name, value in model.masking.state_dict().items() if value.equal(before[name])] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(ratios=(0.2, 0.3)), "2 values, but 'stages' has 4 levels"),
        (dict(ratios=(20, 30, 40, 50)), "shares of 1"),
        (dict(ratios=RATIOS, where=["layer9"]), "layer9.*layer1"),
        (dict(ratios=RATIOS, where="head"), "'head'"),
    ],
)
def test_wrong_settings_are_named(options, message):
    with pytest.raises(UserError, match=message):
        FeatureMasking(resnet(), dict(type="RFGAM"), **options)
