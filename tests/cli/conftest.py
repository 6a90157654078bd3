import pytest

from image_mask.cli import main
from image_mask.engine.config import load_config


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory, tiny_options):
    """gdino_mini_image_rg, shrunk, as a file."""
    cfg = load_config("gdino_mini_image_rg", tiny_options)
    cfg.overrides, cfg.train_steps = [], None
    cfg.train_cfg.update(max_epochs=3, val_interval=3)
    path = tmp_path_factory.mktemp("config") / "tiny.py"
    path.write_text(cfg.pretty_text)
    return path


@pytest.fixture(scope="session")
def command():
    return lambda *words: main([str(word) for word in words])


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, command, tiny_config, scenes):
    work_dir = tmp_path_factory.mktemp("finished")
    assert command("train", tiny_config, "--data", scenes, "--work-dir", work_dir) == 0
    return work_dir
