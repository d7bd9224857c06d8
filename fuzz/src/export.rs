//! A serialized JAX export: the arguments that it keeps are among those that it has, and a cut shows.

#![forbid(unsafe_code)]

use hlolink::readers::read_export;

pub fn run(input: &[u8]) -> bool {
    let Some(export) = read_export(input) else { return false };
    assert!(!export.platforms.is_empty());
    assert!(export.kept.indices.iter().all(|&index| index < export.kept.out_of));
    if let Some(cut) = read_export(&input[..input.len() / 2]) {
        assert_eq!((cut.module, cut.platforms), (export.module, export.platforms));
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![include_bytes!("../../tests/compat/0.1.0-baseline-jax/export.bin").to_vec()]
}
