from types import SimpleNamespace

import pytest
import torch
from mmengine.hooks import EMAHook
from torch import nn

from image_mask.engine.recipe import KeepMovingAverage


@pytest.mark.parametrize(
    "options",
    [
        dict(momentum=0.2),
        dict(momentum=0.2, interval=2),
        dict(momentum=0.2, begin_iter=3),
        dict(ema_type="ExpMomentumEMA", momentum=0.01, gamma=3, update_buffers=True),
        dict(ema_type="StochasticWeightAverage"),
    ],
)
def test_the_average_is_mmengines(options):
    shared = nn.Linear(3, 3)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), shared)
    if not options.get("update_buffers"):  # there mmengine updates a shared tensor once for each name
        model.append(shared)
    runner = SimpleNamespace(model=model.to("cuda" if torch.cuda.is_available() else "cpu"), epoch=0)
    ours, theirs = hooks = KeepMovingAverage(**options), EMAHook(**options)
    for hook in hooks:
        hook.before_run(runner)
    for runner.iter in range(7):
        for tensor in model.state_dict().values():
            tensor += torch.randint_like(tensor, 1, 9)
        for hook in hooks:
            hook.after_train_iter(runner, 0)
    torch.testing.assert_close(ours.ema_model.state_dict(), theirs.ema_model.state_dict())
    assert not torch.allclose(ours.ema_model.module[0].weight, model[0].weight)
