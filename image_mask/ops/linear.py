"""`linear`, through oneDNN on CPUs.

torch sends fp32 matrix products to MKL, which on AMD processors runs at half of oneDNN's rate. oneDNN also
adds the bias and applies the activation while the result is still in registers.

Shapes: M rows, K input features, N output features.
"""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from mmcv.cnn import Linear as MMCVLinear
from torch import Tensor, nn

Activation = Literal["relu", "gelu"] | None

# oneDNN compiles a kernel for each new shape, in about a millisecond, and multi-scale training meets new
# shapes at every step. Smaller or thinner products than these never earn that back.
_MIN_MULTIPLIES = 2**24
_MIN_FEATURES = 16


def _onednn_dtypes() -> tuple[torch.dtype, ...]:
    if not (
        torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    ):
        return ()
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return (torch.float32, torch.bfloat16)
    return (torch.float32,)


ONEDNN_DTYPES = _onednn_dtypes()


def is_eager_cpu(x: Tensor) -> bool:
    """Whether `x` is on the CPU, with no tracer, compiler or `torch.func` transform that needs plain ops."""
    return (
        x.is_cpu
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation = None) -> Tensor:
    """`activation(F.linear(x, weight, bias))`, with the same gradients and the same behaviour under autocast.

    Args:
        x: (..., K).
        weight: (N, K).
        bias: (N,).
        activation: None, "relu" or "gelu" (the exact form).

    Returns:
        (..., N).
    """
    if activation not in (None, "relu", "gelu"):
        raise ValueError(f"activation must be None, 'relu' or 'gelu', not {activation!r}")
    dtype = _onednn_dtype(x, weight, bias)
    if dtype is None:
        return _activate(F.linear(x, weight, bias), activation)

    x, weight = x.to(dtype).contiguous(), weight.to(dtype)
    if bias is not None:
        bias = bias.to(dtype).contiguous()
    if not (torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, weight, bias))):
        return _product(x, weight, bias, activation)
    if activation == "gelu":  # Its gradient needs its input, which the fused kernel never stores.
        return F.gelu(_OneDNNLinear.apply(x, weight, bias, None))
    return _OneDNNLinear.apply(x, weight, bias, activation)


