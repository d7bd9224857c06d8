"""Every use of JAX's private API. The tests marked `jax_version` run it on each supported JAX.

Each `wrap_` function puts a rule in front of one of JAX's. The rule gets JAX's as its first
argument, and must hand it every program that does not call hlolink.
"""

import contextlib
import functools
import itertools
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, TypeVar

import jax
from jax._src import (
    cache_key,
    compiler,
    config,
    core,
    dispatch,
    distributed,
    effects,
    mesh,
    sharding_impls,
    util,
    xla_bridge,
)
from jax._src.export import _export
from jax._src.interpreters import batching, mlir, partial_eval, pxla
from jax._src.lax.control_flow import loops
from jax.extend.core import Primitive
from jaxlib import _jax

from . import _native

Rule: TypeAlias = Callable[..., Any]
Result = TypeVar("Result")
# JAX 0.10 makes these three public.
Effect: TypeAlias = effects.Effect
trace_state: Callable[[], Any] = core.get_opaque_trace_state
jaxprs_in_params: Callable[[Any], Iterator[Any]] = core.jaxprs_in_params
# The newest JAX warns of its public name.
SingleDeviceSharding: TypeAlias = sharding_impls.SingleDeviceSharding
# The second is its name up to JAX 0.10.0.
_insert_casts: Rule = vars(core).get("auto_insert_reshard") or vars(core)["standard_insert_pvary"]
# From JAX 0.10 on.
_HAS_AXIS_TYPES = hasattr(core.ShapedArray, "manual_axis_type")


def run_alone(primitive: Primitive, *operands: Any, **params: Any) -> Any:
    """Runs a primitive as JAX does outside `jit`, as a computation of its own."""
    return dispatch.apply_primitive(primitive, *operands, **params)


def cache(function: Callable[..., Result]) -> Callable[..., Result]:
    """Remembers a function's latest results, until `jax.clear_caches`."""
    return util.cache(trace_context_in_key=False)(function)  # type: ignore[no-any-return]


def without_constant_folding() -> AbstractContextManager[Any]:
    """Has a trace record a primitive with no traced operand, even in `ensure_compile_time_eval`."""
    return config.eager_constant_folding(False)  # type: ignore[no-any-return]


def _outside_transformations() -> list[tuple[object, str, object]]:
    """What `trace_ctx.is_top_level` compares. From JAX 0.10 on, it does so through properties."""
    if hasattr(core, "trace_state_strong_ref"):
        return [
            (core.trace_state_strong_ref, "value", core.eval_trace),
            (core.axis_env_state, "value", core.top_axis_env),
        ]
    return [
        (core.trace_ctx, "trace", core.eval_trace),
        (core.trace_ctx, "axis_env", core.top_axis_env),
    ]


def _outside_meshes() -> tuple[object, str, object]:
    """The newest JAX keeps `jax.set_mesh`'s mesh in another module."""
    if hasattr(mesh, "device_context"):
        return mesh.device_context, "value", mesh.empty_concrete_mesh
    return config.device_context, "value", None


_DIRECT = _outside_transformations() + [
    (mode, "value", False) for mode in [config.disable_jit, config.debug_nans, config.debug_infs]
]
# Whether a call of a `jit` would now just run its computation. It would not under a transformation,
# or in a mode that may run the function op by op.
dispatches_directly = _native.Conditions(_DIRECT)
_dispatches_without_mesh = _native.Conditions([*_DIRECT, _outside_meshes()])


def runs_at_once_on_one_device(value: Any) -> bool:
    """Whether a `jit` of this array would just run, on one device. Under any mesh it says no."""
    return (
        type(value) is _jax.ArrayImpl
        and type(value.sharding) is SingleDeviceSharding
        and _dispatches_without_mesh()
    )


def is_plain_array(value: Any) -> bool:
    """Whether it is an array that is neither traced nor of keys. `isinstance` takes far longer."""
    return type(value) is _jax.ArrayImpl


