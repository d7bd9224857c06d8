//! A source's macros, folders and libraries, as a compiler's arguments.
//!
//! Each is one argument that begins with a flag of ours or with a slash, so none can be a flag itself.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hlolink_dialect::ops::{Library, SourceOptions};

#[derive(Debug, Default)]
pub struct Inputs {
    pub defines: Vec<String>,
    pub include_dirs: Vec<PathBuf>,
    names: Vec<String>,
    files: Vec<PathBuf>,
    /// All the libraries, in the order given.
    libraries: Vec<OsString>,
}

impl Inputs {
    /// `folder` is what relative paths are resolved against. The error reads well after "op".
    pub fn resolve(options: &SourceOptions<'_>, folder: &Path) -> Result<Self, String> {
        let find = |path: &str, what: &str, is_there: fn(&Path) -> bool| {
            let whole = super::absolute(folder.join(path))?;
            match is_there(&whole) {
                true => Ok(whole),
                false => Err(format!("cannot find the {what} '{}'", whole.display())),
            }
        };
        let mut inputs = Self { defines: options.defines.clone(), ..Self::default() };
        for path in &options.include_dirs {
            inputs.include_dirs.push(find(path, "folder", Path::is_dir)?);
        }
        for library in &options.libraries {
            match *library {
                Library::Name(name) => {
                    inputs.names.push(name.into());
                    inputs.libraries.push(format!("-l{name}").into());
                }
                Library::File(path) => {
                    let file = find(path, "library", Path::is_file)?;
                    inputs.libraries.push(file.clone().into());
                    inputs.files.push(file);
                }
            }
        }
        Ok(inputs)
    }

    pub fn for_compiling(&self) -> Vec<OsString> {
        let defines = self.defines.iter().map(|define| format!("-D{define}").into());
        let folders = self
            .include_dirs
            .iter()
            .map(|folder| ["-I".as_ref(), folder.as_os_str()].into_iter().collect());
        defines.chain(folders).collect()
    }

    /// They have the linker list the files that it reads.
    pub fn for_linking(&self) -> Vec<OsString> {
        if self.libraries.is_empty() {
            return Vec::new();
        }
        let mut arguments =
            [&["-xnone".into(), "-Wl,--trace".into()], &self.libraries[..]].concat();
        // The loader must find a library where the linker did.
        let shared = self
            .files
            .iter()
            .cloned()
            .chain(self.candidates())
            .filter(|file| file.is_file() && file.extension() != Some("a".as_ref()));
        for folder in shared.filter_map(|file| Some(file.parent()?.to_owned())) {
            arguments.extend([
                "-Xlinker".into(),
                "-rpath".into(),
                "-Xlinker".into(),
                folder.into(),
            ]);
        }
        arguments
    }

    /// The files of these libraries among those that the linker listed, or `None` if one is not there.
    pub fn linked(&self, listed: &[u8]) -> Option<Vec<PathBuf>> {
        let lines =
            listed.split(|&byte| byte == b'\n').map(|line| Path::new(OsStr::from_bytes(line)));
        let mut files = self.files.clone();
        for name in &self.names {
            let is_it = |file: &&Path| file.file_stem() == Some(format!("lib{name}").as_ref());
            files.push(lines.clone().find(is_it)?.into());
        }
        Some(files)
    }

    /// Where a library of one of the names would hide the system's.
    pub fn candidates(&self) -> Vec<PathBuf> {
        let list = env::var_os("LIBRARY_PATH").unwrap_or_default();
        let folders = env::split_paths(&list).filter_map(|folder| std::path::absolute(folder).ok());
        let mut files = Vec::new();
        for folder in folders {
            for name in &self.names {
                files.extend(["so", "a"].map(|kind| folder.join(format!("lib{name}.{kind}"))));
            }
        }
        files
    }
}
