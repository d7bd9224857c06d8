"""Scenarios in which the runtime is a guest in a Python host. test_hosting.py launches each."""

import ctypes
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jaxlib_host
import numpy as np
from jobs import ELEMENTS, RUNTIME
from oracle import opt

runtime = ctypes.CDLL(str(RUNTIME))
jaxlib_host.register(runtime)
I32 = "tensor<i32>"


def compiled(body, prelude=""):
    source = f"{prelude}func.func @main(%x: {I32}) -> {I32} {{\n{body}\nreturn %y : {I32}\n}}"
    executable = jaxlib_host.compile_module(opt(source, "--hlolink-lower").stdout)
    return lambda x: executable.execute([jax.device_put(np.int32(x))])[0]


def total(attributes=""):
    return compiled(f"%y = mpi.allreduce sum %x {attributes} : {I32}")


def call(name, *arguments):
    jaxlib_host.check(runtime, getattr(runtime, name)(*arguments))


def ask(name):
    number = ctypes.c_int32()
    call(name, ctypes.byref(number))
    return number.value


def failure(action):
    try:
        action()
    except Exception as error:
        return str(error)
    raise AssertionError("it did not fail")


def mpi4py_first():
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    parity = MPI.COMM_WORLD.Split(rank % 2)
    call("hlolink_register_comm", b"parity", parity.py2f())
    parity.Free()
    assert int(total('{comm = "parity"}')(rank)) == [2, 4][rank % 2]
    swap = compiled(
        f"""%one = stablehlo.constant dense<1> : {I32}
        %rank = mpi.comm_rank {{comm = "parity"}} : {I32}
        %peer = stablehlo.subtract %one, %rank : {I32}
        %y = mpi.sendrecv %x to %peer from %peer {{comm = "parity"}} : {I32} -> {I32}"""
    )
    assert int(swap(rank)) == rank ^ 2
    assert "not the handle" in failure(
        lambda: call("hlolink_register_comm", b"x", MPI.COMM_NULL.py2f())
    )
    again = failure(lambda: call("hlolink_register_comm", b"parity", MPI.COMM_WORLD.py2f()))
    assert "already registered" in again
    call("hlolink_finalize")
    assert MPI.COMM_WORLD.allreduce(rank) == 6


def mpi4py_second():
    rank = ask("hlolink_rank")
    identifier = ctypes.create_string_buffer(bytes([rank + 1]) * 128, 128)
    call("hlolink_broadcast", identifier, ctypes.c_size_t(128))
    assert identifier.raw == b"\1" * 128
    from mpi4py import MPI

    assert (MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size) == (rank, ask("hlolink_size"))
    assert MPI.COMM_WORLD.allreduce(rank + 1) == int(total()(rank + 1)) == 3


def mpi4py_finalizes():
    from mpi4py import MPI

    add = total()
    assert int(add(1)) == 2
    MPI.Finalize()
    assert "already finished" in failure(lambda: int(add(1)))


def forked_child():
    call("hlolink_init")
    if (child := os.fork()) == 0:
        ctypes.CDLL(None).exit(0)
    os.waitpid(child, 0)
    assert int(total()(1)) == 2


def second_thread():
    add, results = total(), []
    thread = threading.Thread(target=lambda: results.append(int(add(ask("hlolink_rank") + 1))))
    thread.start()
    thread.join()
    assert results == [3]


def funneled():
    import mpi4py

    mpi4py.rc.thread_level = "funneled"
    from mpi4py import MPI

    add, messages = total(), []
    thread = threading.Thread(target=lambda: messages.append(failure(lambda: int(add(1)))))
    thread.start()
    thread.join()
    assert "MPI_THREAD_FUNNELED" in messages[0]
    say("refused")
    MPI.COMM_WORLD.Barrier()


def unread():
    """The process exits while XLA is still working towards the allreduce."""
    call("hlolink_init")
    slow = compiled(
        f"""%m = stablehlo.broadcast_in_dim %x, dims = [] : ({I32}) -> tensor<600x600xi32>
        %p = stablehlo.dot %m, %m : (tensor<600x600xi32>, tensor<600x600xi32>) -> tensor<600x600xi32>
        %s = mpi.allreduce sum %p : tensor<600x600xi32>
        %y = stablehlo.negate %x : {I32}"""
    )
    for _ in range(3):
        slow(1)


