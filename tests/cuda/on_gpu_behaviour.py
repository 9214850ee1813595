"""Placement, memory, graphs and errors. What needs a count of the driver's calls, or a failure on
demand, runs only on the emulator."""

import _thread
import ctypes
import gc
import pickle
import threading

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from device_specs import GPU_SPECS, TAKERS
from emulation import IS_EMULATED, calls, driver, fail_next
from ferrax import _core, lax
from ferrax.kernel._timing import Stopwatch
from numpy.testing import assert_array_equal

emulated = pytest.mark.skipif(not IS_EMULATED, reason="it needs the emulator's counts or failures")
GPU = fx.get_device("cuda:0")
X = np.arange(144, dtype="f4").reshape(12, 12) % 5


def on_gpu(x=X):
    return fx.device_put(x, GPU)


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_every_name_of_a_gpu_is_taken(take):
    assert {take(spec).device for spec in [GPU, *GPU_SPECS]} == {GPU}
    assert_array_equal(take(GPU), take("cpu"))


def test_a_gpu_is_the_default_only_when_asked_for():
    assert fx.devices("gpu")[0] is GPU and GPU.xp is jnp and pickle.loads(pickle.dumps(GPU)) is GPU
    assert (fx.default_backend(), str(jnp.ones(2).device)) == ("cpu", "cpu:0")
    with fx.default_device(GPU):
        assert (fx.default_backend(), fx.devices()) == ("gpu", [GPU])
        made = [jnp.ones(2), jnp.asarray(1.0), jnp.zeros(0), fx.random.key(0), jnp.array([1, 2])]
        assert {(x.device, x.committed) for x in made} == {(GPU, False)}
        assert str((fx.device_put(X, "cpu") + made[1]).device) == "cpu:0"
    assert (made[0] + 1).device is GPU


@emulated
def test_an_array_is_made_where_it_is_wanted():
    copies = [*map(calls, ["cuMemcpyDtoHAsync_v2", "cuLaunchKernel"])]
    with fx.default_device(GPU):
        fx.device_put(X, "cpu"), jnp.asarray(X, device="cpu"), jnp.zeros(500, device="cpu")
    assert [*map(calls, ["cuMemcpyDtoHAsync_v2", "cuLaunchKernel"])] == copies


def test_work_follows_committed_arguments():
    x, add = on_gpu(), fx.jit(jnp.add)
    for y in (x + X, add(X, x), add(x, jnp.asarray(X))):
        assert (y.device, y.committed) == (GPU, True)
        assert_array_equal(y, 2 * X)
    assert str(add(X, X).device) == "cpu:0"
    assert {x.T.device, x[:0].device, fx.grad(lambda x: (x + X).sum())(x).device} == {GPU}
    assert x.sharding.device_set == {GPU} and jnp.zeros_like(x).device is GPU


def test_arrays_committed_to_two_devices_are_refused():
    for function in (jnp.add, fx.jit(jnp.add)):
        with pytest.raises(ValueError, match=r"float32\[12,12\] is on cuda:0, and .* is on cpu:0"):
            function(on_gpu(), fx.device_put(X, "cpu"))


@pytest.mark.skipif(len(fx.devices("gpu")) < 2, reason="it needs two GPUs")
def test_a_second_gpu():
    y = fx.device_put(on_gpu().T, "cuda:1")
    assert_array_equal(y + X, X.T + X)
    # The emulated one is too old for cuBLAS to multiply these.
    assert_array_equal((y.astype("bfloat16") @ y.astype("bfloat16")).astype("f4"), X.T @ X.T)
    with pytest.raises(ValueError, match=r"cuda:0, and .* cuda:1"):
        on_gpu() + y


def test_arrays_are_read_and_shown_without_compiling():
    x, before = on_gpu(), fx.stats().compiles
    assert_array_equal(x.T[1:], X.T[1:])
    assert repr(x) == repr(jnp.asarray(X)) and "cuda:0" in x._repr_html_()
    assert (float(x[0, 3]), bool(x[0, 0]), x[0].tolist()) == (3, False, X[0].tolist())
    assert_array_equal(pickle.loads(pickle.dumps(x)), X)
    assert_array_equal(jnp.array(x), X)
    assert fx.stats().compiles == before
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(x, copy=False)


def test_weights_are_saved_from_a_gpu_and_loaded_to_the_default_device(tmp_path):
    fx.save_weights(tmp_path / "w.safetensors", {"w": on_gpu().T})
    with fx.default_device(GPU):
        w = fx.load_weights(tmp_path / "w.safetensors")["w"]
    assert w.device is GPU
    assert_array_equal(w, X.T)


