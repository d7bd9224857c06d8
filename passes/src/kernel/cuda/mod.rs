//! Turns a `kernel.source` for CUDA into PTX or a cubin.

mod image;
mod nvrtc;
pub mod toolkit;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hlolink_cache::{Cache, Key};
use hlolink_dialect::ops::{Source, SourceText};

use super::c::includes::{content, header_names};
use super::c::inputs::Inputs;
use super::read_plain_file;
use crate::Gpu;

/// Code that the driver can load.
pub struct Image {
    pub code: Vec<u8>,
    pub entry: String,
    /// How many the kernel has, where the code tells.
    pub parameters: Option<usize>,
}

/// PTX cannot tell a pointer from an integer of 64 bits.
const ONLY_POINTERS: &str = r#"

#line 1 "parameters"
template <class T> constexpr bool hlolink_is_pointer = false;
template <class T> constexpr bool hlolink_is_pointer<T *> = true;
template <class F> constexpr bool hlolink_takes_pointers = true;
template <class... T> constexpr bool hlolink_takes_pointers<void(T...)> = (hlolink_is_pointer<T> && ...);
static_assert(hlolink_takes_pointers<decltype(KERNEL)>,
              "the kernel takes a parameter by value, but gets a device pointer for each buffer, constants too");
"#;

/// `folder` is what relative names are resolved against. The error reads well after "op".
pub fn compile(
    name: &str,
    source: &Source<'_>,
    inputs: &Inputs,
    folder: &Path,
    gpu: &Gpu,
    cache: &Cache,
) -> Result<Image, String> {
    let (path, text) = match source.text {
        SourceText::File(file) => (folder.join(file), read_plain_file(&folder.join(file))?),
        SourceText::Inline(text) => (folder.join("text"), text.into()),
    };
    if image::is_ready(&text) {
        let parameters = image::parameters(&text, source.symbol)?;
        return Ok(Image { code: text, entry: source.symbol.into(), parameters });
    }
    let compiler = toolkit::compiler().map_err(|what| format!("needs {what}"))?;
    let own = path.parent().filter(|own| !own.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let search_path =
        [&[own.to_owned()], &inputs.include_dirs[..], &compiler.includes[..]].concat();
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let architecture = gpu.architecture();
    let mut options =
        vec![format!("--gpu-architecture={architecture}").into_bytes(), "--std=c++17".into()];
    options
        .extend(search_path.iter().map(|folder| [b"-I", folder.as_os_str().as_bytes()].concat()));
    options.extend(inputs.defines.iter().map(|define| format!("-D{define}").into_bytes()));

    let identity =
        compiler.library.metadata().map(|found| (found.len(), found.mtime(), found.mtime_nsec()));
    let key = super::key(name).with(format!("{:?} {:?}", compiler.library, identity.ok()));
    let key = key.with(options.join(&0)).with(&*file).with(&text).with(source.symbol);
    let complete = || with_headers(key.clone(), &text, &search_path);
    let before = complete();
    let stored = match before.as_ref().and_then(|key| cache.get(key)) {
        Some(stored) => stored,
        None => {
            // NVRTC looks for headers beside the path, and `__FILE__` must not hold this machine's folder.
            let line = format!("#line 1 {file:?}\n");
            let check = ONLY_POINTERS.replace("KERNEL", source.symbol);
            let marked = [
                line.as_bytes(),
                text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text),
                check.as_bytes(),
            ]
            .concat();
            let nvrtc::Compiled { entry, ptx, cubin } = nvrtc::compile(
                &compiler.library,
                &own.join(&*file),
                &marked,
                source.symbol,
                &options,
            )?;
            let stored = [entry.as_bytes(), &ptx, &cubin].join(&0);
            // The compiler may have seen either version of a header that changed while it ran.
            before
                .filter(|key| Some(key) == complete().as_ref())
                .inspect(|key| cache.put(key, &stored));
            stored
        }
    };
    let mut parts = stored.splitn(3, |&byte| byte == 0);
    let [entry, ptx, cubin] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let entry = String::from_utf8_lossy(entry).into_owned();
    let parameters = image::parameters(ptx, &entry)?;
    Ok(Image { code: if cubin.is_empty() { ptx } else { cubin }.into(), entry, parameters })
}

/// Adds every header that the source could include, since NVRTC does not say which it read. Gives
/// `None` if a macro names one.
fn with_headers(key: Key, source: &[u8], search_path: &[PathBuf]) -> Option<Key> {
    let mut found = BTreeMap::new();
    let mut pending = vec![(search_path[0].clone(), source.to_vec())];
    while let Some((own, text)) = pending.pop() {
        let is_computed = |line: &[u8]| {
            let name = line
                .trim_ascii_start()
                .strip_prefix(b"#")?
                .trim_ascii_start()
                .strip_prefix(b"include")?;
            Some(!matches!(name.trim_ascii_start().first(), Some(b'"' | b'<')))
        };
        if text.split(|&byte| byte == b'\n').any(|line| is_computed(line) == Some(true)) {
            return None;
        }
        for (name, _) in header_names(&text) {
            for folder in search_path.iter().chain([&own]) {
                let spelled = folder.join(std::ffi::OsStr::from_bytes(name));
                let Ok(file) = spelled.canonicalize() else { continue };
                if let Some(header) = (!found.contains_key(&file)).then(|| content(&file)).flatten()
                {
                    pending.push((spelled.parent()?.into(), header.clone()));
                    found.insert(file, header);
                }
            }
        }
    }
    Some(
        found
            .iter()
            .fold(key, |key, (file, header)| key.with(file.as_os_str().as_bytes()).with(header)),
    )
}
