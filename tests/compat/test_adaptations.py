"""Each adaptation works, and is still needed: a failure of the second kind says what can go."""

import subprocess
import sys

import mmcv.ops
import pytest
import torch
import torchvision
from mmcv.ops import multi_scale_deform_attn as deformable
from mmdet.models.losses import focal_loss
from mmengine.config import Config
from mmengine.dist import utils as launchers
from mmengine.optim import AmpOptimWrapper

from image_mask.compat import extension
from tests.devices import without_gpu

without_full_mmcv = pytest.mark.skipif(
    not isinstance(sys.modules.get("mmcv._ext"), extension.Extension), reason="a full mmcv is installed"
)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_a_config_inherits_from_a_shipped_one_which_mmengine_alone_cannot_find(repository, tmp_path):
    (config := tmp_path / "own.py").write_text("_base_ = 'image_mask::ablations/gdino_mini_semmae.py'")
    shipped = Config.fromfile(repository / "configs/ablations/gdino_mini_semmae.py")
    assert Config.fromfile(config).to_dict() == shipped.to_dict()
    alone = python(f"import mmengine; mmengine.Config.fromfile({str(config)!r})")
    assert "does not support to load image_mask" in alone.stderr, "compat/bases.py can go"


@without_full_mmcv
def test_mmdet_still_needs_the_stand_in():
    assert "mmcv._ext" in python("import mmdet.models").stderr, "compat/extension.py can go"


def test_mmengine_finds_mmcvs_ops_which_it_alone_cannot():
    ask = "from mmengine.utils.dl_utils import mmcv_full_available as ask; {}; print(ask())"
    assert python(ask.format("import image_mask")).stdout.strip() == "True"
    assert "find_loader" in python(ask.format("pass")).stderr, "compat/finder.py can go"


def test_importing_the_package_is_light_and_registers_everything():
    done = python(
        "import sys, image_mask.cli; image_mask.cli.build_parser(); assert 'torch' not in sys.modules\n"
        "from mmdet.registry import DATASETS, MODELS\n"
        "print(MODELS.get('RFGAM').__name__, DATASETS.get('FolderDataset').__name__)"
    )
    assert done.stdout.split() == ["RFGAM", "FolderDataset"], done.stderr


def test_a_full_mmcv_is_left_alone(tmp_path):
    (tmp_path / "mmcv").mkdir()
    for name in ("__init__.py", "_ext.py"):
        (tmp_path / "mmcv" / name).write_text("compiled = 'theirs'")
    done = python(
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); "
        "import image_mask, mmcv._ext as e; print(e.compiled)"
    )
    assert done.stdout.strip() == "theirs"


@without_gpu("this is about machines with no GPU")
def test_mmengine_still_assumes_a_gpu(monkeypatch):
    for name in ("RANK", "LOCAL_RANK"):
        monkeypatch.setenv(name, "0")
    monkeypatch.setattr(
        torch.distributed, "init_process_group", lambda **_: pytest.fail("compat/distributed.py can go")
    )
    with pytest.raises((RuntimeError, AttributeError)):
        launchers._init_dist_pytorch("gloo")
    with pytest.raises(AssertionError, match="only available"):  # else Bf16OptimWrapper can go
        AmpOptimWrapper(optimizer=torch.optim.SGD([torch.ones(1)]))


@without_full_mmcv
def test_an_op_that_we_lack_is_named():
    with pytest.raises(NotImplementedError, match="'bbox_overlaps'"):
        mmcv.ops.bbox_overlaps(torch.rand(2, 4), torch.rand(2, 4))


def test_nms():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [0, 0, 10, 10], [20, 20, 30, 30]])
    scores, labels = torch.tensor([0.8, 0.9, 0.7, 0.95]), torch.tensor([0, 0, 1, 0])
    assert mmcv.ops.batched_nms(boxes, scores, labels, dict(type="nms", iou_threshold=0.5))[1].tolist() == [
        3,
        1,
        2,
    ]
    # IoU is 81/119 without the offset, and 100/142 with it.
    assert [len(mmcv.ops.nms(boxes[:2], scores[:2], 0.69, offset)[1]) for offset in (0, 1)] == [2, 1]


def assert_same_values_and_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    weights = torch.randn_like(found)
    gradients = [torch.autograd.grad(each, inputs, weights) for each in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_roi_align():
    maps = torch.randn(2, 3, 9, 11, requires_grad=True)
    rois = torch.tensor([[0, 1.5, 2, 14, 12], [1, 0, 0, 21, 17.0]])
    expected = torchvision.ops.roi_align(maps, rois, (3, 4), 0.5, aligned=True)
    assert_same_values_and_gradients(mmcv.ops.RoIAlign((3, 4), 0.5)(maps, rois), expected, maps)


def test_the_focal_loss_that_mmdet_calls_on_gpus():
    logits, labels = torch.randn(9, 4, requires_grad=True), torch.arange(9) % 5
    expected = focal_loss.py_sigmoid_focal_loss(logits, torch.eye(5)[labels, :4], gamma=1.5, alpha=0.3)
    found = focal_loss.sigmoid_focal_loss(logits, labels, gamma=1.5, alpha=0.3)
    assert_same_values_and_gradients(found, expected, logits)


@without_full_mmcv
def test_the_deformable_attention_that_mmcv_calls_on_gpus():
    shapes, starts = torch.tensor([[3, 5], [2, 2]]), torch.tensor([0, 15])
    sizes = [(2, 19, 2, 8), (2, 6, 2, 2, 3, 2), (2, 6, 2, 2, 3)]
    value, locations, weights = inputs = [torch.rand(size, requires_grad=True) for size in sizes]
    found = deformable.MultiScaleDeformableAttnFunction.apply(value, shapes, starts, locations, weights, 64)
    expected = deformable.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)
    assert_same_values_and_gradients(found, expected, inputs)
