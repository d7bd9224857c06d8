//! Starts a tool from the library in `../lib`.

use std::error::Error;
use std::process::ExitCode;

use libloading::Library;

pub fn tool(entry: &str) -> ExitCode {
    match call(entry) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) => {
            let cause = error.source().unwrap_or(&*error);
            eprintln!(
                "hlolink: error: cannot load the library in the lib folder that came with this program: {cause}"
            );
        }
    }
    ExitCode::FAILURE
}

fn call(entry: &str) -> Result<bool, Box<dyn Error>> {
    let path = std::env::current_exe()?.with_file_name("../lib/libhlolink_tools.so");
    // SAFETY: it is our own library, it is never closed, and both of its entries have this type.
    unsafe {
        let library = Box::leak(Box::new(Library::new(path)?));
        Ok(library.get::<extern "C" fn() -> bool>(entry)?())
    }
}
