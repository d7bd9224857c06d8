//! The header of a `.npy` file: a magic string, a version, a length, and a Python dictionary.
//!
//! The `.npy` crates refuse a type that NumPy itself lacks, such as the `<f1` of `float8_e5m2`.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use py_literal::Value;

const MAGIC: &[u8] = b"\x93NUMPY";

pub struct Header {
    /// The byte order, kind and size, as in `<f4`. Records have none.
    pub descr: Option<String>,
    pub is_column_major: bool,
    pub shape: Vec<i64>,
}

impl Header {
    /// Leaves the file at the start of its data.
    pub fn read(file: &mut impl Read) -> Result<Self> {
        let text = dictionary_text(file)?;
        // Records nest, and the parser's time doubles with each level.
        if text.contains("'descr': [") {
            return Ok(Self { descr: None, is_column_major: false, shape: Vec::new() });
        }
        ensure!(text.matches(['{', '(', '[']).count() <= 8, "its header has too many brackets");
        let Ok(Value::Dict(entries)) = text.trim_end().parse() else {
            bail!("its header is not a dictionary")
        };
        let entry = |name: &str| {
            let found =
                entries.iter().find(|(key, _)| key.as_string().is_some_and(|key| key == name));
            found.map(|(_, value)| value).with_context(|| format!("its header lacks '{name}'"))
        };
        Ok(Self {
            descr: entry("descr")?.as_string().cloned(),
            is_column_major: entry("fortran_order")?
                .as_boolean()
                .context("its 'fortran_order' is not True or False")?,
            shape: shape(entry("shape")?).context("its 'shape' is not a tuple of lengths")?,
        })
    }
}

/// The header of a row-major array, in version 1.0.
pub fn encode(descr: &str, shape: &[i64]) -> Result<Vec<u8>> {
    const VERSION: &[u8] = &[1, 0];
    let shape = tuple(shape);
    let dictionary = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}");
    // Spaces and a newline fill it up, so that the data is aligned.
    let before = MAGIC.len() + VERSION.len() + size_of::<u16>();
    let width = (before + dictionary.len() + 1).next_multiple_of(64) - before - 1;
    let text = format!("{dictionary:width$}\n");
    let length = u16::try_from(text.len()).context("a result has too many dimensions for NumPy")?;
    Ok([MAGIC, VERSION, &length.to_le_bytes(), text.as_bytes()].concat())
}

/// A shape as Python prints it.
pub fn tuple(shape: &[i64]) -> String {
    let listed = shape.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if shape.len() == 1 { format!("({listed},)") } else { format!("({listed})") }
}

fn dictionary_text(file: &mut impl Read) -> Result<String> {
    let mut start = [0; MAGIC.len() + 2];
    let has_magic = file.read_exact(&mut start).is_ok() && start.starts_with(MAGIC);
    ensure!(has_magic, "it does not start as one");
    let [.., major, minor] = start;
    let length_bytes = match (major, minor) {
        (1, 0) => 2,
        (2 | 3, 0) => 4,
        _ => bail!("it has the unknown version {major}.{minor}"),
    };
    let mut length = [0; 4];
    file.read_exact(&mut length[..length_bytes]).context("its header is cut short")?;
    let length = u64::from(u32::from_le_bytes(length));
    let mut text = Vec::new();
    file.take(length).read_to_end(&mut text)?;
    ensure!(text.len() as u64 == length, "its header is cut short");
    Ok(String::from_utf8_lossy(&text).into())
}

fn shape(value: &Value) -> Option<Vec<i64>> {
    let lengths = value.as_tuple().or(value.as_list())?;
    lengths.iter().map(|length| length.as_integer()?.try_into().ok()).collect()
}
