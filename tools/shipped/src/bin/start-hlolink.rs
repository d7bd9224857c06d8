//! Is shipped as `hlolink`.

#[path = "../start.rs"]
mod start;

fn main() -> std::process::ExitCode {
    start::tool("hlolink_main")
}
