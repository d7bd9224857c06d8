"""What a collective gets from the contract's table of ops, and what it does not."""

import hlolink
import jax
import jax.numpy as jnp
import pytest
from hlolink import _native, _transposes

pytestmark = pytest.mark.jax_version


def test_each_op_in_the_table_has_an_exported_function():
    targets = [name for name in _native.targets() if name.startswith("hlolink_cpu_")]
    ops = {name.removeprefix("hlolink_cpu_") for name in targets} - {"kernel", "launch"}
    # That one is a `sendrecv` of a pytree.
    ops.remove("exchange")
    assert "allreduce" in ops and ops <= set(hlolink.__all__)
    assert all(callable(getattr(hlolink, op)) for op in ops)


def test_a_collective_without_a_transpose_has_vmap_but_no_derivative(monkeypatch):
    monkeypatch.delitem(_transposes._rules, "scan")
    assert jax.vmap(hlolink.scan)(jnp.arange(2.0)).tolist() == [0, 1]
    for differentiate in [jax.grad, jax.jacfwd]:
        with pytest.raises(TypeError, match=r"hlolink\.scan has no derivative; put"):
            differentiate(hlolink.scan)(1.0)

    # Both ways out that the message gives.
    assert jax.grad(lambda x: x * hlolink.scan(jax.lax.stop_gradient(x)))(3.0) == 3
    own = jax.custom_vjp(lambda x: hlolink.scan(x))
    own.defvjp(lambda x: (own(x), None), lambda _, cotangent: (5 * cotangent,))
    assert jax.grad(own)(1.0) == 5
