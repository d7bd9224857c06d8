//! What LLVM and the C++ library would take from a glibc newer than 2.34. `build.rs` sends their calls here.

use std::hash::{BuildHasher, RandomState};

/// It only names temporary files and seeds generators.
#[unsafe(no_mangle)]
extern "C" fn __wrap_arc4random() -> u32 {
    RandomState::new().hash_one(()) as u32
}

#[repr(C)]
struct Complex<T>(T, T);

unsafe extern "C" {
    safe fn cabs(number: Complex<f64>) -> f64;
    safe fn cabsf(number: Complex<f32>) -> f32;
}

// `hypot` has had a new version since 2.35, and `cabs` is the same function under its old one.

#[unsafe(no_mangle)]
extern "C" fn __wrap_hypot(x: f64, y: f64) -> f64 {
    cabs(Complex(x, y))
}

#[unsafe(no_mangle)]
extern "C" fn __wrap_hypotf(x: f32, y: f32) -> f32 {
    cabsf(Complex(x, y))
}
