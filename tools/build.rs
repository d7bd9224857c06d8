//! Compiles the opt driver's C++, and builds the runtime for `hlolink` to embed.

use hlolink_build::llvm::Llvm;
use hlolink_build::nested::Nested;

fn main() -> anyhow::Result<()> {
    println!("cargo:rerun-if-changed=../runtime");
    println!("cargo:rerun-if-env-changed=MPICC");
    const RUNTIME: &str = "libhlolink_runtime.so";
    let nested = Nested::new("../runtime", "runtime");
    nested.build(&mut nested.cargo("build"), RUNTIME, &hlolink_build::out_dir().join(RUNTIME))?;
    Llvm::find()?.compile("hlolink_tools_cpp", &["Opt.cpp"])
}