def argument_options(jitted: Any) -> dict[str, Any]:
    """A `jit`'s static and donated arguments, each by number and by name."""
    names = ["static_argnums", "static_argnames", "donate_argnums", "donate_argnames"]
    return {name: getattr(jitted._jit_info, name) for name in names}


def options_key(jitted: Any) -> Hashable:
    """It is equal for two `jit`s of one function if their options are."""
    return tuple(jitted._jit_info._replace(fun_signature=None))


def without_constants_or_dead_code(traced: Any) -> tuple[Any, list[Any]]:
    """Has a trace with no arguments take the constants that it needs. Gives it, and those."""
    whole = partial_eval.convert_constvars_jaxpr(traced.jaxpr)
    live, is_used = partial_eval.dce_jaxpr(whole, [True] * len(whole.outvars))
    return partial_eval.close_jaxpr(live), list(itertools.compress(traced.consts, is_used))


def uncommitted(scalar: Any) -> jax.Array:
    """The same buffer on one device, as an array that JAX may move and that belongs to no mesh."""
    if not scalar._committed:
        return scalar  # type: ignore[no-any-return]
    aval, sharding = _placed_alone(scalar.dtype, scalar.sharding)
    return _jax.ArrayImpl(aval, sharding, [scalar], committed=False, _skip_checks=True)  # type: ignore[no-any-return]


@cache
def _placed_alone(dtype: Any, sharding: Any) -> tuple[Any, Any]:
    [device] = sharding.device_set
    return core.ShapedArray((), dtype), SingleDeviceSharding(device)


def register_ordered_effect(kind: type[effects.Effect]) -> None:
    """Gives the effect a token, and allows it under every transformation."""
    for kinds in [
        effects.ordered_effects,
        effects.lowerable_effects,
        effects.control_flow_allowed_effects,
        effects.custom_derivatives_allowed_effects,
        effects.remat_allowed_effects,
        # A tangent that this rank does not use must still be sent.
        effects.partial_eval_kept_effects,
    ]:
        kinds.add_type(kind)


def explain_missing_token(kind: type[effects.Effect], error: Callable[[], Exception]) -> None:
    """Replaces the KeyError that lowering raises when this effect's token has not reached it."""

    def explained(method: Rule) -> Rule:
        @functools.wraps(method)
        def look_up(tokens: Any, wanted: Any) -> Any:
            try:
                return method(tokens, wanted)
            except KeyError as missing:
                if isinstance(missing.args[0], kind):
                    raise error() from None
                raise

        return look_up

    for name in ["get", "subset"]:
        setattr(mlir.TokenSet, name, explained(getattr(mlir.TokenSet, name)))


def explain_several_devices(effect: effects.Effect, error: Callable[[], Exception]) -> None:
    """Replaces the error with which JAX refuses to lower this effect for several devices."""
    lower = pxla._cached_lowering_to_hlo

    def explained(*arguments: Any, **named: Any) -> Any:
        try:
            return lower(*arguments, **named)
        except ValueError as refusal:
            if "more than 1 device" in str(refusal) and repr(effect) in str(refusal):
                raise error() from None
            raise

    pxla._cached_lowering_to_hlo = explained  # type: ignore[assignment]


def mesh_size() -> int:
    """The number of devices in `jax.set_mesh`'s mesh, which is 0 outside one."""
    return int(mesh.get_concrete_mesh().size)


@contextlib.contextmanager
def without_mesh() -> Iterator[None]:
    """Like `jax.set_mesh(None)`, which is refused under some transformations."""
    no_devices = sharding_impls._internal_use_concrete_mesh(mesh.empty_concrete_mesh)
    with no_devices, jax.sharding.use_abstract_mesh(mesh.empty_abstract_mesh):
        yield


def varying_axes(aval: Any) -> frozenset[Any]:
    """The axes of a `shard_map` along which a value of this type differs between devices."""
    return frozenset(aval.manual_axis_type.varying if _HAS_AXIS_TYPES else aval.vma)


