//! `hlolink-opt`: MLIR's opt driver, with our own checks on the input and care for the output.

mod diagnostics;

use std::ffi::{CString, OsStr, OsString, c_char, c_int};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use hlolink_dialect::ir::{bytes, string_ref};
use hlolink_passes::source;
use melior::dialect::DialectRegistry;
use mlir_sys::{MlirContext, MlirDialectRegistry, MlirStringRef};

use self::diagnostics::Source;
use crate::{output, read_source, report};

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
    let registry = all_dialects();
    melior::utility::register_all_passes();
    hlolink_passes::register_passes();
    match run(&registry) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) => report(&format!("hlolink-opt: error: {error:#}")),
    }
    ExitCode::FAILURE
}

/// Upstream's and hlolink's.
pub(crate) fn all_dialects() -> DialectRegistry {
    let registry = DialectRegistry::new();
    melior::utility::register_all_dialects(&registry);
    // SAFETY: the registry is live.
    unsafe { hlolink_passes::extend_registry(registry.to_raw()) };
    registry
}

/// MLIR's own help runs to a thousand lines, and its version is LLVM's.
fn answer(flag: OsString) -> Option<String> {
    match flag.to_str()? {
        "-h" | "-help" | "--help" => {
            Some(include_str!("help.txt").replace("{passes}", &hlolink_passes::describe_passes()))
        }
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
    output::check(output)?;
    let source = Arc::new(Source::new(&name, &file));
    // SAFETY: the command line has been parsed.
    if unsafe { hlolinkOptParsesPlainly() }
        && let Err(error) = diagnostics::check_early_lines(registry, &name, &file)
    {
        report(&error.to_string());
        return Ok(false);
    }
    file.reserve_exact(1);
    file.push(0);

    let hook = Hook { call: diagnostics::keep_short, source: &source };
    let mut written = Written { path: output, outcome: Ok(false) };
    // SAFETY: a NUL follows the text, and the registry makes no context once `source` has gone.
    unsafe {
        let text = string_ref(&file[..file.len() - 1]);
        hlolinkOptRun(registry.to_raw(), text, string_ref(&name), hook, take, &mut written);
    }
    match written.outcome {
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) =>
        {
            Ok(false)
        }
        outcome => outcome,
    }
}

/// What C++ calls with each context that loads the `func` dialect.
#[repr(C)]
struct Hook<'a> {
    call: unsafe extern "C" fn(MlirContext, &Arc<Source>),
    source: &'a Arc<Source>,
}

/// Where the output goes, and whether the run and the writing succeeded.
struct Written<'a> {
    path: &'a Path,
    outcome: Result<bool>,
}

unsafe extern "C" fn take(printed: MlirStringRef, succeeded: bool, written: &mut Written<'_>) {
    // A failed run leaves a file as it was. A stream still gets the parts of a split input that passed.
    if succeeded || output::is_stream(written.path) {
        // SAFETY: C++ keeps the text alive during this call.
        let text = source::portable(unsafe { bytes(printed) });
        written.outcome = output::write(written.path, &text).map(|()| succeeded);
    }
}

// C++ only hands the pointers to `Source` and `Written` back.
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
    fn hlolinkOptParsesPlainly() -> bool;
    fn hlolinkOptRun(
        registry: MlirDialectRegistry,
        text: MlirStringRef,
        name: MlirStringRef,
        when_func_loads: Hook<'_>,
        take: unsafe extern "C" fn(MlirStringRef, bool, &mut Written<'_>),
        written: &mut Written<'_>,
    );
}
