//! Compiles a `kernel.source` in C or C++ to a shared library.

#![forbid(unsafe_code)]

mod compiler;
mod convention;
pub(super) mod includes;
pub(super) mod inputs;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use hlolink_cache::{Cache, Kind};
use hlolink_contract::Convention;
use hlolink_dialect::ops::{Language, Source, SourceText};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSymbol, SymbolKind};

use self::compiler::Compiler;
use self::includes::Includes;
use self::inputs::Inputs;
use crate::Cpu;

/// A link to the runtime's, which Cargo packs as a file.
const HEADER: &str = include_str!("../../../include/hlolink.h");

const FLAGS: &[&str] = &[
    "-O3",
    "-shared",
    "-fPIC",
    "-fno-math-errno",
    // Else the answer would depend on the CPU that it was compiled for.
    "-ffp-contract=off",
    // A missing function is an error now, and not a failure on another machine.
    "-Wl,-z,defs",
    // A helper that has the name of a function in the C library must not be replaced by it.
    "-Wl,-Bsymbolic",
    "-fno-semantic-interposition",
    // These keep the embedded library small.
    "-s",
    "-Wl,--build-id=none,-z,noseparate-code,-z,norelro",
];

const C_FLAGS: &[&str] = &["-xc", "-Werror=implicit-function-declaration"];
/// The loader would give all libraries one copy of an inline function's static variables.
const CPP_FLAGS: &[&str] = &["-xc++", "-fvisibility=hidden"];

/// A shared library, with the function to call in it.
pub struct Compiled {
    pub library: Vec<u8>,
    pub symbol: String,
    pub convention: Convention,
}

/// `folder` is what relative names are resolved against. The error reads well after "op".
pub fn compile(
    name: &str,
    source: &Source<'_>,
    inputs: &Inputs,
    folder: &Path,
    cpu: &Cpu,
    cache: &Cache,
) -> Result<Compiled, String> {
    let (file, text) = match source.text {
        SourceText::File(file) => (file, None),
        SourceText::Inline(text) => ("text", Some(text)),
    };
    let unit = Unit {
        path: absolute(folder.join(file))?,
        text,
        is_cpp: source.language == Language::Cpp,
        inputs,
    };
    if unit.text.is_none() {
        super::read_plain_file(&unit.path)?;
    }
    let (compiler, epilogue) =
        (Compiler::from_environment(unit.is_cpp, cpu)?, convention::epilogue(source)?);
    let key = compiler.identify(super::cpu_key(name, cpu)).with(HEADER).with(&epilogue.text);
    let key = key.with(format!("{inputs:?}"));
    let key =
        key.with(unit.path.as_os_str().as_encoded_bytes()).with(unit.text.unwrap_or_default());

    // Only the compiler knows what a source includes, so the cache remembers that too.
    let known = cache.get(&key.of_kind(Kind::Includes)).map(|stored| Includes::decode(&stored));
    let library = match known.and_then(|includes| cache.get(&includes.complete(&key)?)) {
        Some(library) => library,
        None => {
            let start = SystemTime::now();
            let (library, includes) = match unit.build(&compiler, cpu, &epilogue.text) {
                Ok(built) => built,
                Err(said) => match convention::fault(source, &said) {
                    Some(fault) => return Err(fault),
                    None if unit.is_cpp => return Err(said),
                    // The source may not declare the symbol, or may have errors of its own to show.
                    None => unit.build(&compiler, cpu, "").map_err(|said| said + unit.hint())?,
                },
            };
            // The compiler may have seen either version of a file that changed while it ran.
            if let Some(complete) =
                includes.complete(&key).filter(|_| includes.are_older_than(start))
            {
                cache.put(&complete, &library);
                cache.put(&key.of_kind(Kind::Includes), &includes.encode());
            }
            library
        }
    };
    check_symbol(&library, &epilogue.symbol)?;
    Ok(Compiled { library, symbol: epilogue.symbol, convention: epilogue.convention })
}

fn absolute(path: PathBuf) -> Result<PathBuf, String> {
    std::path::absolute(path).map_err(|error| format!("cannot find the working folder: {error}"))
}

/// A source file, or text that stands in for one at that path.
struct Unit<'a> {
    path: PathBuf,
    text: Option<&'a str>,
    is_cpp: bool,
    inputs: &'a Inputs,
}

