//! Keeps the adapter from naming an MPI library of its own.
//!
//! The runtime chooses the library and opens it first; the adapter's MPI symbols then bind to that
//! one, whatever it is called. Empty archives stand in for the libraries that `mpi-sys` asks for.

#![forbid(unsafe_code)]

use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for name in ["libmpi.a", "libmpich.a"] {
        std::fs::write(out.join(name), "!<arch>\n")?;
    }
    println!("cargo:rustc-link-search=native={}", out.display());
    println!("cargo:rerun-if-changed=build.rs");
    Ok(())
}