def test_a_model_is_saved_from_a_gpu(tmp_path):
    with fx.static.program_guard(fx.static.Program()):
        x = fx.static.data("x", (None, 12))
        fx.save_inference_model(tmp_path / "model", [x], [x @ on_gpu()])
    program, _, fetches = fx.load_inference_model(tmp_path / "model")
    assert_array_equal(program.run({"x": X}, fetches)[0], X @ X)


def test_a_forest_is_trained_and_run_by_way_of_the_host():
    forests = [fx.trees.train({}, x, x[0], 2) for x in (on_gpu(), X)]
    predicted = forests[0].predict(on_gpu())
    assert predicted.device is GPU
    assert_array_equal(predicted, forests[1].predict(X))


def test_kernels_can_be_read_profiled_and_searched_for_a_nan():
    f, x = fx.jit(lambda x: jnp.log(x @ x - 40)), on_gpu()
    with fx.default_device(GPU):
        assert "__global__" in f.lower(x).compile().generated_code()
    with fx.profiler.profile() as profile:
        f(x), f(x)
    assert sorted((kernel.name, kernel.calls) for kernel in profile.kernels) == [
        ("matmul", 2),
        ("sub log", 2),
    ]
    with fx.debug_nans(), pytest.raises(FloatingPointError, match="encountered in log"):
        f(x)


def test_a_view_that_is_not_aligned_gives_the_same_sums():
    x = np.random.default_rng(0).normal(size=2049).astype("f4")
    f = fx.jit(lambda x: (x * 2, x.sum()))
    for shifted, aligned in zip(f(on_gpu(x)[1:]), f(on_gpu(x[1:])), strict=True):
        assert_array_equal(shifted, aligned)


def test_only_donated_memory_is_overwritten():
    x = on_gpu()
    kept, address = fx.jit(lambda x: x.at[1].set(9))(x), x.unsafe_buffer_pointer()
    assert_array_equal(x, X)
    reused = fx.jit(lambda x: x.at[1].set(9), donate_argnums=0)(x)
    assert reused.unsafe_buffer_pointer() == address
    assert_array_equal(reused, kept)


def test_a_ref_is_updated_in_place():
    x = on_gpu()
    ref, expected = fx.new_ref(x), X.copy()
    ref[1] = expected[1] = 9
    address = ref.unsafe_buffer_pointer()
    fx.jit(lambda ref: ref.addupdate(1, 0))(ref)
    expected[0] += 1
    assert ref.unsafe_buffer_pointer() == address and ref[...].device == x.device
    assert_array_equal(ref[...], expected)
    assert_array_equal(x, X)


def test_callbacks_keep_their_order_and_may_use_the_gpu():
    seen = []

    def step(x, _):
        fx.debug.callback(lambda x: seen.append(float(x[0, 1])), x, ordered=True)
        return fx.pure_callback(lambda x: on_gpu(x) + X, x, x), None

    assert_array_equal(lax.scan(step, on_gpu(), length=3)[0], 4 * X)
    assert seen == [1, 2, 3]


def test_products_lose_precision_only_when_allowed():
    x = on_gpu(np.full((128, 128), 1 + 2**-14, "f4"))
    assert_array_equal((x @ np.eye(128, dtype="f4")), x)
    with fx.default_matmul_precision("highest"):
        assert_array_equal((x @ np.eye(128, dtype="f4")), x)
    with fx.default_matmul_precision("tensorfloat32"):
        assert np.asarray(x @ np.eye(128, dtype="f4"))[0, 0] == 1 or not IS_EMULATED


@pytest.mark.parametrize("default", [None, "tensorfloat32"])
def test_the_precision_of_a_product_outweighs_the_default(default):
    def products(x):
        unit = jnp.eye(32)
        _, pull = fx.vjp(lambda y: jnp.dot(y, unit, precision="highest"), x)
        return [*(jnp.dot(x, unit, precision=p) for p in ("highest", "high")), *pull(x)]

    x = on_gpu(np.full((32, 32), 1 + 2**-14, "f4"))
    with fx.default_matmul_precision(default):
        exact, rounded, slope = fx.jit(products)(x)
    assert_array_equal(exact, x)
    assert_array_equal(slope, x)
    assert np.asarray(rounded)[0, 0] == 1 or not IS_EMULATED


def test_half_floats_are_multiplied_into_float32_where_they_lie():
    x = on_gpu(np.full((32, 32), 301, "f2"))
    square = fx.jit(lambda x: jnp.dot(x, x.T, preferred_element_type="float32"))
    assert_array_equal(square(x), np.full((32, 32), 32 * 301**2, "f4"))
    with fx.default_device("cuda"):
        assert "kernel 0" not in square.lower(x).compile().as_text()


