"""Ops, sharding rules and custom handlers that arrive while a dispatcher is on and warm."""

import itertools
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.tensor import DTensor, Replicate, Shard, debug
from torch.distributed.tensor.experimental import register_sharding
from torch.distributed.tensor.parallel import loss_parallel

from conformance.kit import assert_matches, conforms, counted, on_ranks, once

_serial = itertools.count()
_shared = SimpleNamespace()


def define(schema, kernel):
    """A new op, made once for all ranks. ``kernel`` serves for meta tensors too."""

    def action():
        name = f"op{next(_serial)}"
        torch.library.define(f"conformance::{name}", schema)
        torch.library.impl(f"conformance::{name}", "default", kernel)
        _shared.op = getattr(torch.ops.conformance, name).default

    once(action)
    return _shared.op


def give_rule(op, rule):
    once(lambda: register_sharding(op)(rule))


def passes_through(*placements):
    """The rule of a unary op whose output is placed like its input."""
    return lambda x, *others: [([p], [p, *[None] * len(others)]) for p in placements]


@on_ranks()
def test_an_op_defined_later_goes_through_the_cache(make):
    full = make.values((8, 4))
    x = make.place(full)
    x + x
    widen = define("(Tensor x, int times) -> Tensor", lambda x, times: x.repeat(1, times))
    give_rule(widen, passes_through(Replicate(), Shard(0)))
    for _ in ("cold", "warm"):
        with counted() as counts:
            results = widen(x, 2), widen(x, 3)
        assert_matches(results, (full.repeat(1, 2), full.repeat(1, 3)))
    counts.assert_all_hits()


@on_ranks()
def test_a_later_op_is_known_to_write_by_its_schema_and_not_by_its_name(make):
    writes = define("(Tensor(a!) x) -> Tensor(a!)", lambda x: x.mul_(2))
    give_rule(writes, passes_through(Replicate(), Shard(0)))
    full = make.values((8, 4))
    x = make.place(full)
    for _ in ("cold", "warm"):
        assert writes(x) is x
    assert_matches(x, 4 * full)


@on_ranks()
def test_a_rule_for_an_op_that_had_none_takes_effect(make):
    reverse = define("(Tensor x) -> Tensor", lambda x: x.flip(0))
    full = make.values((8, 2))
    x = make.place(full)
    with pytest.raises(NotImplementedError, match="sharding strategy"):
        reverse(x)
    give_rule(reverse, passes_through(Replicate()))
    assert_matches(reverse(x), full.flip(0))


@on_ranks()
def test_each_replacement_of_a_rule_takes_effect(make):
    reverse = define("(Tensor x) -> Tensor", lambda x: x.flip(0))
    full = make.values((8, 4))
    x = make.place(full, Shard(1))
    for placement in (Shard(1), Replicate(), Shard(1)):
        give_rule(reverse, passes_through(placement))
        for _ in ("cold", "warm"):
            result = reverse(x)
            assert result.placements == (placement,)
            assert_matches(result, full.flip(0))


@pytest.mark.skipif(
    not hasattr(debug, "_clear_sharding_prop_cache"), reason="this torch has no such function"
)
@on_ranks("fake")
def test_clearing_torchs_cache_clears_ours(make):
    allowed = [Shard(0)]
    double = define("(Tensor x) -> Tensor", lambda x: x * 2)
    give_rule(double, lambda x: passes_through(*allowed)(x))
    x = make((8, 4))
    assert double(x).placements == (Shard(0),)
    allowed[0] = Replicate()
    debug._clear_sharding_prop_cache()
    assert double(x).placements == (Replicate(),)


@conforms(hits=False)
def test_torchs_own_handlers(make):
    x, images = make((8, 4)), make((4, 2, 3, 3), Replicate(), grad=True)
    kernel, bias = make((2, 2, 1, 1), Replicate(), grad=True), make((2,), Replicate(), grad=True)
    convolved = F.conv2d(images, kernel, bias)
    convolved.sum().backward()
    return x.is_same_size(x), x.argmax(1), convolved, images.grad


@on_ranks("fake")
def test_a_handler_added_later_overrides_a_warm_plan_until_it_is_removed(make):
    x = make((8, 4))
    negated = (-x).to_local()
    handlers = DTensor._op_dispatcher._custom_op_handlers
    with mock.patch.dict(handlers, {torch.ops.aten.neg.default: lambda op, args, _: args[0] * 5}):
        assert torch.equal((-x).to_local(), 5 * x.to_local())
    torch.neg(x)
    with counted() as counts:
        result = -x
    assert torch.equal(result.to_local(), negated)
    counts.assert_all_hits()


@on_ranks("fake")
def test_the_table_of_handlers_may_be_replaced_as_context_parallelism_does(make):
    x = make((8, 4))
    negated = (-x).to_local()
    owner = DTensor._op_dispatcher
    wider = owner._custom_op_handlers | {torch.ops.aten.neg.default: lambda op, a, _: a[0] * 5}
    with mock.patch.object(owner, "_custom_op_handlers", wider):
        assert torch.equal((-x).to_local(), 5 * x.to_local())
    with counted() as counts:
        result = -x
    assert torch.equal(result.to_local(), negated)
    assert counts.hits + counts.misses == 1


@conforms(hits=False)
def test_loss_parallel_between_two_uses_of_the_ordinary_loss(make):
    def loss_and_gradient():
        logits = make((3, 8), Shard(1), grad=True)
        loss = F.cross_entropy(logits, make.place(torch.tensor([0, 7, 4]), Replicate()))
        loss.backward()
        return loss, logits.grad

    before = loss_and_gradient()
    block = loss_parallel()
    if make.distributed:
        once(block.__enter__)  # It changes a process-wide table, so one rank enters for all.
    try:
        during = loss_and_gradient()
    finally:
        if make.distributed:
            once(lambda: block.__exit__(None, None, None))
    return before, during, loss_and_gradient()


@on_ranks("fake")
def test_ops_are_ours_again_after_loss_parallel(make):
    x = make((8, 4))
    with loss_parallel():
        pass
    x.log_softmax(1)
    with counted() as counts:
        x.log_softmax(1)
    counts.assert_all_hits()
