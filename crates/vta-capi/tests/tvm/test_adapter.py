"""What TVM gains from this library. `tests/capi/tvm.rs` runs these with the adapter in place."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tvm
import tvm.topi.testing
import vta
from tvm import autotvm, te, topi
from tvm.autotvm.task.space import FallbackConfigEntity, OtherOptionEntity, SplitEntity
from vta.testing import simulator

ENV = vta.get_env()
DEVICE = tvm.ext_dev(0)
SIDE, BLOCKS = 14, 4
DATA = (1, BLOCKS, SIDE, SIDE, 1, 16)
KERNEL = (BLOCKS, BLOCKS, 3, 3, 16, 16)


def build_convolution(ceiling: int) -> Any:
    """A tiled convolution without virtual threads, which pops a token after its launch."""
    config = FallbackConfigEntity()
    config.is_fallback = False
    config._collect = False
    tiles = {"b": 1, "h": 7, "w": 14, "ci": 1, "co": 2}
    for axis, size in tiles.items():
        config[f"tile_{axis}"] = SplitEntity([-1, size])
    config["oc_nthread"] = config["h_nthread"] = OtherOptionEntity(1)

    data = te.placeholder(DATA, ENV.inp_dtype, "data")
    kernel = te.placeholder(KERNEL, ENV.wgt_dtype, "kernel")
    with ENV.target, autotvm.task.ApplyConfig(config):
        sums = vta.top.conv2d_packed(
            data, kernel, (1, 1), (1, 1, 1, 1), (1, 1), "NCHW1n16c", ENV.acc_dtype
        )
        shifted = topi.right_shift(sums, 8)
        clipped = te.compute(
            DATA, lambda *at: te.min(shifted(*at), ceiling), tag=topi.tag.ELEMWISE
        )
        result = topi.cast(clipped, ENV.out_dtype)
        schedule = vta.top.schedule_conv2d_packed([result])
    with vta.build_config(disabled_pass={"tir.CommonSubexprElimTIR"}):
        target = tvm.target.Target(ENV.target, host=ENV.target_host)
        return vta.build(schedule, [data, kernel, result], target=target)


@pytest.fixture(scope="module")
def convolution() -> Any:
    return build_convolution(127)


def run_and_compare(function: Any, seed: int) -> None:
    random = np.random.default_rng(seed)
    data, kernel = (
        random.integers(-128, 128, shape, np.int8) for shape in (DATA, KERNEL)
    )
    result = tvm.nd.empty(DATA, "int8", DEVICE)
    function(tvm.nd.array(data, DEVICE), tvm.nd.array(kernel, DEVICE), result)

    def unpacked(array: Any) -> Any:
        return array.transpose(0, 4, 1, 5, 2, 3).reshape(
            -1, BLOCKS * 16, *array.shape[2:4]
        )

    operands = (unpacked(array).astype("int32") for array in (data, kernel))
    expected = tvm.topi.testing.conv2d_nchw_python(*operands, 1, 1).astype("int32") >> 8
    np.testing.assert_array_equal(
        unpacked(result.numpy()), expected.clip(max=127).astype("int8")
    )


@pytest.mark.parametrize("new_session", [False, True])
def test_a_convolution_without_virtual_threads_runs_twice(
    convolution: Any, new_session: bool
) -> None:
    profiles = []
    for seed in range(2):
        simulator.clear_stats()
        run_and_compare(convolution, seed)
        profiles.append(simulator.stats())
        if new_session:
            # As an RPC server does. Upstream then forgets the pop, but not the token.
            simulator.LIBS[0].VTARuntimeShutdown()
    assert profiles[0] == profiles[1]
    assert (
        profiles[0]["cycle_count"]
        > profiles[0]["gemm_counter"]
        == SIDE**2 * BLOCKS**2 * 9
    )


@pytest.mark.parametrize("form", ["in memory", "kernel.o", "kernel.so"])
def test_a_failure_is_an_exception_and_the_next_call_is_right(
    convolution: Any, form: str, tmp_path: Path
) -> None:
    function = build_convolution(1 << 16)
    if form != "in memory":
        path = str(tmp_path / form)
        (function.save if form.endswith(".o") else function.export_library)(path)
        function = tvm.runtime.load_module(path)
    with pytest.raises(tvm.TVMError, match="immediate 65536 does not fit"):
        run_and_compare(function, 0)
    run_and_compare(convolution, 1)


def test_exhausted_memory_is_an_exception() -> None:
    with pytest.raises(tvm.TVMError, match="out of device memory"):
        tvm.nd.empty((1 << 33,), "int8", DEVICE)


def test_copies_within_the_device() -> None:
    values = np.arange(100, dtype="int32")
    np.testing.assert_array_equal(
        tvm.nd.array(values, DEVICE).copyto(DEVICE).numpy(), values
    )
