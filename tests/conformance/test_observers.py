"""Modes, subclasses and the profiler see what they see with torch, however warm the cache."""

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from conformance.kit import conforms, counted, not_in_old_torch, on_ranks, table

# Operators and common methods are the likeliest to be given a short cut.
CALLS = {
    "operators": lambda x, y: (x + y, x - y, x * 2.0, 2.0 * x, x / y, -x, x @ y),
    "in_place": lambda x, y: (x.add_(y), x.__iadd__(y), x.mul_(2.0)),
    "views": lambda x, y: (x.detach(), x.t(), x.view(8, 2, 4), x.transpose(0, 1), x[:, 1]),
    "lists": lambda x, y: (x.split(4, dim=1), x.unbind(1), torch.cat([x, y], dim=1)),
    "functions": lambda x, y: (torch.add(x, y, out=y), torch.mm(x, y), x.sum(1)),
}
CONVERSIONS = {
    "implicit_redistribution": lambda x, y: x.softmax(0),
    "redistribute": lambda x, y: x.redistribute(placements=[Replicate()]),
    "from_local": lambda x, y: DTensor.from_local(x.to_local(), x.device_mesh, [Partial()]),
}


def warmed(make, call):
    x, y = make((8, 8)), make((8, 8))
    call(x, y)
    return x, y


def kinds(args):
    return [type(a).__name__ for a in tree_leaves(args) if isinstance(a, torch.Tensor)]


class Recorder(TorchDispatchMode):
    """Notes each op. With ``descend``, it lets DTensor run first and so sees the local ops too."""

    def __init__(self, descend):
        super().__init__()
        self.descend = descend
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(f"{func}{kinds(args)}")
        if self.descend and DTensor in types:
            return NotImplemented
        return func(*args, **(kwargs or {}))


@table("descend", outer=False, outer_and_local=True)
@table("call", **CALLS, **CONVERSIONS)
@conforms("fake", plain=False, hits=False)
def test_a_dispatch_mode(make, call, descend):
    x, y = warmed(make, call)
    with Recorder(descend) as recorder:
        result = call(x, y)
    assert recorder.seen
    return recorder.seen, result


@table("call", **CALLS)
@conforms("fake", plain=False, hits=False)
def test_a_function_mode(make, call):
    seen = []

    class Names(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(f"{func.__name__}{kinds(args)}")
            return func(*args, **(kwargs or {}))

    x, y = warmed(make, call)
    with Names():
        result = call(x, y)
    assert seen
    return seen, result


@conforms()
def test_a_mode_may_replace_the_op(make):
    class Subtracting(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            func = torch.ops.aten.sub.Tensor if func is torch.ops.aten.add.Tensor else func
            return func(*args, **(kwargs or {}))

    x, y = warmed(make, torch.add)
    with Subtracting():
        during = x + y
    return during, x + y


@conforms(plain=False, hits=False)
def test_torchs_counting_modes(make):
    x, y = warmed(make, torch.mm)
    with FlopCounterMode(display=False) as flops:
        x @ y
    assert flops.get_total_flops() > 0
    return flops.get_total_flops()


@conforms("fake", plain=False, hits=False)
def test_comm_debug_mode_counts_collectives(make):
    def communicate(x, y):
        return x.softmax(0), x.sum().full_tensor(), y.redistribute(placements=[Replicate()])

    x, y = warmed(make, communicate)
    with CommDebugMode() as mode:
        communicate(x, y)
    assert mode.get_total_counts() >= 3
    return {str(op): count for op, count in mode.get_comm_counts().items()}


def as_subclass(cls, x):
    return cls(x._local_tensor, x._spec, requires_grad=False)


@not_in_old_torch("dispatch to subclasses of DTensor")
@table("position", first=0, second=1)
@table("call", **CALLS)
@conforms("fake", plain=False, hits=False)
def test_a_subclass_with_its_own_dispatch(make, call, position):
    seen = []

    class Logged(DTensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            seen.append(f"{func}{kinds(args)}")
            return super().__torch_dispatch__(func, types, args, kwargs)

    operands = list(warmed(make, call))
    operands[position] = as_subclass(Logged, operands[position])
    result = call(*operands)
    assert seen or position == 1
    return seen, result


@conforms("fake", plain=False, hits=False)
def test_a_subclass_with_its_own_function_hook_and_operator(make):
    seen = []

    class Hooked(DTensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))

        def __rmul__(self, other):
            return "the subclass is asked first"

    x, y = warmed(make, CALLS["operators"])
    hooked = as_subclass(Hooked, y)
    results = x + hooked, hooked + x, hooked.t(), x.add_(hooked), x * hooked
    assert len(seen) >= 4
    return list(seen), results


@conforms("fake", plain=False, hits=False)
def test_a_subclass_as_the_local_tensor(make):
    from torch.testing._internal.two_tensor import TwoTensor

    warmed(make, CALLS["operators"])
    pair = TwoTensor(make.values((2, 8)), make.values((2, 8)))
    x = DTensor.from_local(pair, make.mesh, [Shard(0)])
    results = [result.to_local() for result in (x + x, x.t(), x * 2.0, x.split(4, dim=1)[1])]
    return [(result.a, result.b) for result in results]


@table("call", **CALLS)
@conforms("fake", plain=False, hits=False)
def test_the_profiler_sees_the_outer_and_the_local_op(make, call):
    x, y = warmed(make, call)
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        call(x, y)
    ops = [e for e in profile.function_events if e.name.startswith("aten::")]
    first_shapes = [op.input_shapes[0] for op in ops if op.input_shapes]
    assert [8, 8] in first_shapes
    assert [2, 8] in first_shapes
    return [f"{op.name}{op.input_shapes}" for op in ops]


@on_ranks("fake")
def test_every_hand_over_is_counted_with_a_reason(make):
    class Other(DTensor):
        pass

    x, y = warmed(make, torch.add)
    for call in (lambda: x.is_same_size(y), lambda: as_subclass(Other, x) + y):
        with counted() as counts:
            call()
        assert counts.hits + counts.misses + counts.fallbacks == 1
        assert counts.fallback_reasons.total() == counts.fallbacks
    with counted() as counts:
        x.is_same_size(y)
    assert counts.fallback_reasons == {"torch handler": 1}
