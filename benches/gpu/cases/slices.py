"""A kernel or a call beside a slice.

XLA's CUDA compiler may fuse a call with a contiguous slice of a multiple of 256 bytes. It would
then abort on the call's token, or give a kernel's operand and result one address.
"""

import functools

from .case import Module, Modules, World
from .text import INT, loop, of_body

ROWS, COLUMNS = 8, 1024
ROW = f"tensor<1x{COLUMNS}xf32>"
# Each makes %out from %in.
TWICE = f"%out = kernel.call @twice_rows(%in) : ({ROW}) -> {ROW}"
SUM = f"%out = mpi.allreduce sum %in : {ROW}"
PASS_ON = f"%out = mpi.sendrecv %in to %x1 from %x2 : {ROW} -> {ROW}"


def of_call(call: str, world: World, body: str, rows: slice, is_whole: bool) -> Module:
    """The call is applied to some rows, and the body gives those or the whole table."""
    outcome = {TWICE: 2 * world.x, SUM: world.total, PASS_ON: world.received}[call][:, :COLUMNS]
    table = world.x[:, :COLUMNS]
    updated = table.copy()
    updated[rows] = outcome[rows]
    expected = updated if is_whole else updated[rows]
    return of_body(body, [table, world.after, world.before], [expected])


def on_a_slice(call: str, world: World) -> Module:
    body = f"""%in = stablehlo.slice %x0 [3:4, 0:{COLUMNS}] : (!x0) -> {ROW}
    {call.replace("%out", "%y0")}"""
    return of_call(call, world, body, slice(3, 4), is_whole=False)


def into_a_slice(call: str, world: World) -> Module:
    body = f"""%in = stablehlo.slice %x0 [3:4, 0:{COLUMNS}] : (!x0) -> {ROW}
    {call}
    %row = stablehlo.constant dense<3> : {INT}
    %zero = stablehlo.constant dense<0> : {INT}
    %y0 = stablehlo.dynamic_update_slice %x0, %out, %row, %zero
        : (!x0, {ROW}, {INT}, {INT}) -> !x0"""
    return of_call(call, world, body, slice(3, 4), is_whole=True)


def row_by_row(call: str, world: World) -> Module:
    step = f"""%in = stablehlo.dynamic_slice %old, %trip, %zero, sizes = [1, {COLUMNS}]
        : (!x0, {INT}, {INT}) -> {ROW}
    {call}
    %new = stablehlo.dynamic_update_slice %old, %out, %trip, %zero
        : (!x0, {ROW}, {INT}, {INT}) -> !x0"""
    return of_call(call, world, loop(step, ROWS), slice(None), is_whole=True)


def cases_of(name: str, call: str) -> Modules:
    forms = [on_a_slice, into_a_slice, row_by_row]
    return {f"{name}_{form.__name__}": functools.partial(form, call) for form in forms}


KERNELS = cases_of("func", TWICE)
CALLS = cases_of("allreduce", SUM) | cases_of("sendrecv", PASS_ON)
