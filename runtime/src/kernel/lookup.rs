//! Finds a kernel's function, once for each process.

use std::convert::Infallible;
use std::env;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::{Address, unavailable};
use crate::error::{Result, loader_message};
use crate::intern::Table;
use crate::lock::lock;

/// Functions by library and symbol. Null stands for one that has not been found.
static FUNCTIONS: Table<(Option<String>, String), AtomicPtr<c_void>> = Table::new();
static HOST_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub fn add_path(folder: PathBuf) {
    lock(&HOST_FOLDERS).push(folder);
}

pub fn register(symbol: &str, function: NonNull<c_void>) {
    slot(None, symbol).store(function.as_ptr(), Ordering::Release);
}

#[inline]
pub fn find(library: Option<&str>, symbol: &str) -> Result<Address> {
    let slot = slot(library, symbol);
    let mut function = slot.load(Ordering::Acquire);
    if function.is_null() {
        function = load(library, symbol)?.0;
        slot.store(function, Ordering::Release);
    }
    Ok(Address(function))
}

#[inline]
fn slot(library: Option<&str>, symbol: &str) -> &'static AtomicPtr<c_void> {
    let Ok(slot) = FUNCTIONS.get_or_make(
        symbol.as_bytes(),
        |known| known.0.as_deref() == library && known.1 == symbol,
        || {
            Ok::<_, Infallible>((
                (library.map(Into::into), symbol.into()),
                AtomicPtr::new(null_mut()),
            ))
        },
    );
    slot
}

#[cold]
fn load(library: Option<&str>, symbol: &str) -> Result<Address> {
    let name = library
        .ok_or_else(|| unavailable(symbol, "has no library, and the host has not registered it"))?;
    let mut folders = lock(&HOST_FOLDERS).clone();
    folders.extend(env::split_paths(&env::var_os("HLOLINK_KERNEL_PATH").unwrap_or_default()));
    folders.retain(|folder| !folder.as_os_str().is_empty() && Path::new(name).is_relative());
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    let path = found.as_deref().unwrap_or(name.as_ref());
    let opened = open(path).map_err(|why| {
        let searched: String =
            folders.iter().map(|folder| format!("'{}', ", folder.display())).collect();
        let hint =
            format!("; searched {searched}and the system's folders; HLOLINK_KERNEL_PATH adds more");
        let hint =
            if found.is_none() && Path::new(name).is_relative() { hint.as_str() } else { "" };
        unavailable(symbol, format!("needs the library '{name}': {why}{hint}"))
    })?;
    let function = function_in(&opened, &format!("'{}'", path.display()), symbol)?;
    // The function is remembered for good, so its library stays open.
    opened.into_raw();
    Ok(function)
}

/// The error is what the loader said.
pub fn open(path: &Path) -> std::result::Result<Library, String> {
    // Binding now turns a symbol that the library itself lacks into an error here, not a crash later.
    // SAFETY: running a module means trusting the libraries that it names.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }
        .map_err(|error| loader_message(&error))
}

/// The address is good while the library is open. Messages call the library `described`.
pub fn function_in(library: &Library, described: &str, symbol: &str) -> Result<Address> {
    // SAFETY: only the address is read here.
    let function = unsafe { library.get::<*mut c_void>(symbol) }
        .map(|function| *function)
        .unwrap_or(null_mut());
    if function.is_null() {
        return Err(unavailable(symbol, format!("is not a symbol of {described}")));
    }
    if is_data(function) {
        return Err(unavailable(symbol, format!("is data in {described}, not a function")));
    }
    Ok(Address(function))
}

fn is_data(address: *mut c_void) -> bool {
    const RTLD_DL_SYMENT: libc::c_int = 1;
    const STT_OBJECT: u8 = 1;
    // SAFETY: `dladdr1` leaves the entry null, or gives one that lives as long as its library.
    unsafe {
        let (mut info, mut entry) = (std::mem::zeroed(), null_mut());
        libc::dladdr1(address, &mut info, &mut entry, RTLD_DL_SYMENT);
        entry
            .cast::<libc::Elf64_Sym>()
            .as_ref()
            .is_some_and(|entry| entry.st_info & 0xf == STT_OBJECT)
    }
}
