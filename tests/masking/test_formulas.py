"""The three modules against the paper's formulas, written with loops."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from image_mask.masking.diagnostics import auroc, box_auroc
from image_mask.masking.prior import ImportancePrior, StraightThrough, to_unit_range
from image_mask.masking.rfgam import RFGAM, radiance_field, soft_mask
from image_mask.masking.threshold import ThresholdMask, threshold_mask

seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def plain_attention(query, tokens, attention):
    scores = torch.stack([query @ attention.key(token) / math.sqrt(len(query)) for token in tokens])
    return sum(
        weight * attention.value(token) for weight, token in zip(scores.softmax(0), tokens, strict=True)
    )


def plain_field(points, alphas, variances, height, width):
    def at(x, y):
        kernels = zip(points, alphas, variances, strict=True)
        return sum(a * torch.exp(-((x - px) ** 2 + (y - py) ** 2) / (2 * v)) for (px, py), a, v in kernels)

    return torch.stack([at(x, y) for y in range(height) for x in range(width)]).view(height, width)


def plain_soft_mask(field, delta, k):
    mu, sigma = field.mean(), field.std(correction=0)
    hard, visible = mu + (delta + k) * sigma, mu - (delta - k) * sigma

    def at(value):
        if value > hard:
            return value * 0
        return value * 0 + 1 if value < visible else 1 - (value - visible) / (hard - visible)

    return torch.stack([at(value) for value in field.flatten()]).view_as(field)


def test_prior_is_self_attention_then_correlation_with_the_global_context():
    prior, features = ImportancePrior(6, width=8), torch.randn(2, 4, 5, 6)
    scores = to_unit_range(prior(features)[0])
    for image, found in zip(features, scores, strict=True):
        tokens = [F.gelu(prior.norm(prior.project(token))) for token in image.flatten(0, 1)]
        enriched = [token + plain_attention(token, tokens, prior.attention) for token in tokens]
        context = prior.context(sum(enriched) / len(enriched))
        raw = torch.stack([token @ context for token in enriched])
        torch.testing.assert_close(found.flatten(), (raw - raw.min()) / (raw.max() - raw.min()))


def test_prior_keeps_memory_linear_in_tokens():
    def saved_for(side):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda _: None):
            ImportancePrior(4)(torch.randn(1, side, side, 4))
        return sum(sizes)

    assert saved_for(128) < 4.1 * saved_for(64)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_step_raises_the_score_where_the_loss_depends_on_the_token(sign):
    logits = torch.zeros(1, 4, 4, requires_grad=True)
    needed = torch.zeros(1, 4, 4, dtype=torch.bool)
    needed[0, 1:3, :2] = True
    mask = StraightThrough.apply(torch.ones(1, 4, 4), logits)
    (sign * mask * torch.where(needed, 1.0, 0.01)).sum().backward()
    assert torch.equal(-logits.grad > 0, needed)


def test_the_prior_learns_which_tokens_a_task_needs():
    method = ThresholdMask(channels=8, ratio=0.3)
    optimizer = torch.optim.Adam(method.parameters(), 3e-3)
    history = []
    for _ in range(60):
        objects = torch.rand(4, 10, 10) < 0.2
        features = torch.randn(4, 10, 10, 8) + 2 * objects[..., None] * torch.tensor([1, -1] * 4)
        masked = method(features, progress=0)
        optimizer.zero_grad()
        ((masked.mask - 1.5).square() * (objects + 0.02)).sum().backward()
        optimizer.step()
        history.append(auroc(masked.importance.flatten(), objects.flatten()))
    assert history[0] < 0.9 < 0.99 < history[-1]


@seeded
@given(st.integers(1, 20), st.integers(1, 20), st.floats(0, 0.95), st.floats(0, 1), st.integers(0, 999))
def test_threshold_mask_hides_exact_counts(height, width, ratio, gamma, seed):
    torch.manual_seed(seed)
    importance, total = torch.rand(3, height, width), height * width
    hidden = math.floor(ratio * total + 0.5)
    for scores, mask in zip(
        importance.flatten(1), threshold_mask(importance, ratio, gamma).flatten(1), strict=True
    ):
        critical = sorted(range(total), key=lambda token: -scores[token])[:hidden]
        assert (mask == 0).sum() == hidden and (mask == 1).sum() == total - hidden
        assert (mask[critical] == 0).sum() == max(math.floor(gamma * hidden + 0.5), hidden - (total - hidden))


def test_threshold_mask_draws_evenly_within_each_group():
    importance = torch.linspace(1, 0, 20).view(1, 4, 5).expand(4000, -1, -1)
    share = 1 - threshold_mask(importance, ratio=0.2, gamma=0.75).mean(0).flatten()
    torch.testing.assert_close(share, torch.tensor([0.75] * 4 + [1 / 16] * 16), atol=0.03, rtol=0)


def test_field_values_and_gradients():
    centres, alpha = torch.tensor([[0, 9, 34]]), torch.rand(1, 3)
    variance = (torch.rand(1, 3) * 3 + 0.25).requires_grad_()
    found = radiance_field(centres, alpha, variance, 5, 7)[0]
    expected = plain_field([(0, 0), (2, 1), (6, 4)], alpha[0], variance[0], 5, 7)
    torch.testing.assert_close(found, expected)
    weights = torch.randn(5, 7)
    torch.testing.assert_close(*(torch.autograd.grad(each, variance, weights) for each in (found, expected)))


@seeded
@given(st.floats(0.05, 2), st.floats(0, 1), st.integers(0, 999))
def test_soft_mask(delta, k, seed):
    torch.manual_seed(seed)
    fields = torch.rand(2, 5, 6) ** 3 * torch.tensor([1, 40]).view(2, 1, 1)
    expected = torch.stack([plain_soft_mask(field, delta, k) for field in fields])
    torch.testing.assert_close(soft_mask(fields, delta, k), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("progressive", "progress", "k"), [(True, 0, 0.5), (True, 0.6, 0.2), (True, 1, 0), (False, 0.6, 0.5)]
)
def test_rfgam_whole(progressive, progress, k):
    method, features = (
        RFGAM(channels=6, ratio=0.25, width=8, progressive=progressive),
        torch.randn(1, 4, 6, 6),
    )
    found = method(features, progress)
    scores, tokens = found.importance.flatten(), list(method.prior(features)[1].view(24, 8))
    top = sorted(range(24), key=lambda token: -scores[token])[:6]
    joined = [torch.cat([tokens[i], plain_attention(tokens[i], tokens, method.cross_attention)]) for i in top]
    variances = [F.relu(method.ffn_sigma(each))[0] + method.epsilon for each in joined]
    field = plain_field([(i % 6, i // 6) for i in top], scores[top], variances, 4, 6)
    torch.testing.assert_close(found.mask[0], plain_soft_mask(field, method.delta, k))


@pytest.mark.parametrize("method", [RFGAM, ThresholdMask])
@pytest.mark.parametrize(
    "features", [torch.zeros(1, 5, 5, 4), torch.ones(1, 1, 1, 4), torch.randn(1, 1, 2, 4)]
)
def test_flat_and_tiny_maps_give_finite_masks_and_gradients(method, features):
    module = method(channels=4, ratio=0.2)
    mask = module(features, progress=1).mask
    mask.sum().backward()
    assert 0 <= mask.min() <= mask.max() == 1
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


@seeded
@given(st.integers(0, 999))
def test_auroc_is_the_mann_whitney_statistic(seed):
    torch.manual_seed(seed)
    scores, positive = torch.randint(8, (60,)).float(), torch.rand(60) < 0.4
    statistic = mannwhitneyu(scores[positive], scores[~positive]).statistic
    assert auroc(scores, positive).item() == pytest.approx(statistic / (positive.sum() * (~positive).sum()))


def test_box_auroc_takes_tokens_by_their_centres():
    importance = torch.zeros(4, 6)
    importance[1:3, 3:] = 1
    assert box_auroc(importance, torch.tensor([[23.0, 9, 48, 25]]), stride=8) == 1
    assert box_auroc(1 - importance, torch.tensor([[23.0, 9, 48, 25]]), stride=8) == 0
    assert box_auroc(importance, torch.empty(0, 4), stride=8).isnan()
