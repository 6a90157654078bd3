import os

import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import _load_checkpoint

from image_mask.compat.loading import weights_only
from image_mask.engine.checkpoints import latest_checkpoint, load_weights, read_checkpoint, stored_config
from image_mask.errors import UserError
from image_mask.files import replacing


@pytest.fixture
def carrier(tmp_path):
    """A checkpoint that makes a folder when it is unpickled."""

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": {}, "meta": MakesFolder()}, tmp_path / "carrier.pth")
    return tmp_path / "carrier.pth"


def test_code_in_a_checkpoint_does_not_run(carrier):
    with pytest.raises(UserError, match=r"carrier\.pth: not opened"):
        read_checkpoint(carrier)
    with pytest.raises(UserError, match="not opened"), weights_only(carrier):
        _load_checkpoint(str(carrier))
    assert not carrier.with_name("ran").exists()
    _load_checkpoint(str(carrier))
    assert carrier.with_name("ran").exists(), "mmengine is safe by itself now: compat/loading.py can go"


def test_a_stored_config_cannot_name_any_function():
    with pytest.raises(UserError, match="names code"):
        stored_config({"config": {"model": {"neck": [{"type": "os.mkdir", "path": "ran"}]}}}, "model.pth")


def test_mmengines_log_history_is_read_past(tmp_path):
    hub = {"log_scalars": {"loss": HistoryBuffer([0.5], [1])}}
    torch.save({"state_dict": {"w": torch.ones(2)}, "message_hub": hub}, tmp_path / "stock.pth")
    assert read_checkpoint(tmp_path / "stock.pth")["state_dict"]["w"].tolist() == [1, 1]


def test_a_newer_format_is_refused(tmp_path):
    torch.save({"state_dict": {}, "format_version": 2}, tmp_path / "next.pth")
    with pytest.raises(UserError, match="newer image-mask"):
        read_checkpoint(tmp_path / "next.pth")


def test_only_a_heads_outputs_may_differ_and_only_for_new_classes():
    def model(classes, width=3):
        return torch.nn.ModuleDict(dict(body=torch.nn.Linear(2, width), head=torch.nn.Linear(width, classes)))

    source, target = model(80), model(4)
    with pytest.raises(UserError, match=r"head\.weight"):
        load_weights(target, source.state_dict(), "coco.pth")
    with pytest.raises(UserError, match=r"body\.weight"):
        load_weights(model(4, width=5), source.state_dict(), "coco.pth", new_classes=True)
    load_weights(target, source.state_dict(), "coco.pth", new_classes=True)
    assert target["body"].weight.equal(source["body"].weight)


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (path := tmp_path / "epoch_9.pth").write_text("old")
    with pytest.raises(UserError, match="No space"), replacing(tmp_path / "epoch_10.pth") as partial:
        partial.write_text("half")
        assert latest_checkpoint(tmp_path) == path
        raise OSError(28, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
