"""Black-box tests of ``slow`` and ``fast``. Each runs under both, through the public functions."""

from collections.abc import Iterator

import pytest
import torch

import dtdispatch

pytest.register_assert_rewrite("conformance.kit")


@pytest.fixture(params=["slow", "fast"])
def dispatcher(request: pytest.FixtureRequest) -> Iterator[str]:
    """The name of the dispatcher under test. Its cache is empty, and it is not yet enabled."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    dtdispatch.clear_cache()
    yield request.param
    dtdispatch.disable()
    torch.set_num_threads(threads)