impl Unit<'_> {
    /// For a file that does not compile as C.
    fn hint(&self) -> &'static str {
        let looks_like_cpp =
            self.path.extension().is_some_and(|end| end == "cc" || end == "cpp" || end == "cxx");
        if looks_like_cpp { "\nif it is C++, give it language = \"c++\"" } else { "" }
    }

    fn build(
        &self,
        compiler: &Compiler,
        cpu: &Cpu,
        epilogue: &str,
    ) -> Result<(Vec<u8>, Includes), String> {
        let unwritable =
            |error: io::Error| format!("needs a temporary folder to compile in: {error}");
        let work = tempfile::tempdir().map_err(unwritable)?;
        let (folder, [copy, last, rule, library]) = (
            self.path.parent().unwrap_or(Path::new("/")),
            ["text.c", "epilogue", "rule", "library"].map(|file| work.path().join(file)),
        );
        fs::write(work.path().join("hlolink.h"), HEADER).map_err(unwritable)?;

        let mut arguments: Vec<OsString> = FLAGS.iter().map(Into::into).collect();
        if cpu.is_arm() {
            // Arm's systems have pages of up to that size.
            arguments.extend(["-march=armv8-a".into(), "-Wl,-z,max-page-size=65536".into()]);
        } else {
            arguments.push("-march=x86-64".into());
            arguments.extend(cpu.features().iter().map(|feature| format!("-m{feature}").into()));
        }
        // `__FILE__` must not carry a folder of this machine into the module.
        for prefix in [folder, work.path()] {
            arguments.push(
                ["-ffile-prefix-map=".as_ref(), prefix.as_os_str(), "/=".as_ref()]
                    .into_iter()
                    .collect(),
            );
        }
        let input = match self.text {
            Some(text) => {
                fs::write(&copy, format!("#line 1 \"text\"\n{text}\n")).map_err(unwritable)?;
                arguments.extend(["-iquote".into(), folder.into()]);
                &copy
            }
            None => &self.path,
        };
        arguments.extend([
            "-I".into(),
            work.path().into(),
            "-MD".into(),
            "-MTx".into(),
            "-MF".into(),
            (&rule).into(),
        ]);
        arguments.extend(self.inputs.for_compiling());
        arguments.extend(if self.is_cpp { CPP_FLAGS } else { C_FLAGS }.iter().map(Into::into));
        if epilogue.is_empty() {
            arguments.push(input.into());
        } else {
            fs::write(&last, format!("#line 1 \"symbol\"\n{epilogue}")).map_err(unwritable)?;
            arguments.extend(["-include".into(), input.into(), last.into()]);
        }
        arguments.extend(self.inputs.for_linking());
        arguments.extend(["-o".into(), (&library).into(), "-lm".into()]);
        let linked = self.inputs.linked(&compiler.run(&arguments)?);

        let library = fs::read(library)
            .map_err(|error| format!("got no library from the compiler: {error}"))?;
        let mut read = includes::parse_rule(&fs::read(rule).unwrap_or_default());
        let is_known = !read.is_empty() && !compiler.has_own_inputs();
        read.retain(|file| !file.starts_with(work.path()));
        let text = self.text.map(|text| (folder, text));
        let search_path = [&self.inputs.include_dirs[..], &compiler.search_path()].concat();
        let includes = match linked.filter(|_| is_known) {
            Some(linked) => Includes::new(read, text, &search_path)
                .with_libraries(linked, self.inputs.candidates()),
            None => Includes::unknown(),
        };
        Ok((library, includes))
    }
}

fn check_symbol(library: &[u8], symbol: &str) -> Result<(), String> {
    let file = ElfFile64::<object::Endianness>::parse(library)
        .map_err(|error| format!("got no library from the compiler: {error}"))?;
    let functions = file
        .dynamic_symbols()
        .filter(|found| !found.is_undefined() && found.kind() == SymbolKind::Text);
    let names: Vec<_> = functions.filter_map(|found| found.name().ok()).collect();
    match &names[..] {
        names if names.contains(&symbol) => Ok(()),
        [] => Err(format!("has no function '{symbol}' that is not static")),
        names => Err(format!("has no function '{symbol}'; it exports {}", names.join(", "))),
    }
}
