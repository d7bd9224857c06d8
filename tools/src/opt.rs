//! `hlolink-opt`: MLIR's opt driver, with our own checks on the input and care for the output.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::io::IsTerminal;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use hlolink_dialect::ir::{bytes, string_ref};
use melior::dialect::DialectRegistry;
use mlir_sys::{MlirDialectRegistry, MlirStringRef};

use crate::output::Staged;
use crate::{read_source, report};

const TITLE: &str = "Lowers mpi and kernel ops to stablehlo.custom_call: hlolink-opt --hlolink-lower in.mlir -o out.mlir\n";

pub fn main() -> ExitCode {
    let registry = DialectRegistry::new();
    melior::utility::register_all_dialects(&registry);
    melior::utility::register_all_passes();
    // SAFETY: the registry is live.
    unsafe { hlolink_passes::extend_registry(registry.to_raw()) };
    hlolink_passes::register_passes();
    match run(&registry) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) => report(&format!("hlolink-opt: error: {error:#}")),
    }
    ExitCode::FAILURE
}

/// Gives false once the reason has been printed.
fn run(registry: &DialectRegistry) -> Result<bool> {
    // LLVM keeps pointers into the arguments, so they are never freed.
    let argument =
        |text: std::ffi::OsString| CString::new(text.into_vec()).unwrap_or_default().into_raw();
    let arguments = std::env::args_os().map(argument).collect::<Vec<_>>().leak();
    let [mut input, mut output] = [string_ref(""); 2];
    // SAFETY: the arguments are C strings, and C++ keeps the two paths in a static.
    let (needs_input, [input, output]) = unsafe {
        let count = arguments.len() as c_int;
        let needs_input = hlolinkOptParse(
            count,
            arguments.as_mut_ptr(),
            registry.to_raw(),
            string_ref(TITLE),
            &mut input,
            &mut output,
        );
        (needs_input, [input, output].map(|path| Path::new(OsStr::from_bytes(bytes(path)))))
    };
    if needs_input && input == "-" && std::io::stdin().is_terminal() {
        report("(reading standard input; end it with Ctrl-D)");
    }

    let (mut file, name) = if needs_input { read_source(input)? } else { Default::default() };
    let length = match hlolink_passes::source::check(&file) {
        Ok(text) => text.len(),
        Err(fault) => {
            report(&format!("{name}{fault}"));
            return Ok(false);
        }
    };
    file.drain(..file.len() - length);
    file.reserve_exact(1);
    file.push(0);

    let staged = Staged::new(output)?;
    let mut errno = 0;
    // SAFETY: a NUL follows the text, and the file stays open during the call.
    let succeeded = unsafe {
        hlolinkOptRun(
            registry.to_raw(),
            string_ref(&file[..length]),
            string_ref(&name),
            staged.file().as_raw_fd(),
            &mut errno,
        )
    };
    match errno {
        0 if succeeded => staged.commit().map(|()| true),
        0 | libc::EPIPE => Ok(false),
        _ => Err(std::io::Error::from_raw_os_error(errno))
            .with_context(|| format!("cannot write '{}'", output.display())),
    }
}

unsafe extern "C" {
    fn hlolinkOptParse(
        count: c_int,
        arguments: *mut *mut c_char,
        registry: MlirDialectRegistry,
        title: MlirStringRef,
        input: &mut MlirStringRef,
        output: &mut MlirStringRef,
    ) -> bool;
    fn hlolinkOptRun(
        registry: MlirDialectRegistry,
        text: MlirStringRef,
        name: MlirStringRef,
        output: c_int,
        errno: &mut c_int,
    ) -> bool;
}
