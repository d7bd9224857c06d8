//! Both tools in one library, so that they share a copy of LLVM. The programs in `bin/` start them.

mod old_glibc;

use std::process::ExitCode;

#[unsafe(no_mangle)]
extern "C" fn hlolink_main() -> bool {
    hlolink::command::main() == ExitCode::SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hlolink_opt_main() -> bool {
    hlolink::opt::main() == ExitCode::SUCCESS
}
