"""`train`, `test` and `masks`, as users call them."""

import json
import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from image_mask.engine import jobs
from image_mask.engine.config import load_config
from image_mask.pictures.masks import draw_masks
from tests.devices import without_gpu

exact = without_gpu("a GPU adds up gradients in no fixed order")


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def annotations(root, split):
    (path,) = (path for path in root.rglob("*.json") if split in str(path.relative_to(root)))
    return path


@pytest.fixture
def train(command, tiny_config, scenes, tmp_path):
    def run(*words, data=scenes, config=tiny_config):
        return command("train", config, "--data", data, "--work-dir", tmp_path / "run", *words)

    return run


@pytest.fixture
def with_hook(monkeypatch):
    """Adds a hook with these methods to the next runs."""

    def add(**methods):
        hook = type("Extra", (jobs.SeedEachEpoch, Hook), methods)
        monkeypatch.setattr(jobs, "SeedEachEpoch", hook)

    return add


def test_the_work_directory(finished_run):
    model = torch.load(finished_run / "model.pth", weights_only=True)
    metrics = json.loads((finished_run / "metrics.json").read_text())
    assert model["format_version"] == 1 and model["config"]["model"]["masking"]["method"]["type"] == "RFGAM"
    assert len(model["classes"]) == 4 and metrics == {"format_version": 1, **model["metrics"]}
    # A GPU draws other random numbers, with which these nine steps find nothing to set a threshold by.
    if model["thresholds"] or not torch.cuda.is_available():
        assert model["thresholds"] == {"score": metrics["coco/best_f1_threshold"]}
    assert sorted(path.name for path in finished_run.glob("*.pth")) == [
        "epoch_2.pth",
        "epoch_3.pth",
        "model.pth",
    ]
    assert torch.load(finished_run / "epoch_3.pth", weights_only=True)["meta"]["iter"] == 9
    assert load_config(str(finished_run / "config.py")).train_cfg.max_epochs == 3
    (log,) = finished_run.glob("2*/*.log")
    assert all(word in log.read_text() for word in ("eta:", "auroc0:", "auroc2:", "masked0:", "masked2:"))


def test_scoring_agrees_with_pycocotools_and_leaves_the_runs_figures(
    command, tiny_config, scenes, finished_run, tmp_path
):
    before = (finished_run / "metrics.json").read_text()
    assert (
        command("test", tiny_config, "--data", scenes, "--work-dir", finished_run, "--show-dir", tmp_path)
        == 0
    )
    truth = COCO(annotations(scenes, "test"))
    peer = COCOeval(truth, truth.loadRes(str(finished_run / "test" / "predictions.json")), "bbox")
    peer.evaluate(), peer.accumulate(), peer.summarize()
    metrics = json.loads((finished_run / "test" / "metrics.json").read_text())
    assert peer.stats[1] > 0
    assert [metrics["coco/bbox_mAP"], metrics["coco/bbox_mAP_50"]] == pytest.approx(peer.stats[:2])
    assert (finished_run / "metrics.json").read_text() == before
    assert len(list(tmp_path.glob("*.jpg"))) == 7


@exact
def test_an_interrupted_run_resumes_to_the_same_weights(
    train, with_hook, monkeypatch, finished_run, tmp_path, capsys
):
    def interrupt(self, runner, batch_idx, data_batch=None):
        if runner.iter == 4:
            raise KeyboardInterrupt

    with_hook(before_train_iter=interrupt)
    assert train() == 130
    monkeypatch.undo()
    assert train() == 1 and "Add --resume" in capsys.readouterr().err
    assert train("--resume", "--epochs", 5) == 1 and "a run of 9 steps" in capsys.readouterr().err
    assert train("--resume", "--fraction", 0.9) == 1 and "another subset" in capsys.readouterr().err
    assert train("--resume") == 0
    torch.testing.assert_close(
        weights(tmp_path / "run/model.pth"), weights(finished_run / "model.pth"), atol=0, rtol=0
    )


@exact
def test_workers_and_a_mosaic_draw_anew_in_each_epoch_and_resume_alike(
    train, with_hook, tiny_config, tmp_path
):
    config, seen = tmp_path / "workers.py", []
    config.write_text(
        f"_base_ = {str(tiny_config)!r}\n"
        "train_dataloader = dict(num_workers=1, batch_size=6, sampler=dict(shuffle=False))\n"
        "_base_.train_dataloader.dataset.pipeline.insert(3, dict(type='CachedMosaic', img_scale=(48, 48)))\n"
        "train_cfg = dict(val_interval=1)\n"
        "model = dict(backbone=dict(norm_eval=False))\n"
    )
    with_hook(
        before_train_iter=lambda _, runner, batch_idx, data_batch: seen.append(data_batch["inputs"][-1])
    )
    assert train(config=config) == 0
    assert len(seen) == 6 and not seen[1].equal(seen[3])
    unbroken = weights(tmp_path / "run/model.pth")
    for name in ("epoch_3.pth", "model.pth"):
        (tmp_path / "run" / name).unlink()
    assert train("--resume", config=config) == 0
    torch.testing.assert_close(weights(tmp_path / "run/model.pth"), unbroken, atol=0, rtol=0)