def linear_each(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` with a weight for each batch item: (B, M, K), (B, N, K) and (B, N) give (B, M, N)."""
    if not is_eager_cpu(x):
        return x @ weight.mT if bias is None else torch.baddbmm(bias[:, None], x, weight.mT)
    biases = [None] * len(x) if bias is None else bias
    return _stack(list(map(linear, _unstack(x), weight, biases, strict=True)))


def transposed_product(left: Tensor, right: Tensor) -> Tensor:
    """`left.mT @ right` for (B, M, N) and (B, M, K), where M is large."""
    # `@` already uses oneDNN for bf16. The stand-in has the shape and type of the product's gradient.
    if not is_eager_cpu(left) or (
        _onednn_dtype(left[0], right.new_empty(right.shape[2], left.shape[2]), None) != torch.float32
    ):
        return left.mT @ right
    return _stack(list(map(_TransposedProduct.apply, _unstack(left), _unstack(right), strict=True)))


# For one item, these two are views both ways, where `unbind` and `stack` would copy.
def _unstack(x: Tensor) -> list[Tensor]:
    return [x.squeeze(0)] if len(x) == 1 else list(x.unbind())


def _stack(items: list[Tensor]) -> Tensor:
    return items[0][None] if len(items) == 1 else torch.stack(items)


class Linear(nn.Linear):
    """`nn.Linear` that runs through `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def speed_up_linears(module: nn.Module) -> None:
    """Turn each of torch's and mmcv's linear layers in `module` into a `Linear`, in place.

    Parameters, hooks and state-dict keys stay. Other subclasses are left alone: they may compute more.
    """
    for layer in module.modules():
        if type(layer) in (nn.Linear, MMCVLinear):
            layer.__class__ = Linear


def _activate(y: Tensor, activation: Activation) -> Tensor:
    if activation is None:
        return y
    return F.relu(y) if activation == "relu" else F.gelu(y)


def _onednn_dtype(x: Tensor, weight: Tensor, bias: Tensor | None) -> torch.dtype | None:
    """The type in which oneDNN should compute this product, or None to leave it to `F.linear`."""
    if not (is_eager_cpu(x) and weight.is_cpu and weight.dim() == 2 and torch.backends.mkldnn.enabled):
        return None
    if x.is_nested or x.layout != torch.strided or x.shape[-1:] != weight.shape[1:]:
        return None
    if min(weight.shape) < _MIN_FEATURES or x.numel() * len(weight) < _MIN_MULTIPLIES:
        return None
    dtypes = {x.dtype, weight.dtype}
    if bias is not None:
        if bias.shape != weight.shape[:1]:
            return None
        dtypes.add(bias.dtype)
    if torch.is_autocast_enabled("cpu") and dtypes.issubset(ONEDNN_DTYPES):
        dtypes = {torch.get_autocast_dtype("cpu")}
    dtype = dtypes.pop()
    return dtype if not dtypes and dtype in ONEDNN_DTYPES else None


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation = None) -> Tensor:
    """oneDNN's `activation(x @ weight.T + bias)`, without autograd. `weight` may be a transposed view."""
    if not (weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.contiguous()  # Other strides select oneDNN's scalar reference code.
    algorithm = "none" if activation == "gelu" else ""
    y = torch.ops.mkldnn._linear_pointwise(
        x.view(-1, x.shape[-1]), weight, bias, activation or "none", [], algorithm
    )
    # Autograd forbids in-place ops on a view made inside a Function, and mmcv's FFN applies ReLU in place.
    return torch.ops.aten._unsafe_view(y, (*x.shape[:-1], len(weight)))


def _transposed(x: Tensor) -> Tensor:
    """`x.T.contiguous()` at twice the speed: a channels-last shuffle is torch's one vectorised transpose."""
    rows, columns = x.shape
    pixel = x.view(1, 1, 1, rows * columns).permute(0, 3, 1, 2)
    return torch.native_channel_shuffle(pixel, rows).view(columns, rows)


def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """`grad.T @ x` for contiguous (M, N) and (M, K). oneDNN needs one of them transposed: the narrower."""
    if grad.shape[1] <= x.shape[1]:
        return _product(_transposed(grad), x.T)
    return _transposed(_product(_transposed(x), grad.T))


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
        y = _product(x, weight, bias, activation)
        needs_x, needs_weight = ctx.needs_input_grad[:2]
        ctx.save_for_backward(
            x if needs_weight else None, weight if needs_x else None, y if activation == "relu" else None
        )
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None, None]:
        x, weight, y = ctx.saved_tensors
        if y is not None:
            grad = torch.ops.aten.threshold_backward(grad, y, 0)
        grad = grad.contiguous()
        rows = grad.view(-1, grad.shape[-1])  # (M, N)
        # `@` already uses oneDNN for bf16, and it is differentiable, as a second-order gradient needs.
        plain = grad.dtype == torch.bfloat16 or torch.is_grad_enabled()
        grad_x = grad_weight = None
        with torch.autocast("cpu", enabled=False):
            if weight is not None:
                grad_x = grad @ weight if plain else _product(grad, weight.T)
            if x is not None:
                x = x.view(-1, x.shape[-1])  # (M, K)
                grad_weight = rows.T @ x if plain else _weight_gradient(rows, x)
        return grad_x, grad_weight, rows.sum(0) if ctx.needs_input_grad[2] else None, None


class _TransposedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _weight_gradient(left.contiguous(), right.contiguous())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        left, right = ctx.saved_tensors
        return linear(right, grad), linear(left, grad.T)
