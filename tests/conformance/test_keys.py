"""The key holds all that can change a plan, and nothing that never repeats.

Most tests make calls that differ in one thing only, one after another: a key that leaves that
thing out serves the second call the first one's plan.
"""

import math

import torch
import torch.nn.functional as F
from torch.distributed.tensor import Partial, Replicate, Shard

from conformance.kit import assert_matches, conforms, counted, on_ranks, once, table

DTYPES = (torch.float32, torch.float64, torch.bfloat16)


@table(
    "call",
    to=lambda x, dtype: x.to(dtype, copy=True),
    zeros_like=lambda x, dtype: torch.zeros_like(x, dtype=dtype),
    full_like=lambda x, dtype: torch.full_like(x, 3, dtype=dtype),
    new_ones=lambda x, dtype: x.new_ones(x.shape, dtype=dtype),
    sum=lambda x, dtype: x.sum(1, dtype=dtype),
    mean=lambda x, dtype: x.mean(1, dtype=dtype),
    prod=lambda x, dtype: x[:, :1].prod(1, dtype=dtype),
    cumsum=lambda x, dtype: x.cumsum(1, dtype=dtype),
)
@conforms(like_torch=False)
def test_a_dtype_keyword(make, call):
    x = make((8, 4))
    return [call(x, dtype) for dtype in DTYPES]


@conforms(like_torch=False)
def test_other_keywords_that_decide_the_result(make):
    x, whole = make((8, 4)), make((8, 4), dtype=torch.int64)
    return (
        [torch.div(whole, whole, rounding_mode=mode) for mode in (None, "floor", "trunc")],
        [x.var(1, keepdim=keepdim) for keepdim in (False, True)],
        [x.sort(dim=dim, stable=True)[1] for dim in (1, 0)],
        [x.argsort(dim=dim, stable=True) for dim in (1, 0)],
    )


@conforms(like_torch=False)
def test_a_memory_format_keyword(make):
    x = make((4, 3, 2, 2))
    formats = (torch.contiguous_format, torch.channels_last)
    results = [f(x, memory_format=to) for f in (torch.clone, torch.ones_like) for to in formats]
    return results, [result.stride() for result in results]


@conforms(like_torch=False)
def test_the_strides_of_an_input(make):
    results = [-make((8, 8), Shard(1)), -make((8, 8), Shard(0)).t()]
    return results, [result.stride() for result in results]


@table(
    "call",
    mul=lambda x, number: x * number,
    add=lambda x, number: x + number,
    scalar_overload=lambda x, number: torch.ops.aten.mul.Scalar(x, number),
    foreach=lambda x, number: torch._foreach_mul([x], number),
    foreach_list=lambda x, number: torch._foreach_mul([x, x], [number, number]),
)
@conforms(like_torch=False)
def test_the_type_of_a_number_that_equals_another(make, call):
    flags = make.place(make.values((8, 2)) > 0)
    return [call(flags, number) for number in (True, 1, 1.0, 1 + 0j)]


@conforms(like_torch=False)
def test_a_number_and_a_tensor_of_no_dimensions_promote_differently(make):
    x = make((8, 2), dtype=torch.int32)
    factors = (2.0, torch.tensor(2.0, dtype=torch.float64), torch.tensor(2.0), torch.tensor(2))
    return [x * factor for factor in factors]


@on_ranks()
def test_the_default_dtype(make):
    full = make.values((8, 2), torch.int64)
    x = make.place(full)
    try:
        for dtype in (torch.float32, torch.float64, torch.float32):
            once(lambda dtype=dtype: torch.set_default_dtype(dtype))
            assert_matches((x / x, x * 0.5, x.sin()), (full / full, full * 0.5, full.sin()))
    finally:
        torch.set_default_dtype(torch.float32)


@conforms()
def test_a_number_whose_value_chooses_the_placement(make):
    x = make((8, 4))
    orders = (2, 1, math.inf, 3)
    return (
        [torch.linalg.vector_norm(x, order) for order in orders],
        [torch._foreach_norm([x, x], order) for order in orders],
    )


@conforms(like_torch=False)
def test_an_integer_whose_value_chooses_the_shape(make):
    x = make((8, 6))
    return (
        [x.topk(k)[0] for k in (1, 2)],
        [x[:, start:] for start in (1, 2, -1, -2)],
        [x.sum(dim) for dim in (0, 1, -1, -2)],
        [x.repeat(1, times) for times in (1, 2)],
    )


@conforms()
def test_arguments_that_flatten_to_the_same_sequence(make):
    x = make((8, 2, 3))
    return x.sum([1]), x.sum([1, 0]), x.sum([1], False), x.sum([1], True), x.sum([1, 2])


@conforms()
def test_which_optional_tensor_is_absent(make):
    x, edge = make((8, 4)), make((4,), Replicate())
    return x.clamp(min=edge), x.clamp(max=edge), x.clamp(edge, edge)


@conforms()
def test_a_plan_keeps_no_number_from_the_call_that_made_it(make):
    x, pending = make((8, 4)), make((8, 4), Partial())
    return [
        (x * n, x.add(x, alpha=n), torch.full_like(x, n), x.new_full((8, 2), n), pending.pow(n))
        for n in (2.0, 3.0, -1.0)
    ]


@conforms(like_torch=False)
def test_zero_keeps_its_sign(make):
    x = make((8, 2))
    return [torch.full_like(x, zero).reciprocal() for zero in (0.0, -0.0)]


@table(
    "call",
    pad=lambda x, nan: F.pad(x, (0, 2), value=nan),
    full_like=lambda x, nan: torch.full_like(x, nan),
    new_full=lambda x, nan: x.new_full((8, 2), nan),
    masked_fill=lambda x, nan: x.masked_fill(x > 0, nan),
    fill_=lambda x, nan: x.fill_(nan),
    mul=lambda x, nan: x * nan,
    complex=lambda x, nan: x * complex(nan, nan),
    keyword=lambda x, nan: x.add(x, alpha=nan),
    in_a_list=lambda x, nan: torch._foreach_mul([x, x], [nan, 1.0]),
)
@conforms(like_torch=False)
def test_a_nan_argument_is_found_again(make, call):
    # A new object each time: Python's containers find a NaN by identity alone.
    return call(make((8, 4)), float("nan"))


@on_ranks()
def test_equal_specs_share_a_plan_though_they_are_new_objects(make):
    make((8, 4)) + make((8, 4))
    x, y = make((8, 4)), make((8, 4))
    with counted() as counts:
        x + y
    counts.assert_all_hits()


@on_ranks()
def test_changing_the_spec_of_a_result_does_not_reach_the_plan(make):
    full = make.values((8, 8))
    x = make.place(full)
    for _ in range(3):
        result = -x
        assert result.placements == (Shard(0),)
        assert_matches(result, -full)
        result._spec.placements = (Shard(1),)


@on_ranks()
def test_an_input_whose_spec_has_changed_gets_a_new_plan(make):
    x = make((4, 4), Replicate())
    before = x.t().full_tensor()
    x._spec.placements = (Partial(),)
    assert x.t().placements == (Partial(),)
    assert_matches(x.t(), 4 * before)
