//! Runs each target on its seeds, and on the reduced inputs that once broke it.

use std::fs;

use hlolink_fuzz::TARGETS;

fn replay(name: &str) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let seeds = (target.seeds)();
    let accepted = seeds.iter().filter(|seed| (target.run)(seed)).count();
    assert!(2 * accepted > seeds.len(), "only {accepted} of {} seeds are accepted", seeds.len());
    for file in fs::read_dir(format!("inputs/{name}")).into_iter().flatten() {
        let path = file.unwrap().path();
        let is_valid = path.file_name().unwrap().to_str().unwrap().starts_with("valid-");
        assert_eq!((target.run)(&fs::read(&path).unwrap()), is_valid, "{}", path.display());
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

tests!(grammar, descriptor, attributes, plan, cache, taichi);
