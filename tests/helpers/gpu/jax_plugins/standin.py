"""Gives JAX a platform named cuda: its CPU, with each custom call moved to the stand-in driver."""

import ctypes
import os
import re

import jax
from jax._src import xla_bridge
from jax._src.interpreters import mlir
from jaxlib import xla_client

plugin = ctypes.CDLL(os.environ["HLOLINK_PJRT_PLUGIN"])
plugin.standin_wrap.restype = ctypes.c_void_p
address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
compile_and_load = xla_client.Client.compile_and_load


def register(name, capsule, platform, api_version, traits):
    handler = ctypes.c_void_p(address_of(capsule, None))
    wrapped = ctypes.c_void_p(plugin.standin_wrap(name.encode(), handler, api_version))
    xla_client._xla.register_custom_call_target(name, jax.ffi.pycapsule(wrapped), "cpu", 1, 0)


def compile_with_typed_calls(client, module, *arguments, **options):
    """The CPU passes no string to a legacy call, so each becomes a typed one that holds it."""
    if isinstance(module, str):
        legacy = r'api_version = 2 : i32, backend_config = ("[^"]*")'
        module = re.sub(legacy, r"api_version = 4 : i32, backend_config = {opaque = \1}", module)
    return compile_and_load(client, module, *arguments, **options)


def lower_the_package_for_cuda():
    """The client still calls itself cpu. A program must import hlolink before JAX starts."""
    rules = mlir._platform_specific_lowerings
    for primitive, rule in rules["cuda"].items():
        if primitive.name.startswith("hlolink"):
            rules["cpu"][primitive] = rule


def make_client():
    visible = jax.config.read("jax_cuda_visible_devices")
    plugin.standin_choose(0 if visible == "all" else int(visible))
    lower_the_package_for_cuda()
    return xla_bridge.make_cpu_client()


def initialize():
    xla_client.register_custom_call_handler("CUDA", register)
    xla_client.Client.compile_and_load = compile_with_typed_calls
    xla_bridge.register_backend_factory("cuda", make_client, priority=100, fail_quietly=False)
    xla_bridge.hardware_utils.has_visible_nvidia_gpu = lambda: True
