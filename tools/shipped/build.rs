//! Has the library carry what older systems lack, or have only in an older version.

#![forbid(unsafe_code)]

use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // Other crates ask for these as shared libraries. The linker finds these scripts first.
    for name in ["libstdc++", "libzstd"] {
        std::fs::write(out.join(format!("{name}.so")), format!("INPUT({name}.a)\n"))?;
    }
    println!("cargo:rustc-link-search=native={}", out.display());
    println!("cargo:rustc-cdylib-link-arg=-Wl,--wrap=arc4random,--wrap=hypot,--wrap=hypotf");
    println!("cargo:rerun-if-changed=build.rs");
    Ok(())
}
