"""The `mpi` ops on the stand-in driver or a GPU, by each route."""

import ctypes.util
import re
import sys

import ml_dtypes
import mpi_cases
import numpy as np
import pytest
import standin
from jobs import FAMILIES, HLOLINK, ROOT, Job, execute, failed, function, mpirun, succeeded, tensor
from mpi_cases import I32, RING, by_rank
from programs import check_random_program
from rich_programs import check_rich_program

each_route = pytest.mark.parametrize("route", ["nccl", "direct", "staged"])
LOG, TRACE = {"HLOLINK_LOG": "1"}, {"STANDIN_TRACE": "1"}
X = np.arange(3000, dtype=np.float32)
T = tensor(X)
SUM = function(f"%y0 = mpi.allreduce sum %x0 : {T}", [X], [X])
BCAST = function(f"%y0 = mpi.bcast %x0 : {T}", [X], [X])


def routes(gpu):
    return re.findall(r"rank 0: mpi\.(\w+) at .* plan (\w+),", gpu.log)


@each_route
@pytest.mark.parametrize(
    ("ranks", "family", "abi", "host"),
    [(2, "openmpi", "ffi", "pjrt"), (3, "mpich", "legacy", "pjrt"), (4, "openmpi", "ffi", "pjrt")],
)
@pytest.mark.long
def test_random_programs(gpu, route, ranks, family, abi, host):
    gpu.route = route
    check_random_program(gpu, 10 * ranks + len(route), ranks, family=family, abi=abi, host=host)


@pytest.mark.parametrize(("ranks", "host"), [(1, "pjrt"), (2, "jaxlib")])
def test_a_random_program_alone_and_on_jaxlib(gpu, ranks, host):
    gpu.route = "nccl"
    check_random_program(gpu, 7, ranks, host=host)


@pytest.mark.long
@pytest.mark.parametrize("abi", ["ffi", "legacy"])
def test_a_rich_program(gpu, abi):
    gpu.route = "nccl"
    check_rich_program(gpu, 11, 2, abi=abi, host="pjrt")


@each_route
def test_values_of_every_type(gpu, route):
    gpu.route = route
    mpi_cases.check_values(gpu, "openmpi", {})
    mpi_cases.check_every_type_and_reduction(gpu, "mpich", "")


@pytest.mark.long
@each_route
def test_long_tensors_on_every_axis(gpu, route):
    gpu.route = route
    xs = [np.arange(6 * 300_006, dtype=np.int32).reshape(6, -1) << rank for rank in range(3)]
    total = xs[0] + xs[1] + xs[2]
    rows = {
        "allreduce sum %x0": lambda r: total,
        "reduce sum %x0 {root = 1}": lambda r: total * (r == 1),
        "scan sum %x0": lambda r: xs[0] * ((2 << r) - 1),
        "bcast %x0 {root = 2}": lambda r: xs[2],
        "allgather %x0 {axis = 1}": lambda r: np.hstack(xs),
        "gather %x0 {root = 2}": lambda r: np.vstack(xs) * (r == 2),
        "scatter %x0 {root = 1, axis = 1}": lambda r: np.split(xs[1], 3, 1)[r],
        "reduce_scatter sum %x0 {axis = 1}": lambda r: np.split(total, 3, 1)[r],
        "alltoall %x0 {concat_axis = 1}": lambda r: np.hstack([np.split(x, 3)[r] for x in xs]),
        "sendrecv %x0 to %next from %last": lambda r: xs[r - 1],
    }
    body = f"{RING}%two = stablehlo.add %next, %one : {I32}\n%last = stablehlo.remainder %two, %size : {I32}\n"
    for index, (op, result) in enumerate(rows.items()):
        body += f"%y{index} = mpi.{op} : {tensor(total)}" + f" -> {tensor(result(0))}" * (index > 3) + "\n"  # fmt: skip
    expected = [[result(rank) for result in rows.values()] for rank in range(3)]
    gpu.check(body, [[x] for x in xs], expected, env=LOG | {"HLOLINK_GPU_ROUTE": route})
    lacking = {
        "nccl": ["scan"],
        "direct": ["allreduce", "reduce", "scan", "reduce_scatter"],
    }.get(route, [])
    assert dict(routes(gpu)) == dict((op, "staged" if op in lacking else route) for op, *_ in map(str.split, rows))  # fmt: skip


