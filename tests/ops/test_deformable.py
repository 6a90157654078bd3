"""Deformable attention against mmcv's plain function, on the CPU and on a GPU if there is one.

`test_deformable_triton.py` runs the tests that take `device` again in Triton's interpreter.
"""

import os

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.jit._trace import trace  # No longer public, but what the ONNX export runs on.
from torch.testing import assert_close

from image_mask.ops.deformable import attend, deformable_attention, deformable_attention_backward, op
from image_mask.ops.jit import threads
from tests.devices import needs_gpu

SIZES = [(5, 7), (3, 4), (1, 2)]
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    with pytest.MonkeyPatch.context() as patch:
        if INTERPRETED:
            triton_backend = op._backend(torch.device("cuda"))
            patch.setattr(op, "_backend", lambda device: triton_backend)
        yield request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def mmcv_attention(*inputs):
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(*inputs)


def mmcv_attend(value, shapes, reference, offsets, logits):
    shape = (*logits.shape[:2], value.shape[2], len(shapes), -1)
    weights = logits.unflatten(2, (value.shape[2], -1)).softmax(3).view(shape)
    offsets, reference = offsets.view(*shape, 2), reference[:, :, None, :, None]
    if reference.shape[-1] == 2:
        locations = reference + offsets / shapes.flip(1)[:, None]
    else:
        locations = reference[..., :2] + offsets / weights.shape[-1] * reference[..., 2:] * 0.5
    return mmcv_attention(value, shapes, locations, weights)


def samples(device="cpu", sizes=SIZES, batch=2, queries=5, heads=2, channels=6, points=2, seed=0):
    """Inputs of `deformable_attention`. Half of the points lie outside the map."""
    torch.manual_seed(seed)
    value = torch.randn(batch, sum(h * w for h, w in sizes), heads, channels)
    weights = torch.rand(batch, queries, heads, len(sizes), points)
    locations = torch.rand(*weights.shape, 2) * 1.4 - 0.2
    return [x.to(device) for x in (value, torch.tensor(sizes), locations, weights)]


def predictions(device="cpu", coordinates=2, **sizes):
    """Inputs of `attend`."""
    value, shapes, locations, weights = samples(device, **sizes)
    reference = torch.rand(*weights.shape[:2], len(shapes), coordinates).to(device)
    return [value, shapes, reference, locations.flatten(2) * 4 - 2, weights.flatten(2) * 3]


def differentiate(function, inputs, frozen=()):
    """The output, then the gradients of the floating inputs whose positions are not `frozen`."""
    inputs = [
        x.detach().requires_grad_(x.is_floating_point() and i not in frozen) for i, x in enumerate(inputs)
    ]
    out = function(*inputs)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    return [out, *torch.autograd.grad(out, [x for x in inputs if x.requires_grad], grad)]


def in_float64(inputs):
    return [x.double() if x.is_floating_point() else x for x in inputs]


def assert_matches(function, expected_function, inputs, frozen=()):
    actual = differentiate(function, inputs, frozen)
    assert actual[0].dtype == inputs[0].dtype
    for got, expected in zip(
        actual, differentiate(expected_function, in_float64(inputs), frozen), strict=True
    ):
        # Half precision may cost one rounding of the result, and no more.
        rtol = max(torch.finfo(got.dtype).eps, 1e-5)
        assert_close(got.double(), expected, rtol=rtol, atol=1e-5 * max(expected.abs().max().item(), 1))


def test_worked_example(device):
    value = torch.tensor([1.0, 2, 3, 4, 5, 6], device=device).view(1, 6, 1, 1)  # 2 rows of 3
    # A pixel's centre, between four pixels, the right edge, the top left corner, and outside.
    points = torch.tensor([[0.5, 0.75], [1 / 3, 0.5], [1, 0.25], [0, 0], [1.2, 0.5]], device=device)
    weights = torch.full((1, 5, 1, 1, 1), 2.0, device=device)
    out = deformable_attention(value, torch.tensor([[2, 3]]), points.view(1, 5, 1, 1, 1, 2), weights)
    assert out.flatten().tolist() == pytest.approx([10, 6, 3, 0.5, 0], abs=1e-5)


