//! Stops a build that needs LLVM, with one message, if a system package is missing.
//!
//! This script needs no other crate, and many wait for it. So Cargo runs it ahead of those of `mlir-sys`
//! and `tblgen`, whose errors name no package.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PREFIXES: [&str; 2] = ["MLIR_SYS_220_PREFIX", "TABLEGEN_220_PREFIX"];
const DEBIAN_PREFIX: &str = "/usr/lib/llvm-22";
/// All that `check` looks for, which it cannot do without an `llvm-config`.
const PACKAGES: &str = "llvm-22-dev libmlir-22-dev mlir-22-tools libclang-22-dev libpolly-22-dev \
                        g++ zlib1g-dev libzstd-dev libxml2-dev";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_NEEDS_LLVM").is_some()
        && let Err(message) = check()
    {
        println!("cargo::error={message}");
    }
}

fn check() -> Result<(), String> {
    let (config, _) = (llvm_config(PREFIXES[0])?, llvm_config(PREFIXES[1])?);
    let folder = |flag| PathBuf::from(ask(&config, &[flag]).unwrap_or_default());
    let (bin, include, lib) = (folder("--bindir"), folder("--includedir"), folder("--libdir"));
    let compiler = PathBuf::from(env::var_os("CXX").unwrap_or("c++".into()));
    let linked = ask(&config, &["--link-static", "--system-libs"]).unwrap_or_default();
    let can_link = |name: &str| {
        let found = ask(Path::new("cc"), &[&format!("-print-file-name=lib{name}.so")]);
        !linked.split_whitespace().any(|flag| flag == format!("-l{name}"))
            || found.is_none_or(|path| Path::new(&path).is_absolute())
            || lib.join(format!("lib{name}.so")).exists()
            || env::var_os("LIBRARY_PATH").is_some()
    };
    let needs = [
        (
            "g++",
            compiler.to_string_lossy().contains(' ') || ask(&compiler, &["--version"]).is_some(),
        ),
        ("llvm-22-dev", include.join("llvm/Support/CommandLine.h").exists()),
        ("libmlir-22-dev", include.join("mlir-c/IR.h").exists()),
        ("mlir-22-tools", bin.join("mlir-tblgen").is_file()),
        ("libclang-22-dev", has_libclang(&lib)),
        (
            "libpolly-22-dev",
            lib != Path::new(DEBIAN_PREFIX).join("lib") || lib.join("libPolly.a").exists(),
        ),
        ("zlib1g-dev", can_link("z")),
        ("libzstd-dev", can_link("zstd")),
        ("libxml2-dev", can_link("xml2")),
    ];
    let missing: Vec<_> =
        needs.iter().filter(|(_, is_there)| !is_there).map(|need| need.0).collect();
    if missing.is_empty() { Ok(()) } else { Err(install(&missing.join(" "))) }
}

/// The `llvm-config` that a crate which reads this variable will run.
fn llvm_config(variable: &str) -> Result<PathBuf, String> {
    let bin = env::var_os(variable).map(|prefix| PathBuf::from(prefix).join("bin"));
    let is_22 = |config: &Path| ask(config, &["--version"]).is_some_and(|it| it.starts_with("22."));
    match bin.unwrap_or_default().join("llvm-config") {
        config if is_22(&config) => Ok(config),
        _ if is_22(&Path::new(DEBIAN_PREFIX).join("bin/llvm-config")) => Err(format!(
            "hlolink needs the llvm-config of LLVM 22: put {DEBIAN_PREFIX}/bin first on PATH, and leave {variable} unset"
        )),
        _ => Err(install(PACKAGES) + ", and put LLVM's bin folder first on PATH"),
    }
}

/// Any version serves `bindgen`.
fn has_libclang(lib: &Path) -> bool {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let others = entries(Path::new("/usr/lib")).map(|entry| entry.path().join("lib"));
    let is_libclang =
        |name: &str| name.starts_with("libclang.so") || name.starts_with("libclang-2");
    let mut folders =
        [lib.into(), "/usr/lib".into(), "/usr/lib64".into()].into_iter().chain(others);
    env::var_os("LIBCLANG_PATH").is_some()
        || folders.any(|folder| {
            entries(&folder).any(|file| is_libclang(&file.file_name().to_string_lossy()))
        })
}

fn install(packages: &str) -> String {
    format!("hlolink cannot be built yet: install {packages} (as Debian and Ubuntu name them)")
}

fn ask(program: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
