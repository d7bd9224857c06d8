"""A long call that is repeated tries each of its ways, with the same result, and keeps one."""

import numpy as np
import pytest
from jobs import failed, needs_single_copy, script, succeeded, tensor
from loops import (
    BEFORE_RIVALS,
    LONG,
    MIDDLING,
    TRIPS,
    TRIPS_FOR_FILLINGS,
    TURN,
    moving_collectives,
    numbers,
    plans_in_log,
    plans_that_ran,
    repeated,
    swaps,
)


def tried(ran, rivals):
    """The ways of one op's trial in order, once it is seen to keep one of them."""
    end = BEFORE_RIVALS + rivals * TURN
    turns = np.split(ran[:end], range(BEFORE_RIVALS, end, TURN))
    ways = [way for [way] in map(set, turns)]
    [winner], [kept] = set(ran[end : end + TURN]), set(ran[end + TURN :])
    assert winner in ways and kept in [winner, ways[0]]
    return ways


def ran_by_op(job, cases):
    ran = plans_that_ran(job, *repeated(cases, [TRIPS] * len(cases)))
    return np.reshape(ran, (len(cases), TRIPS))


@needs_single_copy
def test_collectives_that_move_data_between_two_ranks(job):
    ran = ran_by_op(job, moving_collectives(2))
    assert [tried(one, 1) for one in ran[:2]] == [["one-shot", "single-copy"]] * 2
    assert [tried(one, 2) for one in ran[2:]] == [["one-shot", "single-copy", "past-cache"]] * 3


@needs_single_copy
def test_collectives_that_move_data_among_three_ranks(job):
    ran = ran_by_op(job, moving_collectives(3))
    assert [tried(one, 1) for one in ran[:2]] == [["one-shot", "single-copy"]] * 2
    assert [tried(one, 1) for one in ran[2:]] == [["single-copy", "one-shot"]] * 3


@pytest.mark.parametrize("operand", ["%x", "%own"], ids=["kept", "in place"])
def test_reductions_that_go_one_way(job, operand):
    xs = [numbers(LONG, rank) for rank in range(2)]
    t, factor = tensor(xs[0]), 1 if operand == "%x" else 2
    first, total = factor * xs[0], factor * sum(xs)
    doubled = f"%own = stablehlo.add %x, %x : {t}\n"
    cases = [
        (doubled + f"%y = mpi.reduce sum {operand} {{root = 0}} : {t}", xs, [total, 0 * total]),
        (doubled + f"%y = mpi.reduce sum {operand} {{root = 1}} : {t}", xs, [0 * total, total]),
        (doubled + f"%y = mpi.scan sum {operand} : {t}", xs, [first, total]),
    ]
    assert [tried(one, 1) for one in ran_by_op(job, cases)] == [["one-shot", "past-cache"]] * 3


def test_blocks_that_lie_in_several_pieces(job):
    counts = [5003, 4001]
    xs = [numbers(7 * 5003, rank).reshape(7, 5003) for rank in range(2)]
    even, uneven = np.hstack(xs), np.hstack([xs[0], xs[1][:, : counts[1]]])
    cases = [
        (
            f"%y = mpi.gather %x {{axis = 1{more}}} : {tensor(xs[0])} -> {tensor(whole)}",
            xs,
            [whole, 0 * whole],
        )
        for more, whole in [("", even), (f", counts = {counts}", uneven)]
    ]
    assert [tried(one, 1) for one in ran_by_op(job, cases)] == [["one-shot", "past-cache"]] * 2


def test_a_named_plan_has_no_trial(job):
    assert set(ran_by_op(job, moving_collectives(2, 'plan = "one-shot"')).flat) == {"one-shot"}


@pytest.mark.parametrize("length", [MIDDLING, LONG])
def test_one_rank_alone_may_name_the_default_plan(length):
    text = f"""plan = "one-shot" if hlolink.rank() == 0 else None
x = jnp.ones({length})
print(sum(int(hlolink.allgather(x, plan=plan).sum()) for _ in range({TRIPS})))"""
    assert succeeded(script("openmpi", 2, text)).split() == [str(2 * length * TRIPS)] * 2