@pytest.mark.parametrize(
    "sizes",
    [
        dict(sizes=[(8, 10), (4, 5), (2, 3), (1, 1)], batch=1, queries=19, channels=32, points=4),
        dict(batch=1, heads=1, channels=71, points=7),
        dict(sizes=[(2, 3), (1, 1), (3, 1)] * 6, batch=1, heads=1, channels=1, points=1),
    ],
    ids=["usual", "many channels and points", "many levels"],
)
def test_values_and_gradients_match_mmcv(device, sizes):
    assert_matches(deformable_attention, mmcv_attention, samples(device, **sizes))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=5),
    batch=st.integers(1, 3),
    queries=st.integers(1, 9),
    heads=st.integers(1, 4),
    channels=st.integers(1, 70),
    points=st.integers(1, 19),
    coordinates=st.sampled_from([2, 4]),
)
def test_any_sizes_match_mmcv(**sizes):
    assert_matches(attend, mmcv_attend, predictions(**sizes), frozen=[2])


@pytest.mark.parametrize("coordinates", [2, 4])
@pytest.mark.parametrize("frozen", [[], [2]], ids=["learnt reference", "detached reference"])
def test_attend_matches_mmcv(device, coordinates, frozen):
    inputs = predictions(device, coordinates, batch=1)
    inputs[2][0, 0, :, 2:] = 0  # A box of no size still has a gradient.
    assert_matches(attend, mmcv_attend, inputs, frozen)


