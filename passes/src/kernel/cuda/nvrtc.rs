//! Compiles CUDA C++ with NVRTC.
//!
//! `cudarc` opens it only by the names of one CUDA version, and not from a wheel.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;

pub struct Compiled {
    /// The kernel's name in the code, which C++ mangles.
    pub entry: String,
    pub ptx: Vec<u8>,
    /// Empty unless the options name a real GPU.
    pub cubin: Vec<u8>,
}

/// Calls a function of `nvrtc.h`, whose parameters have the given types. It must stand in an `unsafe` block.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $type:ty)*) => {
        match $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name).map(|function| function($($argument),*)) {
            Ok(0) => Ok(()),
            Ok(status) => Err(format!("{} gave error {status}", $name)),
            Err(_) => Err(format!("it lacks {}", $name)),
        }
    };
}

type Program = *mut c_void;

/// `name` is the source's path, and `symbol` any expression that names a kernel. The error reads
/// well after "op".
pub fn compile(
    path: &Path,
    name: &Path,
    source: &[u8],
    symbol: &str,
    options: &[Vec<u8>],
) -> Result<Compiled, String> {
    let text = |bytes: &[u8]| {
        CString::new(bytes)
            .map_err(|_| "has a NUL in its source, its symbol or its folder".to_owned())
    };
    let (name, source, symbol) =
        (text(name.as_os_str().as_encoded_bytes())?, text(source)?, text(symbol.as_bytes())?);
    let options = options.iter().map(|option| text(option)).collect::<Result<Vec<_>, _>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let unusable = |why: String| format!("cannot use NVRTC at '{}': {why}", path.display());
    let library = open(path).map_err(|error| unusable(error.to_string()))?;
    let mut program = null_mut();
    // SAFETY: the types are those of the header, the strings outlive the program, and each output has
    // the size that NVRTC gave.
    unsafe {
        call!(library, "nvrtcCreateProgram", &mut program => *mut Program, source.as_ptr() => *const c_char,
            name.as_ptr() => *const c_char, 0 => c_int, null() => *const c_void, null() => *const c_void)
        .map_err(unusable)?;
        let output = |what: &str| {
            let mut size = 0;
            call!(library, &format!("nvrtcGet{what}Size"), program => Program, &mut size => *mut usize)?;
            let mut bytes = vec![0u8; size];
            if size > 0 {
                call!(library, &format!("nvrtcGet{what}"), program => Program, bytes.as_mut_ptr() => *mut u8)?;
            }
            Ok(bytes)
        };
        let as_text = |what| {
            output(what).map(|mut bytes: Vec<u8>| {
                bytes.pop_if(|last| *last == 0);
                bytes
            })
        };
        let build = || {
            call!(library, "nvrtcAddNameExpression", program => Program, symbol.as_ptr() => *const c_char).map_err(unusable)?;
            call!(library, "nvrtcCompileProgram", program => Program, options.len() as c_int => c_int,
                options.as_ptr() => *const *const c_char)
            .map_err(|why| match as_text("ProgramLog").unwrap_or_default() {
                log if log.is_empty() => unusable(why),
                log => format!("does not compile:\n{}", String::from_utf8_lossy(&log).trim_end()),
            })?;
            let mut entry = null();
            call!(library, "nvrtcGetLoweredName", program => Program, symbol.as_ptr() => *const c_char,
                &mut entry => *mut *const c_char)
            .map_err(unusable)?;
            let entry = CStr::from_ptr(entry).to_string_lossy().into();
            Ok(Compiled {
                entry,
                ptx: as_text("PTX").map_err(unusable)?,
                cubin: output("CUBIN").map_err(unusable)?,
            })
        };
        let compiled = build();
        _ = call!(library, "nvrtcDestroyProgram", &mut { program } => *mut Program);
        compiled
    }
}

/// NVRTC opens its built-in headers by name, which the loader would not find in a wheel.
fn open(path: &Path) -> Result<ManuallyDrop<Library>, libloading::Error> {
    let beside =
        path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let is_builtins = |file: &std::fs::DirEntry| {
        file.file_name().as_encoded_bytes().starts_with(b"libnvrtc-builtins.so.")
    };
    // SAFETY: their initialisers are safe to run, and they are never unloaded.
    unsafe {
        beside.filter(is_builtins).for_each(|file| std::mem::forget(Library::new(file.path())));
        Library::new(path).map(ManuallyDrop::new)
    }
}
