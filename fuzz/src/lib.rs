//! A fuzz target for each parser. `fuzz/run.sh` runs them, and `inputs/` keeps what they have found.

mod arrays;
mod attributes;
mod cache;
mod descriptor;
mod export;
mod grammar;
mod mutate;
mod plan;
mod taichi;
mod trace;

pub use mutate::mutate;

pub struct Target {
    pub name: &'static str,
    /// Says whether the input was accepted, and panics if it was mishandled.
    pub run: fn(&[u8]) -> bool,
    /// Inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Hands the targets' names to a macro.
#[macro_export]
macro_rules! with_targets {
    ($then:ident) => {
        $then! { grammar, descriptor, attributes, plan, cache, taichi, trace, arrays, export }
    };
}

macro_rules! table {
    ($($name:ident),*) => {
        pub static TARGETS: &[Target] =
            &[$(Target { name: stringify!($name), run: $name::run, seeds: $name::seeds }),*];
    };
}

with_targets!(table);

/// Panics on the error that a caught panic becomes.
fn refused(message: &str) -> bool {
    assert!(!message.is_empty() && !message.contains("please report it"), "{message}");
    false
}