def test_an_iteration_based_run_resumes_without_loading_its_past(
    train, with_hook, monkeypatch, tiny_config, tmp_path
):
    config = tmp_path / "by_iteration.py"
    config.write_text(
        f"_base_ = {str(tiny_config)!r}\n"
        "train_cfg = dict(_delete_=True, type='IterBasedTrainLoop', max_iters=6, val_interval=6)\n"
        "train_dataloader = dict(batch_sampler=None, sampler=dict(type='InfiniteSampler'))\n"
        "default_hooks = dict(checkpoint=dict(by_epoch=False, interval=4))\n"
    )
    from image_mask.data.prompts import SamplePrompt

    loaded, transform = [], SamplePrompt.transform
    monkeypatch.setattr(
        SamplePrompt, "transform", lambda self, x: loaded.append(x["img_path"]) or transform(self, x)
    )
    assert train(config=config) == 0
    unbroken, probe = loaded.copy(), 0 if torch.cuda.is_available() else 4  # memory is probed on CPUs alone
    for name in ("iter_6.pth", "model.pth"):
        (tmp_path / "run" / name).unlink()
    loaded.clear()
    assert train("--resume", config=config) == 0
    assert loaded[probe:] == unbroken[-8:]


@pytest.mark.parametrize(
    ("step", "finding"), [(4, "The loss is nan at step 5"), (6, "weights are not finite")]
)
def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(
    train, with_hook, tmp_path, capsys, step, finding
):
    def poison(self, runner, batch_idx, data_batch=None, outputs=None):
        if runner.iter + 1 == step:
            runner.model.level_embed.data[0, 0] = torch.nan

    with_hook(after_train_iter=poison)
    assert train() == 1
    message = capsys.readouterr().err
    assert finding in message and "epoch_1.pth" in message
    (kept,) = (tmp_path / "run").glob("*.pth")
    assert all(tensor.isfinite().all() for tensor in weights(kept).values())


def test_keep_best_takes_the_best_validation_and_survives_a_resume(train, with_hook, tmp_path):
    def rig(self, runner, metrics=None):
        metrics["coco/bbox_mAP"] = {1: 0.1, 2: 0.3, 3: 0.2}[runner.epoch]

    with_hook(after_val_epoch=rig)
    options = ("--cfg-options", "keep_best=coco/bbox_mAP", "train_cfg.val_interval=1")
    for extra in ((), ("--resume",)):
        assert train(*extra, *options) == 0
        run = tmp_path / "run"
        torch.testing.assert_close(
            weights(run / "model.pth"), weights(run / "epoch_2.pth"), check_stride=False
        )
        assert json.loads((run / "metrics.json").read_text())["coco/bbox_mAP"] == 0.3


