import os

import numpy as np
import pytest

from harness_methods.kernels import simd


@simd.inline
def exponentiate(table):
    for row in range(len(table)):
        simd.store(table, row, 0, simd.exp(simd.load(table, row, 0)))


def test_exp_is_accurate_and_propagates_nan():
    powers = np.linspace(-87, 87, 100 * simd.LANES, dtype=np.float32).reshape(100, -1)
    table = powers.copy()
    table[0, :2] = np.nan, -1e30
    exponentiate(table)
    assert table[1:] == pytest.approx(np.exp(powers[1:].astype(float)), rel=1e-5, abs=0)
    assert np.isnan(table[0, 0])
    assert 0 <= table[0, 1] < 1e-37


def double(values):
    return 2 * values[0]


@pytest.mark.parametrize("cache_is_writable", [True, False])
def test_kernel_compiles_with_read_only_package_and_home(cache_is_writable, tmp_path, monkeypatch):
    def ensure_cache_path(locator):
        if not (cache_is_writable and locator.get_cache_path().startswith(str(tmp_path))):
            raise PermissionError
        os.makedirs(locator.get_cache_path(), exist_ok=True)  # noqa: PTH103

    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", ensure_cache_path)
    assert simd.kernel(simd.FLOATS)(double)(np.float32([21])) == 42
    assert any(tmp_path.rglob("*.nbc")) == cache_is_writable