@pytest.mark.parametrize("name", ["min", "max"])
def test_the_extremes_of_floats_stay_on_the_device(gpu, name):
    gpu.route = "nccl"
    body, xs = "", [[], []]
    for dtype in [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]:
        limits = ml_dtypes.finfo(dtype)
        values = np.array([np.nan, np.inf, limits.max, 1, limits.smallest_subnormal, 0], dtype)
        pairs = np.meshgrid(*[np.concatenate([values, -values])] * 2)
        for op, result in [("allreduce", ""), ("reduce", ""), ("reduce_scatter", f" -> {tensor(pairs[0][:6])}")]:  # fmt: skip
            index = len(xs[0])
            body += f"%y{index} = mpi.{op} {name} %x{index} : {tensor(pairs[0])}{result}\n"
            xs[0].append(pairs[0]), xs[1].append(pairs[1])
    likes = [x[:6] if index % 3 == 2 else x for index, x in enumerate(xs[0])]
    source = function(body, xs[0], likes)
    on_cpu = Job(gpu.folder).run(source, xs, len(likes), ranks=2)
    on_gpu = gpu.run(source, xs, len(likes), ranks=2, env=LOG | TRACE)
    for rank in range(2):
        assert [y.tobytes() for y in on_gpu[rank]] == [y.tobytes() for y in on_cpu[rank]]
    assert {route for _, route in routes(gpu)} == {"nccl"} and not gpu.calls("cuMemcpyDtoH")


@pytest.mark.standin
def test_the_runtimes_own_kernels_assemble(gpu):
    gpu.route = "nccl"
    xs = [np.ones((2, 2), dtype) for dtype in ["i1", "f2", "f4", "f8"]]
    body = "".join(
        f"%m{i} = mpi.reduce max %x{i} : {tensor(x)}\n"
        f"%y{i} = mpi.alltoall %m{i} {{split_axis = 1, concat_axis = 1}} : {tensor(x)} -> {tensor(x)}\n"
        for i, x in enumerate(xs)
    )
    kept = gpu.folder / "modules"
    kept.mkdir()
    gpu.run(function(body, xs, xs), [xs] * 2, 4, ranks=2, env={"STANDIN_KEEP": str(kept)})
    modules = {path.read_bytes() for path in kept.iterdir()}
    # A transposition for each width, and both ways for each float.
    assert len(modules) == 4 + 2 * 3
    for ptx in modules:
        for architecture in ["sm_70", "sm_90"]:
            assert standin.assemble(ptx, architecture, gpu.folder).startswith(b"\x7fELF")


@pytest.mark.parametrize("route", ["nccl", "staged"])
def test_several_tensors_in_one_allreduce(gpu, route):
    gpu.route = route
    xs = [np.int8([1, 2, 3]), np.float64(4), X[:0], np.ones(900_000, "f4"), X, np.ones(520_000, "f4"), X]  # fmt: skip
    names = [", ".join(f"%{side}{i}" for i in range(len(xs))) for side in "yx"]
    body = f"{names[0]} = mpi.allreduce sum {names[1]} : {', '.join(map(tensor, xs))}"
    gpu.check(body, [xs, xs], [[x + x for x in xs]] * 2, env=LOG)
    assert routes(gpu) == [("allreduce", route)]


@each_route
def test_more_tensors_than_are_aliased(gpu, route):
    gpu.route = route
    xs = [np.float32([index]) for index in range(300)]
    names = [", ".join(f"%{side}{i}" for i in range(len(xs))) for side in "yx"]
    body = f"{names[0]} = mpi.allreduce sum {names[1]} : {', '.join(map(tensor, xs))}"
    gpu.check(body, [xs, xs], [[x + x for x in xs]] * 2)


@each_route
def test_messages_keep_their_tags(gpu, route):
    gpu.route = route
    mpi_cases.check_tags_and_groups(gpu, "openmpi", 1000)
    mpi_cases.check_an_exchange(gpu, "mpich")
    mpi_cases.check_a_batch(gpu)