def test_zero_size_boxes_and_images_without_boxes_train(train, scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    path = annotations(data, "train")
    content = json.loads(path.read_text())
    content["annotations"] = content["annotations"][:2]
    content["annotations"][0]["bbox"][2:] = [0, 0]
    path.write_text(json.dumps(content))
    assert train("--epochs", 1, "--amp", data=data) == 0
    assert "size" in (tmp_path / "run/data_problems.txt").read_text()
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run/model.pth").values())


def test_very_thin_and_tiny_images_train_and_score(train, tmp_path):
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (tmp_path / "data" / kind / split).mkdir(parents=True)
        for name, size in dict(wide=(5000, 2), tall=(2, 900), tiny=(3, 3)).items():
            Image.new("RGB", size, "red").save(tmp_path / f"data/images/{split}/{split}{name}.png")
            (tmp_path / f"data/labels/{split}/{split}{name}.txt").write_text("0 0.5 0.5 1 1")
    (tmp_path / "data/data.yaml").write_text("{train: images/train, val: images/val, names: [cat]}")
    assert train("--epochs", 1, data=tmp_path / "data") == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["coco/bbox_mAP"] >= 0


def test_shots_are_drawn_saved_and_trained_on(train, tmp_path):
    assert train("--shots", 1, "--epochs", 1) == 0
    checkpoint = torch.load(tmp_path / "run/epoch_1.pth", weights_only=True)
    drawn = checkpoint["config"]["train_dataloader"]["dataset"]["indices"]
    assert 1 <= len(drawn) <= 4 and checkpoint["meta"]["iter"] == 1
    assert (tmp_path / "run/subset.json").read_text().count(".jpg") == len(drawn)


@pytest.mark.filterwarnings("error:Multi-processing start method")
def test_a_start_method_that_was_settled_earlier_gives_way_in_silence(train):
    multiprocessing.set_start_method("forkserver", force=True)
    assert train("--shots", 1, "--epochs", 1) == 0
    assert multiprocessing.get_start_method() == "fork"


def test_cocos_whole_download_trains_on_a_share_and_scores_without_its_training_images(
    command, train, tiny_config, scenes, tmp_path
):
    data = shutil.copytree(scenes, tmp_path / "coco")
    labelled = ["instances", "captions", "person_keypoints", "stuff", "panoptic"]
    for split, tasks in dict(train=labelled, val=labelled, test=["image_info"]).items():
        (data / split).rename(data / f"{split}2017")
        path = data / f"annotations/instances_{split}.json"
        for task in tasks:
            shutil.copy(path, path.with_name(f"{task}_{split}2017.json"))
        path.unlink()
    assert train("--fraction", 0.3, "--epochs", 1, data=data) == 0
    assert (tmp_path / "run/subset.json").read_text().count("train2017/") == 4
    elsewhere = data.rename(tmp_path / "val_only")  # a folder is read once in a process
    shutil.rmtree(elsewhere / "train2017")
    assert command("test", tiny_config, "--data", elsewhere, "--work-dir", tmp_path / "run") == 0
    found = json.loads((tmp_path / "run/test/predictions.json").read_text())
    assert {record["image_id"] for record in found} == set(COCO(annotations(scenes, "val")).imgs)


def test_clashing_names_are_refused_and_an_alias_mends_them(train, scenes, tmp_path, capsys):
    data = shutil.copytree(scenes, tmp_path / "data")
    for path in data.rglob("*.json"):
        content = json.loads(path.read_text())
        content["categories"][0]["name"], content["categories"][1]["name"] = "a_b", "A b"
        path.write_text(json.dumps(content))
    assert train(data=data) == 1 and "'a_b' and 'A b'" in capsys.readouterr().err
    assert (
        train("--alias", "A B=cat", "--alias", "a_b=dog", data=data) == 1
        and "'A B'" in capsys.readouterr().err
    )
    assert train("--alias", "A b=St. cat", "--epochs", 1, data=data) == 0


def test_fine_tuning_takes_the_architecture_from_the_weights(train, finished_run, tmp_path):
    small = [f"{split}_dataloader.num_workers=0" for split in ("train", "val")]
    small += [
        "train_dataloader.persistent_workers=False",
        "train_dataloader.dataset.pipeline.3.transforms=[[]]",
    ]
    small += ["val_dataloader.dataset.pipeline.1.scale=(96,96)", "optim_wrapper.optimizer.lr=1e-9"]
    start = finished_run / "model.pth"
    assert (
        train("--epochs", 1, "--cfg-options", f"load_from={start}", *small, config="gdino_swint_fewshot") == 0
    )
    expected = {name: value for name, value in weights(start).items() if not name.startswith("masking.")}
    torch.testing.assert_close(weights(tmp_path / "run/model.pth"), expected, atol=1e-6, rtol=0)


def test_a_stock_config_trains_and_scores_on_a_folder(command, train, scenes, tmp_path):
    config = tmp_path / "atss.py"
    config.write_text(
        "_base_ = 'mmdet::atss/atss_r50_fpn_1x_coco.py'\n"
        "model = dict(type='MaskedDetector', detector='ATSS',\n"
        "    masking=dict(method=dict(type='RFGAM'), ratios=(0.2, 0.3, 0.4, 0.5)),\n"
        "    backbone=dict(depth=18, base_channels=8, stem_channels=8, init_cfg=None),\n"
        "    neck=dict(in_channels=[8, 16, 32, 64]), bbox_head=dict(stacked_convs=1),\n"
        "    test_cfg=dict(score_thr=0))\n"
        "for split in ('train', 'val', 'test'):\n"
        "    _base_[split + '_dataloader'].update(num_workers=0, persistent_workers=False)\n"
        "    _base_[split + '_dataloader'].dataset.pipeline[2 if split == 'train' else 1].scale = (96, 96)\n"
    )
    assert train("--epochs", 1, config=config) == 0
    assert len(weights(tmp_path / "run/model.pth")["bbox_head.atss_cls.bias"]) == 4
    assert command("test", config, tmp_path / "run/model.pth", "--data", scenes) == 0
    assert list(tmp_path.glob("run/test/*/vis_data/config.py")), "it went into the training's log"
    found = json.loads((tmp_path / "run/test/predictions.json").read_text())
    assert {record["image_id"] for record in found} == set(COCO(annotations(scenes, "test")).imgs)


def break_image(data):
    path = min(data.rglob("*.jpg"))
    path.write_bytes(path.read_bytes()[:900])
    return path.name


def remove_image(data):
    (path := min(data.rglob("*.jpg"))).unlink()
    return path.name


def break_annotations(data):
    path = annotations(data, "train")
    path.write_text(path.read_text()[:-20])
    return path.name


def remove_folder(data):
    shutil.rmtree(data)
    return str(data)


@pytest.mark.parametrize("damage", [break_image, remove_image, break_annotations, remove_folder])
def test_bad_data_is_named_before_anything_is_written(train, scenes, tmp_path, capsys, damage):
    data = shutil.copytree(scenes, tmp_path / "data")
    name = damage(data)
    assert train(data=data) == 1
    message = capsys.readouterr().err
    assert name in message and len(message.splitlines()) <= 3
    assert not (tmp_path / "run").exists()


def test_other_mistakes_are_named(command, train, tiny_config, scenes, finished_run, tmp_path, capsys):
    (cut := tmp_path / "cut.pth").write_bytes((finished_run / "model.pth").read_bytes()[:5000])
    for words, expected in [
        (["train", "gdino_mini_imag_rg"], "Did you mean gdino_mini_image_rg"),
        (["train", tiny_config, "--data", scenes, "--work-dir", scenes / "out"], "inside the data folder"),
        (["train", tiny_config, "--data", scenes, "--work-dir", finished_run], "holds a run already"),
        (["test", tiny_config, "absent.pth", "--data", scenes], "absent.pth"),
        (["test", finished_run / "model.pth", "--data", scenes], "is a model. Name its config first"),
        (["test", tiny_config, cut, "--data", scenes], "cut.pth: is cut short"),
        (
            ["masks", "gdino_mini_baseline", "--image", min(scenes.rglob("*.jpg")), "--out", "x.png"],
            "no masking",
        ),
    ]:
        assert command(*words) == 1
        assert expected in capsys.readouterr().err
    words = [finished_run / "model.pth", "--data", scenes, "--work-dir", tmp_path / "scored"]
    assert command("test", tiny_config, *words, "--cfg-options", "model.num_queries=7") == 1
    assert "query_embedding.weight" in capsys.readouterr().err
    assert not Path("work_dirs/tiny").exists()


def test_two_runs_cannot_share_a_work_directory(train, with_hook, capsys):
    codes = []
    with_hook(before_train=lambda self, runner: codes.append(train()))
    assert train("--epochs", 1) == 0
    assert codes == [1] and "another run is using it" in capsys.readouterr().err


def test_the_masks_figure_is_a_row_for_one_source_and_columns_for_more(
    command, tiny_config, finished_run, scenes, tmp_path
):
    image, figures = min(scenes.rglob("*.jpg")), []
    for sources in ([finished_run / "model.pth"], [finished_run / "model.pth", tiny_config]):
        assert command("masks", *sources, "--image", image, "--out", tmp_path / "figure.png") == 0
        figures.append(np.array(Image.open(tmp_path / "figure.png").convert("L")))
    assert np.divide(figures[1].shape, (7, 2)) == pytest.approx(np.divide(figures[0].shape, (1, 7)), rel=0.1)
    black = [(panel < 10).mean() for panel in np.array_split(figures[0], 7, axis=1)]
    assert black[0] < 0.02 and all(0.1 < share < 0.5 for share in black[2::2])


def test_the_masks_figure_shows_what_each_of_the_seven_methods_hides(tiny_config, scenes, tmp_path):
    sources, names = (
        [],
        ["RandomMask", "CenterMask", "MaskCLIP", "ClusterMask", "SemMAE", "ThresholdMask", "RFGAM"],
    )
    for name in names:
        sources.append(config := tmp_path / f"with_{name}.py")
        config.write_text(
            f"_base_ = {str(tiny_config)!r}\nmodel = dict(masking=dict(method=dict(type={name!r})))"
        )
    Image.new("RGB", (200, 200), "white").save(image := tmp_path / "white.png")
    draw_masks([str(source) for source in sources], image, tmp_path / "figure.png")
    figure = np.array(Image.open(tmp_path / "figure.png").convert("L"))
    columns = [np.array_split(column, 7) for column in np.array_split(figure, 7, axis=1)]
    black = np.array([[(panel < 10).mean() for panel in panels[2::2]] for panels in columns[:6]])
    # Levels of 12 x 12, 6 x 6 and 3 x 3 tokens, each method at the same ratios.
    hidden = np.array([43 / 144, 14 / 36, 5 / 9])
    assert black / black[:, -1:] == pytest.approx(np.tile(hidden / hidden[-1], (6, 1)), abs=0.04)
