"""Runs the cases and the checks of several files in one job, on any number of ranks.

Its first argument is `quick` or `thorough`. Any others are words, one of which a name must have.
"""

import sys

import explicit_blocks
import explicit_messages
import explicit_reductions
import explicit_trees
from comparison import agrees

if __name__ == "__main__":
    depth, *words = sys.argv[1:]
    is_thorough = {"quick": False, "thorough": True}[depth]
    for module in [explicit_reductions, explicit_trees, explicit_blocks, explicit_messages]:
        checks = {name: one for name, one in vars(module).items() if name.startswith("check_")}
        for name, one in (module.CASES | checks).items():
            title = f"{module.__name__}: {name}"
            if words and not any(word in title for word in words):
                continue
            try:
                one() if callable(one) else agrees(*one, is_thorough)
            except Exception as error:
                error.add_note(f"in {title}")
                raise
    print("done")