def test_one_rank_keeps_its_data_on_the_device(gpu):
    ops = ["allreduce sum", "reduce max", "scan sum", "bcast", "allgather", "gather", "scatter", "alltoall", "reduce_scatter sum"]  # fmt: skip
    body = "".join(
        f"%y{i} = mpi.{op} %x0 : {T}{f' -> {T}' * (i > 3)}\n" for i, op in enumerate(ops)
    )
    gpu.check(body + "mpi.barrier", [[X]], [[X] * len(ops)], env=TRACE)
    if gpu.counts_calls:
        assert not re.search("DtoH|HtoD|Synchronize", gpu.log) and gpu.calls("cuMemcpyDtoD") >= 5
    gpu.check(
        f"{RING}%y0 = mpi.sendrecv %x0 to %next from %next : {T} -> {T}", [[X]], [[X]], env=TRACE
    )
    if gpu.counts_calls:
        # Only the two peers come to the host.
        assert (gpu.calls("cuMemcpyDtoH"), gpu.calls("cuMemcpyHtoD")) == (2, 0)


def test_a_thousand_trips_on_a_million_elements(gpu):
    t = "tensor<1000000xf32>"
    body = f"""{RING}%ones = stablehlo.constant dense<1.0> : {t}
    %last = stablehlo.constant dense<1000> : {I32}
    %i, %y0 = stablehlo.while(%trip = %zero, %x = %x0) : {I32}, {t} cond {{
      %go = stablehlo.compare LT, %trip, %last : ({I32}, {I32}) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    }} do {{
      %more = stablehlo.add %x, %ones : {t}
      %sum = mpi.allreduce sum %more : {t}
      %then = stablehlo.add %trip, %one : {I32}
      stablehlo.return %then, %sum : {I32}, {t}
    }}"""
    gpu.check(body, [[np.zeros(10**6, "f4")]], [[np.full(10**6, 1000, "f4")]])


@pytest.mark.parametrize("route", ["direct", "staged"])
def test_calls_that_follow_one_another_on_two_streams(route):
    guest = [sys.executable, ROOT / "tests/helpers/gpu_guest.py", "back_to_back"]
    succeeded(execute([*mpirun("openmpi", 2), *guest], standin.environment(route)))


@pytest.mark.parametrize(
    ("route", "wait"), [("staged", "cuEventSynchronize"), ("direct", "cuStreamSynchronize")]
)
@pytest.mark.standin
def test_the_stand_in_notices_a_missing_synchronisation(gpu, route, wait):
    gpu.route = route
    gpu.compare(BCAST, [[X], [-X]], [[X]] * 2)
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        gpu.compare(BCAST, [[X], [-X]], [[X]] * 2, env={"STANDIN_IGNORE": wait})


@pytest.mark.parametrize(
    ("offered", "env", "taken", "doctor"),
    [
        ("nccl", {}, "nccl", "NCCL; for what it lacks, staging"),
        ("nccl", {"STANDIN_DEVICES": "1"}, "staged", "not NCCL, since two ranks share a GPU"),
        ("nccl", {"HLOLINK_GPU_ROUTE": "staged"}, "staged", "since HLOLINK_GPU_ROUTE is staged"),
        ("nccl", {"HLOLINK_PLAN": "ring"}, "staged", None),
        ("nccl", {"STANDIN_FAIL": "ncclCommInitRank"}, "staged", None),
        ("nccl", {"STANDIN_FAIL": "ncclGetUniqueId"}, "staged", None),
        ("direct", {}, "direct", "CUDA-aware MPI; for reductions, staging"),
        ("direct", {"HLOLINK_GPU_ROUTE": "auto"}, "staged", "staging through the host; not NCCL, since NCCL (libnccl.so.2) is not installed"),
    ],
)  # fmt: skip
@pytest.mark.standin
def test_the_best_route_is_taken_and_named(gpu, offered, env, taken, doctor):
    gpu.route = offered
    source, inputs = (SUM, [[X / 2]] * 2) if "HLOLINK_PLAN" in env else (BCAST, [[X], [-X]])
    gpu.compare(source, inputs, [[X]] * 2, env=env | LOG | TRACE)
    assert [route for _, route in routes(gpu)] == [taken]
    assert bool(gpu.calls("MPIX_query")) == (taken == "direct")
    assert not gpu.calls("ncclGetVersion") or env.get("HLOLINK_GPU_ROUTE") != "staged"
    assert ("using MPI in place of NCCL" in gpu.log) == ("STANDIN_FAIL" in env)
    if doctor:
        done = execute(
            [*mpirun("openmpi", 2), HLOLINK, "doctor"], standin.environment(offered) | env
        )
        assert doctor in re.search("GPU route +(.*)", succeeded(done))[1]


