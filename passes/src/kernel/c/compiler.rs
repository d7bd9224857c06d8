//! The system's C or C++ compiler.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hlolink_cache::Key;

use crate::Cpu;

pub struct Compiler {
    /// Those of its variable. There is at least one.
    words: Vec<OsString>,
    language: &'static str,
    variable: &'static str,
}

const INCLUDE_VARIABLES: [&str; 3] = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];
const OTHER_VARIABLES: [&str; 4] =
    ["COMPILER_PATH", "GCC_EXEC_PREFIX", "LIBRARY_PATH", "SOURCE_DATE_EPOCH"];

impl Compiler {
    /// Its variable holds a program, or one with flags and a shell's quotes. No shell runs, so nothing is expanded.
    pub fn from_environment(is_cpp: bool, cpu: &Cpu) -> Result<Self, String> {
        let is_native = cpu.is_arm() == cfg!(target_arch = "aarch64");
        let prefix = if cpu.is_arm() { "aarch64-linux-gnu" } else { "x86_64-linux-gnu" };
        let (language, variable, usual) = match (is_cpp, is_native) {
            (false, true) => ("C", "CC", "cc".into()),
            (true, true) => ("C++", "CXX", "c++".into()),
            (false, false) => ("C", "HLOLINK_CROSS_CC", format!("{prefix}-gcc")),
            (true, false) => ("C++", "HLOLINK_CROSS_CXX", format!("{prefix}-g++")),
        };
        let whole = env::var_os(variable).unwrap_or_default();
        if Path::new(&whole).is_file() {
            return Ok(Self { words: vec![whole], language, variable });
        }
        let words = shlex::bytes::split(whole.as_bytes())
            .ok_or(format!("cannot use {variable}, whose quotes do not match"))?;
        let words: Vec<_> = words.into_iter().map(OsString::from_vec).collect();
        Ok(Self {
            words: if words.is_empty() { vec![usual.into()] } else { words },
            language,
            variable,
        })
    }

    /// Adds all that tells this compiler from another, without starting it. An upgrade replaces the
    /// program's file, so its size and time stand for its version.
    pub fn identify(&self, key: Key) -> Key {
        let key = self.words.iter().fold(key, |key, word| {
            let file = locate(word)
                .and_then(|path| Some((path.canonicalize().ok()?, path.metadata().ok()?)));
            let stamp =
                file.map(|(path, found)| (path, found.len(), found.mtime(), found.mtime_nsec()));
            key.with(word.as_bytes()).with(format!("{stamp:?}"))
        });
        let variables = INCLUDE_VARIABLES.iter().chain(&OTHER_VARIABLES);
        variables.fold(key, |key, name| key.with(env::var_os(name).unwrap_or_default().as_bytes()))
    }

    /// Whether its variable brings in libraries or other files, whose changes nothing here would see.
    pub fn has_own_inputs(&self) -> bool {
        let is_data = |word| {
            locate(word)
                .or(Some(word.into()))
                .and_then(|path: PathBuf| path.metadata().ok())
                .is_some_and(|found| found.is_file() && found.mode() & 0o111 == 0)
        };
        self.words[1..].iter().any(|word| {
            is_library(word)
                || word.as_bytes().starts_with(b"@")
                || word.as_bytes().starts_with(b"-Wl,")
                || is_data(word)
        })
    }

    /// The folders in which a new header could change what a source includes.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let mut folders = vec!["/usr/local/include".into(), "/usr/include".into()];
        for list in INCLUDE_VARIABLES.iter().filter_map(env::var_os) {
            folders.extend(env::split_paths(&list));
        }
        for (at, word) in self.words.iter().enumerate() {
            let flags = ["-I", "-isystem", "-iquote", "-idirafter"];
            match flags.iter().find_map(|flag| word.as_bytes().strip_prefix(flag.as_bytes())) {
                Some([]) => folders.extend(self.words.get(at + 1).map(PathBuf::from)),
                Some(folder) => folders.push(OsStr::from_bytes(folder).into()),
                None => {}
            }
        }
        folders
    }

    /// Gives its standard output. The error reads well after "op", and holds all that the compiler said.
    pub fn run(&self, arguments: &[OsString]) -> Result<Vec<u8>, String> {
        let mut command = Command::new(&self.words[0]);
        // That fixes `__DATE__` and `__TIME__`, so that lowering twice gives the same bytes.
        command.env("SOURCE_DATE_EPOCH", env::var_os("SOURCE_DATE_EPOCH").unwrap_or("0".into()));
        // The linker takes from a library only what the files before it need.
        let (libraries, flags): (Vec<_>, Vec<_>) =
            self.words[1..].iter().partition(|word| is_library(word));
        let program = self.words[0].display();
        let output =
            command.args(flags).args(arguments).args(libraries).stdin(Stdio::null()).output();
        let output = output.map_err(|error| {
            let Self { language, variable, .. } = self;
            format!("cannot start the {language} compiler '{program}': {error}; install one, or set {variable}")
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let lists_files = arguments.iter().any(|argument| argument == "-Wl,--trace");
        let said =
            if lists_files { output.stderr } else { [output.stderr, output.stdout].concat() };
        let said = String::from_utf8_lossy(&said);
        Err(format!(
            "does not compile; '{program}' ended with {}\n{}",
            output.status,
            said.trim_end()
        ))
    }
}

fn is_library(word: &OsStr) -> bool {
    word.len() > 2 && word.as_bytes().starts_with(b"-l")
}

/// The file that a word names, as a program or as a path.
fn locate(word: &OsStr) -> Option<PathBuf> {
    let folders =
        env::var_os("PATH").filter(|_| !word.as_bytes().contains(&b'/')).unwrap_or_default();
    env::split_paths(&folders).map(|folder| folder.join(word)).find(|path| path.is_file())
}
