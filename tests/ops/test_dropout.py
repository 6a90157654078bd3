import pytest
import torch

from image_mask.ops.dropout import dropout


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_drops_its_share_independently_and_keeps_the_mean(probability):
    x = torch.ones(1001, 333, requires_grad=True)
    y = dropout(x, probability, training=True)
    gone = (y == 0).float()
    assert gone.mean() == pytest.approx(probability, abs=0.003)
    assert (gone[:, 1:] * gone[:, :-1]).mean() == pytest.approx(probability**2, abs=0.003)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - probability)], abs=1e-4)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_follows_torchs_seed_and_is_off_in_evaluation():
    x, draws = torch.ones(500), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(dropout(x, 0.5, training=True))
    assert torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[2])
    assert torch.equal(dropout(x, 0.5, training=False), x)
