//! A run's trace files: whatever is read of them merges into calls whose times add up.

#![forbid(unsafe_code)]

use hlolink_trace::format::{self, FRAME_HEADER};
use hlolink_trace::{Ending, Process, Timeline, runs};

/// An input is files without their checksums, which no fuzzer would guess. Each record follows its length in
/// one byte, and a length of zero ends a file.
pub fn run(mut input: &[u8]) -> bool {
    let mut processes = Vec::new();
    while !input.is_empty() {
        processes.extend(Process::read(&next_file(&mut input)).ok());
    }
    let is_whole = !processes.is_empty() && processes.iter().all(|one| one.ending == Ending::Whole);
    for run in runs(processes) {
        for call in Timeline::merge(run).processes.iter().flat_map(|process| &process.calls) {
            assert!(call.waiting >= 0 && call.setting_up >= 0 && call.moving() >= 0, "{call:?}");
            assert_eq!(call.late.is_some(), call.waiting > 0);
        }
    }
    is_whole
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/compat/0.1.0-trace/trace");
    let mut paths =
        Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|one| one.unwrap().path()));
    paths.sort();
    let mut input = Vec::new();
    for path in paths {
        let file = std::fs::read(path).unwrap();
        let mut rest = &file[format::header().len()..];
        while let &[length @ 1..=u8::MAX, 0, 0, 0, ..] = rest {
            let frame = rest.split_off(..FRAME_HEADER + usize::from(length)).unwrap();
            input.push(length);
            input.extend(&frame[FRAME_HEADER..]);
        }
        input.push(0);
    }
    vec![input]
}

fn next_file(input: &mut &[u8]) -> Vec<u8> {
    let mut file = format::header();
    while let Some(length @ 1..) = input.split_off_first().copied() {
        let payload = input.split_off(..input.len().min(length.into())).unwrap_or_default();
        let mut frame = [&[0; FRAME_HEADER], payload].concat();
        format::seal(&mut frame);
        file.extend(frame);
    }
    file.extend([0; FRAME_HEADER]);
    file
}
