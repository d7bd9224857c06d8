//! `hlolink-opt`: MLIR's opt driver, with our own checks on the input and care for the output.

use std::ffi::{CString, OsStr, OsString, c_char, c_int};
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use hlolink_dialect::ir::{bytes, string_ref};
use hlolink_passes::source;
use melior::dialect::DialectRegistry;
use mlir_sys::{MlirDialectRegistry, MlirStringRef};

use crate::output::Staged;
use crate::{read_source, report};

const TITLE: &str = "Lowers mpi and kernel ops to stablehlo.custom_call: hlolink-opt --hlolink-lower in.mlir -o out.mlir\n";

pub fn main() -> ExitCode {
    let flags = || std::env::args_os().skip(1).take_while(|flag| flag != "--");
    if let Some(answer) = flags().find_map(answer) {
        return crate::exit_with(crate::print(&answer));
    }
    if let Some(option) = flags().find_map(misplaced_option) {
        report(&format!(
            "hlolink-opt: error: that is an option of a pass; write --hlolink-lower={option}"
        ));
        return ExitCode::FAILURE;
    }
    crate::progress::show_compiles();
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

/// MLIR's own help runs to a thousand lines, and its version is LLVM's.
fn answer(flag: OsString) -> Option<String> {
    match flag.to_str()? {
        "-h" | "-help" | "--help" => Some(
            include_str!("opt_help.txt").replace("{passes}", &hlolink_passes::describe_passes()),
        ),
        "-V" | "-version" | "--version" => {
            Some(format!("hlolink-opt {}, on LLVM 22\n", env!("CARGO_PKG_VERSION")))
        }
        _ => None,
    }
}

/// `--platform=cuda` is how `hlolink run` spells it, and LLVM's guesses at it are no help.
fn misplaced_option(flag: OsString) -> Option<String> {
    let option = flag.to_str()?.strip_prefix("--")?;
    let (name, value) = option.split_once('=').unwrap_or((option, "VALUE"));
    hlolink_passes::is_lowering_option(name).then(|| format!("{name}={value}"))
}

/// Gives false once the reason has been printed.
fn run(registry: &DialectRegistry) -> Result<bool> {
    // LLVM keeps pointers into the arguments, so they are never freed.
    let argument = |text: OsString| CString::new(text.into_vec()).unwrap_or_default().into_raw();
    let arguments = std::env::args_os().map(argument).collect::<Vec<_>>().leak();
    let [mut input, mut output] = [string_ref(""); 2];
    // SAFETY: the arguments are C strings, and C++ keeps the two paths in a static. No handler of
    // SIGPIPE is lost, since Rust only ignores it.
    let (needs_input, [input, output]) = unsafe {
        let count = arguments.len() as c_int;
        // LLVM aborts if it cannot print a listing, as into `head`.
        let ignored = libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        let needs_input = hlolinkOptParse(
            count,
            arguments.as_mut_ptr(),
            registry.to_raw(),
            string_ref(TITLE),
            &mut input,
            &mut output,
        );
        libc::signal(libc::SIGPIPE, ignored);
        (needs_input, [input, output].map(|path| Path::new(OsStr::from_bytes(bytes(path)))))
    };
    if needs_input && input == "-" && std::io::stdin().is_terminal() {
        report("(reading standard input; end it with Ctrl-D)");
    }

    let (mut file, name) = if needs_input { read_source(input)? } else { Default::default() };
    if let Err(fault) = source::prepare(&mut file) {
        report(&format!("{name}{fault}"));
        return Ok(false);
    }
    file.reserve_exact(1);
    file.push(0);

    Staged::check(output)?;
    let mut written = (output, Err(anyhow!("nothing was printed")));
    // SAFETY: a NUL follows the text, and `take` gets the pair that it expects.
    let succeeded = unsafe {
        hlolinkOptRun(
            registry.to_raw(),
            string_ref(&file[..file.len() - 1]),
            string_ref(&name),
            take,
            &mut written,
        )
    };
    match written.1 {
        Ok(staged) if succeeded => staged.commit().map(|()| true),
        Err(error)
            if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) =>
        {
            Err(error)
        }
        _ => Ok(false),
    }
}

/// Where the output goes, and how writing it went.
type Written<'a> = (&'a Path, Result<Staged>);

unsafe extern "C" fn take(printed: MlirStringRef, written: &mut Written<'_>) {
    // SAFETY: C++ keeps the text alive during this call.
    let text = source::portable(unsafe { bytes(printed) });
    written.1 = Staged::new(written.0)
        .and_then(|staged| staged.write_with(|mut file| file.write_all(&text)).map(|()| staged));
}

// C++ only hands the pointer to `Written` back.
#[allow(improper_ctypes)]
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
        take: unsafe extern "C" fn(MlirStringRef, &mut Written<'_>),
        written: &mut Written<'_>,
    ) -> bool;
}
