"""Mends JAX's rules for control flow where they take a body to have no effects.

A loop or a branch that does not call hlolink is left to JAX.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.extend.core.primitives import cond_p, while_p
from jax.interpreters import mlir

from . import _jax_internals, _mesh
from ._equations import ordered_calls
from ._jax_internals import Rule, jaxprs_in_params
from ._mpi import MappedPeerError, mpi_p
from ._transposes import is_local
from .kernels._primitive import kernel_p


def _calls_hlolink(*bodies: Any) -> bool:
    return any(True for _ in ordered_calls(*bodies))


def _communicates(*bodies: Any) -> bool:
    """A loaded export counts, since its calls cannot be seen."""
    return any(
        equation.primitive is not kernel_p and not _is_local(equation)
        for equation in ordered_calls(*bodies)
    )


def _acts(*bodies: Any) -> bool:
    """Whether it matters how often they run."""
    return not all(map(_is_local, ordered_calls(*bodies)))


def _is_local(equation: Any) -> bool:
    return equation.primitive is mpi_p and is_local(equation.params["call"])


def _has_derivative_calls(params: Any) -> bool:
    return any(
        equation.primitive is mpi_p and equation.params["call"].derivative
        for equation in ordered_calls(*jaxprs_in_params(params))
    )


def _lower_while(original: Rule, ctx: Any, *operands: Any, **loop: Any) -> Any:
    """When a mapped condition has an ordered effect, JAX goes on updating finished members."""
    test, body = loop["cond_jaxpr"], loop["body_jaxpr"]
    if test.out_avals[0].shape and test.effects and _calls_hlolink(test, body):
        return mlir.lower_fun(functools.partial(_mapped_while, **loop))(ctx, *operands)
    return original(ctx, *operands, **loop)


def _mapped_while(
    *operands: Any, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
) -> Any:
    """Runs until every member has finished. The predicate's shape is a prefix of each carry's."""
    constants = cond_nconsts + body_nconsts
    test = functools.partial(core.jaxpr_as_fun(cond_jaxpr), *operands[:cond_nconsts])
    body = functools.partial(core.jaxpr_as_fun(body_jaxpr), *operands[cond_nconsts:constants])

    def step(state: Any) -> Any:
        is_running, before = state
        after = [
            lax.select(
                lax.broadcast_in_dim(is_running, old.shape, range(is_running.ndim)), new, old
            )
            for new, old in zip(body(*before), before, strict=True)
        ]
        return is_running & test(*after)[0], after

    [is_running] = test(*operands[constants:])
    start = [_mesh.varying_like(one, jax.typeof(is_running)) for one in operands[constants:]]
    return lax.while_loop(lambda state: state[0].any(), step, (is_running, start))[1]


def _batch_cond(original: Rule, axis: Any, operands: Any, dims: Any, **params: Any) -> Any:
    """JAX runs every branch for the whole batch, and then selects.

    That is right if just one branch communicates. With more, ranks that take different branches
    would not meet. With none, a kernel would have its side effect for the wrong members.
    """
    branches = params["branches"]
    if dims[0] is None or not _acts(*branches) or not _can_take_turns(axis, *branches):
        return original(axis, operands, dims, **params)
    if sum(map(_communicates, branches)) == 1:
        # JAX maps every operand, peers too. It finds that out before it runs a branch.
        with contextlib.suppress(MappedPeerError):
            return original(axis, operands, dims, **params)
    return _in_turn(cond_p, operands, dims, params)


def _batch_while(original: Rule, axis: Any, operands: Any, dims: Any, **loop: Any) -> Any:
    """A kernel must not have its side effect for a member that has finished."""
    bodies = loop["cond_jaxpr"], loop["body_jaxpr"]
    if _acts(*bodies) and not _communicates(*bodies) and _can_take_turns(axis, *bodies):
        traced = jax.make_jaxpr(lambda *given: original(axis, given, dims, **loop)[0])(*operands)
        [mapped] = [equation for equation in traced.eqns if equation.primitive is while_p]
        if mapped.params["cond_jaxpr"].out_avals[0].shape:
            return _in_turn(while_p, operands, dims, loop)
    return original(axis, operands, dims, **loop)


def _can_take_turns(axis: Any, *bodies: Any) -> bool:
    return not any(_jax_internals.needs_whole_batch(body.effects, axis) for body in bodies)


def _in_turn(
    primitive: core.Primitive, operands: Sequence[Any], dims: Sequence[Any], params: Any
) -> Any:
    """Batches a primitive as a loop over the members."""

    def member(slices: dict[int, Any]) -> Any:
        return primitive.bind(*(dict(enumerate(operands)) | slices).values(), **params)

    mapped = {i: jnp.moveaxis(operands[i], dim, 0) for i, dim in enumerate(dims) if dim is not None}
    results = lax.map(member, mapped)
    return results, [0] * len(results)


_jax_internals.wrap_lowering(while_p, _lower_while)
_jax_internals.wrap_batching(cond_p, _batch_cond)
_jax_internals.wrap_batching(while_p, _batch_while)
# Under `grad`, a call must run as often as it does without: not once for a whole `scan`, and not
# again when `checkpoint` recomputes a loop.
_jax_internals.keep_in_scans(_acts)
_jax_internals.split_loops_in_checkpoints(lambda loop: _calls_hlolink(*jaxprs_in_params(loop)))
# The other ranks wait for this one's cotangent, even if it is zero.
_jax_internals.keep_when_unused(_has_derivative_calls)
