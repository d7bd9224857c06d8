"""Translates PTX to C++, so that the stand-in driver can run the very code that a GPU would get.

It knows the instructions that LLVM and NVRTC emit for the tests' kernels, and fails on any other.
usage: ptx.py FILE, which becomes a link to the library.
"""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SPECIAL = {"tid": "tid", "ctaid": "ctaid", "ntid": "launch.block", "nctaid": "launch.grid"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
# In terms of the sources a, b and c, their type T, its unsigned twin U, and its bits N.
FORMULAS = {
    "add": "U(a) + U(b)",
    "sub": "U(a) - U(b)",
    "mul": "1 * U(a) * U(b)",
    "mad": "U(a) * U(b) + U(c)",
    "div": "a / b",
    "rem": "a % b",
    "neg": "-U(a)",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "min": "a < b || b != b ? a : b",
    "max": "a > b || b != b ? a : b",
    "fma": "N == 32 ? __builtin_fmaf(a, b, c) : __builtin_fma(a, b, c)",
    "copysign": "__builtin_copysign(b, a)",
    "rcp": "1 / a",
    "sqrt": "__builtin_sqrt(a)",
    "rsqrt": "1 / __builtin_sqrt(a)",
    "ex2": "__builtin_exp2(a)",
    "lg2": "__builtin_log2(a)",
    "sin": "__builtin_sin(a)",
    "cos": "__builtin_cos(a)",
    "shl": "u32(B) < N ? a << u32(B) : 0",
    "shr": "u32(B) < N ? a >> u32(B) : a < 0 ? -1 : 0",
    "clz": "a ? __builtin_clzll(a) - 64 + N : N",
    "popc": "__builtin_popcountll(a)",
    "bfe": "u8(C) ? T(U(a >> u8(B)) << (N - u8(C))) >> (N - u8(C)) : 0",
    "selp": "C ? a : b",
    "mov": "a",
}


def identifier(name):
    return re.sub(r"[$%]", lambda found: {"$": "_S_", "%": "_R_"}[found[0]], name)


def value(text):
    """An operand's bits."""
    if special := re.fullmatch(r"%(\w+)\.([xyz])", text):
        return f"{SPECIAL[special[1]]}[{'xyz'.index(special[2])}]"
    if re.fullmatch(r"0[fd][0-9A-F]+", text):
        return f"0x{text[2:]}ull"
    if text.startswith("!"):
        return f"!{value(text[1:])}"
    return f"u64({text.rstrip('U')}ull)" if re.match(r"-?\d", text) else f"u64({identifier(text)})"


def c_type(name):
    return "u8" if name == "pred" else re.sub("^b", "u", name)


def members(text):
    return re.findall(r"[^{}(),\s]+", text)


def access(modifiers, address, index=0):
    kind = c_type(modifiers[-1])
    total = " + ".join(value(term.strip()) for term in address.strip("[]").split("+"))
    how = "in_shared" if "shared" in modifiers else "device"
    if "param" in modifiers:
        return f"(({kind} *)({total}))[{index}]"
    return f"*{how}<{kind}>({total} + {index} * sizeof({kind}))"


def move_packed(width, target, source):
    parts = members(target if target.startswith("{") else source)
    each, mask = width // len(parts), (1 << width // len(parts)) - 1
    if not target.startswith("{"):
        joined = (f"({value(part)} & {mask}u) << {i * each}" for i, part in enumerate(parts))
        return f"{identifier(target)} = {' | '.join(joined)};"
    stores = (f"{identifier(p)} = whole >> {i * each} & {mask}u;" for i, p in enumerate(parts) if p != "_")  # fmt: skip
    return f"{{ u64 whole = {value(source)}; {' '.join(stores)} }}"


def convert(modifiers):
    to, source = modifiers[-2:]
    rounded = next((f"__builtin_{ROUNDINGS[m]}(a)" for m in modifiers if m in ROUNDINGS), "a")
    if "sat" in modifiers and to[0] == "f":
        return "a > 0 ? a < 1 ? a : 1 : 0"
    if source[0] != "f" or to[0] == "f":
        return rounded
    top = 2 ** (int(to[1:]) - (to[0] == "s"))
    least = -top if to[0] == "s" else 0
    return f"a != a ? {to}(0) : {rounded} >= {top}.0 ? {to}({top - 1}u) : a <= {least}.0 ? {to}({least}.0) : {to}({rounded})"


def formula(name, modifiers):
    """The result's type, and how it is computed."""
    kind = c_type(modifiers[-1])
    width, is_float = int(kind[1:]), kind[0] == "f"
    wide = f"{kind[0]}{2 * width}"
    if name == "cvt":
        return modifiers[-2], convert(modifiers)
    if name == "setp":
        test = modifiers[0]
        assert len([m for m in modifiers if m != "ftz"]) == 2
        unordered = "(a != a || b != b)"
        if test in ("nan", "num"):
            return "u8", "!" * (test == "num") + unordered
        holds = f"a {COMPARISONS[test[:2]]} b"
        return "u8", f"{holds} || {unordered}" if test.endswith("u") else f"{holds} && !{unordered}"
    if name == "not":
        return kind, "!a" if modifiers == ["pred"] else "~a"
    if name == "abs":
        return kind, "__builtin_fabs(a)" if is_float else "a < 0 ? -U(a) : a"
    if name == "shf":
        assert "wrap" in modifiers
        return kind, "(u64(b) << 32 | a) " + (
            "<< c % 32 >> 32" if "l" in modifiers else ">> c % 32"
        )
    if name == "prmt":
        return kind, " | ".join(f"u32(u8(c >> {4 * i} & 8 ? s8((u64(b) << 32 | a) >> (c >> {4 * i} & 7) * 8) >> 7 : (u64(b) << 32 | a) >> (c >> {4 * i} & 7) * 8)) << {8 * i}" for i in range(4))  # fmt: skip
    if "wide" in modifiers:
        return wide, f"{wide}(a) * b" + " + C" * (name == "mad")
    if "hi" in modifiers or "cc" in modifiers or name in ("addc", "subc", "madc"):
        product = f"U({wide}(a) * b >> {width * ('hi' in modifiers)})"
        first, second = (product, "U(c)") if name[0] == "m" else ("U(a)", "U(b)")
        sign, carried = "-" if name[0] == "s" else "+", "carry" if name[-1] == "c" else "0"
        whole = f"u128({first}) {sign} {second if name != 'mul' else 0} {sign} {carried}"
        keep = f"carry = whole >> {width} & 1;" * ("cc" in modifiers)
        return kind, f"({{ u128 whole = {whole}; {keep} whole; }})"
    if is_float and (direction := {"rm": "DOWNWARD", "rz": "TOWARDZERO", "rp": "UPWARD"}.get(modifiers[0])):  # fmt: skip
        return kind, f"({{ fesetround(FE_{direction}); volatile T x = a, y = b, z = c; T a = x, b = y, c = z; volatile T r = {FORMULAS[name]}; fesetround(FE_TONEAREST); r; }})"  # fmt: skip
    return kind, FORMULAS[name]


def instruction(opcode, operands):
    name, *modifiers = opcode.split(".")
    if name in ("ret", "exit"):
        return "return;"
    if name in ("bar", "barrier"):
        return "barrier(__LINE__);"
    if name in ("membar", "fence"):
        return ";"
    if name == "trap":
        return "throw Failed();"
    if name == "bra":
        return f"goto {identifier(operands[0])};"
    if name == "call":
        [callee] = [operand for operand in operands if not operand.startswith("(")]
        passed = members(",".join(operand for operand in operands if operand != callee))
        return f"call_{identifier(callee)}({', '.join(map(identifier, passed))});"
    if name == "ld":
        loads = (f"bits({access(modifiers, operands[1], i)})" for i in range(len(members(operands[0]))))  # fmt: skip
        stores = (f"{identifier(r)} = loaded[{i}];" for i, r in enumerate(members(operands[0])) if r != "_")  # fmt: skip
        return f"{{ u64 loaded[] = {{{', '.join(loads)}}}; {' '.join(stores)} }}"
    kind = c_type(modifiers[-1])
    if name == "st":
        stores = enumerate(members(operands[1]))
        return f"{{ {' '.join(f'{access(modifiers, operands[0], i)} = as<{kind}>({value(r)});' for i, r in stores)} }}"
    if name == "cvta":
        shift = (
            ("- " if "to" in modifiers else "+ ") + "u64(shared)" if "shared" in modifiers else ""
        )
        return f"{identifier(operands[0])} = {value(operands[1])} {shift};"
    if name == "mov" and "{" in "".join(operands):
        return move_packed(int(kind[1:]), *operands)
    if kind == "f16x2":
        half = instruction(opcode.removesuffix("x2"), ["half", *(f"in{i}" for i in range(len(operands) - 1))])  # fmt: skip
        inputs = "".join(f", in{i} = {value(r)} >> at" for i, r in enumerate(operands[1:]))
        return f"{{ u64 both = 0; for (int at = 0; at < 32; at += 16) {{ u64 half{inputs}; {half} both |= half << at; }} {identifier(operands[0])} = both; }}"
    target, *sources = ["", *operands] if name == "red" else operands
    before = after = ""
    if name in ("atom", "red"):
        before, sources = f"auto &cell = {access(modifiers, sources[0])};", ["bits(cell)", *map(value, sources[1:])]  # fmt: skip
        update = ({"cas": "a == b ? c : a", "exch": "b"} | FORMULAS)[modifiers[-2]]
        result, computed, after = kind, "a", f"cell = {update};"
    else:
        sources, (result, computed) = list(map(value, sources)), formula(name, modifiers)
    first, second, third = [*sources, "0", "0"][:3]
    twin = kind if kind[0] == "f" else f"u{max(int(kind[1:]), 32)}"
    store = f"{identifier(target)} = bits({result}({computed}));" * bool(target)
    return (
        f"{{ {before} using T = {kind}; using U = {twin}; constexpr int N = {kind[1:]}; u64 B = {second}, C = {third}; "
        f"T a = as<T>({first}), b = as<T>(B), c = as<T>(C); {store} {after} }}"
    )


class Translation:
    def __init__(self):
        self.shared_bytes = 0

    def variable(self, text):
        found = re.fullmatch(r"(.*?)\.([a-z]+)(\d+)(?:x2)?\s+([\w$]+)\s*(?:\[(\d*)\])?(?:\s*=\s*(.*))?", text, re.S)  # fmt: skip
        space, _, width, name, count, initial = found.groups()
        name, size = identifier(name), int(width) // 8 * int(count or 1)
        if ".shared" not in space:
            if ".param" in space or ".local" in space:
                return f"alignas(64) char {name}[{size}];"
            listed = ", ".join(map(value, members(initial or "")))
            return f"alignas(64) static u{width} {name}[{count or 1}] = {{{listed}}};"
        if ".extern" in space:
            return f"enum {{ {name} = STATIC_SHARED_BYTES }};"
        self.shared_bytes += -size % 16 + size
        return f"enum {{ {name} = {self.shared_bytes - size - -size % 16} }};"

    def statement(self, text):
        if text.startswith(".reg"):
            names = re.findall(r"([%\w$]+)(?:<(\d+)>)?", re.sub(r"\.\w+", "", text))
            spelled = [[f"{name}{i}" for i in range(int(n))] if n else [name] for name, n in names]
            return "".join(f"u64 {identifier(name)};" for group in spelled for name in group)
        if text.startswith("."):
            return "" if text.startswith(".pragma") else self.variable(text)
        guard, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?([\w.]+)\s*(.*)", text, re.S).groups()
        code = instruction(opcode, re.findall(r"\{.*?\}|\[.*?\]|\(.*?\)|[^,\s]+", rest, re.S))
        return f"if ({value(guard)}) {code}" if guard else code

    def body(self, text):
        pieces = re.findall(r"\s*([{}]|[\w$]+:|[^;]+;)", text)
        return "\n".join(self.statement(piece[:-1].strip()) if piece[-1] == ";" else identifier(piece) + ";" * (piece[-1] == ":") for piece in pieces)  # fmt: skip

    def module(self, text):
        text = re.sub(r"//.*|^\s*\.(version|target|address_size).*", "", text, flags=re.M)
        head = (
            r"(?:\.\w+\s+)*?\.(entry|func)\s*(\([^)]*\))?\s*([\w$]+)\s*(\([^)]*\))?([^;{]*)([;{])"
        )
        output = []
        while text := text.strip():
            if not (found := re.match(head, text)):
                declaration, text = text.split(";", 1)
                output.append(self.variable(declaration))
                continue
            kind, returned, name, listed, limits, opening = found.groups("")
            parameters = [identifier(p) for p in re.findall(r"([\w$]+)\s*(?:\[\d+\])?\s*[,)]", returned + listed)]  # fmt: skip
            name, end, depth = identifier(name), found.end(), opening == "{"
            while depth:
                depth, end = depth + {"{": 1, "}": -1}.get(text[end], 0), end + 1
            body, text = text[found.end() : end], text[end:]
            signature = f"static void call_{name}({', '.join(f'char *{p}' for p in parameters)})"
            output.append(
                f"{signature} {{ bool carry;\n{self.body(body)}" if body else f"{signature};"
            )
            if kind == "entry":
                passed = ", ".join(
                    f"(char *)&launch.parameters[{i}]" for i in range(len(parameters))
                )
                [most] = re.findall(r"maxntid (\d+)", limits) or [1024]
                runner = f"run<enter_{name}, {int(bool(re.search(r'bar(rier)?[.]sync', body)))}>"
                output.append(f"static void enter_{name}() {{ call_{name}({passed}); }}")
                output.append(f'extern "C" const ptx::Kernel kernel_{name} = {{{len(parameters)}, {most}, {runner}}};')  # fmt: skip
        includes = (
            f'#define STATIC_SHARED_BYTES {self.shared_bytes}\n#include <fenv.h>\n#include "ptx.h"'
        )
        return "\n".join([includes, *output])


def main(path):
    source = Translation().module(path.read_text()).encode()
    name = hashlib.sha256(source + (HERE / "ptx.h").read_bytes()).hexdigest()
    library = path.with_name(f"{name}.so")
    if not library.exists():
        flags = ["-O1", "-w", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off", "-Wno-narrowing"]  # fmt: skip
        subprocess.run(
            ["c++", *flags, f"-I{HERE}", "-xc++", "-", "-o", path], input=source, check=True
        )
        os.replace(path, library)
    path.unlink(missing_ok=True)
    path.symlink_to(library)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