def with_varying_axes(aval: Any, axes: frozenset[Any], sharding: Any) -> Any:
    if not _HAS_AXIS_TYPES:
        return aval.update(sharding=sharding, vma=axes)
    return aval.update(sharding=sharding, manual_axis_type=core.ManualAxisType(varying=axes))


def is_unreduced_in_shard_map(aval: Any) -> bool:
    if _HAS_AXIS_TYPES:
        return bool(aval.manual_axis_type.unreduced)
    return bool(aval.sharding.spec.unreduced & set(aval.sharding.mesh.manual_axes))


def vary_alike(operands: Sequence[Any]) -> Sequence[Any]:
    """Makes each operand vary along every axis of a `shard_map` that one of them does."""
    return _insert_casts(*operands)  # type: ignore[no-any-return]


def needs_whole_batch(used: Iterable[effects.Effect], axis: Any) -> bool:
    """Whether code with these effects names a `vmap`'s axis, or touches a mutable array."""
    return any(
        isinstance(effect, effects.JaxprInputEffect)
        or (isinstance(effect, core.NamedAxisEffect) and effect.name == axis.name)
        for effect in used
    )


def wrap_dispatch(kind: type[effects.Effect], rule: Rule) -> None:
    """Has `rule(run, computation)` dispatch each compiled computation that has such an effect."""
    execute = pxla.ExecuteReplicated.__call__

    def wrapped(computation: Any, *arguments: Any) -> Any:
        if any(isinstance(effect, kind) for effect in computation.ordered_effects):
            return rule(functools.partial(execute, computation, *arguments), computation)
        return execute(computation, *arguments)

    pxla.ExecuteReplicated.__call__ = wrapped  # type: ignore[method-assign]


def keep_tokens_ahead_of_time(kind: type[effects.Effect]) -> None:
    """Keeps what `lower().compile()` gives off JAX's fast path, if it has such an effect.

    From the second call on, that path would leave out the token. JAX avoids it only for callbacks.
    """
    fast_path = pxla.MeshExecutable.create_cpp_call

    def unless_ordered(executable: Any, *arguments: Any, **named: Any) -> Any:
        used = getattr(executable.unsafe_call, "ordered_effects", ())
        if any(isinstance(effect, kind) for effect in used):
            return None
        return fast_path(executable, *arguments, **named)

    pxla.MeshExecutable.create_cpp_call = unless_ordered  # type: ignore[method-assign, assignment]


def has_backends() -> bool:
    return bool(xla_bridge.backends_are_initialized())


def joined_as() -> tuple[int, int]:
    """This process's index in JAX's job, and the number of processes."""
    return distributed.global_state.process_id, distributed.global_state.num_processes


def ignore_later_joins() -> None:
    """Has `jax.distributed.initialize` do nothing, under whichever name it was imported."""

    @functools.wraps(distributed.initialize)
    def ignore(*_: Any, **__: Any) -> None:
        pass

    jax.distributed.initialize = ignore
    distributed.global_state.initialize = ignore  # type: ignore[method-assign]


def cpu_client_without_gloo() -> Any:
    """XLA compiles for several processes only if its client has collectives.

    Those for MPI do nothing until they are started, and they never are.
    """
    return xla_bridge.make_cpu_client(_jax.make_mpi_collectives())


def rewrite_cpu_modules(name: str, rewrite: Callable[[bytes], bytes | None]) -> None:
    """JAX 0.12's public function for this starts the backends, which must wait for the program."""
    from jax._src.lib import _xla  # type: ignore[attr-defined]
    from jax.extend.xla import PipelineStage

    _xla.register_xla_transform(name, PipelineStage.PRE_SCHEDULER.value, rewrite)


def before_global_computations(notify: Callable[[], None]) -> None:
    """Calls `notify` before at least the first run of each computation that spans processes."""
    execute = pxla.ExecuteReplicated.__call__

    def wrapped(computation: Any, *arguments: Any) -> Any:
        if not all(one.is_fully_addressable for one in computation.out_handler.out_shardings):
            notify()
        return execute(computation, *arguments)

    pxla.ExecuteReplicated.__call__ = wrapped  # type: ignore[method-assign]


