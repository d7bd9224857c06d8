//! Damaged text gives an error or a module that parses again: never a panic or a signal.
//!
//! `HLOLINK_TEST_ROUNDS` asks for a longer run.

use hlolink_passes::{Options, lower};

const FILES: [&str; 7] = [
    "syntax/stablehlo.mlir",
    "syntax/chlo.mlir",
    "syntax/sdy.mlir",
    "../lit/dialect/mpi.mlir",
    "../lit/passes/mpi/tokens.mlir",
    "../lit/passes/kernel/lower.mlir",
    "../examples/train/train.mlir",
];

#[test]
fn damaged_files_never_crash() {
    let mut cases: Vec<String> = Vec::new();
    for file in FILES {
        for case in std::fs::read_to_string(file).unwrap().split("// -----") {
            let code = case.lines().filter(|line| !line.starts_with("//"));
            let custom: String = code.map(|line| format!("{line}\n")).collect();
            cases.extend([lower(&custom, &Options::default()).unwrap(), custom]);
        }
    }
    let rounds =
        std::env::var("HLOLINK_TEST_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let mut accepted = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let damaged = mutate(&cases[random.usize(..cases.len())], &mut random);
        match lower(&damaged, &Options::default()) {
            Ok(lowered) => {
                accepted += 1;
                if let Err(error) = lower(&lowered, &Options::default()) {
                    panic!("seed {seed}: the output does not parse: {error}\n{damaged}\n{lowered}");
                }
            }
            Err(error) => {
                let message = error.to_string();
                assert!(
                    message.contains("error: ") && !message.contains("bug in hlolink"),
                    "seed {seed}: {message}"
                );
            }
        }
    }
    assert!(accepted > rounds / 50, "too few inputs got as far as the passes");
}

/// Cuts the text short, or drops, repeats or replaces one of its tokens or lines.
fn mutate(text: &str, random: &mut fastrand::Rng) -> String {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"%_.#!@".contains(byte);
    let mut pieces: Vec<&[u8]> = match random.u8(..4) {
        0 => text.as_bytes().split_inclusive(|&byte| byte == b'\n').collect(),
        _ => text.as_bytes().chunk_by(|a, b| is_word(a) && is_word(b) || *b == b' ').collect(),
    };
    let (at, other) = (random.usize(..pieces.len()), pieces[random.usize(..pieces.len())]);
    let alike: Vec<_> = pieces.iter().copied().filter(|piece| piece[0] == pieces[at][0]).collect();
    match random.u8(..8) {
        0 => pieces.truncate(at),
        1 => _ = pieces.remove(at),
        2 => pieces.insert(at, other),
        3 => {
            pieces[at] = random
                .choice(["-1", "99999999999999999999", "\0", "?", "()", "0"])
                .unwrap()
                .as_bytes()
        }
        // A piece of the same kind often still parses, and so reaches the printer and the passes.
        _ => pieces[at] = alike[random.usize(..alike.len())],
    }
    String::from_utf8_lossy(&pieces.concat()).into()
}
