"""Interning specs, so that a key can name a spec's content by one object's identity."""

import weakref
from functools import partial
from typing import NamedTuple

from torch.distributed.device_mesh import DeviceMesh

from dtdispatch._torch import names
from dtdispatch._torch.names import DTensorSpec


class Layout:
    """Stands for all specs of one content. It lives as long as such a spec or a key holds it."""

    __slots__ = ("__weakref__", "mesh")

    def __init__(self, mesh: DeviceMesh) -> None:
        self.mesh = mesh  # its address is part of the content, and must not be used again


class _Seen(NamedTuple):
    stamp: object
    layout: Layout
    watcher: object


_seen: dict[int, _Seen] = {}
_layouts: weakref.WeakValueDictionary[object, Layout] = weakref.WeakValueDictionary()
_slices: weakref.WeakValueDictionary[object, DeviceMesh] = weakref.WeakValueDictionary()


def layout_of(spec: DTensorSpec) -> Layout | None:
    """None for a spec with symbolic sizes."""
    address = id(spec)
    seen = _seen.get(address)
    if seen is not None and seen[0] is spec._hash:  # every change to a spec resets its hash
        return seen[1]
    try:
        hash(spec)
    except TypeError:
        return None
    mesh = canonical_mesh(spec.mesh)
    layout = _layouts.setdefault((id(mesh), names.spec_fields(spec)), Layout(mesh))
    watcher = weakref.ref(spec, partial(_seen.pop, address))  # it is passed as the default
    _seen[address] = _Seen(spec._hash, layout, watcher)
    return layout


def canonical_mesh(mesh: DeviceMesh) -> DeviceMesh:
    """One object for all like slices of a mesh: `mesh["tp"]` is a new one each time.

    Meshes that are merely equal stay apart. They can own other process groups and, where ranks are
    threads, belong to another rank.
    """
    root = names.root_mesh(mesh)
    if root is mesh:
        return mesh
    return _slices.setdefault((id(root), names.slice_identity(mesh)), mesh)
