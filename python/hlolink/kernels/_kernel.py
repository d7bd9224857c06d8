"""A kernel as a JAX function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from .._lowering import array_type, site
from . import _taichi
from ._call import UNINITIALIZED, ZEROED, Implementation, Request
from ._numba import Numba
from ._primitive import Call, bind
from ._sharding_rule import ShardingRule

Rule: TypeAlias = Callable[..., Any]
Code: TypeAlias = Implementation | Callable[..., Any]


class Kernel:
    """Native code as a JAX function. Call it with arrays; each keyword but `out` is a constant."""

    def __init__(
        self,
        cpu: Code | None = None,
        *,
        gpu: Code | None = None,
        out: Any = None,
        aliases: Mapping[int, int] | None = None,
        uninitialized: bool = False,
        side_effect: bool = False,
        checked: bool = False,
        sharding_rule: str | None = None,
    ) -> None:
        """It takes these arguments.

        Args:
            cpu: a function `f(outs, ins)` for numba, a Taichi kernel, a `Symbol`, a `CSource` or a
                `Body`. A `Body` or a Taichi kernel also serves the GPU, unless `gpu` is given.
            gpu: a `CudaSource`, a `Body`, a Taichi kernel or a `Symbol`.
            out: anything with a shape and a dtype, or a sequence of those, or a function that gives
                them from the inputs' types and the constants. A call's own `out` overrules it.
            aliases: for some outputs, the input whose value and memory each starts with.
            uninitialized: whether the other outputs may start as garbage, and not as zeros.
            side_effect: whether a call is never dropped, and is ordered with communication.
            checked: whether numba or a `Body` checks each access.
            sharding_rule: names for the dimensions of the inputs and the outputs, as in
                `"m k, k n -> m n"`. Each device may run the kernel on its own block of a dimension
                whose name is in an input and in every output. Other dimensions are gathered, and
                so is one written `_`. A first `...` stands for any number of named dimensions.
                With no rule, all sharded inputs are gathered.
        """
        if cpu is None and gpu is None:
            raise TypeError("a kernel needs code for the cpu or for the gpu")
        self.name = getattr(cpu or gpu, "__name__", None) or getattr(cpu or gpu, "symbol", "body")
        self.implementations = {
            p: _implementation(code, p) for p, code in [("cpu", cpu), ("cuda", gpu)] if code
        }
        if cpu and self.implementations["cpu"].serves_both:
            self.implementations.setdefault("cuda", self.implementations["cpu"])
        if checked and not any(one.can_check for one in self.implementations.values()):
            raise ValueError("only a numba function or a Body can be checked")
        self.out, self.aliases = out, dict(aliases or {})
        self.uninitialized, self.side_effect, self.checked = uninitialized, side_effect, checked
        self.sharding_rule = None
        if sharding_rule is not None:
            if side_effect:
                raise ValueError(
                    f"{self} cannot have a sharding_rule: JAX runs a side effect on one device only"
                )
            self.sharding_rule = ShardingRule(sharding_rule, str(self))
        self.jvp_rules: Sequence[Rule | None] = ()
        self.transpose_rules: Sequence[Rule | None] = ()
        self.batch_rule: Rule | None = None

    def __call__(self, *inputs: Any, out: Any = None, **constants: Any) -> Any:
        arrays = [one if isinstance(one, jax.Array) else jnp.asarray(one) for one in inputs]
        call = self._call(arrays, out, constants)
        return call.as_given(bind(call, *arrays))

    def __repr__(self) -> str:
        return f"kernel '{self.name}'"

    def defjvp(self, *rules: Rule | None) -> None:
        """Gives each input a `rule(tangent, *inputs, **constants)` for its part of the tangents."""
        self.jvp_rules = rules

    def deftranspose(self, *rules: Rule | None) -> None:
        """Gives each input in which it is linear a `rule(cotangent, *inputs, **constants)`.

        That input itself comes as a `jax.ShapeDtypeStruct`.
        """
        self.transpose_rules = rules

    def defbatch(self, rule: Rule) -> None:
        """Replaces `vmap`'s loop by `rule(is_mapped, *inputs, **constants)`.

        The mapped inputs have the batch as their first axis, and so must all outputs.
        """
        self.batch_rule = rule

    def register(self, *inputs: Any, out: Any = None, **constants: Any) -> None:
        """Readies a numba kernel for an exported function that calls it with such arguments."""
        call = self._call(inputs, out, constants)
        self.implementation("cpu").register(self.request(call, inputs, "cpu", False))

    def implementation(self, platform: str) -> Implementation:
        if platform not in self.implementations:
            raise ValueError(f"{self} has no code for {platform}")
        return self.implementations[platform]

    def request(self, call: Call, inputs: Sequence[Any], platform: str, is_amid: bool) -> Request:
        start = UNINITIALIZED if self.uninitialized else ZEROED
        return Request(
            platform=platform,
            site=call.site,
            inputs=[array_type(one) for one in [*inputs, *call.arrays]],
            outputs=list(call.outputs),
            constants=call.constants,
            initial=[self.aliases.get(index, start) for index in range(len(call.outputs))],
            side_effect=self.side_effect,
            checked=self.checked,
            amid_communication=is_amid,
        )

    def _call(self, inputs: Sequence[Any], out: Any, constants: dict[str, Any]) -> Call:
        types = [array_type(one) for one in inputs]
        out = self.out if out is None else out
        if callable(out):
            out = out(*(jax.ShapeDtypeStruct(one.shape, one.dtype) for one in types), **constants)
        is_single = not isinstance(out, tuple | list)
        outputs = tuple(map(self._output_type, [out] if is_single else out))
        for output, start in self.aliases.items():
            if not (
                0 <= output < len(outputs)
                and 0 <= start < len(types)
                and outputs[output] == types[start]
            ):
                raise ValueError(
                    f"{self} cannot alias output {output} of {outputs} to input {start} of {types}"
                )
        if len(set(self.aliases.values())) < len(self.aliases):
            raise ValueError(f"{self} aliases two outputs to one input")
        arrays = [_constant(name, value) for name, value in constants.items()]
        content = (
            *((name, type(value)) for name, value in constants.items()),
            *((one.dtype, one.shape, one.tobytes()) for one in arrays),
            *(one.fingerprint() for one in self.implementations.values()),
        )
        splits = None
        if self.sharding_rule is not None:
            splits = self.sharding_rule.splits(types, outputs, self.aliases)
        return Call(self, site(), outputs, is_single, splits, content, constants, arrays)

    def _output_type(self, like: Any) -> Any:
        like = jax.typeof(like) if isinstance(like, float | complex) else like
        shape, dtype = getattr(like, "shape", None), getattr(like, "dtype", None)
        if not isinstance(shape, tuple) or dtype is None or any(dim < 0 for dim in shape):
            raise TypeError(
                f"{self} needs `out` to give each output's shape and dtype, not {like!r}"
            )
        return array_type(jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype)))


kernel = Kernel


def _implementation(code: Code, platform: str) -> Implementation:
    if not isinstance(code, Implementation):
        if not callable(code):
            raise TypeError(
                f"a kernel needs a function, a Symbol, a source or a Body, not {code!r}"
            )
        code = _taichi.Taichi(code) if _taichi.is_kernel(code) else Numba(code)
    if platform not in code.platforms:
        raise TypeError(f"{type(code).__name__} code cannot run on {platform}")
    return code


def _constant(name: str, value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"the keyword '{name}' is a constant; pass a traced value as an input")
    dtype = jax.dtypes.canonicalize_dtype(np.asarray(value).dtype)
    array = np.array(value, dtype)
    array_type(array)
    if dtype.kind in "iu" and (array != np.asarray(value)).any():
        raise OverflowError(f"the keyword '{name}' does not fit {dtype}: {value}")
    return array
