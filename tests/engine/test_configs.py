import pytest
import torch
from mmdet.registry import MODELS
from mmengine.dataset import Compose
from mmengine.optim import build_optim_wrapper

from image_mask.engine.config import fit_schedule, load_config, set_epochs, shipped_configs


@pytest.mark.parametrize(
    "name", [name for name, path in shipped_configs().items() if path.parent.name != "arp"]
)
def test_every_shipped_config_builds_with_its_learning_rates(name, tiny_bert):
    cfg = load_config(name, {"model.language_model.name": tiny_bert})
    model = MODELS.build(cfg.model)
    for split in ("train", "val", "test"):
        dataset = cfg[f"{split}_dataloader"].dataset
        assert Compose(dataset.pipeline).transforms and (dataset.split, dataset.data_root) == (
            split,
            "data/coco",
        )
    groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    assert rates.keys() == {parameter for parameter in model.parameters() if parameter.requires_grad}
    base = cfg.optim_wrapper.optimizer.lr
    for path, parameter in model.named_parameters():
        if parameter.requires_grad:
            part, rate = path.split(".")[0], rates[parameter]
            assert rate < base if part in ("backbone", "language_model") else rate >= base, path
    assert hasattr(model, "masking") == ("image" in name or name == "demo")


def test_the_papers_configs_mask_four_stages_at_its_ratios():
    for name in ("gdino_swint_image", "gdino_swint_image_rg"):
        masking = load_config(name).model.masking
        assert (masking.ratios, masking.where, masking.get("probability", 1)) == (
            (0.2, 0.3, 0.4, 0.5),
            "stages",
            1,
        )


def test_epochs_stretch_the_schedule():
    cfg = load_config("gdino_swint_baseline")
    set_epochs(cfg, 24)
    assert (cfg.train_cfg.max_epochs, cfg.param_scheduler[0].milestones) == (24, [22])


@pytest.mark.parametrize(("steps_per_epoch", "epochs"), [(2, 100), (50, 30), (1000, 10), (60_000, 1)])
def test_the_schedule_suits_the_amount_of_data(steps_per_epoch, epochs):
    cfg = load_config("gdino_swint_fewshot")
    fit_schedule(cfg, steps_per_epoch, None)
    assert cfg.train_cfg.max_epochs == epochs
    assert min(epochs, 4) <= epochs // cfg.train_cfg.val_interval <= 10


def test_bf16_wrapper_autocasts():
    layer = torch.nn.Linear(2, 2).to("cuda" if torch.cuda.is_available() else "cpu")
    wrapper = build_optim_wrapper(layer, dict(type="Bf16OptimWrapper", optimizer=dict(type="SGD", lr=1)))
    with wrapper.optim_context(layer):
        assert layer(layer.bias).dtype == torch.bfloat16
