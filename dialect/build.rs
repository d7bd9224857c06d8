//! Generates the dialects from ODS, and compiles the C++ that registers them.

#![forbid(unsafe_code)]

use hlolink_build::llvm::Llvm;

fn main() -> anyhow::Result<()> {
    println!("cargo:rerun-if-changed=ods");
    let llvm = Llvm::find()?;
    for dialect in ["Mpi", "Kernel"] {
        for (backend, suffix) in [
            ("--gen-dialect-decls", "Dialect.h"),
            ("--gen-dialect-defs", "Dialect.cpp"),
            ("--gen-op-decls", "Ops.h"),
            ("--gen-op-defs", "Ops.cpp"),
        ] {
            llvm.tblgen(&format!("ods/{dialect}.td"), backend, &format!("{dialect}{suffix}.inc"))?;
        }
    }
    let sources = ["Dialects.cpp", "Syntax.cpp", "Asm.cpp", "Shadow.cpp", "Bytecode.cpp"];
    llvm.compile("hlolink_dialect_cpp", &sources)
}