@fx.jit
def train(w, rate):
    for _ in range(3):
        w = (w @ X + rate) % 7
    return w


def trained(w, steps=8):
    for step in range(steps):
        w = train(w, float(step))
    return w


def test_threads_share_a_gpu():
    results = {}
    threads = [
        threading.Thread(target=lambda k=k: results.update({k: trained(on_gpu(X + k))}))
        for k in range(3)
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    for k in range(3):
        assert_array_equal(results[k], trained(X + k))


@emulated
def test_a_repeated_program_is_replayed_as_a_graph_with_one_upload():
    w = trained(on_gpu())
    names = "cuGraphLaunch", "cuLaunchKernel", "cuMemAllocFromPoolAsync", "cuMemcpyHtoDAsync_v2"
    before = np.array([*map(calls, names), calls("cuStreamSynchronize")])
    for step in range(8):
        w = train(w, float(step))
    assert list([*map(calls, names), calls("cuStreamSynchronize")] - before) == [8, 0, 0, 8, 0]
    assert_array_equal(w, trained(trained(X)))


@emulated
def test_barriers_and_stepped_loops_are_inside_one_graph():
    @fx.jit
    def loop(w):
        return lax.fori_loop(0, 3, lambda _, w: train(*lax.optimization_barrier((w, 1.0))), w)

    # A loop with smaller products would be one kernel.
    rows = np.tile(X, (50, 1))
    x = on_gpu(rows)
    for _ in range(4):
        loop(x)
    names = "cuGraphLaunch", "cuLaunchKernel", "cuStreamSynchronize"
    before = np.array([*map(calls, names)])
    w = loop(x)
    assert list([*map(calls, names)] - before) == [1, 0, 0]
    assert_array_equal(w, loop(rows))


@emulated
def test_a_graph_that_cannot_be_made_is_launched_plainly():
    fx.release_memory()
    fail_next("cuGraphInstantiateWithFlags", 2)
    before = calls("cuGraphInstantiateWithFlags")
    assert_array_equal(trained(on_gpu()), trained(X))
    assert calls("cuGraphInstantiateWithFlags") > before


@pytest.mark.parametrize("body", [lambda x: x + 1, lambda x: x @ x], ids=["fused", "stepped"])
def test_an_endless_loop_can_be_stopped(body):
    loop = fx.jit(
        lambda x, n: lax.while_loop(lambda c: c[0] != n, lambda c: (1, body(c[1])), (0, x)),
        donate_argnums=0,
    )
    x = on_gpu(np.eye(12, dtype="f4"))
    loop(x + 0, 1)[1].block_until_ready()
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        loop(x, 2)
    assert_array_equal(loop(x, 1)[1], body(np.eye(12)))


def test_a_cell_is_charged_for_the_work_that_it_queued():
    x = trained(on_gpu()).block_until_ready()
    watch = Stopwatch()
    x = trained(x)
    spent = watch.stop().metadata()
    assert x.is_ready() and 0 < spent["run_ms"] < spent["wall_ms"]
    before = _core.phase_times()[3]
    jnp.linalg.det(x)
    assert _core.phase_times()[3] > before


def test_memory_is_counted_and_released():
    gc.collect(), fx.release_memory()
    before = GPU.memory_stats()
    x = on_gpu(np.zeros(64 << 20, "u1"))
    assert GPU.memory_stats()["bytes_in_use"] == before["bytes_in_use"] + x.nbytes
    del x
    held = GPU.memory_stats()
    assert held["bytes_in_use"] == before["bytes_in_use"] and held["peak_bytes_in_use"] >= 64 << 20
    fx.release_memory()
    assert GPU.memory_stats()["bytes_reserved"] < held["bytes_reserved"]


def test_exhaustion_is_a_memory_error_that_loses_nothing():
    x, before = on_gpu(), GPU.memory_stats()
    # Nearly all that there is, in one piece, and never written.
    size = before["bytes_limit"] - 1024
    with pytest.raises(MemoryError, match="cuda:0"), fx.default_device(GPU):
        fx.jit(lambda: jnp.ones(size, "u1"))()
    assert GPU.memory_stats()["bytes_in_use"] == before["bytes_in_use"]
    assert_array_equal(x + X, 2 * X)


@emulated
def test_spare_memory_is_given_up_before_an_allocation_fails():
    on_gpu(np.zeros(1000, "u1"))
    fail_next("cuMemAllocFromPoolAsync", 2)
    before = calls("cuMemFreeAsync")
    assert_array_equal(on_gpu(np.ones(1004, "u1")), 1)
    assert calls("cuMemFreeAsync") > before


@emulated
@pytest.mark.parametrize(
    "call",
    [
        *["cuLaunchKernel", "cuEventRecord", "cuEventElapsedTime", "cuStreamSynchronize"],
        *["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuCtxPushCurrent_v2"],
    ],
)
def test_a_call_that_fails_is_named(call):
    x = on_gpu()
    fail_next(call, 999)
    with pytest.raises(RuntimeError, match=f"{call} failed with CUDA error 999"):
        np.asarray(x + X)
    assert_array_equal(x + X, 2 * X)


@emulated
def test_a_compilation_that_fails_gives_its_log_and_can_be_tried_again():
    fail_next("nvrtcCompileProgram", 6)
    with pytest.raises(RuntimeError, match="NVRTC failed with error 6:\nas asked"):
        jnp.floor(on_gpu(X[:7]))
    assert_array_equal(jnp.floor(on_gpu(X[:7])), X[:7])


FAULTS = {
    "x[threadIdx.x + 1] = 0;": "out of bounds",
    "*(int*)((char*)x + 2) = 0;": "misaligned",
    "x[threadIdx.x] = 0; x[0] += 0 * x[63 - threadIdx.x];": "races",
    "x[threadIdx.x] = 0; __syncwarp(~0u); int y = x[63 - threadIdx.x];": "races",
    "__shared__ int s[64]; x[threadIdx.x] = s[threadIdx.x];": "unwritten",
    "if (threadIdx.x) __syncthreads();": "never reach",
    "x[threadIdx.x] = 0; __syncthreads(); int y = x[63 - threadIdx.x];": "",
}


@emulated
def test_the_emulator_finds_faults():
    cuda, x, handle = driver(), on_gpu(np.zeros(64, "i4")), ctypes.c_void_p
    cuda.emulator_take_fault.restype = ctypes.c_char_p
    np.asarray(x)
    context, modules = handle(), [handle() for _ in FAULTS]
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxPushCurrent_v2(context)
    for module, body in zip(modules, FAULTS, strict=True):
        cuda.cuModuleLoadData(ctypes.byref(module), f"void kernel(int* x) {{ {body} }}".encode())
    parameters = ctypes.pointer(ctypes.pointer(handle(x.unsafe_buffer_pointer())))
    for module, expected in zip(modules, FAULTS.values(), strict=True):
        assert cuda.cuLaunchKernel(module, 1, 1, 1, 64, 1, 1, 0, None, parameters, None) == 0
        assert (cuda.cuCtxSynchronize() != 0) == bool(expected)
        assert expected in cuda.emulator_take_fault().decode()
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))


