//! Opens an MPI library, and the adapter for its family.

use std::ffi::{CStr, OsString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hlolink_mpi_abi::{Adapter, SYMBOL, VERSION};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};

use crate::error::{Error, Result, loader_message};
use crate::memory_file::memory_file;

/// MPI implementations that share an ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    /// MPICH, and those built on it, such as Intel MPI, MVAPICH and Cray MPICH.
    Mpich,
}

/// An MPI library whose symbols are in the global scope, where an adapter finds them.
pub struct Opened(Library);

struct Facts {
    name: &'static str,
    sonames: &'static [&'static str],
    /// Where the library lay when the adapter was built.
    libdir: &'static str,
    adapter_file: &'static str,
    /// Empty if this family was not installed when the runtime was built.
    adapter: &'static [u8],
}

macro_rules! facts {
    ($name:literal, $sonames:expr, $libdir:literal, $file:literal) => {
        Facts {
            name: $name,
            sonames: $sonames,
            libdir: env!($libdir),
            adapter_file: $file,
            adapter: include_bytes!(concat!(env!("OUT_DIR"), "/", $file)),
        }
    };
}

static OPEN_MPI: Facts =
    facts!("Open MPI", &["libmpi.so.40"], "HLOLINK_LIBDIR_OPENMPI", "libhlolink_mpi_openmpi.so");
static MPICH: Facts = facts!(
    "MPICH",
    &["libmpi.so.12", "libmpich.so.12"],
    "HLOLINK_LIBDIR_MPICH",
    "libhlolink_mpi_mpich.so"
);

impl Opened {
    /// The library that `HLOLINK_MPI_LIBRARY` names, if it names one.
    pub fn named() -> Result<Option<Self>> {
        let path = std::env::var_os("HLOLINK_MPI_LIBRARY").filter(|path| !path.is_empty());
        let open = |path: OsString| {
            Self::open(path.as_ref(), 0).map_err(|why| {
                Error::Unavailable(format!("cannot open HLOLINK_MPI_LIBRARY: {why}"))
            })
        };
        path.map(open).transpose()
    }

    /// The MPI that is already in the process, as mpi4py's is.
    pub fn loaded() -> Option<Self> {
        let global = Self(Library::this());
        if global.has(c"MPI_Init") {
            return Some(global);
        }
        OPEN_MPI
            .sonames
            .iter()
            .chain(MPICH.sonames)
            .find_map(|name| Self::open(name.as_ref(), libc::RTLD_NOLOAD).ok())
    }

    /// An installed library, of the `likely` family if there is one.
    pub fn search(likely: Family) -> Result<Self> {
        let families =
            if likely == Family::OpenMpi { [&OPEN_MPI, &MPICH] } else { [&MPICH, &OPEN_MPI] };
        let mut tried = Vec::new();
        for facts in families {
            for path in facts.paths() {
                match Self::open(&path, 0) {
                    Ok(library) => return Ok(library),
                    Err(why) => tried.push(why),
                }
            }
        }
        let tried = tried.join("\n  ");
        Err(Error::Unavailable(format!(
            "this process was launched as a rank, but no MPI library opens. Install one, or name it with \
             HLOLINK_MPI_LIBRARY. Tried:\n  {tried}"
        )))
    }

    /// Whether somebody has started this MPI.
    pub fn is_initialized(&self) -> bool {
        let mut flag = 0;
        // SAFETY: that is the function's type in every MPI, and it may be called at any time.
        _ = unsafe {
            self.0
                .get::<unsafe extern "C" fn(&mut c_int) -> c_int>(c"MPI_Initialized")
                .map(|ask| ask(&mut flag))
        };
        flag != 0
    }

