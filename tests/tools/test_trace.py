"""`hlolink trace` on folders that are wrong or damaged. runtime/trace has those that are whole."""

import json
import shutil

import pytest
from frozen import COMPAT
from jobs import failed, succeeded
from traces import merge, try_merge

MAGIC = b"hlolink trace\n"


@pytest.fixture
def folder(tmp_path):
    """A trace of three ranks."""
    return shutil.copytree(COMPAT / "0.1.0-trace/trace", tmp_path / "trace")


def edit(folder, change):
    path = min(folder.iterdir())
    path.write_bytes(change(path.read_bytes()))
    return path


def test_a_folder_that_is_missing_or_empty(tmp_path):
    assert "cannot read the folder" in failed(try_merge(tmp_path / "absent"))
    assert "holds no trace; run a program" in failed(try_merge(tmp_path))


def test_a_run_that_is_not_there(folder):
    assert "there is no run 2" in failed(try_merge(folder, "--run", "2"))


def test_an_output_that_cannot_be_written(folder):
    assert "cannot write" in failed(try_merge(folder, "-o", folder / "absent/trace.json"))


def test_the_timeline_alone_goes_to_standard_output(folder):
    done = try_merge(folder, "-o", "-")
    assert json.loads(succeeded(done))["traceEvents"] and done.stderr.startswith("source")


def test_a_newer_version_is_refused(folder):
    path = edit(folder, lambda old: MAGIC + b"\x09" + old[len(MAGIC) + 1 :])
    error = failed(try_merge(folder))
    assert f"'{path}': it has trace version 9, but this hlolink reads versions up to 1" in error


@pytest.mark.parametrize(
    "damage",
    [
        lambda used: used[:-100],
        lambda used: used[:-100] + bytes([used[-100] ^ 1]) + used[-99:] + bytes(64),
        lambda used: used[:-100] + bytes(50) + used[-50:] + bytes(64),
    ],
    ids=["cut", "flipped", "hole"],
)
def test_a_damaged_file_is_read_as_far_as_it_is_whole(folder, damage):
    whole = len(merge(folder).calls())
    edit(folder, lambda old: damage(old.rstrip(b"\0")))
    merged = merge(folder)
    assert "the trace is damaged or cut short" in merged.notes
    assert whole - 5 <= len(merged.calls()) < whole


@pytest.mark.parametrize(
    ("contents", "why"),
    [(b"", "cut short before its first record"), (b"{}", "it is no trace of hlolink's")],
)
def test_a_file_with_nothing_to_read_is_left_out(folder, contents, why):
    path = edit(folder, lambda _: contents)
    notes = merge(folder).notes
    assert (
        f"leaving out '{path}'" in notes and why in notes and "there is no trace of rank" in notes
    )


def test_other_files_are_ignored(folder):
    before = merge(folder)
    succeeded(try_merge(folder, "-o", folder / "trace.json"))
    assert merge(folder) == before


def test_names_stay_text(job):
    source = r'func.func @main() { mpi.barrier loc("a\22<b>\1B[2J\0Aé.py":1:2)' + "\nreturn }"
    succeeded(job.launch(source, env={"HLOLINK_TRACE": "trace"}))
    merged = merge(job.folder / "trace")
    assert [call["args"]["source"] for call in merged.calls()] == ['a"<b>\x1b[2J\né.py:1:2']
    assert [row["source"] for row in merged.rows] == [r'a"<b>\u{1b}[2J\né.py:1:2']
