"""Each op with counts on two ranks in an XLA loop, beside the even op on the same bytes in all.

The ranks' blocks differ by two elements, as where the ranks do not divide a grid. The bytes are
those of an even block, and each trip computes its operand anew.
"""

import sys
from collections.abc import Callable
from typing import Any

import harness
import hlolink
import jax
import numpy as np
from harness import WORLD, Floats, show
from sizes import HEADLINE

RANK = WORLD.rank
# An op on its operand and any counts, that operand, and its result.
Case = tuple[Callable[[jax.Array], Any], Floats, Floats]


def cases(counts: list[int]) -> dict[str, Case]:
    given = None if counts[0] == counts[1] else counts
    whole = np.arange(sum(counts), dtype=np.float32) % 251 + 1
    own = np.split(whole, counts[:1])[RANK]
    # Each rank holds one row of two, and gets its columns of both.
    rows = np.stack([whole, 2 * whole])
    turned = {} if given is None else {"split_counts": counts, "concat_counts": [1, 1]}
    return {
        "allgather": (lambda x: hlolink.allgather(x, counts=given), own, whole),
        "gather": (lambda x: hlolink.gather(x, counts=given), own, whole * (RANK == 0)),
        "scatter": (lambda x: hlolink.scatter(x, counts=given), whole, own),
        "reduce_scatter": (lambda x: hlolink.reduce_scatter(x, counts=given), whole, 2 * own),
        "alltoall": (
            lambda x: hlolink.alltoall(x, 1, 0, **turned),  # type: ignore[arg-type]
            rows[RANK : RANK + 1],
            np.stack([own, 2 * own]),
        ),
    }


def main() -> int:
    show("op", "bytes", "even_us", "uneven_us", "cost_ratio", "n_wrong")
    all_wrong = 0
    for name in cases([1, 1]):
        for size in HEADLINE:
            length, loops, wrong = size // 4, [], 0
            for counts in [[length, length], [length + 1, length - 1]]:
                op, operand, result = cases(counts)[name]
                loops.append(harness.jax_loop(op, operand, chained=False, is_fresh=True))
                wrong += harness.count_wrong(loops[-1:], 3, result)
            even_us, uneven_us = harness.microseconds(loops)
            show(name, size, even_us, uneven_us, uneven_us / even_us, wrong)
            all_wrong += wrong
    return int(all_wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