def add_to_cache_keys(text: str) -> None:
    """Keeps this process's entries in the persistent compilation cache apart from others'."""
    plain = cache_key.custom_hook
    cache_key.custom_hook = lambda: plain() + text


def disable_cpu_pass(name: str) -> None:
    """Has XLA skip one of its passes when it compiles for the CPU."""
    plain = compiler.get_compile_options

    @functools.wraps(plain)
    def get_options(*arguments: Any, **named: Any) -> Any:
        options = plain(*arguments, **named)
        if (backend := named.get("backend")) and backend.platform == "cpu":
            debug = options.executable_build_options.debug_options
            disabled = [debug.xla_disable_hlo_passes, name]
            debug.xla_disable_hlo_passes = ",".join(filter(None, disabled))
        return options

    compiler.get_compile_options = get_options


def hlo_text(computation: Any) -> str:
    [module] = computation.xla_executable.hlo_modules()
    return str(module.to_string())


def last_token(effect: effects.Effect) -> Any:
    """It is ready once this thread's last computation with the effect is done."""
    return dispatch.runtime_tokens.current_tokens.get(effect)


def set_token(effect: effects.Effect, array: Any) -> Any:
    """Makes an array the token that JAX waits for, and gives that token."""
    tokens = dispatch.runtime_tokens.current_tokens
    # A key that is only equal to the effect would be compared with it, in Python, at each look-up.
    tokens.pop(effect, None)
    token = tokens[effect] = core.Token(array)
    return token


def drop_token(effect: effects.Effect) -> None:
    del dispatch.runtime_tokens.current_tokens[effect]


def array_of(token: Any) -> jax.Array:
    return token._buf  # type: ignore[no-any-return]


def for_native_dispatch() -> object:
    """The fields of `Jax` in python/src/dispatch.rs."""
    return types.SimpleNamespace(
        dispatches_directly=dispatches_directly,
        tokens=(dispatch.runtime_tokens, "current_tokens"),
        buffer="_buf",
        committed="_committed",
        uncommitted=uncommitted,
    )


def wrap_lowering(primitive: Primitive, rule: Rule) -> None:
    entry = mlir._lowerings[primitive]
    mlir.register_lowering(primitive, functools.partial(rule, entry.rule), inline=entry.inline)


def wrap_export_lowering(rule: Rule) -> None:
    """JAX's rule adds the functions of the parameter `exported` to the module, and calls one."""
    wrap_lowering(_export.call_exported_p, rule)


def wrap_batching(primitive: Primitive, rule: Rule) -> None:
    rules = batching.fancy_primitive_batchers
    rules[primitive] = functools.partial(rule, rules[primitive])


def split_loops_in_checkpoints(applies: Callable[[Any], bool]) -> None:
    """Replaces `checkpoint`'s rule for a `while`, which fails on effects, if `applies(params)`.

    A loop without tangents runs once, and its results are saved. Any other is split as it would be
    outside `checkpoint`: into a loop of the values alone, and the whole loop for the tangents.
    """
    rules = partial_eval.partial_eval_jaxpr_custom_rules
    original = rules[loops.while_p]

    def split(policy: Any, unknown: Any, is_there: Any, loop: Any) -> Any:
        if not applies(loop.params):
            return original(policy, unknown, is_there, loop)
        carries = len(loop.outvars)
        if not any(unknown):
            return loop, None, [False] * carries, [False] * carries, []
        known, unknown_results = _known_loop(loop, unknown)
        missing = [one for one in _unless(is_there, loop.invars) if isinstance(one, core.Var)]
        return known, loop, unknown_results, [True] * carries, missing

    rules[loops.while_p] = split