@needs_single_copy
@pytest.mark.parametrize("ranks", [2, 3])
def test_one_rank_may_name_the_default_plan_while_the_others_take_a_rival(ranks):
    named = BEFORE_RIVALS + 3
    text = f"""numbers = jnp.arange({MIDDLING})
for trip in range({TRIPS}):
    plan = "one-shot" if hlolink.rank() == 1 and trip == {named} else None
    gathered = hlolink.allgather((numbers + trip) << hlolink.rank(), plan=plan)
    expected = jnp.concatenate([(numbers + trip) << rank for rank in range({ranks})])
    assert (gathered.ravel() == expected).all()"""
    done = script("openmpi", ranks, text, env={"HLOLINK_LOG": "1"})
    succeeded(done)
    for rank in range(ranks):
        ran = plans_in_log(done.stderr, rank)
        assert ran[named - 1 : named + 2] == ["single-copy", "one-shot", "single-copy"]


@needs_single_copy
def test_a_named_plan_does_not_pass_for_the_same_one_in_a_trial():
    """That rank would leave the call out of its count, and then vote at other calls than the rest."""
    named = BEFORE_RIVALS + 3
    text = f"""for trip in range({TRIPS}):
    plan = "one-shot" if hlolink.rank() == 1 and trip == {named} else None
    hlolink.bcast(jnp.ones({MIDDLING}), plan=plan).block_until_ready()
    print(f"made {{trip}};", flush=True)"""
    done = script("openmpi", 3, text)
    errors = failed(done)
    assert "(plan one-shot)" in errors and "(plan single-copy)" in errors
    assert f"made {named - 1};" in done.stdout and f"made {named};" not in done.stdout


def test_a_mismatch_in_a_trial_names_the_call_that_differs():
    text = f"""for trip in range({TRIPS}):
    odd_rank = hlolink.rank() if trip == {BEFORE_RIVALS + 3} else None
    x = jnp.ones({MIDDLING} + (odd_rank == 2))
    hlolink.allgather(x, plan="one-shot" if odd_rank == 1 else None).block_until_ready()"""
    errors = failed(script("openmpi", 3, text))
    assert str(MIDDLING + 1) in errors and "single-copy" not in errors


def test_a_long_result_is_right_however_it_is_filled(job):
    length = 2 * LONG
    xs = [numbers(length, rank) for rank in range(2)]
    t, total = tensor(xs[0]), sum(xs)
    floats = [(x % 61).astype(np.float32) for x in xs]
    uneven = np.hstack([xs[0], xs[1][:-5]])
    counts = [length, length - 5]
    cases = [
        *moving_collectives(2, length=length),
        (
            f"%y = mpi.gather %x {{counts = {counts}}} : {t} -> {tensor(uneven)}",
            xs,
            [uneven, 0 * uneven],
        ),
        (f"%y = mpi.reduce sum %x : {tensor(floats[0])}", floats, [sum(floats), 0 * floats[0]]),
        (
            f"%own = stablehlo.add %x, %x : {t}\n%y = mpi.reduce sum %own : {t}",
            xs,
            [2 * total, 0 * total],
        ),
    ]
    job.check(*repeated(cases, [TRIPS_FOR_FILLINGS] * len(cases)))


def test_a_trial_makes_no_send_wait_for_its_receive(job):
    op = """mpi.send %x to %peer : {t}
        mpi.barrier
        %y = mpi.recv from %peer : {t}"""
    job.check(*swaps(op, MIDDLING), env={"HLOLINK_TIMEOUT": "20"})


def test_a_long_message_that_goes_one_way_is_whole_in_each_way():
    text = f"""for trip in range({TRIPS}):
    x = jnp.arange({LONG}) + trip
    if hlolink.rank() == 0:
        hlolink.send(x, 1)
    else:
        assert (hlolink.recv(x, 0) == x).all()
print("done")"""
    assert succeeded(script("openmpi", 2, text)).count("done") == 2
