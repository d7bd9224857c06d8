//! Supplies `libMLIR-C`, which `mlir-sys` asks for when it shares MLIR and which Debian lacks.

#![forbid(unsafe_code)]

use hlolink_build::llvm::Llvm;
use hlolink_build::out_dir;

fn main() -> anyhow::Result<()> {
    println!("cargo:rerun-if-changed=build.rs");
    let llvm = Llvm::find()?;
    llvm.own_clang()?;
    let mut archives = String::new();
    for entry in std::fs::read_dir(llvm.lib)? {
        let entry = entry?;
        if entry
            .file_name()
            .to_str()
            .is_some_and(|name| name.starts_with("libMLIRCAPI") && name.ends_with(".a"))
        {
            archives += &format!(" \"{}\"", entry.path().display());
        }
    }
    std::fs::write(out_dir().join("libMLIR-C.so"), format!("GROUP({archives})\n"))?;
    println!("cargo:rustc-link-search=native={}", out_dir().display());
    Ok(())
}
