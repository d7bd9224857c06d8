//! The place of one output file, and the temporary files that can take it.

#![forbid(unsafe_code)]

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};
use tempfile::{Builder, NamedTempFile, TempPath};

const HIDDEN_PREFIX: &str = ".hlolink";

pub struct Target {
    /// Absolute, and not a link.
    path: PathBuf,
    /// Those of the file that is there now.
    permissions: Option<Permissions>,
}

impl Target {
    pub fn find(path: &Path) -> io::Result<Self> {
        // Opening for writing changes nothing, and refuses a folder or a read-only file.
        let permissions = match File::options().write(true).open(path) {
            Ok(existing) => Some(existing.metadata()?.permissions()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        // The open above has already refused a loop of links.
        let mut path = std::path::absolute(path)?;
        while let Ok(next) = fs::read_link(&path) {
            path.pop();
            path.push(next);
        }
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let target = Self { path, permissions };
        fs::metadata(target.folder())?;
        Ok(target)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// An empty file with no name, which [`Self::name_draft`] can give one. NFS cannot make it.
    pub fn draft(&self) -> io::Result<File> {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(self.folder())?;
        self.copy_permissions(&file)?;
        Ok(file)
    }

    pub fn name_draft(&self, draft: &File) -> io::Result<TempPath> {
        let open_file = format!("/proc/self/fd/{}", draft.as_raw_fd());
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(CWD, &open_file, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        Ok(Builder::new().prefix(HIDDEN_PREFIX).make_in(self.folder(), link)?.into_temp_path())
    }

    /// An empty file with a hidden name.
    pub fn hidden_file(&self) -> io::Result<NamedTempFile> {
        let hidden = Builder::new()
            .prefix(HIDDEN_PREFIX)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(self.folder())?;
        self.copy_permissions(hidden.as_file())?;
        Ok(hidden)
    }

    pub fn replace_with(&self, hidden: TempPath) -> io::Result<()> {
        Ok(hidden.persist(&self.path)?)
    }

    fn copy_permissions(&self, to: &File) -> io::Result<()> {
        match &self.permissions {
            Some(permissions) => to.set_permissions(permissions.clone()),
            None => Ok(()),
        }
    }
}
