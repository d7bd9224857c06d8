//! The functions that LLVM's code may call: the C library's, and conversions that older systems lack.

use std::ffi::c_void;

use half::{bf16, f16};
use libloading::os::unix::Library;

/// A function's address.
pub fn find(name: &str) -> Option<usize> {
    let own = match name {
        "__extendhfsf2" => f16_to_f32 as *const c_void,
        "__truncsfhf2" => f32_to_f16 as _,
        "__truncdfhf2" => f64_to_f16 as _,
        "__truncsfbf2" => f32_to_bf16 as _,
        "__truncdfbf2" => f64_to_bf16 as _,
        _ => {
            return [None, Some("libm.so.6"), Some("libgcc_s.so.1")]
                .into_iter()
                .find_map(|library| system(library, name));
        }
    };
    Some(own.expose_provenance())
}

/// `None` stands for the program, which may bring its own `malloc`.
fn system(library: Option<&str>, name: &str) -> Option<usize> {
    // SAFETY: these are the system's libraries, which stay open, and only the address is read.
    unsafe {
        let library = std::mem::ManuallyDrop::new(Library::open(library, libc::RTLD_NOW).ok()?);
        library.get::<*mut c_void>(name).ok().map(|function| function.expose_provenance())
    }
}

// A 16-bit float travels in the low half of the register that an `f32` would take.

extern "C" fn f16_to_f32(value: f32) -> f32 {
    f16::from_bits(value.to_bits() as u16).to_f32()
}

extern "C" fn f32_to_f16(value: f32) -> f32 {
    f32::from_bits(f16::from_f32(value).to_bits().into())
}

extern "C" fn f32_to_bf16(value: f32) -> f32 {
    f32::from_bits(bf16::from_f32(value).to_bits().into())
}

extern "C" fn f64_to_f16(value: f64) -> f32 {
    f32_to_f16(round_to_odd(value))
}

extern "C" fn f64_to_bf16(value: f64) -> f32 {
    f32_to_bf16(round_to_odd(value))
}

/// Narrows a value so that rounding it again gives what rounding it once would.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_is_rounded_once() {
        let tie = 1.0 + 2f64.powi(-11);
        let bits = |value| f64_to_f16(value).to_bits();
        assert_eq!([tie - 1e-15, tie, tie + 1e-15].map(bits), [0x3c00, 0x3c00, 0x3c01]);
        assert_eq!([1e300, -1e-300].map(bits), [0x7c00, 0x8000]);
    }
}
