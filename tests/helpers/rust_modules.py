"""Reads which modules of a Rust crate use which, leaving out its unit tests."""

import re
from collections import defaultdict


def read(source):
    """The code of each module under a `src` folder, by its path from the crate's root."""
    modules = {}
    for file in source.rglob("*.rs"):
        path = file.relative_to(source).with_suffix("").parts
        path = path[:-1] if path[-1] in ("mod", "lib") else path
        if "tests" not in path:
            code = re.split(r"#\[cfg\(test\)\]\s*mod tests", file.read_text())[0]
            modules[path] = re.sub(r"//.*", "", code)
    return modules


def uses_between_siblings(modules):
    """For each module, those with the same parent that it, or a module within it, uses."""
    graph = defaultdict(set)
    for user in modules:
        for path in named_paths(user, modules[user]):
            used = home(path, modules)
            # A parent may use its children, and they may use what it defines itself.
            for depth, (mine, theirs) in enumerate(zip(user, used, strict=False), 1):
                if mine != theirs:
                    graph[user[:depth]].add(used[:depth])
                    break
    return graph


def named_paths(module, code):
    """What a module's `use` lines and its code name, each as a path from the crate's root."""
    trees = re.findall(r"(?m)^\s*(?:pub(?:\(\w+\))? )?use ([\w\s:{},*]+);", code)
    in_code = re.findall(r"\b(?:crate|super)(?:::\w+)+", code)
    for text in [*(path for tree in trees for path in flattened(tree)), *in_code]:
        path = list(module)
        for part in text.split(" as ")[0].strip().split("::"):
            if part == "crate":
                path.clear()
            elif part == "super":
                path.pop()
            elif part != "self":
                path.append(part)
        yield tuple(path)


def flattened(tree):
    """`a::{b, c::d}` gives `a::b` and `a::c::d`."""

    def spread(group):
        items = [item.strip() for item in group[2].split(",")]
        return ",".join(group[1] + item for item in items if item)

    for _ in range(tree.count("{")):
        tree = re.sub(r"([\w:]*)\{([^{}]*)\}", spread, tree)
    return tree.split(",")


def home(path, modules):
    """The module that defines what a path names, though another may hand it on."""
    module = next(path[:end] for end in range(len(path), -1, -1) if path[:end] in modules)
    name = path[len(module) :][:1]
    for other in named_paths(module, modules[module]):
        if other[-1:] == name and other[:-1] != module and other[:-1] in modules:
            return home(other, modules)
    return module
