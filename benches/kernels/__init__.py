"""The kernels that kernel_calls.py times, in each language."""