def original_sum():
    """A saved module's own target, with no upgrade."""
    add = compiled(
        f"""%n = stablehlo.constant dense<1> : {I32}
        %f = stablehlo.convert %x : ({I32}) -> tensor<f32>
        %s = stablehlo.custom_call @sum_inplace_mpi_f32(%n, %f) : ({I32}, tensor<f32>) -> tensor<f32>
        %y = stablehlo.convert %s : (tensor<f32>) -> {I32}"""
    )
    assert int(add(ask("hlolink_rank") + 1)) == 3


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def seven(_):
    return 7


def failing_kernel(then=""):
    call("hlolink_register_kernel", b"seven", seven)
    body = (
        f"kernel.call @seven() {{side_effect}} : () -> ()\n{then}\n%y = stablehlo.negate %x : {I32}"
    )
    assert "kernel 'seven' returned status 7" in failure(
        lambda: int(compiled(body, "kernel.extern @seven\n")(1))
    )


def kernel_error_alone():
    failing_kernel()
    assert int(total()(1)) == 2


def kernel_error_skips_a_call():
    failing_kernel("mpi.barrier")
    assert "out of step" in failure(lambda: int(total()(1)))
    say("refused")


def saved(path):
    """Prints what a lowered module makes of counting arrays."""
    text = Path(path).read_text()
    types = re.findall(r"%arg\d: tensor<((?:\d+x)*)(\w+)>", text)
    shapes = [([int(dim) for dim in dims.split("x")[:-1]], name) for dims, name in types]
    inputs = [np.arange(np.prod(dims), dtype=ELEMENTS[name]).reshape(dims) for dims, name in shapes]
    results = jaxlib_host.compile_module(text).execute(list(map(jax.device_put, inputs)))
    print([np.asarray(result).tolist() for result in results])


def register_numba_increment():
    import numba
    from numba import types

    pointer = types.CPointer(types.int32)

    @numba.cfunc(types.void(pointer, types.CPointer(pointer)))
    def increment(out, ins):
        out[0] = ins[0][0] + 1

    call("hlolink_register_kernel", b"increment", ctypes.c_void_p(increment.address))
    return increment


def threads(path):
    """Four threads run a module that adds as many ones as it is told, starting from cold."""
    _alive = register_numba_increment()
    executable = jaxlib_host.compile_module(Path(path).read_text())

    def count(trips):
        return [np.asarray(one).tolist() for one in executable.execute([jax.device_put(trips)])]

    trips = np.int32([2000, 2001, 2002, 2003] * 3)
    with ThreadPoolExecutor(4) as pool:
        assert [results[:2] for results in pool.map(count, trips)] == [[n, n] for n in trips]
    print(count(np.int32(500_000)))


class Request(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        *((name, ctypes.c_char_p) for name in ["collective", "hints"]),
        ("bytes", ctypes.c_uint64),
        *((name, ctypes.c_int32) for name in ["ranks", "ranks_per_node", "dtype", "in_place"]),
    )


def selecting(path):
    asked, plain, late = [], total(), total('{hints = {phase = "late", step = 3}}')
    names = ctypes.POINTER(ctypes.c_char_p)

    @ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.POINTER(Request), names, ctypes.c_size_t, ctypes.c_void_p
    )
    def selector(request, names, count, _):
        asked.append([getattr(request[0], field[0]) for field in Request._fields_])
        return names[:count].index(b"two-level") if request[0].hints == b"{}" else -1

    assert "is refused" in failure(lambda: call("hlolink_register_plan", b"{}"))
    call("hlolink_register_plan", Path(path).read_bytes())
    assert int(plain(1)) == int(late(1)) == 2
    call("hlolink_set_selector", selector, None)
    assert int(plain(1)) == int(plain(1)) == int(late(1)) == 2
    hints = [b"{}", b'{"phase":"late","step":"3"}']
    assert asked == [[ctypes.sizeof(Request), b"allreduce", one, 4, 2, 2, 4, 1] for one in hints]
    call("hlolink_set_selector", None, None)
    assert int(plain(1)) == 2


def say(word):
    sys.stderr.write(f"{word}\n")
    sys.stderr.flush()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
