import pytest
import torch
from torch import nn
from torch.jit._trace import trace  # No longer public, but what the ONNX export runs on.
from torch.testing import assert_close

import image_mask  # noqa: F401
from image_mask.models import swin
from image_mask.models.swin import FastSwin, SwinTransformer
from image_mask.ops.windows import plain

SMALL = {"embed_dims": 32, "depths": (2, 2, 2), "num_heads": (1, 2, 4), "out_indices": (0, 1, 2)}


def with_stock(**args):
    """Ours and mmdet's with the same weights, none of them zero: padding and position biases must count."""
    torch.manual_seed(0)
    stock, fast = SwinTransformer(**SMALL | args | {"with_cp": False}), FastSwin(**SMALL | args)
    for name, parameter in stock.named_parameters():
        if "bias" in name or "norm" in name:
            parameter.data += 0.3 * torch.randn_like(parameter)
    fast.load_state_dict(stock.state_dict())
    return fast, stock


def maps_and_gradients(model, images, seed=0):
    torch.manual_seed(seed)
    maps = model(images)
    loss = sum(level.float().sin().mean() for level in maps)
    return [*maps, *torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad])]


def assert_near(results, expected, tolerance=1e-4):
    """Relative to each tensor's own size, as gradients are far below any absolute tolerance."""
    for got, wanted in zip(results, expected, strict=True):
        assert_close(got, wanted, rtol=0, atol=tolerance * wanted.abs().max().item())


@pytest.fixture(params=["kernels", "as on a GPU"])
def either_path(request, monkeypatch):
    if request.param != "kernels":
        monkeypatch.setattr(swin, "is_eager_cpu", lambda x: False)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(
    "shape, args",
    [
        ((2, 3, 75, 133), {}),
        ((1, 3, 56, 112), {"out_indices": (1, 2)}),
        ((3, 3, 3, 41), {}),
        ((1, 3, 61, 50), {"window_size": 12, "qkv_bias": False, "patch_norm": False, "qk_scale": 0.3}),
        ((1, 3, 40, 45), {"window_size": 4, "embed_dims": 20, "act_cfg": {"type": "ReLU"}}),
        ((1, 3, 40, 45), {"num_heads": (1, 1, 1), "strides": (4, 2, 1)}),
        ((2, 3, 32, 32), {"use_abs_pos_embed": True, "pretrain_img_size": 32}),
    ],
)
def test_maps_and_gradients_equal_stocks(shape, args):
    fast, stock = with_stock(**args)
    fast.eval(), stock.eval()
    images = torch.randn(shape)
    expected = maps_and_gradients(stock, images)
    assert_near(maps_and_gradients(fast, images), expected)
    with torch.no_grad():
        maps = fast(images)
    assert_near(maps, expected[: len(maps)])


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("batch, with_cp", [(1, False), (3, False), (3, True)])
def test_drop_path_equals_stocks_and_leaves_no_parameter_without_a_gradient(batch, with_cp):
    fast, stock = with_stock(drop_path_rate=0.8, with_cp=with_cp)
    images = torch.randn(batch, 3, 37, 50)
    assert_near(maps_and_gradients(fast, images), maps_and_gradients(stock, images))


@pytest.mark.parametrize("rate", ["drop_rate", "attn_drop_rate"])
def test_dropout_acts_in_training_only(rate):
    block = FastSwin(**SMALL, drop_path_rate=0, **{rate: 0.5}).stages[0].blocks[1]
    x = torch.randn(1, 90, 32)
    assert not torch.equal(block(x, (9, 10)), block(x, (9, 10)))
    block.eval()
    assert torch.equal(block(x, (9, 10)), block(x, (9, 10)))


@pytest.mark.usefixtures("either_path")
def test_autocast_stays_near_fp32():
    fast, stock = with_stock(drop_path_rate=0.3)
    images = torch.randn(2, 3, 75, 133)
    with torch.autocast("cpu", torch.bfloat16):
        results = maps_and_gradients(fast, images)
    for got, wanted in zip(results, maps_and_gradients(stock, images), strict=True):
        assert (got - wanted).norm() <= 0.05 * wanted.norm()


def test_layer_norm_sums_gradients_over_many_bf16_tokens():
    norm = swin.LayerNorm(16)
    out = norm(torch.randn(20_000, 16).bfloat16())
    out.backward(torch.ones_like(out))
    assert out.dtype == torch.bfloat16
    assert norm.bias.grad.tolist() == [20_000] * 16


def test_keeps_less_for_backward_than_stock():
    def saved(model):
        storages = {}

        def pack(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda _: None):
            model(torch.randn(1, 3, 224, 224))
        return sum(storage.nbytes() for storage in storages.values())

    fast, stock = with_stock(drop_path_rate=0)
    assert saved(with_stock(drop_path_rate=0, with_cp=True)[0]) < saved(fast) / 2 < saved(stock) / 2


@pytest.mark.parametrize("path", ["stages.1", "stages.1.blocks.1", "stages.0.downsample", "norm1"])
def test_hooks_see_and_replace_what_they_do_in_stock(path):
    def flip_channels(module, args, output):
        seen.append((args, output))
        return output.flip(-1) if torch.is_tensor(output) else (output[0].flip(-1), *output[1:])

    seen = []
    fast, stock = with_stock(drop_path_rate=0)
    for model in (fast, stock):
        model.get_submodule(path).register_forward_hook(flip_channels)
    images = torch.randn(2, 3, 37, 50)
    assert_near(fast(images), stock(images))
    assert_close(*seen, atol=1e-4, rtol=0)


def test_stages_are_frozen_from_construction():
    fast = FastSwin(**SMALL, frozen_stages=1)
    frozen = {name for name, parameter in fast.named_parameters() if not parameter.requires_grad}
    first = ("patch_embed.", "stages.0.", "norm0.")
    assert frozen == {name for name, _ in fast.named_parameters() if name.startswith(first)}
    assert not fast.train().stages[0].training


@pytest.mark.usefixtures("either_path")
def test_trains_at_a_size_first_seen_in_inference_mode():
    fast, stock = with_stock()
    plain.lay_out_windows.cache_clear()
    images = torch.randn(1, 3, 30, 30)
    with torch.inference_mode():
        fast(images)
    assert_near(maps_and_gradients(fast, images), maps_and_gradients(stock, images))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
def test_a_trace_serves_other_sizes():
    fast, stock = with_stock()
    fast.eval(), stock.eval()
    traced = trace(fast, torch.randn(1, 3, 33, 33), strict=False, check_trace=False)
    images = torch.randn(2, 3, 70, 45)
    assert_near(traced(images), stock(images))


def test_without_hub_weights_it_starts_as_stock_does():
    fast = FastSwin(**SMALL)
    fast.init_weights()
    weights = torch.cat([m.weight.flatten() for m in fast.modules() if isinstance(m, nn.Linear)])
    assert weights.std().item() == pytest.approx(0.02, rel=0.05)
