//! Is shipped as `hlolink-opt`.

#[path = "../start.rs"]
mod start;

/// It replaces `malloc`, so it serves the library too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    start::tool("hlolink_opt_main")
}
