//! Builds the runtime, and puts it and its header where maturin takes them from.

#![forbid(unsafe_code)]

use hlolink_build::nested::Nested;
use hlolink_build::out_dir;

fn main() {
    hlolink_build::run(build);
}

fn build() -> anyhow::Result<()> {
    std::fs::create_dir_all(out_dir().join("lib"))?;
    std::fs::create_dir_all(out_dir().join("include"))?;
    std::fs::copy("../runtime/include/hlolink.h", out_dir().join("include/hlolink.h"))?;
    Nested::build_runtime(&out_dir().join("lib"))
}
