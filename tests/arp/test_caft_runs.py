"""Fine-tuning through the commands."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS

from arp.caft.dataset import TextPairs
from arp.models.clip import CLIP
from image_mask.cli import main
from image_mask.engine.config import load_config, shipped_configs
from image_mask.engine.optim import has_bf16
from tests.devices import two_processes


@pytest.fixture
def words(small, tuning_folder, tmp_path):
    def words(kind, folder, *options, config=None):
        if not (start := tmp_path / f"{kind}.pth").exists():
            torch.save(small.state(kind), start)
        vlm = dict(small.shape[kind], weights=start, layer=small.layers[kind])
        settings = [f"model.vlm.{key}={value}" for key, value in vlm.items()]
        settings += ["images_per_step=4", "train_dataloader.batch_size=2", "warm_up_steps=1"]
        settings += ["optim_wrapper.optimizer.lr=1e-4", "val_dataloader.dataset.pool=3"]
        settings += ["val_dataloader.dataset.images=6", *options]
        places = ["--data", tuning_folder, "--work-dir", tmp_path / folder]
        return [*map(str, [config or f"caft_{kind}", *places, "--epochs", 2, "--cfg-options", *settings])]

    return words


def weights(folder):
    return torch.load(folder / "model.pth", weights_only=True)["state_dict"]


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("clip", "caft_clip_anchored"),
        ("albef", "caft_albef"),
        ("meter", "caft_meter"),
        ("blip2", "caft_blip2"),
    ],
)
def test_a_run_validates_before_and_after_and_its_model_opens(words, small, tmp_path, capsys, kind, config):
    assert main(["train", *words(kind, "run", "custom_hooks.0.least_mass=0", config=config)]) == 0
    assert "Images left out: 8 of a test split" in capsys.readouterr().out
    history = json.loads((tmp_path / "run/validation.json").read_text())
    assert [each["epoch"] for each in history] == [0, 1, 2]
    names = "attribute", "relation", "priority", "vg", "mass", "flat", "text_retrieval", "image_retrieval"
    assert history[0].keys() == {"format_version", "epoch", *(f"arp/{name}" for name in names)}
    assert history[0]["arp/mass"] != history[2]["arp/mass"]
    tuned = small.load(kind, tmp_path / "run/model.pth").state_dict()
    torch.testing.assert_close(
        {f"vlm.{name}": each for name, each in tuned.items()}, weights(tmp_path / "run")
    )


def test_accumulated_batches_make_the_step_of_one_large_batch(words, tmp_path):
    steady = "param_scheduler.0.eta_min=1e-4", "warm_up_steps=0", "optim_wrapper.optimizer.eps=1e-4"
    for batch in (1, 4):
        assert (
            main(["train", *words("clip", f"by{batch}", f"train_dataloader.batch_size={batch}", *steady)])
            == 0
        )
    start, (one, four) = torch.load(tmp_path / "clip.pth"), (weights(tmp_path / f"by{n}") for n in (1, 4))
    name = "vlm.clip.text_projection"
    assert (one[name] - four[name]).norm() < 0.01 * (one[name] - start["text_projection"]).norm()


def test_a_resumed_run_ends_on_the_same_weights(words, tmp_path):
    arguments, run = ["train", *words("clip", "run")], tmp_path / "run"
    assert main(arguments) == 0
    whole, history = weights(run), (run / "validation.json").read_text()
    assert main(arguments) != 0
    for name in ("model.pth", "epoch_2.pth"):
        (run / name).unlink()
    assert main([*arguments, "--resume"]) == 0
    torch.testing.assert_close(weights(run), whole, atol=0, rtol=0)
    assert (run / "validation.json").read_text() == history


@pytest.mark.skipif(not has_bf16(), reason="this CPU has no bf16")
@pytest.mark.parametrize("kind", ["clip", "albef"])
def test_mixed_precision_moves_the_weights_the_same_way(words, tmp_path, kind):
    for folder, amp in (("single", []), ("half", ["--amp"])):
        assert main(["train", *amp, *words(kind, folder, config=f"caft_{kind}_anchored")]) == 0
    name = dict(clip="visual.proj", albef="itm_head.weight")[kind]
    start = torch.load(tmp_path / f"{kind}.pth")[name]
    single, half = (
        (weights(tmp_path / folder)[f"vlm.{'clip.' * (kind == 'clip')}{name}"] - start).flatten()
        for folder in ("single", "half")
    )
    assert not single.equal(half) and torch.cosine_similarity(single, half, 0) > 0.5


def test_a_collapse_leaves_no_model(words, tmp_path, capsys):
    fading = "optim_wrapper.optimizer.lr=0.01", "optim_wrapper.optimizer.weight_decay=50"
    assert main(["train", *words("albef", "run", *fading)]) != 0
    assert "heatmaps have faded" in capsys.readouterr().err
    assert not (tmp_path / "run/model.pth").exists()


@two_processes
def test_two_processes_validate_as_one(words, repository, tmp_path):
    assert main(["train", *words("clip", "one")]) == 0
    accumulating = words("clip", "two", "train_dataloader.batch_size=1")
    env = os.environ | dict(PYTHON=sys.executable, XDG_CACHE_HOME=str(tmp_path / "cache"))
    env["PATH"] = f"{os.path.dirname(sys.executable)}:{env['PATH']}"
    subprocess.run(["bash", repository / "tools/dist_train.sh", "2", *accumulating], env=env, check=True)
    one, two = (json.loads((tmp_path / name / "validation.json").read_text()) for name in ("one", "two"))
    assert two[0] == pytest.approx(one[0], rel=1e-4)
    assert two[2]["arp/mass"] < two[0]["arp/mass"]


def test_nothing_is_written_into_the_data(words, tuning_folder, capsys):
    assert main(["train", *words("clip", tuning_folder / "run")]) != 0
    assert "inside the data folder" in capsys.readouterr().err and not (tuning_folder / "run").exists()


def test_test_points_to_the_evaluation(tuning_folder, tmp_path, capsys):
    assert (
        main(
            [
                "test",
                "caft_clip",
                "model.pth",
                "--data",
                str(tuning_folder),
                "--work-dir",
                str(tmp_path / "w"),
            ]
        )
        != 0
    )
    assert "arpgrounding eval" in capsys.readouterr().err


@pytest.mark.parametrize("name", [name for name in shipped_configs() if name.startswith("caft_")])
def test_each_config_builds_its_data_and_its_model(name, small, tuning_folder):
    cfg, kind = load_config(name), name.split("_")[1]
    pairs = TextPairs(str(tuning_folder), cfg.train_dataloader.dataset.pairing)
    cfg.model.vlm.update(small.shape[kind], weights="random", layer=small.layers[kind])
    model = MODELS.build(cfg.model)
    samples = [model.vlm.transforms()[0](pairs[at]) for at in range(2)]
    losses = model.losses(
        [each["pixels"] for each in samples], [*zip(*(each["pair"] for each in samples), strict=True)]
    )
    assert 0 < losses[f"{cfg.model.loss}_loss"] < np.inf


def test_plain_open_clip_loads_the_export(small, command, tmp_path, monkeypatch):
    import open_clip

    torch.save(small.state("clip"), tmp_path / "clip.pth")
    build = CLIP.build
    monkeypatch.setattr(CLIP, "build", lambda self, **_: build(self, **small.shape["clip"]))
    monkeypatch.setattr(CLIP, "default_layer", 2)
    assert command("export", f"clip:{tmp_path / 'clip.pth'}", "--out", tmp_path / "out") == 0
    assert command("export", f"clip:{tmp_path / 'clip.pth'}", "--out", tmp_path / "out") != 0
    theirs = open_clip.create_model(f"local-dir:{tmp_path / 'out'}").eval()
    ours, image = (
        small.load("clip", tmp_path / "clip.pth"),
        torch.randint(256, (224, 224, 3), dtype=torch.uint8),
    )
    tokens = open_clip.get_tokenizer(f"local-dir:{tmp_path / 'out'}")(["a dog", "red car"])
    expected = theirs.get_logits(ours.normalize([image]), tokens)[0][0]
    torch.testing.assert_close(ours.gradcam.odds(image, ["a dog", "red car"]), expected, atol=1e-5, rtol=1e-4)
