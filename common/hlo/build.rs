//! Generates the types of `src/hlo.proto`.

#![forbid(unsafe_code)]

fn main() {
    println!("cargo::rerun-if-changed=src/hlo.proto");
    protobuf_codegen::Codegen::new()
        .pure()
        .include("src")
        .input("src/hlo.proto")
        .cargo_out_dir("proto")
        .run_from_script();
}
