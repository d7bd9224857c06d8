//! Runs MLIR's table generator, and compiles C++ against MLIR's headers.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{out_dir, output};

/// The LLVM installation that `mlir-sys` builds against.
pub struct Llvm {
    bin: PathBuf,
    include: PathBuf,
    pub lib: PathBuf,
}

impl Llvm {
    pub fn find() -> Result<Self> {
        const PREFIX: &str = "MLIR_SYS_220_PREFIX";
        println!("cargo:rerun-if-env-changed={PREFIX}");
        let bin = env::var_os(PREFIX).map(|prefix| PathBuf::from(prefix).join("bin"));
        let config = bin.unwrap_or_default().join("llvm-config");
        // This crate's own build script has found it, or named what to install.
        let ask = |flag| output(Command::new(&config).arg(flag)).map(PathBuf::from);
        Ok(Self { bin: ask("--bindir")?, include: ask("--includedir")?, lib: ask("--libdir")? })
    }

    /// Runs one `mlir-tblgen` back end over `source`, writing the file `name` for C++ to include.
    pub fn tblgen(&self, source: &str, backend: &str, name: &str) -> Result<()> {
        let mut command = Command::new(self.bin.join("mlir-tblgen"));
        command.args([source, backend, "--write-if-changed", "-Iods", "-I"]).arg(&self.include);
        output(command.arg("-o").arg(out_dir().join(name))).map(drop)
    }

    /// The clang to compile with, if MLIR was built by one; an error if that is not installed.
    ///
    /// MLIR identifies a trait by the name that the compiler gives it, and GCC and clang give different
    /// ones. A static link merges the two, but a plugin must match its host.
    pub fn own_clang(&self) -> Result<Option<PathBuf>> {
        // GCC writes "[with DesiredTypeName".
        const MARK: &[u8] = b"[DesiredTypeName = ";
        let archive = std::fs::read(self.lib.join("libMLIRFuncDialect.a"))?;
        if !archive.windows(MARK.len()).any(|window| window == MARK) {
            return Ok(None);
        }
        let candidates = [self.bin.join("clang++"), "clang++".into()];
        let clang = candidates
            .into_iter()
            .find(|clang| output(Command::new(clang).arg("--version")).is_ok());
        clang
            .map(Some)
            .context("this MLIR was built with clang, so a plugin must be too: install clang-22")
    }

    /// Compiles files of the crate's `cpp` folder into a static library, and links it.
    pub fn compile(&self, library: &str, files: &[&str]) -> Result<()> {
        println!("cargo:rerun-if-changed=cpp");
        // Clippy links nothing, and keeps its build scripts' output apart from a build's.
        if env::var_os("CLIPPY_ARGS").is_some() {
            return Ok(());
        }
        let mut build = cc::Build::new();
        if let Ok(Some(clang)) = self.own_clang() {
            build.compiler(clang);
        }
        build.cpp(true).std("c++17").opt_level(2).debug(false).define("NDEBUG", None);
        build.flag("-fno-exceptions").flag("-fno-rtti").flag("-Wno-unused-parameter");
        build.flag("-isystem").flag(&self.include).include(out_dir());
        build.files(files.iter().map(|file| format!("cpp/{file}")));
        Ok(build.try_compile(library)?)
    }
}