def test_reference_broadcasts():
    inputs = predictions(coordinates=4)
    inputs[2] = inputs[2][:1, :, :1]
    assert_matches(attend, mmcv_attend, inputs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_computes_in_float32(device, dtype):
    inputs = predictions(device, sizes=[(3, 300), (2, 2)], batch=1, heads=1, channels=35)
    inputs = [x.to(dtype) if i in (0, 3, 4) else x for i, x in enumerate(inputs)]
    assert_matches(attend, mmcv_attend, inputs, frozen=[2])
    with torch.autocast(device, dtype):
        under_autocast = attend(*inputs)
    assert torch.equal(under_autocast, attend(*inputs))


def test_bfloat16_rounds_as_torch_does():
    value, shapes, reference, offsets, logits = predictions(queries=200, channels=32)
    value, offsets = value.bfloat16(), offsets.bfloat16()
    offsets[0, 0, 0] = torch.nan
    expected = attend(value.float(), shapes, reference, offsets.float(), logits).bfloat16()
    assert_close(attend(value, shapes, reference, offsets, logits), expected, rtol=0, atol=0, equal_nan=True)


def test_strided_inputs(device):
    inputs = [x.transpose(0, -1).contiguous().transpose(0, -1) for x in samples(device, heads=1)]
    assert_matches(deformable_attention, mmcv_attention, inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("empty", ["queries", "batch", "points"])
def test_empty_inputs(device, empty, dtype):
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in predictions(device, **{empty: 0})]
    out, grad_value, *_ = differentiate(attend, inputs)
    assert out.shape == (*inputs[4].shape[:2], 12)
    assert not out.any()
    assert not grad_value.any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # From NumPy, in Triton's interpreter.
@pytest.mark.parametrize("wild", [torch.nan, torch.inf, -1e30, 2.0**31])
def test_wild_locations_touch_no_pixel(device, wild):
    value, shapes, locations, weights = samples(device, batch=1, heads=1, points=1)
    locations[0, 0, 0, 0, 0, 0] = locations[0, 1, 0, 2, 0, 1] = 9
    expected = differentiate(deformable_attention, [value, shapes, locations, weights])
    locations[locations == 9] = wild
    out, grad_value, *_ = differentiate(deformable_attention, [value, shapes, locations, weights])
    if not torch.tensor(wild).isfinite():
        expected[0] = expected[0].detach().index_fill(1, torch.arange(2, device=device), torch.nan)
    assert_close(out, expected[0], equal_nan=True)
    assert_close(grad_value, expected[1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_explicit_backward_matches_mmcv(dtype):
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in samples()]
    grad = torch.randn(2, 5, 12, dtype=dtype)
    _, expected = torch.autograd.functional.vjp(
        lambda value, *rest: mmcv_attention(value, inputs[1], *rest), (inputs[0], *inputs[2:]), grad
    )
    with torch.no_grad():
        assert_close(deformable_attention_backward(grad, *inputs), expected, rtol=1e-5, atol=2e-5)


def test_float64_keeps_its_precision():
    inputs = in_float64(predictions(coordinates=4))
    assert_close(differentiate(attend, inputs), differentiate(mmcv_attend, inputs), rtol=0, atol=1e-12)


@pytest.mark.parametrize("openmp", [True, False])
def test_threads_change_no_bit(set_threads, monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    inputs = samples(queries=2000, heads=4, channels=32)
    set_threads(1)
    expected = differentiate(deformable_attention, inputs)
    set_threads(3)
    assert_close(differentiate(deformable_attention, inputs), expected, rtol=0, atol=0)


def test_compiled_kernel_is_read_back_from_disk():
    from image_mask.ops.deformable import cpu

    inputs = samples()
    expected = deformable_attention(*inputs)
    cpu.compile_kernel.cache_clear()
    assert torch.equal(deformable_attention(*inputs), expected)
    stats = cpu.compile_kernel(cpu.cpu_kernels.forward, ("float32",) * 6).stats
    assert stats.cache_hits and not stats.cache_misses


def test_runs_with_nowhere_to_cache(monkeypatch):
    from numba.core.caching import CacheImpl

    from image_mask.ops.deformable import cpu

    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    monkeypatch.setattr(cpu, "compile_kernel", cpu.compile_kernel.__wrapped__)
    inputs = samples()
    assert_close(deformable_attention(*inputs), mmcv_attention(*inputs))


def test_errors_on_threads_reach_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.run_on_threads(lambda: 1 / 0, 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_forked_loader_workers_can_call_it(set_threads):
    set_threads(2)
    inputs = samples()
    expected = deformable_attention(*inputs)
    loader = torch.utils.data.DataLoader(
        [0],
        num_workers=1,
        collate_fn=lambda _: deformable_attention(*inputs),
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_close(list(loader), [expected])


def test_backward_keeps_only_one_tensor_of_each_kind():
    inputs = predictions(heads=8, points=4)
    value, _, _, offsets, logits = inputs
    saved = {}

    def record(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        differentiate(attend, inputs, frozen=[2])
    assert sum(saved.values()) < value.nbytes + offsets.nbytes + 1.2 * logits.nbytes


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_registration(where):
    value, shapes, offsets, weights = samples(where)
    origin, scale = (torch.rand(2, 5, 3, 2, device=where) for _ in range(2))
    inputs = [value, shapes, origin, scale, offsets, weights]
    torch.library.opcheck(op.backward, [torch.randn(2, 5, 12, device=where), *inputs])
    torch.library.opcheck(op.forward, [x.requires_grad_(x.is_floating_point()) for x in inputs])


def test_compiles_into_one_graph():
    inputs = predictions()
    assert_close(torch.compile(attend, backend="eager", fullgraph=True)(*inputs), attend(*inputs))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
@pytest.mark.parametrize("exporter", ["export", "trace"])
def test_exports_hold_only_standard_operators(exporter):
    class Layer(torch.nn.Module):
        def forward(self, value, *rest):
            return attend(value, torch.tensor(SIZES), *rest)

    value, _, *rest = predictions()
    if exporter == "export":
        exported = torch.export.export(Layer(), (value, *rest)).module()
    else:
        exported = trace(Layer(), (value, *rest))
    assert "grid_sampler" in str(exported.graph)
    value, shapes, *rest = predictions(seed=1)
    assert_close(exported(value, *rest), attend(value, shapes, *rest))


@pytest.mark.parametrize(
    ("make", "position", "spoil", "message"),
    [
        (samples, 0, lambda value: value[:, 1:], "cover the 48 pixels"),
        (samples, 0, lambda value: value.flatten(2), "value must be"),
        (samples, 1, lambda shapes: -shapes, "must be positive"),
        (samples, 1, lambda shapes: shapes.float(), "integers"),
        (samples, 2, lambda locations: locations[:, 1:], "locations must have"),
        (samples, 3, lambda weights: weights[:1], "weights must have"),
        (predictions, 2, lambda reference: reference[..., :1], "reference must be"),
        (predictions, 3, lambda offsets: offsets[:, 1:], "offsets must have"),
        (predictions, 4, lambda logits: logits[..., 1:], "logits must be"),
    ],
)
def test_mismatched_inputs_are_refused(make, position, spoil, message):
    inputs = make()
    inputs[position] = spoil(inputs[position])
    with pytest.raises(ValueError, match=message):
        (deformable_attention if make is samples else attend)(*inputs)


@needs_gpu
def test_gpu_kernel_never_waits_for_the_host():
    value, shapes, reference, offsets, logits = predictions("cuda")
    assert op.supports(value)
    torch.cuda.set_sync_debug_mode("error")
    try:
        attend(value.requires_grad_(), shapes, reference, offsets, logits).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