@pytest.mark.standin
def test_a_route_that_one_rank_lacks_is_taken_by_none(gpu):
    gpu.route = "nccl"
    hide = f'[ "$OMPI_COMM_WORLD_RANK" = 1 ] && export LD_LIBRARY_PATH={standin.build()}; exec "$@"'
    launcher = [*mpirun("openmpi", 2), "sh", "-c", hide, "sh"]
    gpu.compare(SUM, [[X], [X]], [[2 * X]] * 2, env=LOG, launcher=launcher)
    assert routes(gpu) == [("allreduce", "staged")]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("direct", "is direct, but MPI does not say that it is CUDA-aware"),
        ("nccl", "is nccl, but NCCL (libnccl.so.2) is not installed"),
    ],
)
@pytest.mark.standin
def test_a_route_that_is_asked_for_and_missing_is_an_error(gpu, family, asked, message):
    done = gpu.launch(SUM, [[X], [X]], ranks=2, family=family, env={"HLOLINK_GPU_ROUTE": asked})
    assert message in failed(done)


@pytest.mark.parametrize("call", ["ncclAllReduce", "cuMemHostRegister_v2"])
@pytest.mark.standin
def test_a_failed_call_is_named_and_ends_the_job(gpu, call):
    gpu.route = "nccl" if "nccl" in call else "staged"
    assert f"{call} failed" in failed(
        gpu.launch(SUM, [[X], [X]], ranks=2, env={"STANDIN_FAIL": call})
    )


@pytest.mark.parametrize("env", [{}, {"MPIR_CVAR_NUM_CLIQUES": "2"}], ids=["one node", "two"])
def test_nccl_never_sees_a_first_call_on_which_ranks_disagree(gpu, env):
    gpu.route = "nccl"
    bodies = [f"%y = mpi.allreduce {name} %one : {I32}" for name in ["sum", "max"]]
    source = function(by_rank(*bodies, types=I32), [], [np.int32(0)])
    error = failed(gpu.launch(source, ranks=2, family="mpich", env=env | TRACE))
    assert "the ranks disagree" in error and "on a GPU" in error and not gpu.calls("ncclAllReduce")


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a CUDA driver")
@pytest.mark.parametrize("host", ["pjrt", "jaxlib"])
def test_with_no_driver(job, host):
    error = failed(job.launch(SUM, [[X]], "--platform=cuda", "--pjrt-plugin=x" if host == "pjrt" else "--no-fuse", host=host))  # fmt: skip
    assert "the CUDA driver (libcuda.so.1) is not installed" in error
    script = """import ctypes, jaxlib_host, jobs
runtime, count = ctypes.CDLL(str(jobs.RUNTIME)), ctypes.c_size_t()
runtime.hlolink_targets.restype = ctypes.POINTER(jaxlib_host.Target)
[handler] = [t.handler for t in runtime.hlolink_targets(ctypes.byref(count))[:count.value] if t.name == b"hlolink_cuda_legacy_barrier"]
text = b'hlolink:1:{"params":{"version":1,"site":"here"},"operands":[],"results":[],"ordered":true}'
ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(handler)(None, text, text, len(text), None)"""
    path = {"PYTHONPATH": f"{ROOT}/tests/helpers:{ROOT}/tools/src/host"}
    error = failed(execute([sys.executable, "-c", script], path))
    assert "mpi.barrier at here: the CUDA driver (libcuda.so.1) is not installed" in error


@pytest.mark.standin
def test_a_module_runs_where_it_was_lowered_for(gpu, job):
    lowered = gpu.lower(SUM)
    assert "[0.0, 1.0, 2.0" in succeeded(job.launch(lowered, [[X]], env=standin.environment()))
    assert "platform=cuda, so it cannot run on cpu" in failed(
        job.launch(lowered, [[X]], "--platform=cpu")
    )
    assert "platform=cpu, so it cannot run on cuda" in failed(gpu.launch(job.lower(SUM), [[X]]))
