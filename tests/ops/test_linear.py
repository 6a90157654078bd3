import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.jit._trace import trace  # No longer public, but what the ONNX export runs on.
from torch.testing import assert_close

from image_mask.ops import linear as ops
from image_mask.ops.linear import Linear, linear, speed_up_linears

ACTIVATIONS = {None: lambda y: y, "relu": F.relu, "gelu": F.gelu}


def plain(x, weight, bias=None, activation=None):
    return ACTIVATIONS[activation](F.linear(x, weight, bias))


def operands(rows=(3, 301), features=(130, 200), dtype=torch.float32):
    """Large enough for oneDNN by default."""
    torch.manual_seed(0)
    k, n = features
    tensors = torch.randn(*rows, k), torch.randn(n, k) / k**0.5, torch.randn(n)
    return [t.to(dtype).requires_grad_() for t in tensors]


def with_gradients(y, inputs):
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return y, *torch.autograd.grad(y, inputs, grad.to(y.dtype))


def took_onednn(y):
    return "OneDNN" in y.grad_fn.name()


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    "rows, features",
    [((3, 301), (130, 200)), ((903,), (200, 130)), ((), (4100, 4100)), ((5,), (7, 3)), ((2, 0), (32, 32))],
)
def test_values_and_gradients_equal_torchs(rows, features, activation):
    inputs = operands(rows, features)
    expected = with_gradients(plain(*inputs, activation), inputs)
    assert_close(with_gradients(linear(*inputs, activation), inputs), expected, atol=2e-4, rtol=1e-4)
    with torch.no_grad():
        assert_close(linear(*inputs, activation), expected[0], atol=2e-5, rtol=1e-4)


@pytest.mark.skipif(not ops.ONEDNN_DTYPES, reason="this build of torch has no oneDNN for x86")
def test_only_large_products_in_supported_types_take_onednn(monkeypatch):
    assert took_onednn(linear(*operands()))
    assert not took_onednn(linear(*operands(rows=(4,))))
    assert not took_onednn(linear(*operands(dtype=torch.float64)))
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert not took_onednn(linear(*operands()))


@pytest.mark.parametrize(
    "derive",
    [
        lambda w: (2 * w).T.contiguous().T,
        lambda w: w.repeat(2, 2)[::2, :130],
        lambda w: w[:1].expand(200, -1),
    ],
    ids=["transposed", "sliced", "expanded"],
)
def test_strided_and_computed_operands(derive):
    x, weight, bias = inputs = operands()
    results = [
        with_gradients(f(x.transpose(0, 1), derive(weight), bias[:1].expand(200)).transpose(0, 2), inputs)
        for f in (linear, plain)
    ]
    assert_close(*results, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("learns", range(3))
def test_one_operand_learns_and_the_others_are_frozen(learns):
    inputs = [t.requires_grad_(i == learns) for i, t in enumerate(operands())]
    results = [with_gradients(f(*inputs), [inputs[learns]]) for f in (linear, plain)]
    assert_close(*results, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_autocast_gives_bf16_values_and_fp32_gradients(activation):
    inputs = operands()
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = linear(*inputs, activation), plain(*inputs, activation)
    for got, expected in zip(with_gradients(ours, inputs), with_gradients(theirs, inputs), strict=True):
        assert got.dtype == expected.dtype
        assert (got - expected).norm() < 0.03 * expected.norm()


def test_second_order_gradients():
    x, weight, bias = operands()

    def second(f):
        (first,) = torch.autograd.grad(f(x, weight, bias, "relu").square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().mean(), (x, weight, bias))

    assert_close(second(linear), second(plain), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("frozen", [False, True])
def test_keeps_no_more_for_backward_than_torch(activation, frozen):
    x, weight, bias = operands()
    weight.requires_grad_(not frozen)

    def saved(f):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), lambda _: None):
            f(x, weight, bias, activation)
        return sum(sizes)

    assert 0 < saved(linear) <= saved(plain)


def test_mistakes_raise_as_in_torch():
    x, weight, bias = operands()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        linear(x, weight.T)
    with pytest.raises(RuntimeError, match="dtype"):
        linear(x.bfloat16(), weight, bias)
    with pytest.raises(ValueError, match="tanh"):
        linear(x, weight, bias, "tanh")


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_traces_and_exports_hold_plain_ops():
    layer, x = Linear(130, 200), operands()[0].detach()
    assert "aten::linear" in str(trace(layer, x).graph)
    assert "aten.linear" in str(torch.export.export(layer, (x,)).graph)


def test_speed_up_linears_keeps_parameters_and_results():
    # Only after image_mask: without its stand-in ops, this module loads in a state that breaks mmdet.
    from mmcv.cnn.bricks.transformer import FFN

    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    x = operands()[0]
    model = nn.Sequential(FFN(130, 200), nn.Linear(130, 200), Doubled(200, 8))  # FFN's ReLU works in place.
    before = dict(model.named_parameters())
    expected = with_gradients(model(x), list(before.values()))

    speed_up_linears(model)

    assert [type(m) for m in model.modules() if isinstance(m, nn.Linear)] == [Linear] * 3 + [Doubled]
    assert all(before[name] is parameter for name, parameter in model.named_parameters())
    assert_close(with_gradients(model(x), list(before.values())), expected, atol=2e-4, rtol=1e-4)
