//! StableHLO's grammar and our own ops': text is refused with a message, or lowers to text that parses.

#![forbid(unsafe_code)]

use std::fs;
use std::path::Path;

use hlolink_passes::{Abi, Options, lower};

const FILES: [&str; 9] = [
    "examples/train/train.mlir",
    "tests/dialect/syntax/stablehlo.mlir",
    "tests/dialect/syntax/chlo.mlir",
    "tests/dialect/syntax/sdy.mlir",
    "lit/dialect/mpi.mlir",
    "lit/passes/collectives.mlir",
    "lit/passes/mpi/fuse.mlir",
    "lit/passes/mpi/tokens.mlir",
    "lit/passes/kernel/lower.mlir",
];

pub fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    // Lowering these would read files and start compilers.
    if ["kernel.source", "kernel.taichi"].iter().any(|op| text.contains(op)) {
        return false;
    }
    let abi = if text.len().is_multiple_of(2) { Abi::Ffi } else { Abi::Legacy };
    let options = Options::default().abi(abi).collectives(text.contains("num_"));
    match lower(&text, &options) {
        Ok(lowered) => match lower(&lowered, &Options::default().abi(abi)) {
            Ok(_) => true,
            Err(error) => panic!("the output does not parse: {error}\n{lowered}"),
        },
        Err(error) => {
            assert!(error.to_string().contains("error: "), "{error}");
            crate::refused(&error.to_string())
        }
    }
}

/// Each case of each file, also lowered, and each of its functions alone.
pub fn seeds() -> Vec<Vec<u8>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut seeds = Vec::new();
    for file in FILES.map(|file| fs::read_to_string(root.join(file)).unwrap()) {
        for case in file.split("// -----") {
            let lines = case.lines().filter(|line| !line.trim_start().starts_with("//"));
            let code: String = lines.map(|line| format!("{line}\n")).collect();
            seeds.extend(code.split_inclusive("\n}\n").map(Vec::from));
            seeds.extend(lower(&code, &Options::default()).map(Vec::from));
            seeds.push(code.into());
        }
    }
    seeds
}
