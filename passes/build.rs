//! Compiles the passes' C++, and hashes the kernel compiler's source for the cache's keys.

#![forbid(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

fn main() -> anyhow::Result<()> {
    // Two builds of one version may compile kernels differently.
    println!("cargo:rerun-if-changed=src/kernel");
    let mut hasher = DefaultHasher::new();
    hash(Path::new("src/kernel"), &mut hasher)?;
    println!("cargo:rustc-env=HLOLINK_COMPILER_HASH={:x}", hasher.finish());
    hlolink_build::llvm::Llvm::find()?
        .compile("hlolink_passes_cpp", &["Cpu.cpp", "Passes.cpp", "Remarks.cpp"])
}

fn hash(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let mut paths: Vec<_> = fs::read_dir(path)?.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.iter().try_for_each(|path| hash(path, hasher))
}
