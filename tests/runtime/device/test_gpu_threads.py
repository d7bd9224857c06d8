"""Reductions, and parallel loops within control flow, are shared among a GPU's threads."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
import random_bodies
import random_control_flow
import standin
from jobs import HELPERS, NAMES, ROUNDS, Job, failed, function, kernel_calls

CONTROL_FLOW = (HELPERS / "kernels/control_flow.mlir").read_text()
ORDERS = [{}, {"STANDIN_FORWARDS": "1"}]
# A prime, which is long enough for three levels of partial results.
LONG = 70_001


def whole(*shape, dtype="f4"):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def memref(array):
    return f"memref<{''.join(f'{size}x' for size in array.shape)}{NAMES[array.dtype]}>"


def kernel(name, inputs, outputs, body):
    """The body sees %x0, %x1... and %y0, %y1..., whose types it calls X0, X1... and Y0, Y1..."""
    sides = []
    for letter, arrays in [("x", inputs), ("y", outputs)]:
        sides.append(", ".join(f"%{letter}{i}: {memref(one)}" for i, one in enumerate(arrays)))
        for i, array in enumerate(arrays):
            body = body.replace(f"{letter.upper()}{i}", memref(array))
    constants = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index"
    return f"kernel.func @{name}({sides[0]}) outs({sides[1]}) {{\n{constants}\n{body}\nkernel.return\n}}\n"


def launches(lowered):
    """For each call, the blocks and the threads in a block of each of its launches."""
    calls = []
    for steps in re.findall(r"steps = array<i64: ([^>]*)>", lowered):
        rows = np.array(steps.split(","), int).reshape(-1, 7)
        calls.append([(math.prod(row[:3]), math.prod(row[3:6])) for row in rows if row[0] >= 0])
    return calls


def widest(call):
    return max(blocks * threads for blocks, threads in call)


def check(gpu, calls, prelude, options=""):
    """Checks the values with the stand-in's threads in both orders, and gives the calls' launches."""
    body, inputs, expected = kernel_calls(*calls)
    lowered = gpu.lower(function(body, inputs[0], expected[0], prelude), options)
    for order in ORDERS:
        gpu.compare(lowered, inputs, expected, env=order | {"STANDIN_TRACE": "1"})
        if gpu.counts_calls:
            assert gpu.calls("cuMemcpyDtoH") == gpu.calls("cuStreamSynchronize") == 0
    assert lowered.count("custom_call @hlolink_cuda_launch") == len(calls)
    return launches(lowered)


def check_bodies(gpu, cases):
    """Each case is the inputs, the results and the body of a kernel."""
    prelude = "".join(kernel(f"k{i}", *case) for i, case in enumerate(cases))
    return check(gpu, [(f"k{i}", *case[:2]) for i, case in enumerate(cases)], prelude)


def fold(step, element="f32"):
    """A linalg.generic over %x0, whose `step` makes %new of %old and %v."""
    return f"""linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
        iterator_types = ["reduction"]}} ins(%x0 : X0) outs(%y0 : Y0) {{
      ^bb0(%v: {element}, %old: {element}):
        {step}
        linalg.yield %new : {element}
      }}"""


def named(op):
    return f"linalg.{op} ins(%x0, %x1 : X0, X1) outs(%y0 : Y0)"


def test_linalg_reductions_with_few_results(gpu):
    x, rows, tall, cube = whole(LONG), whole(3, LONG), whole(LONG, 3), whole(300, 2, 250)
    z, narrow = np.complex64(x + 1j), np.ones(2**16, ml_dtypes.bfloat16)
    squares = "%p = arith.mulf %v, %v : f32 %new = arith.addf %p, %old fastmath<reassoc> : f32"
    masked = """%zero = arith.constant 0 : i32 %takes = arith.cmpi sgt, %v, %zero : i32
        %once = arith.addi %old, %v : i32 %twice = arith.addi %v, %once : i32
        %new = arith.select %takes, %twice, %old : i32"""
    reduce = "linalg.reduce { arith.addf } ins(%x0 : X0) outs(%y0 : Y0) dimensions = "
    start = "%five = arith.constant 5.0 : f32 memref.store %five, %y0[] : Y0\n"
    cases = [
        ([x, x[::-1].copy()], [x @ x[::-1] + 5], start + named("dot")),
        ([rows, x], [rows @ x], named("matvec")),
        ([z, z], [z @ z], named("dot")),
        ([narrow, narrow], [narrow[0] * narrow.dtype.type(2**16)], named("dot")),
        ([tall], [tall.sum(0)], reduce + "[0]"),
        ([cube], [cube.sum((0, 2))], reduce + "[0, 2]"),
        ([x], [x @ x], fold(squares)),
        ([np.float32(range(LONG))], [np.float32(LONG - 1)], fold("%new = arith.maximumf %old, %v : f32")),
        ([np.int32(x)], [np.int32(2 * x[x > 0].sum())], fold(masked, "i32")),
    ]  # fmt: skip
    for call in check_bodies(gpu, cases):
        assert widest(call) >= 4096


@pytest.mark.long
def test_reductions_whose_length_the_data_decides(gpu):
    x = whole(LONG)
    body = """%n32 = memref.load %x1[] : X1
      %n = arith.index_cast %n32 : i32 to index
      %part = memref.subview %x0[0] [%n] [1] : X0 to !part
      linalg.dot ins(%part, %part : !part, !part) outs(%y0 : Y0)"""
    lengths = [0, 1, 17, LONG]
    calls = [("k", [x, np.int32(n)], [x[:n] @ x[:n]]) for n in lengths]
    prelude = "!part = memref<?xf32, strided<[1]>>\n" + kernel("k", *calls[0][1:], body)
    for call in check(gpu, calls, prelude):
        assert widest(call) >= 4096


def test_a_float_sum_has_the_same_bits_in_any_order_of_threads(gpu):
    x = np.random.default_rng(0).normal(size=LONG).astype("f4")
    body, [inputs], [like] = kernel_calls(("k", [x, x], [x[0]]))
    lowered = gpu.lower(function(body, inputs, like, kernel("k", inputs, like, named("dot"))))
    [[one]], [[other]] = (gpu.run(lowered, [inputs], 1, env=order) for order in ORDERS)
    assert one == other == pytest.approx(np.float64(x) @ np.float64(x), 1e-6)
    assert not re.search(rb"\b(atom|red)\.", standin.images(lowered)[0])


@pytest.mark.long
def test_reductions_that_must_keep_their_order_do(gpu):
    x = np.random.default_rng(0).normal(size=(5000, 40)).astype("f4")
    line, counts = x[:, 0].copy(), whole(5000, dtype="i4")
    rest = 0
    for count in counts:
        rest = max(rest, count) - count
    # The reduced loop comes first, and the row's number goes into each term.
    columns = """linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>],
        iterator_types = ["reduction", "parallel"]} ins(%x0 : X0) outs(%y0 : Y0) {
      ^bb0(%v: f32, %old: f32):
        %i = linalg.index 0 : index
        %is_odd = arith.index_cast %i : index to i1
        %minus = arith.negf %v : f32
        %term = arith.select %is_odd, %minus, %v : f32
        %new = arith.addf %old, %term : f32
        linalg.yield %new : f32
      }"""
    signed = x * np.float32([[1], [-1]] * 2500)
    cases = [
        ([line], [line.cumsum()[-1]], fold("%new = arith.addf %old, %v : f32")),
        ([counts], [np.int32(rest)], fold("%most = arith.maxsi %old, %v : i32 %new = arith.subi %most, %v : i32", "i32")),
        ([x], [signed.cumsum(0)[-1]], columns),
    ]  # fmt: skip
    assert check_bodies(gpu, cases) == [[(1, 1)], [(1, 1)], [(1, 64)]]
    # Those threads never wait for one another.
    assert b"barrier" not in standin.images((gpu.folder / "main.mlir").read_text())[2]


# Each makes %best and %place of %v at %i, and of %old at %at. Beside it is the same in Python.
ARGMAXES = [
    (
        """%wins = arith.cmpf ogt, %v, %old : f32
        %best = arith.select %wins, %v, %old : f32
        %place = arith.select %wins, %i, %at : i32""",
        lambda old, at, v, i: (v, i) if v > old else (old, at),
    ),
    (
        """%best = arith.maximumf %v, %old : f32
        %wins = arith.cmpf oge, %v, %old : f32
        %place = arith.select %wins, %i, %at : i32""",
        lambda old, at, v, i: (np.maximum(v, old), i if v >= old else at),
    ),
    (
        """%more = arith.cmpf ogt, %old, %v : f32
        %nan = arith.cmpf une, %old, %old : f32
        %stays = arith.ori %more, %nan : i1
        %same = arith.cmpf oeq, %old, %v : f32
        %earlier = arith.cmpi slt, %at, %i : i32
        %tie = arith.andi %same, %earlier : i1
        %keeps = arith.ori %stays, %tie : i1
        %best = arith.select %stays, %old, %v : f32
        %place = arith.select %keeps, %at, %i : i32""",
        lambda old, at, v, i: (old, at) if old >= v or old != old else (v, i),
    ),
    # It only compares and chooses, but it is not associative.
    (
        """%wins = arith.cmpf oeq, %v, %old : f32
        %best = arith.maximumf %v, %old : f32
        %place = arith.select %wins, %i, %at : i32""",
        lambda old, at, v, i: (np.maximum(v, old), i if v == old else at),
    ),
]


def test_argmax_keeps_its_rules_for_ties_and_nans(gpu):
    x = whole(4, 5000)
    x[1, [1600, 4000]], x[2, [1600, 1601, 1602]], x[3] = 9, [np.nan, 9, 8], -5
    x[3, [1600, 1601, 3300]] = [7, np.nan, 7]
    cases = []
    for step, model in ARGMAXES:
        body = f"""linalg.generic {{iterator_types = ["parallel", "reduction"],
            indexing_maps = [affine_map<(r, i) -> (r, i)>, affine_map<(r, i) -> (r)>, affine_map<(r, i) -> (r)>]}}
            ins(%x0 : X0) outs(%y0, %y1 : Y0, Y1) {{
          ^bb0(%v: f32, %old: f32, %at: i32):
            %index = linalg.index 1 : index
            %i = arith.index_cast %index : index to i32
            {step}
            linalg.yield %best, %place : f32, i32
          }}"""
        states = [(0, 0)] * len(x)
        for i, column in enumerate(x.T):
            states = [model(*state, v, i) for state, v in zip(states, column, strict=True)]
        best, places = zip(*states, strict=True)
        cases.append(([x], [np.float32(best), np.int32(places)], body))
    assert [widest(call) > 1000 for call in check_bodies(gpu, cases)] == [True, True, True, False]


@pytest.mark.long
def test_any_regions_of_scf_reduce(gpu):
    """The place of the largest, a product of maps that do not commute, and a sum of vectors of three."""
    x = np.random.default_rng(0).integers(0, 1000, LONG)
    body = """%n32 = memref.load %x1[] : X1
      %n = arith.index_cast %n32 : i32 to index
      %start = arith.constant dense<[3, 5]> : vector<2xi64>
      %ones = arith.constant dense<1> : vector<3xi64>
      %r:3 = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%c0, %start, %ones) -> (index, vector<2xi64>, vector<3xi64>) {
        %v = memref.load %x0[%i] : X0
        %one = arith.constant 1 : i64
        %odd = arith.ori %v, %one : i64
        %map = vector.from_elements %odd, %v : vector<2xi64>
        %three = vector.broadcast %v : i64 to vector<3xi64>
        scf.reduce(%i, %map, %three : index, vector<2xi64>, vector<3xi64>) {
        ^bb0(%a: index, %b: index):
          %p = memref.load %x0[%a] : X0
          %q = memref.load %x0[%b] : X0
          %wins = arith.cmpi sgt, %q, %p : i64
          %c = arith.select %wins, %b, %a : index
          scf.reduce.return %c : index
        }, {
        ^bb0(%a: vector<2xi64>, %b: vector<2xi64>):
          %zeros = arith.constant dense<0> : vector<2xi64>
          %factor = vector.shuffle %b, %b [0, 0] : vector<2xi64>, vector<2xi64>
          %offset = vector.shuffle %zeros, %b [0, 3] : vector<2xi64>, vector<2xi64>
          %scaled = arith.muli %a, %factor : vector<2xi64>
          %c = arith.addi %scaled, %offset : vector<2xi64>
          scf.reduce.return %c : vector<2xi64>
        }, {
        ^bb0(%a: vector<3xi64>, %b: vector<3xi64>):
          %c = arith.addi %a, %b : vector<3xi64>
          scf.reduce.return %c : vector<3xi64>
        }
      }
      %place = arith.index_cast %r#0 : index to i64
      %offset = vector.extract %r#1[1] : i64 from vector<2xi64>
      %sum = vector.extract %r#2[2] : i64 from vector<3xi64>
      memref.store %place, %y0[] : Y0
      memref.store %offset, %y1[] : Y1
      memref.store %sum, %y2[] : Y2"""

    def call(name, n):
        offset = 5
        for v in x[:n].tolist():
            offset = (offset * (v | 1) + v) % 2**64
        results = [x[: max(n, 1)].argmax(), np.uint64(offset).view("i8"), x[:n].sum() + 1]
        return name, [x, np.int32(n)], results

    calls = [call("open", n) for n in [0, 1, LONG]] + [call("fixed", LONG)]
    fixed = body.replace("memref.load %x1[] : X1", f"arith.constant {LONG} : i32")
    prelude = kernel("open", *calls[0][1:], body) + kernel("fixed", *calls[0][1:], fixed)
    for launched in check(gpu, calls, prelude):
        assert widest(launched) >= 4096


@pytest.mark.long
def test_a_few_rows_give_way_to_the_long_loops_in_them(gpu):
    x = whole(3, LONG)
    row = f"memref<{LONG}xf32, strided<[1], offset: ?>>"
    cell = "memref<f32, strided<[], offset: ?>>"
    body = f"""scf.forall (%r) in (3) {{
        %row = memref.subview %x0[%r, 0] [1, {LONG}] [1, 1] : X0 to {row}
        %cell = memref.subview %y0[%r] [1] [1] : Y0 to {cell}
        linalg.dot ins(%row, %row : {row}, {row}) outs(%cell : {cell})
      }}"""
    add = "{ ^bb0(%a: f32, %b: f32): %c = arith.addf %a, %b : f32 scf.reduce.return %c : f32 }"
    nested = f"""%c3 = arith.constant 3 : index
      %n = arith.constant {LONG} : index
      %one = arith.constant 1.0 : f32
      %all = scf.parallel (%r) = (%c0) to (%c3) step (%c1) init (%one) -> f32 {{
        %sum = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%one) -> f32 {{
          %v = memref.load %x0[%r, %i] : X0
          scf.reduce(%v : f32) {add}
        }}
        scf.reduce(%sum : f32) {add}
      }}
      memref.store %all, %y0[] : Y0"""
    for call in check_bodies(gpu, [([x], [(x * x).sum(1)], body), ([x], [x.sum() + 4], nested)]):
        assert widest(call) >= 4096


def converged(x, tolerance, most=math.inf):
    count, change = 0, math.inf
    while change > tolerance and count < most:
        new = np.concatenate([x[:1], (x[:-2] + x[2:]) * 0.5, x[-1:]])
        x, change, count = new, np.abs(new - x).max(), count + 1
    return [x, np.int64(count)]


def shifted(x, *amounts):
    return np.roll(x, -len(amounts)) + sum(amounts)


def control_flow_calls(size):
    x = whole(size, dtype="f8")
    x[0] = 2
    spike = np.float64(np.arange(size) == size // 2)
    return [
        ("converge_within", [spike, np.float64(0.4)], converged(spike, 0.4, 9)),
        ("converge_within", [spike, np.float64(0)], converged(spike, 0, 9)),
        ("swaps", [x], [shifted(x, 1, 1, 2, 3, 5, 13)]),
        ("branches", [x, np.int32(2)], [shifted(x, -100), x[1] - 98]),
        ("branches", [-x, np.int32(2)], [shifted(-x, 10), 8 - x[1]]),
        ("branches", [x, np.int32(5)], [x, np.float64(12)]),
        ("branches", [x, np.int32(3)], [x, x[1] - 90]),
    ]


def test_branches_and_counted_loops_launch_their_long_loops(gpu):
    for call in check(gpu, control_flow_calls(20_000), CONTROL_FLOW):
        # Beside the copies at the top, and with no loop left to one block.
        assert len([blocks for blocks, _ in call if blocks > 4]) >= 3
        assert (1, 1024) not in call


@pytest.mark.long
def test_one_block_shares_their_short_loops(gpu):
    for call in check(gpu, control_flow_calls(300), CONTROL_FLOW):
        assert (1, 320) in call


def counted(x, trips, size):
    y = x.copy()
    for trip in range(trips):
        first, y[0] = y[0], 1
        y[:size] = y[:size][::-1] + 2 * first + trip
    return "counted", [x, np.int32(trips), np.int32(size)], [y, np.float64(trips)]


@pytest.mark.parametrize("options", ["", pytest.param("checked", marks=pytest.mark.long)])
def test_one_block_runs_loops_whose_trips_the_data_decides(gpu, options):
    x = whole(2500, dtype="f8")
    spike = np.float64(np.arange(2500) == 1024)
    calls = [
        ("converge", [spike, np.float64(0.3)], converged(spike, 0.3)),
        counted(x, 3, 2100),
        counted(x, 0, 5),
        ("doubles", [np.ones(2500), np.float64(10_001)], [np.full(2500, 8.0)]),
    ]
    for call in check(gpu, calls, CONTROL_FLOW, options):
        assert (1, 1024) in call


@pytest.mark.long
def test_a_failed_check_ends_a_block(gpu):
    body, inputs, [like] = kernel_calls(counted(whole(50, dtype="f8"), 1, 50))
    inputs[0][2] = np.int32(51)
    source = function(body, inputs[0], like, CONTROL_FLOW)
    assert re.search(
        "out.of.bounds.* at main.mlir:", failed(gpu.launch(source, inputs, "--checked"))
    )


@pytest.mark.long
def test_a_loop_that_takes_from_the_heap_stays_on_one_thread(gpu):
    x = whole(20_000, dtype="f8")
    assert check(gpu, [("heavy", [x, np.int32(2000)], [x])], CONTROL_FLOW) == [[(1, 1)]]


def test_the_report_says_how_each_loop_runs(gpu):
    x = whole(5000)
    cases = [
        ([x, x], [x[0]], named("dot")),
        ([x], [x[0]], fold("%new = arith.addf %old, %v : f32")),
    ]
    calls = [(f"k{i}", *case[:2]) for i, case in enumerate(cases)] + [counted(np.float64(x), 1, 1)]
    body, [inputs], [like] = kernel_calls(*calls)
    prelude = CONTROL_FLOW + "".join(kernel(f"k{i}", *case) for i, case in enumerate(cases))
    gpu.lower(function(body, inputs, like, prelude), f"dump={gpu.folder}")
    dot, ordered, loop = (next(gpu.folder.glob(f"{call[0]}-*.txt")).read_text() for call in calls)
    assert "reduce it in a tree" in dot and "one thread" not in dot
    assert "one thread for each result: that would reorder its reduction" in ordered
    assert "shared by one block of 1024 threads" in loop


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 12 * ROUNDS, 12))
def test_random_control_flow_agrees_with_the_cpu(gpu, first):
    calls, prelude = random_control_flow.module(range(first, first + 12))
    body, inputs, [like] = kernel_calls(*calls)
    [results] = Job(gpu.folder).run(function(body, inputs[0], like, prelude), inputs, len(like))
    results = iter(results)
    check(gpu, [(name, xs, [next(results) for _ in ys]) for name, xs, ys in calls], prelude)


@pytest.mark.long
@pytest.mark.parametrize("first", range(4, 4 + 20 * ROUNDS, 20))
def test_more_random_bodies_through_the_gpu_mapping(gpu, first):
    check(gpu, *random_bodies.module(range(first, first + 20)))
