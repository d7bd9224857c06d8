//! Reads what a kernel takes from PTX or a cubin.

#![forbid(unsafe_code)]

use object::read::elf::ElfFile64;
use object::{Object, ObjectSymbol, SymbolKind};

const FATBIN: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// Whether these bytes need no compiler.
pub fn is_ready(code: &[u8]) -> bool {
    is_binary(code) || without_comments(code).trim_start().starts_with(".version")
}

/// The number of a kernel's parameters, where the code tells. The error reads well after "op".
pub fn parameters(code: &[u8], entry: &str) -> Result<Option<usize>, String> {
    let absent = |names: Vec<&str>| match &names[..] {
        [] => format!("has no kernel '{entry}'"),
        names => format!("has no kernel '{entry}'; it has {}", names.join(", ")),
    };
    if code.starts_with(&FATBIN) {
        return Ok(None);
    }
    if is_binary(code) {
        let file = ElfFile64::<object::Endianness>::parse(code)
            .map_err(|error| format!("has a damaged cubin: {error}"))?;
        if file.elf_header().e_machine.get(file.endian()) != object::elf::EM_CUDA {
            return Err("names an ELF file that is not a cubin".into());
        }
        let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let names: Vec<_> = functions.filter_map(|symbol| symbol.name().ok()).collect();
        return if names.contains(&entry) { Ok(None) } else { Err(absent(names)) };
    }
    let ptx = without_comments(code);
    let heads = ptx.split(".entry").skip(1).filter_map(|rest| rest.split(['{', ')']).next());
    let kernels: Vec<_> = heads.map(|head| head.split_once('(').unwrap_or((head, ""))).collect();
    fn name<'a>(kernel: &(&'a str, &str)) -> &'a str {
        kernel.0.split_whitespace().next().unwrap_or_default()
    }
    let (_, list) = kernels
        .iter()
        .find(|kernel| name(kernel) == entry)
        .ok_or_else(|| absent(kernels.iter().map(name).collect()))?;
    let is_pointer = |parameter: &str| {
        (parameter.contains(".u64") || parameter.contains(".b64")) && !parameter.contains('[')
    };
    let list: Vec<_> = list.split(',').filter(|parameter| !parameter.trim().is_empty()).collect();
    match list.iter().position(|parameter| !is_pointer(parameter)) {
        Some(index) => Err(format!(
            "takes parameter {index} by value, but a kernel gets a device pointer for each buffer, constants too"
        )),
        None => Ok(Some(list.len())),
    }
}

fn is_binary(code: &[u8]) -> bool {
    code.starts_with(&object::elf::ELFMAG) || code.starts_with(&FATBIN)
}

fn without_comments(code: &[u8]) -> String {
    let text = String::from_utf8_lossy(code);
    let (mut kept, mut rest) = (String::new(), &text[..]);
    while let Some((before, after)) = rest.split_once('/') {
        kept += before;
        rest = match after.as_bytes().first() {
            Some(b'/') => after.split_once('\n').unwrap_or_default().1,
            Some(b'*') => after[1..].split_once("*/").unwrap_or_default().1,
            _ => after,
        };
        kept.push(' ');
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_counted_past_comments_and_other_kernels() {
        let ptx = b"// .entry c(.param .u32 a)\n/* ( */ .version 7.0\n.entry a .maxntid 1 {}\n\
            .visible .entry b(\n.param .u64 .ptr .align 1 x, // y, z\n.param .b64 y\n) {} .entry d(.param .f64 x) {}";
        assert!(is_ready(ptx) && !is_ready(b"// .version\nint x;"));
        assert_eq!(["a", "b"].map(|entry| parameters(ptx, entry)), [Ok(Some(0)), Ok(Some(2))]);
        assert_eq!(parameters(ptx, "c").unwrap_err(), "has no kernel 'c'; it has a, b, d");
        assert!(parameters(ptx, "d").unwrap_err().starts_with("takes parameter 0 by value"));
    }
}