@pytest.mark.parametrize("default", ["highest", "tensorfloat32"])
def test_the_precision_of_a_convolution_reaches_its_products(default):
    x = jnp.full((2, 32, 32), 1 + 2**-15, device="cuda")
    unit = jnp.zeros((32, 32, 3), device="cuda").at[..., 1].set(jnp.eye(32))

    def with_gradient(precision):
        y, pull = fx.vjp(lambda x: fx.lax.conv(x, unit, (1,), "SAME", precision), x)
        return [bool((result == x).all()) for result in (y, *pull(x))]

    with fx.default_matmul_precision(default):
        assert with_gradient("highest") == [True, True]
        assert with_gradient("high") == [False, False] or not IS_EMULATED
        assert with_gradient(None) == [default == "highest"] * 2 or not IS_EMULATED


def test_attention_and_its_gradient_agree_with_the_cpu():
    def slope(x):
        return fx.grad(lambda x: fx.nn.dot_product_attention(x, x, x, is_causal=True).sum())(x)

    x = np.linspace(-1, 1, 80, dtype="f4").reshape(20, 2, 2)
    np.testing.assert_allclose(fx.jit(slope)(on_gpu(x)), slope(x), rtol=1e-4, atol=1e-5)


def test_attention_in_several_blocks_agrees_with_the_cpu():
    def both(x):
        def attend(x):
            return fx.nn.dot_product_attention(x, x, x, mask=x[:, 0, 0] > 0, local_window_size=2)

        result, pull = fx.vjp(attend, x)
        return jnp.stack([result, *pull(x)])

    # The scores exceed a GPU's block, and the window leaves few of them to compute.
    x = np.sin(np.arange(8209, dtype="f4") / 3).reshape(-1, 1, 1)
    with fx.default_device(GPU):
        assert "scan" in fx.jit(both).lower(on_gpu(x)).compile().as_text()
    np.testing.assert_allclose(fx.jit(both)(on_gpu(x)), both(jnp.asarray(x)), rtol=1e-4, atol=1e-5)
