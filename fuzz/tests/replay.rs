//! Runs each target on its seeds, on damaged copies of them, and on the reduced inputs that once broke it.
//!
//! `HLOLINK_TEST_ROUNDS` asks for another number of damaged copies.

use std::fs;

use hlolink_fuzz::{TARGETS, mutate};

fn replay(name: &str) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let seeds = (target.seeds)();
    let accepted = seeds.iter().filter(|seed| (target.run)(seed)).count();
    assert!(2 * accepted > seeds.len(), "only {accepted} of {} seeds are accepted", seeds.len());

    let rounds =
        std::env::var("HLOLINK_TEST_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    for round in 0..rounds {
        let mut random = fastrand::Rng::with_seed(round);
        let damaged = mutate(&seeds[random.usize(..seeds.len())], &mut random);
        let outcome = std::panic::catch_unwind(|| (target.run)(&damaged));
        assert!(outcome.is_ok(), "round {round}:\n{}", String::from_utf8_lossy(&damaged));
    }
}

#[test]
fn kept_inputs() {
    for folder in fs::read_dir("inputs").unwrap().map(Result::unwrap) {
        let target = TARGETS.iter().find(|target| folder.file_name() == target.name).unwrap();
        for file in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
            let (path, is_valid) =
                (file.path(), file.file_name().to_str().unwrap().starts_with("valid-"));
            assert_eq!((target.run)(&fs::read(&path).unwrap()), is_valid, "{}", path.display());
        }
    }
}

macro_rules! tests {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            replay(stringify!($name));
        }
    )*};
}

hlolink_fuzz::with_targets!(tests);
