//! libFuzzer on the target that `FUZZ_TARGET` names. Its seeds go into the folder `FUZZ_CORPUS`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use hlolink_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET must name a target")
});

fn write_seeds() {
    let Ok(folder) = env::var("FUZZ_CORPUS") else { return };
    for (index, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("{folder}/seed-{index}"), seed).expect("FUZZ_CORPUS must be a folder");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
