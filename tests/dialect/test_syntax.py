"""The grammar, against jaxlib's real dialects and a corpus of public programs."""

import os
import re
from pathlib import Path

import jaxlib
import pytest
from jobs import OPT, ROOT, execute, failed, succeeded
from oracle import assert_round_trips, opt, reprint
from packaging.version import Version

CASES = {
    f"{path.stem}-{index}": case
    for path in sorted((ROOT / "tests/dialect/syntax").glob("*.mlir"))
    for index, case in enumerate(path.read_text().split("// -----"))
}


@pytest.fixture
def corpus():
    if "HLOLINK_CORPUS" not in os.environ:
        pytest.skip("HLOLINK_CORPUS does not name a folder that holds StableHLO's test files")
    return Path(os.environ["HLOLINK_CORPUS"], "stablehlo")


def jaxlib_ops(dialect):
    """Each op of jaxlib's bindings, with its inherent attributes."""
    source = (Path(jaxlib.__file__).parent / f"mlir/dialects/_{dialect}_ops_gen.py").read_text()
    ops = {}
    for definition in source.split("\nclass ")[1:]:
        if name := re.search(r'OPERATION_NAME = "(.*)"', definition):
            ops.setdefault(name[1], set()).update(re.findall(r'attributes\["(\w+)"\]', definition))
    assert len(ops) > 10
    return ops


@pytest.mark.jax_version
@pytest.mark.parametrize("dialect", ["stablehlo", "chlo", "sdy"])
def test_the_table_knows_every_op_and_attribute(dialect):
    ops = jaxlib_ops(dialect)
    bare = "\n// -----\n".join(name for name in ops if "-" not in name)
    errors = opt(bare, "--split-input-file").stderr
    assert re.findall(r"'(\S+)' has no custom form that hlolink knows", errors) == []

    # Only the attributes that the table knows to be an op's own print as properties.
    uses = "\n// -----\n".join(f'"{n}"() {{{", ".join(ops[n])}}} : () -> ()' for n in ops if ops[n])
    printed = succeeded(opt(uses, "--split-input-file", "--mlir-print-op-generic"))
    known = {n: set(names.split(", ")) for n, names in re.findall(r'"(\S+)"\(\) <{(.*)}>', printed)}
    assert known == {name: names for name, names in ops.items() if names}


@pytest.mark.jax_version
@pytest.mark.parametrize("name", CASES)
def test_each_form_round_trips_and_prints_as_jaxlib_does(name):
    needed = re.search(r"Needs jaxlib ([\d.]*\d)", CASES[name])
    if needed and Version(jaxlib.__version__) < Version(needed[1]):
        pytest.skip(needed[0])
    assert_round_trips(CASES[name])

    def ops(text):
        return [re.sub(r"%[\w#:]+|\s", "", line) for line in text.strip().splitlines()]

    theirs = reprint(CASES[name])
    assert ops(succeeded(opt(theirs))) == ops(theirs)


@pytest.mark.parametrize("part", range(4))
@pytest.mark.long
def test_public_programs(corpus, part):
    programs = sorted((corpus / "programs").rglob("*.mlir"))[part::4]
    assert programs
    for program in programs:
        generic = reprint(program.read_text(), print_generic_op_form=True)
        for flags in ([], ["--mlir-print-op-generic"]):
            printed = succeeded(execute([OPT, program, *flags]))
            assert reprint(printed, print_generic_op_form=True) == generic, program.name


def test_public_spellings(corpus):
    files, flags = (
        list((corpus / "syntax").glob("*.mlir")),
        ["--split-input-file", "--allow-unregistered-dialect"],
    )
    assert files
    for file in files:
        once = succeeded(execute([OPT, file, *flags]))
        assert succeeded(opt(once, *flags)) == once


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text + "// größe, with no final newline",
    ],
)
def test_files_as_people_save_them(job, save):
    sources = [*CASES.values(), (ROOT / "examples/train/train.mlir").read_text()]
    clean = "\n// -----\n".join(sources)
    (job.folder / "my größe").mkdir()
    (job.folder / "my größe/main.mlir").write_bytes(save(clean).encode())
    flags = ["--split-input-file", "--hlolink-lower", "--mlir-print-local-scope"]
    printed = succeeded(execute([OPT, job.folder / "my größe/main.mlir", *flags]))
    assert printed.replace("\r", "") == succeeded(execute([OPT, job.write(clean), *flags]))


@pytest.mark.jax_version
def test_a_serialized_artifact_says_how_to_get_text(job):
    import jax

    exported = jax.export.export(jax.jit(lambda x: x + 1))(1.0)
    (job.folder / "main.mlirbc").write_bytes(exported.mlir_module_serialized)
    assert "stablehlo-translate --deserialize" in failed(execute([OPT, job.folder / "main.mlirbc"]))


def test_utf16_is_named(job):
    (job.folder / "main.mlir").write_text("module {}", encoding="utf-16")
    assert "save it as UTF-8" in failed(execute([OPT, job.folder / "main.mlir"]))


def chain(link, first):
    return f"#a0 = {first}\n" + "".join(
        f"#a{n + 1} = {link.format(f'#a{n}')}\n" for n in range(50_000)
    )


@pytest.mark.parametrize(
    "source",
    [
        "module {" * 50_000,
        "   \0" + "module {" * 50_000,
        "#m = affine_map // why\n<(d) -> (" + "-" * 50_000 + "d)>",
        "func.func private @f(" + "tuple<" * 50_000,
        "module attributes {a.b = " + "[" * 50_000,
        "#m = affine_map<(d) -> (" + "-" * 50_000 + "d)>",
        "#m = affine_map<(d, e) -> (" + "d mod 3 + e floordiv 2 * 2 + " * 50_000 + "d)>",
        "#m = affine_map<(d) -> (d" + " floordiv 3 mod 5" * 50_000 + ")>",
        chain("[{}]", "1") + "module attributes {a.b = #a50000} {}",
        chain("{{a = {}}}", "1") + "module attributes {a.b = #a50000} {}",
        chain('loc(callsite({} at "f"))', 'loc("g")') + "module {} loc(#a50000)",
    ],
    ids=lambda source: repr(source[:30]),
)
def test_nesting_past_the_limit_is_a_located_error(source):
    assert re.match(
        r"<stdin>:\d+:\d+: error: nesting is deeper than the limit", failed(opt(source))
    )


def test_a_deep_call_stack_is_within_the_limit():
    frames = chain('loc(callsite({} at "f"))', 'loc("g")').splitlines()[:501]
    succeeded(opt("\n".join([*frames, "module {} loc(#a500)"]), "--mlir-print-debuginfo"))


def test_nesting_within_the_limit_lowers():
    opening = "stablehlo.while() cond { stablehlo.return %p : tensor<i1> } do {\n" * 250
    body = opening + "%y = mpi.allreduce or %p : tensor<i1>\n" + "stablehlo.return }\n" * 250
    lowered = succeeded(opt(f"func.func @f(%p: tensor<i1>) {{ {body} return }}", "--hlolink-lower"))
    assert lowered.count("!stablehlo.token") > 500
