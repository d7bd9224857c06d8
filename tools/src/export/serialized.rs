//! Reads the few fields that a run needs of what `jax.export.Exported.serialize()` gives.
//!
//! That is a FlatBuffer. JAX's own reader wants the classes of the user's pytrees, which a run does
//! not need, and the `flatbuffers` crate reads only through generated, unsafe code.

/// The numbers of the fields, which a FlatBuffer's schema never changes.
const FUNCTION_NAME: usize = 1;
const IN_AVALS: usize = 3;
const PLATFORMS: usize = 9;
const MODULE: usize = 13;
const CALLING_CONVENTION: usize = 14;
const KEPT_ARGUMENTS: usize = 15;
const IN_AVAL_INDICES: usize = 22;

pub struct Serialized<'a> {
    /// A portable artifact.
    pub module: &'a [u8],
    pub platforms: Vec<String>,
    pub calling_convention: u16,
    pub kept: Kept,
}

/// JAX leaves the arguments that a function does not use out of its module.
#[derive(Clone)]
pub struct Kept {
    /// Which of the function's arguments each of the module's is.
    pub indices: Vec<usize>,
    /// How many the function has.
    pub out_of: usize,
}

/// Whether a file starts as one does: with a small offset, where text has no zeros.
pub fn looks_like_one(file: &[u8]) -> bool {
    matches!(file, [_, _, 0, 0, ..])
}

/// Gives nothing if it is damaged.
pub fn read(file: &[u8]) -> Option<Serialized<'_>> {
    let table = Table::root(file)?;
    // The name is the last thing in the file, with a zero and padding, so it shows a cut anywhere.
    let name = table.follow(table.field(FUNCTION_NAME)?)?;
    let end = name + 4 + table.items(name, 1)?.len();
    file.get(end..(end + 1).next_multiple_of(4))?;

    let list = table.follow(table.field(PLATFORMS)?)?;
    let mut platforms = Vec::new();
    for index in 0..table.items(list, 4)?.len() / 4 {
        let name = table.items(table.follow(list + 4 + 4 * index)?, 1)?;
        platforms.push(str::from_utf8(name).ok()?.to_owned());
    }
    let indices = table.vector(KEPT_ARGUMENTS, 2)?.as_chunks().0;
    let indices: Vec<usize> = indices.iter().map(|&pair| u16::from_le_bytes(pair).into()).collect();
    let avals = table.vector(IN_AVAL_INDICES, 4).or_else(|| table.vector(IN_AVALS, 4));
    let out_of = avals?.len() / 4;
    if platforms.is_empty() || indices.iter().any(|&index| index >= out_of) {
        return None;
    }
    Some(Serialized {
        module: table.vector(MODULE, 1)?,
        platforms,
        calling_convention: u16::from_le_bytes(table.bytes(table.field(CALLING_CONVENTION)?)?),
        kept: Kept { indices, out_of },
    })
}

/// Every place is an offset into the file, and every read is checked.
struct Table<'a> {
    file: &'a [u8],
    start: usize,
    /// Where its list of field offsets is.
    vtable: usize,
}

impl<'a> Table<'a> {
    fn root(file: &'a [u8]) -> Option<Self> {
        let mut table = Self { file, start: 0, vtable: 0 };
        table.start = table.follow(0)?;
        let distance = i32::from_le_bytes(table.bytes(table.start)?);
        table.vtable = (table.start as i64 - i64::from(distance)).try_into().ok()?;
        Some(table)
    }

    /// Where a field is, unless it is absent.
    fn field(&self, number: usize) -> Option<usize> {
        let short = |at| Some(usize::from(u16::from_le_bytes(self.bytes(self.vtable + at)?)));
        let entry = 4 + 2 * number;
        if entry >= short(0)? {
            return None;
        }
        short(entry).filter(|&offset| offset != 0).map(|offset| self.start + offset)
    }

    /// The bytes of a field that is a vector of items of this size.
    fn vector(&self, number: usize, size: usize) -> Option<&'a [u8]> {
        self.items(self.follow(self.field(number)?)?, size)
    }

    fn items(&self, vector: usize, size: usize) -> Option<&'a [u8]> {
        let count = u32::from_le_bytes(self.bytes(vector)?) as usize;
        self.file.get(vector + 4..)?.get(..count * size)
    }

    fn follow(&self, pointer: usize) -> Option<usize> {
        Some(pointer + u32::from_le_bytes(self.bytes(pointer)?) as usize)
    }

    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.file.get(at..)?.first_chunk().copied()
    }
}
