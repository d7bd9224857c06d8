//! Opens an MPI library, and the adapter for its family.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use hlolink_mpi_abi::{Adapter, SYMBOL, VERSION};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

use super::loader::{file_of, loaded_files};
use crate::error::{Error, Result, loader_message};
use crate::memory_file::memory_file;

/// MPI implementations that share an ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    /// MPICH, and those built on it, such as Intel MPI, MVAPICH and Cray MPICH.
    Mpich,
}

/// An MPI library that is in the process.
pub struct Opened {
    library: Library,
    /// Empty for the program itself, with all that is in its global scope.
    path: PathBuf,
}

/// Every MPI has this. A profiler that wraps MPI, or a stub for serial builds, has only `MPI_Init`.
const MARK: &CStr = c"PMPI_Init";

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
        let Some(path) = std::env::var_os("HLOLINK_MPI_LIBRARY").filter(|path| !path.is_empty())
        else {
            return Ok(None);
        };
        let named = Self::open(path.as_ref(), RTLD_GLOBAL)
            .map_err(|why| Error::Unavailable(format!("cannot open HLOLINK_MPI_LIBRARY: {why}")))?;
        if !named.has(c"MPI_Init") {
            return Err(Error::Unavailable(format!(
                "HLOLINK_MPI_LIBRARY is '{}', but that file is no MPI library: it has no MPI_Init",
                path.display()
            )));
        }
        Ok(Some(named))
    }

    /// Each MPI that is already in the process, as mpi4py's is, whatever its file is called.
    pub fn loaded() -> Vec<Self> {
        let program = Self { library: Library::this(), path: PathBuf::new() };
        let mut found = Vec::from_iter(Some(program).filter(|program| program.has(MARK)));
        for path in loaded_files() {
            // A library also answers for those that it links, so only the one that defines the mark counts.
            if let Ok(opened) = Self::open(&path, libc::RTLD_NOLOAD)
                && opened.mark().and_then(file_of) == Some(path)
                && found.iter().all(|known| known.mark() != opened.mark())
            {
                found.push(opened);
            }
        }
        found
    }

    /// Those of them that somebody has started.
    pub fn running() -> Vec<Self> {
        Self::loaded().into_iter().filter(Self::is_initialized).collect()
    }

    /// The file that holds MPI's functions, for messages.
    pub fn file(&self) -> String {
        self.mark().and_then(file_of).unwrap_or(self.path.clone()).display().to_string()
    }

    /// An installed library, of the `likely` family if there is one.
    pub fn search(likely: Family) -> Result<Self> {
        let families =
            if likely == Family::OpenMpi { [&OPEN_MPI, &MPICH] } else { [&MPICH, &OPEN_MPI] };
        let mut tried = Vec::new();
        for facts in families {
            for path in facts.paths() {
                match Self::open(&path, RTLD_GLOBAL) {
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
    fn is_initialized(&self) -> bool {
        let mut flag = 0;
        // SAFETY: that is the function's type in every MPI, and it may be called at any time.
        _ = unsafe {
            self.library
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
            self.library
                .get::<Ask>(c"MPI_Get_library_version")
                .map(|ask| ask(text.as_mut_ptr().cast(), &mut length))
        };
        let line = text.split(|byte| b"\0\n,".contains(byte)).next().unwrap_or_default();
        String::from_utf8_lossy(line).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Loads the adapter for this library. Both then stay open for good.
    pub fn into_adapter(self) -> Result<&'static Adapter> {
        let (file, version) = (self.file(), self.version());
        let refusal = |fault: &str| {
            Error::Unavailable(format!("the MPI library '{file}' ({version}) {fault}"))
        };
        if self.has_standard_abi() {
            return Err(refusal(
                "has MPI's standard ABI, which hlolink does not support; use the libmpi.so beside it",
            ));
        }
        let facts = if self.has(c"ompi_mpi_comm_world") {
            &OPEN_MPI
        } else if ["MPICH", "MVAPICH", "Intel"].iter().any(|name| version.contains(name)) {
            &MPICH
        } else {
            return Err(refusal("has neither Open MPI's ABI nor MPICH's"));
        };
        self.make_global().map_err(|fault| refusal(&fault))?;
        facts.load_adapter().map_err(|why| {
            Error::Unavailable(format!("cannot load the adapter for {}: {why}", facts.name))
        })
    }

    /// An adapter finds MPI's functions in the global scope, where mpi4py does not put them.
    fn make_global(self) -> Result<(), String> {
        if !self.path.as_os_str().is_empty() {
            Self::open(&self.path, RTLD_GLOBAL | libc::RTLD_NOLOAD)?.library.into_raw();
        }
        let first = Self { library: Library::this(), path: PathBuf::new() };
        if first.mark() != self.mark() {
            return Err(format!("is hidden by another in this process, '{}'", first.file()));
        }
        self.library.into_raw();
        Ok(())
    }

    /// Its version text is that of the family that made it, but its handles and constants are not.
    fn has_standard_abi(&self) -> bool {
        type Ask = unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int;
        // A library with an ABI of its own gives -1.
        let mut major = -1;
        // SAFETY: that is the function's type in MPI 5, and it may be called at any time.
        _ = unsafe {
            self.library.get::<Ask>(c"MPI_Abi_get_version").map(|ask| ask(&mut major, &mut 0))
        };
        major > 0
    }

    fn open(path: &Path, flags: c_int) -> Result<Self, String> {
        // Binding now would fail on a library that is loaded and has functions that nobody calls.
        let binding = if flags & libc::RTLD_NOLOAD == 0 { RTLD_NOW } else { RTLD_LAZY };
        // SAFETY: an MPI library's initialisers are safe to run, and a loaded library's have run.
        let library = unsafe { Library::open(Some(path), binding | flags) };
        Ok(Self { library: library.map_err(|error| loader_message(&error))?, path: path.into() })
    }

    fn has(&self, symbol: &CStr) -> bool {
        self.address(symbol).is_some()
    }

    /// An address that tells one MPI from another.
    fn mark(&self) -> Option<*mut c_void> {
        self.address(MARK)
    }

    fn address(&self, symbol: &CStr) -> Option<*mut c_void> {
        // SAFETY: nothing is read at the address.
        unsafe { self.library.get::<*mut c_void>(symbol) }.ok().map(|found| *found)
    }
}

/// A line for each family, on whether a launched program could use it.
pub fn survey() -> [String; 2] {
    [(&OPEN_MPI, "libopenmpi-dev"), (&MPICH, "libmpich-dev")].map(|(facts, package)| {
        let library = facts.paths().find_map(|path| Opened::open(&path, RTLD_LOCAL).ok()).map(ManuallyDrop::new);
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
        let runtime = file_of(survey as *mut c_void)?;
        Some(runtime.with_file_name(self.adapter_file)).filter(|path| path.exists())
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
