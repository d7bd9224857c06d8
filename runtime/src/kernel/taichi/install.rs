//! Finds Taichi's C API on this machine.

#![forbid(unsafe_code)]

use std::fs;
use std::path::PathBuf;

use hlolink_wheels::{site_packages, variable};

/// The parts of the folder that the wheel ships as `taichi/_lib/c_api`.
pub struct Install {
    pub library: PathBuf,
    /// The folder that `TI_LIB_DIR` must name.
    pub bitcode: PathBuf,
    pub version: String,
}

const VARIABLE: &str = "HLOLINK_TAICHI_DIR";
const IN_WHEEL: &str = "_lib/c_api";
const LIBRARY: &str = "lib/libtaichi_c_api.so";
/// The library itself does not tell its patch level.
const VERSION: &str = "taichi/lib/cmake/taichi/TaichiConfigVersion.cmake";

impl Install {
    /// The error reads well after "needs Taichi's C API, ".
    pub fn find() -> Result<Self, String> {
        let holds_library = |folder: &PathBuf| folder.join(LIBRARY).is_file();
        let folder = match variable(VARIABLE) {
            Some(named) => {
                [named.join(IN_WHEEL), named.clone()].into_iter().find(holds_library).ok_or_else(
                    || format!("but {VARIABLE} is '{}', which has no {LIBRARY}", named.display()),
                )?
            }
            None => {
                let wheels =
                    site_packages().into_iter().map(|site| site.join("taichi").join(IN_WHEEL));
                // BrainPy's users have this set.
                let mut folders = variable("TAICHI_C_API_INSTALL_DIR").into_iter().chain(wheels);
                let missing =
                    || format!("which is not installed; `pip install taichi`, or set {VARIABLE}");
                folders.find(holds_library).ok_or_else(missing)?
            }
        };
        let lacks = |file: &str| format!("but '{}' lacks {file}", folder.display());
        let version = fs::read_to_string(folder.join(VERSION)).ok().and_then(|text| {
            Some(text.split_once("set(PACKAGE_VERSION \"")?.1.split_once('"')?.0.into())
        });
        let architecture = if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" };
        let bitcode = format!("runtime/runtime_{architecture}.bc");
        if !folder.join(&bitcode).is_file() {
            return Err(lacks(&bitcode));
        }
        let version = version.ok_or_else(|| lacks(VERSION))?;
        Ok(Self { library: folder.join(LIBRARY), bitcode: folder.join("runtime"), version })
    }
}
