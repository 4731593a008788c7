from collections.abc import Iterator

import pytest

from falconet import _core


@pytest.fixture(params=_core.simd_targets())
def target(request: pytest.FixtureRequest) -> Iterator[str]:
    """Runs the test once on each SIMD target that this machine has."""
    before = _core.simd_target()
    _core.force_simd_target(request.param)
    yield request.param
    _core.force_simd_target(before)