def _known_loop(loop: Any, unknown: Sequence[bool]) -> tuple[Any, list[bool]]:
    """The loop of just the values that are known, if any, and which results are not."""
    run = functools.partial(loops.while_p.bind, **loop.params)
    whole = jax.make_jaxpr(run)(*(one.aval for one in loop.invars))
    part, _, unknown_results, _ = partial_eval.partial_eval_jaxpr_nounits(whole, unknown, False)
    known = next((one for one in part.eqns if one.primitive is loops.while_p), None)
    if known is not None:
        constants = len(loop.invars) - len(loop.outvars)
        operands = _unless([*unknown[:constants], *unknown_results], loop.invars)
        known = known.replace(invars=operands, outvars=_unless(unknown_results, loop.outvars))
    return known, unknown_results


def _unless(flags: Sequence[bool], items: Sequence[Any]) -> list[Any]:
    return [item for flag, item in zip(flags, items, strict=True) if not flag]


def keep_when_unused(applies: Callable[[Any], bool]) -> None:
    """Keeps an equation in a derivative though none of its results is used, if `applies(params)`.

    JAX does so for `jit` and `scan` with an effect, but not for `checkpoint` and `cond`.
    """
    record = partial_eval.new_eqn_recipe

    def keeping(trace: Any, operands: Any, *rest: Any, **named: Any) -> Any:
        recipe = record(trace, operands, *rest, **named)
        if recipe.effects and applies(recipe.params):
            trace.effect_handles.append(partial_eval.EffectHandle(list(operands), recipe))
        return recipe

    partial_eval.new_eqn_recipe = keeping  # type: ignore[assignment]


def watch_unused_results(primitive: Primitive, notify: Callable[[Any, list[bool]], None]) -> None:
    """Calls `notify(params, is_used)` on the primitive's equations when JAX removes dead code.

    It does that to each program before it lowers it, but not inside a `while`.
    """

    def rule(is_used: list[bool], *rest: Any) -> Any:
        # JAX 0.12 has a further argument ahead of the equation.
        notify(rest[-1].params, is_used)
        return partial_eval._default_dce_rule(is_used, *rest)

    partial_eval.dce_rules[primitive] = rule


def keep_in_scans(applies: Callable[[Any], bool]) -> None:
    """Stops JAX from moving part of a `scan`'s body ahead of the loop, if `applies(part)`.

    Under `grad` it moves whatever depends on no iteration, effects or not, by one rule inside
    `checkpoint` and by another outside. JAX 0.12.2 moves nothing.
    """
    hoist = getattr(loops, "_scan_known_hoisting", None)
    if hoist is None:
        return
    split = partial_eval.partial_eval_jaxpr_nounits

    def must_stay(body: Any, changes: list[bool]) -> bool:
        return applies(body) and applies(split(body, changes, True)[0])

    def in_plain_scan(body: Any, constants: list[Any], residuals: int, *more: int) -> Any:
        # JAX 0.11 passes one count more than 0.10.
        changes = [index >= len(constants) for index in range(len(body.in_avals))]
        if must_stay(body, changes):
            return body, constants, [False] * residuals, []
        return hoist(body, constants, residuals, *more)

    def in_checkpoint(jaxpr: Any, unknowns: Any, instantiate: Any) -> Any:
        is_for_scan = sys._getframe(1).f_code is loops._scan_partial_eval_custom.__code__
        if not (is_for_scan and must_stay(jaxpr, unknowns)):
            return split(jaxpr, unknowns, instantiate)
        # The part ahead of the loop only hands its inputs on.
        known = _unless(unknowns, jaxpr.in_avals)
        identity = jax.make_jaxpr(lambda *inputs: inputs)(*known).jaxpr
        names = identity.debug_info.with_unknown_names()
        ahead = partial_eval.close_jaxpr(identity.replace(debug_info=names))
        loop = partial_eval.move_binders_to_front(jaxpr, [not one for one in unknowns])
        return ahead, loop, [True] * len(jaxpr.out_avals), known

    loops._scan_known_hoisting = in_plain_scan
    partial_eval.partial_eval_jaxpr_nounits = in_checkpoint
