import copy

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

import image_mask  # noqa: F401
from image_mask.errors import UserError
from image_mask.models.timm_backbone import TimmBackbone


def with_reference(name="resnet18", **args):
    """Ours and timm's own, with the same weights, and norms that are far from the identity."""
    torch.manual_seed(0)
    reference = timm.create_model(name, features_only=True, out_indices=(2, 3, 4))
    for norm in reference.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(values, 0.2, 0.8)
    backbone = TimmBackbone(name, (2, 3, 4), pretrained=False, **args)
    backbone.body.load_state_dict(reference.state_dict())
    return backbone, reference


@pytest.mark.parametrize("name", ["resnet18", "resnet14t", "mobilenetv3_small_050"])
@pytest.mark.parametrize("norm_eval", [True, False])
def test_maps_gradients_and_statistics_equal_timms(name, norm_eval):
    backbone, reference = with_reference(name, norm_eval=norm_eval)
    reference.train(not norm_eval)
    images = torch.randn(2, 3, 45, 70, dtype=torch.float64)
    results = []
    for model in (backbone.double(), reference.double()):
        maps = model(images)
        loss = sum(level.sin().mean() for level in maps)
        results.append([*maps, *torch.autograd.grad(loss, list(model.parameters())), *model.buffers()])
    assert_close(*results)
    assert backbone.out_channels == [level.shape[1] for level in maps]


@pytest.mark.parametrize("change", [copy.deepcopy, nn.SyncBatchNorm.convert_sync_batchnorm])
def test_each_norm_is_applied_once_after_copying_or_conversion(change):
    backbone, reference = with_reference()
    changed = change(backbone).eval()
    changed.body.bn1.bias.data += 1
    reference.bn1.bias.data += 1
    images = torch.randn(1, 3, 40, 40)
    assert_close(changed(images), reference.eval()(images), atol=1e-4, rtol=1e-4)


def test_a_hook_on_a_stage_replaces_its_output():
    backbone, _ = with_reference()
    backbone.body.layer1.register_forward_hook(lambda module, args, output: torch.zeros_like(output))
    first, second = backbone(torch.randn(2, 3, 32, 32))[0]
    assert_close(first, second)


@pytest.mark.parametrize(
    "frozen_stages, learning",
    [(-1, "conv1 bn1 layer1 layer2 layer3"), (0, "layer1 layer2 layer3"), (2, "layer3"), (3, ""), (9, "")],
)
def test_frozen_stages_hold_from_construction(frozen_stages, learning):
    backbone = TimmBackbone("resnet10t", (2, 3), False, norm_eval=False, frozen_stages=frozen_stages)
    parts = {name.split(".")[0] for name, p in backbone.body.named_parameters() if p.requires_grad}
    assert parts == set(learning.split())
    norms = [m for m in backbone.train().modules() if isinstance(m, nn.BatchNorm2d)]
    assert all(norm.training == norm.weight.requires_grad for norm in norms)


def test_weights_are_read_by_init_weights_alone(tmp_path):
    file = tmp_path / "resnet.pth"
    backbone = TimmBackbone("resnet10t", (3, 4), pretrained_cfg_overlay={"file": str(file)})
    with pytest.raises(UserError, match="weights of 'resnet10t'"):
        backbone.init_weights()

    published = timm.create_model("resnet10t").state_dict()
    torch.save(published, file)
    backbone.init_weights()
    assert_close(backbone.body.state_dict(), {k: v for k, v in published.items() if not k.startswith("fc.")})


@pytest.mark.parametrize(
    "name, out_indices", [("resnet19", (2,)), ("resnet18.nope", (2,)), ("resnet18", (7,))]
)
def test_a_wrong_name_or_index_is_explained(name, out_indices):
    with pytest.raises(UserError, match=name):
        TimmBackbone(name, out_indices)
