"""On CUDA, a message whose peers are constants also has them among its parameters."""

import pytest
from jobs import script, succeeded

pytestmark = pytest.mark.jax_version

# One process has two peers to tell apart: 0, and -1 for nobody.
CHECKS = r"""
import re
from hlolink import irecv, isend, recv, send, sendrecv, wait

def known(function, platform="cuda"):
    traced = jax.jit(function).trace(jnp.ones(4), 0)
    found = []
    for line in traced.lower(lowering_platforms=(platform,)).as_text().splitlines():
        if op := re.search(r"@hlolink_[a-z]+_(i?send|i?recv|sendrecv|exchange)\(", line):
            lists = dict(re.findall(r"known_(\w+) = array<i64: (.*?)>", line))
            found.append((op[1], lists.get("destinations"), lists.get("sources")))
    return found

def each_op(x, _):
    send(x, 0)
    sent, received = isend((x, x), -1), irecv((x, x, x), 0)
    return recv(x, -1), sendrecv(x, 0, -1), recv(x, None), wait(sent), wait(received)

assert known(each_op) == [
    ("send", "0", None),
    ("isend", "-1, -1", None),
    ("irecv", None, "0, 0, 0"),
    ("recv", None, "-1"),
    ("sendrecv", "0", "-1"),
    ("recv", None, None),
]
assert {one[1:] for one in known(each_op, "cpu")} == {(None, None)}
assert known(lambda x, peer: sendrecv(x, peer, 0)) == [("sendrecv", None, "0")]
assert known(lambda x, peer: sendrecv((x, x), (0, -1), (0, peer))) == [("exchange", "0, -1", None)]
assert known(lambda x, _: recv((x, x), (-1, 0))) == [("exchange", None, "-1, 0")]

def loop(x):
    def step(x, _):
        _, a, b = sendrecv((jnp.arange(2), x, x), (0, 0, -1), (-1, 0, 0))
        return a * b, None
    return jax.lax.scan(step, x, length=3)[0].sum()

# The cotangents go back from the last to the first, and the integers have none.
forward, backward = ("exchange", "0, 0, -1", "-1, 0, 0"), ("exchange", "0, 0", "-1, 0")
assert known(lambda x, _: jax.grad(loop)(x)) == [forward, backward]
assert known(lambda x, _: jax.vmap(loop)(x)) == [forward]
one_way = jax.grad(jax.jit(lambda x, peer: sendrecv(x, peer, -1).sum()))
assert known(one_way) == [("sendrecv", None, "-1"), ("sendrecv", "-1", None)]
"""


def test_constant_peers_are_parameters_on_cuda_alone():
    succeeded(script(None, 1, CHECKS))