    /// The first line of what the library says that it is.
    pub fn version(&self) -> String {
        type Ask = unsafe extern "C" fn(*mut c_char, &mut c_int) -> c_int;
        // Above MPI_MAX_LIBRARY_VERSION_STRING in both families.
        let (mut text, mut length) = (vec![0u8; 1 << 14], 0);
        // SAFETY: that is the function's type in every MPI, and it may be called at any time.
        _ = unsafe {
            self.0
                .get::<Ask>(c"MPI_Get_library_version")
                .map(|ask| ask(text.as_mut_ptr().cast(), &mut length))
        };
        let line = text.split(|byte| b"\0\n,".contains(byte)).next().unwrap_or_default();
        String::from_utf8_lossy(line).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Loads the adapter for this library. Both then stay open for good.
    pub fn into_adapter(self) -> Result<&'static Adapter> {
        let version = self.version();
        let facts = if self.has(c"ompi_mpi_comm_world") {
            &OPEN_MPI
        } else if ["MPICH", "MVAPICH", "Intel"].iter().any(|name| version.contains(name)) {
            &MPICH
        } else {
            return Err(Error::Unavailable(format!(
                "the MPI library ('{version}') has neither Open MPI's ABI nor MPICH's"
            )));
        };
        self.0.into_raw();
        facts.load_adapter().map_err(|why| {
            Error::Unavailable(format!("cannot load the adapter for {}: {why}", facts.name))
        })
    }

    fn open(path: &Path, flags: c_int) -> Result<Self, String> {
        // SAFETY: an MPI library's initialisers are safe to run.
        unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL | flags) }
            .map(Self)
            .map_err(|error| loader_message(&error))
    }

    fn has(&self, symbol: &CStr) -> bool {
        // SAFETY: the address is not used.
        unsafe { self.0.get::<*mut c_void>(symbol) }.is_ok()
    }
}

/// A line for each family, on whether a launched program could use it.
pub fn survey() -> [String; 2] {
    [(&OPEN_MPI, "libopenmpi-dev"), (&MPICH, "libmpich-dev")].map(|(facts, package)| {
        // SAFETY: an MPI library's initialisers are safe to run. Its symbols stay out of the global scope.
        let library = facts.paths().find_map(|path| unsafe { Library::new(&path) }.ok()).map(|library| ManuallyDrop::new(Opened(library)));
        let state = match (library, facts.adapter.is_empty() && facts.adapter_beside().is_none()) {
            (Some(library), false) => library.version(),
            (Some(_), true) => format!("installed, but hlolink was built without it; install {package}, and build again from clean"),
            (None, _) => format!("not found; to use it, install {package}, or set HLOLINK_MPI_LIBRARY"),
        };
        format!("{}: {state}", facts.name)
    })
}

impl Facts {
    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let built_against = self
            .sonames
            .iter()
            .filter(|_| !self.libdir.is_empty())
            .map(|name| Path::new(self.libdir).join(name));
        self.sonames.iter().map(PathBuf::from).chain(built_against)
    }

    fn adapter_beside(&self) -> Option<PathBuf> {
        own_folder().map(|folder| folder.join(self.adapter_file)).filter(|path| path.exists())
    }

    fn load_adapter(&self) -> Result<&'static Adapter, String> {
        let path = match self.adapter {
            [] => self.adapter_beside().ok_or_else(|| {
                format!(
                    "hlolink was built without it; install {}'s mpicc, and build again from clean",
                    self.name
                )
            })?,
            bytes => memory_file(self.adapter_file, bytes).map_err(|error| error.to_string())?,
        };
        // SAFETY: it is our adapter, whose symbol begins with its version and lives as long as it is open.
        unsafe {
            let library = Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL)
                .map_err(|error| loader_message(&error))?;
            let adapter =
                *library.get::<*const Adapter>(SYMBOL).map_err(|error| loader_message(&error))?;
            library.into_raw();
            if *adapter.cast::<u32>() == VERSION {
                Ok(&*adapter)
            } else {
                Err("it is from another version of hlolink".into())
            }
        }
    }
}

fn own_folder() -> Option<PathBuf> {
    // SAFETY: `dladdr` fills in the struct, with a name that lives as long as this library.
    let path = unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(own_folder as *const c_void, &mut info) != 0)
            .then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(std::ffi::OsStr::from_bytes(path.to_bytes())).parent().map(Into::into)
}
