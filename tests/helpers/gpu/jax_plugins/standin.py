"""Gives JAX a platform named cuda: its CPU, with each custom call moved to the stand-in driver."""

import ctypes
import os

import jax
from jax._src import xla_bridge
from jaxlib import xla_client

plugin = ctypes.CDLL(os.environ["HLOLINK_PJRT_PLUGIN"])
plugin.standin_wrap.restype = ctypes.c_void_p
address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def register(name, capsule, platform, api_version, traits):
    if api_version == 1:
        handler = ctypes.c_void_p(address_of(capsule, None))
        wrapped = ctypes.c_void_p(plugin.standin_wrap(name.encode(), handler, 1))
        xla_client._xla.register_custom_call_target(name, jax.ffi.pycapsule(wrapped), "cpu", 1, 0)


def make_client():
    visible = jax.config.read("jax_cuda_visible_devices")
    plugin.standin_choose(0 if visible == "all" else int(visible))
    return xla_bridge.make_cpu_client()


def initialize():
    xla_client.register_custom_call_handler("CUDA", register)
    xla_bridge.register_backend_factory("cuda", make_client, priority=100, fail_quietly=False)
    xla_bridge.hardware_utils.has_visible_nvidia_gpu = lambda: True
