//! Finds NVIDIA's compiler files: in its wheels, or in a toolkit.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hlolink_wheels::{python, site_packages, variable};

const VARIABLE: &str = "HLOLINK_CUDA_DIR";
const LIBRARY_FOLDERS: [&str; 5] =
    ["lib", "lib64", "targets/x86_64-linux/lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];

/// NVRTC, with the headers that came with it.
pub struct Compiler {
    pub library: PathBuf,
    pub includes: Vec<PathBuf>,
}

/// Folders that together are like one toolkit's.
type Installation = Vec<PathBuf>;

/// The error reads well after "needs".
pub fn compiler() -> Result<&'static Compiler, String> {
    static FOUND: LazyLock<Option<Compiler>> = LazyLock::new(|| {
        find(|roots| {
            let folders =
                || roots.iter().flat_map(|root| LIBRARY_FOLDERS.map(|folder| root.join(folder)));
            let library = ["libnvrtc.so.12", "libnvrtc.so.13"].into_iter().find_map(|name| {
                folders().map(|folder| folder.join(name)).find(|file| file.is_file())
            })?;
            let includes = roots.iter().flat_map(|root| {
                ["include", "include/cccl", "targets/x86_64-linux/include"]
                    .map(|folder| root.join(folder))
            });
            // The system's other headers are the host's, which NVRTC cannot read.
            let is_cudas = |folder: &PathBuf| {
                folder.is_dir()
                    && (folder != Path::new("/usr/include") || folder.join("cuda_fp16.h").exists())
            };
            Some(Compiler { library, includes: includes.filter(is_cudas).collect() })
        })
    });
    FOUND.as_ref().ok_or_else(|| {
        missing("NVRTC (libnvrtc.so.12 or 13)", "nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12")
    })
}

/// Where the compiler of CUDA C++ is, or how to get it, for people to read.
pub fn describe_nvrtc() -> String {
    compiler().map_or_else(
        |what| format!("CUDA C++ needs {what}"),
        |found| found.library.display().to_string(),
    )
}

/// The bitcode of NVIDIA's math functions. The error reads well after "needs".
pub fn libdevice() -> Result<&'static [u8], String> {
    static FOUND: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| {
        find(|roots| {
            roots
                .iter()
                .find_map(|root| std::fs::read(root.join("nvvm/libdevice/libdevice.10.bc")).ok())
        })
    });
    FOUND.as_deref().ok_or_else(|| missing("libdevice (libdevice.10.bc)", "nvidia-cuda-nvcc-cu12"))
}

fn missing(what: &str, wheels: &str) -> String {
    match variable(VARIABLE) {
        Some(named) => format!("{what}, but {VARIABLE} is '{}', which lacks it", named.display()),
        None => format!(
            "{what}, which is not installed; `pip install {wheels}`, or set {VARIABLE} to a CUDA toolkit"
        ),
    }
}

fn find<T>(look: impl Fn(Installation) -> Option<T>) -> Option<T> {
    if let Some(named) = variable(VARIABLE) {
        return wheels(named.clone()).into_iter().chain([vec![named]]).find_map(look);
    }
    let at_hand = site_packages().into_iter().map(|site| site.join("nvidia"));
    let further =
        std::iter::once_with(|| python::find("nvidia")).flatten().map(|found| found.folder);
    let toolkits = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let toolkits = toolkits.chain(["/usr/local/cuda", "/usr/lib/cuda", "/usr"].map(Into::into));
    at_hand.chain(further).flat_map(wheels).chain(toolkits.map(|root| vec![root])).find_map(look)
}

/// CUDA 12 comes first, since the drivers of both versions run its code.
fn wheels(nvidia: PathBuf) -> [Installation; 2] {
    let twelve = ["cuda_nvrtc", "cuda_runtime", "cuda_nvcc", "cuda_cccl"];
    [twelve.map(|wheel| nvidia.join(wheel)).into(), vec![nvidia.join("cu13")]]
}
