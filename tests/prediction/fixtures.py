"""Fixtures for the tests of prediction, of its command and of the ONNX export."""

import numpy as np
import pytest
import torch
from PIL import Image


@pytest.fixture(scope="module")
def save_tiny(tiny_options, tmp_path_factory):
    """Writes a `model.pth` whose weights are all random: fresh ones leave boxes blind to the image."""
    from mmdet.registry import MODELS

    from image_mask.engine.config import load_config

    def save(options=None, classes=("dog", "cat", "St. Bernard"), model=None):
        torch.manual_seed(0)
        cfg = load_config("gdino_mini_baseline", tiny_options | (options or {}))
        cfg.model = model or cfg.model
        module = MODELS.build(cfg.model)
        module.init_weights()
        for parameter in module.parameters():
            parameter.data += 0.03 * torch.randn_like(parameter)
        path = tmp_path_factory.mktemp("model") / "model.pth"
        torch.save(dict(config=cfg.to_dict(), classes=list(classes), state_dict=module.state_dict()), path)
        return path

    return save


@pytest.fixture(scope="module")
def model_file(save_tiny):
    return save_tiny()


@pytest.fixture(scope="module")
def detector(model_file):
    from image_mask.prediction.detector import Detector

    detector = Detector.load(model_file, device="cpu")
    detector.threshold = 0.0
    return detector


def photo(width=120, height=90, seed=0):
    coarse = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def assert_same(found, expected, pixels=0.02, score=1e-4):
    """Each detection has its like. Close scores may change places."""
    assert len(found) == len(expected) > 0
    alike = np.abs(found.boxes[:, None] - expected.boxes).max(2) <= pixels
    alike &= np.abs(found.scores[:, None] - expected.scores) <= score
    alike &= np.array(found.labels)[:, None] == np.array(expected.labels)
    assert alike.any(0).all() and alike.any(1).all()
