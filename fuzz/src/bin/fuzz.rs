//! libFuzzer on the target that `FUZZ_TARGET` names. Its seeds go into the folder `FUZZ_CORPUS`.

#![forbid(unsafe_code)]
#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use hlolink_fuzz::{TARGETS, Target, mutate};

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

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let is_text = str::from_utf8(&data[..size]).is_ok_and(|text| !text.contains('\0'));
    if !is_text || random.u8(..4) == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    }
    let mutated = mutate(&data[..size], &mut random);
    let size = mutated.len().min(most);
    data[..size].copy_from_slice(&mutated[..size]);
    size
});
