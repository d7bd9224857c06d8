"""The message sizes that the benchmarks share, in bytes."""

# Geometric means are taken over these.
HEADLINE = [8, 1 << 10, 64 << 10, 1 << 20, 16 << 20]
SWEEP = [8, *(1 << power for power in range(6, 25, 2))]
