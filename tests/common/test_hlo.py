"""The rewrite of HLO's collectives, on modules that XLA parses and prints.

With HLOLINK_TEST_UPDATE=1 the snapshots are written anew.
"""

import os
import re
from pathlib import Path

import pytest
from hlolink import _native
from jobs import needs_sharding

pytestmark = needs_sharding

FOLDER = Path(__file__).with_name("hlo")
# The devices 0 to 3 are four of five ranks, and not in their order.
RANKS, SIZE = {0: 1, 1: 0, 2: 4, 3: 2}, 5


def field(number, content):
    """One field of a protobuf message, of less than 128 bytes."""
    key = number << 3 | 2
    return (
        bytes([key] if key < 128 else [key % 128 + 128, key // 128])
        + bytes([len(content)])
        + content
    )


# A module's field 15: one replica and four partitions, with the device of each.
DEVICES = field(
    15, b"\x08\x01\x10\x04" + b"".join(field(3, field(1, bytes([one]))) for one in RANKS)
)


def serialized(text):
    from jaxlib import _hlo

    return _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def rewrite(module, ranks=RANKS):
    return _native.rewrite_collectives(module + DEVICES, SIZE, ranks)


def with_root(instruction):
    return serialized(f"""HloModule m
        ENTRY main {{ x = f32[4]{{0}} parameter(0)
        ROOT y = {instruction}, metadata={{source_file="/a/model.py" source_line=12}} }}""")


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.hlo")))
def test_snapshots(name):
    rewritten = rewrite(serialized((FOLDER / f"{name}.hlo").read_text()))
    from jaxlib import _hlo

    options = _hlo.HloPrintOptions.short_parsable()
    text = _hlo.HloModule.from_serialized_hlo_module_proto(rewritten).to_string(options)
    # XLA's versions differ in the module's own attributes.
    text = re.sub(r"\n{3,}", "\n\n", text.partition("\n")[2]).strip() + "\n"
    if os.environ.get("HLOLINK_TEST_UPDATE"):
        (FOLDER / f"{name}.snap").write_text(text)
    assert text == (FOLDER / f"{name}.snap").read_text()


def test_a_module_with_no_collective_is_left_alone():
    assert rewrite(with_root("f32[4]{0} negate(x)")) is None


def test_fields_that_the_rewrite_does_not_know_are_kept():
    unknown = field(999, b"from a newer XLA")
    assert unknown in rewrite(
        with_root("f32[16]{0} all-gather(x), channel_id=1, dimensions={0}") + unknown
    )


@pytest.mark.parametrize(
    ("instruction", "fault"),
    [
        ("(f32[4]{0}, f32[16]{0}) all-gather-start(x), dimensions={0}", "is no collective that hlolink knows"),
        ("f32[4]{0} all-to-all(x), replica_groups={{0,1}}, dimensions={0}", "has a device in none of its groups"),
        ("f32[4]{0} all-to-all(x), replica_groups={{0,1},{1,2}}, dimensions={0}", "a device in two groups"),
        ("f32[4]{0} all-to-all(x), replica_groups={{0},{1,2,3}}, dimensions={0}", "has groups of different sizes"),
        ("f32[4]{0} collective-permute(x), source_target_pairs={{0,4}}", "names the id 4, but there are 4"),
        ("f32[4]{0} collective-permute(x), source_target_pairs={{0,1},{2,1}}", "no target comes twice"),
    ],
)  # fmt: skip
def test_what_cannot_be_mapped_is_refused_with_its_line(instruction, fault):
    with pytest.raises(
        NotImplementedError, match=rf"cannot run the \S+ at model.py:12:0: it .*{fault}"
    ):
        rewrite(with_root(f"{instruction}, channel_id=1"))


def test_devices_must_be_the_jobs():
    module = with_root("f32[16]{0} all-gather(x), channel_id=1, dimensions={0}")
    with pytest.raises(NotImplementedError, match="a device that no rank of this job has"):
        rewrite(module, {0: 0})
    with pytest.raises(NotImplementedError, match="several devices of one rank"):
        rewrite(module, dict.fromkeys(RANKS, 0))
    with pytest.raises(NotImplementedError, match="cannot read XLA's module"):
        rewrite(b"\x0a\x7fall-gather, cut short")
