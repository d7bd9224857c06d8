//! The system's C compiler.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hlolink_cache::Key;

/// The words of `CC`. There is at least one.
pub struct Compiler(Vec<OsString>);

const INCLUDE_VARIABLES: [&str; 2] = ["CPATH", "C_INCLUDE_PATH"];
const OTHER_VARIABLES: [&str; 4] =
    ["COMPILER_PATH", "GCC_EXEC_PREFIX", "LIBRARY_PATH", "SOURCE_DATE_EPOCH"];

impl Compiler {
    /// `CC` is a program, or one with flags and a shell's quotes. No shell runs, so nothing is expanded.
    pub fn from_environment() -> Result<Self, String> {
        let whole = env::var_os("CC").unwrap_or_default();
        if Path::new(&whole).is_file() {
            return Ok(Self(vec![whole]));
        }
        let words = shlex::bytes::split(whole.as_bytes())
            .ok_or("cannot use CC, whose quotes do not match")?;
        let words: Vec<_> = words.into_iter().map(OsString::from_vec).collect();
        Ok(Self(if words.is_empty() { vec!["cc".into()] } else { words }))
    }

    /// Adds all that tells this compiler from another, without starting it. An upgrade replaces the
    /// program's file, so its size and time stand for its version.
    pub fn identify(&self, key: Key) -> Key {
        let key = self.0.iter().fold(key, |key, word| {
            let file = locate(word)
                .and_then(|path| Some((path.canonicalize().ok()?, path.metadata().ok()?)));
            let stamp =
                file.map(|(path, found)| (path, found.len(), found.mtime(), found.mtime_nsec()));
            key.with(word.as_bytes()).with(format!("{stamp:?}"))
        });
        let variables = INCLUDE_VARIABLES.iter().chain(&OTHER_VARIABLES);
        variables.fold(key, |key, name| key.with(env::var_os(name).unwrap_or_default().as_bytes()))
    }

    /// Whether `CC` brings in libraries or other files, whose changes nothing here would see.
    pub fn has_own_inputs(&self) -> bool {
        let is_data = |word| {
            locate(word)
                .or(Some(word.into()))
                .and_then(|path: PathBuf| path.metadata().ok())
                .is_some_and(|found| found.is_file() && found.mode() & 0o111 == 0)
        };
        self.0[1..].iter().any(|word| {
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
        for (at, word) in self.0.iter().enumerate() {
            let flags = ["-I", "-isystem", "-iquote", "-idirafter"];
            match flags.iter().find_map(|flag| word.as_bytes().strip_prefix(flag.as_bytes())) {
                Some([]) => folders.extend(self.0.get(at + 1).map(PathBuf::from)),
                Some(folder) => folders.push(OsStr::from_bytes(folder).into()),
                None => {}
            }
        }
        folders
    }

    /// The error reads well after "op", and holds all that the compiler said.
    pub fn run(&self, arguments: &[OsString]) -> Result<(), String> {
        let mut command = Command::new(&self.0[0]);
        // That fixes `__DATE__` and `__TIME__`, so that lowering twice gives the same bytes.
        command.env("SOURCE_DATE_EPOCH", env::var_os("SOURCE_DATE_EPOCH").unwrap_or("0".into()));
        // The linker takes from a library only what the files before it need.
        let (libraries, flags): (Vec<_>, Vec<_>) =
            self.0[1..].iter().partition(|word| is_library(word));
        let program = self.0[0].display();
        let output =
            command.args(flags).args(arguments).args(libraries).stdin(Stdio::null()).output();
        let output = output.map_err(|error| {
            format!("cannot start the C compiler '{program}': {error}; install one, or set CC")
        })?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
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
