//! Parses `metadata.tcb`. Numbers are little-endian, and a list or a string follows its `u64` length.

use std::collections::BTreeMap;

use hlolink_contract::DType;

use crate::signature::{MOST_DIMS, dtype_of};
use crate::{Error, METADATA, Parameter};

pub struct Module {
    pub has_fields: bool,
    pub kernels: BTreeMap<String, Described>,
}

pub struct Described {
    /// In order. `None` stands for a kind that a tensor cannot be passed as.
    pub parameters: Vec<Option<Parameter>>,
    pub code_bytes: u64,
}

/// Gives Taichi's version too.
pub fn parse(bytes: &[u8]) -> Result<(String, Module), Error> {
    let damaged = || Error::Damaged(METADATA.into());
    let mut reader = Reader(bytes);
    reader.u64().filter(|&length| length == bytes.len() as u64).ok_or_else(damaged)?;
    let mut number = || reader.take().map(u16::from_le_bytes).ok_or_else(damaged);
    let (major, minor, patch) = (number()?, number()?, number()?);
    let version = format!("{major}.{minor}.{patch}");
    match reader.module().filter(|_| reader.0.is_empty()) {
        Some(module) => Ok((version, module)),
        None if (major, minor, patch) == (1, 7, 4) => Err(damaged()),
        None => Err(Error::Version(version)),
    }
}

enum Type {
    Primitive(u32),
    Pointer(Box<Type>),
    Struct(Vec<Type>),
    Other,
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn module(&mut self) -> Option<Module> {
        let _total_bytes = self.u64()?;
        let has_fields = !self.list(Self::field)?.is_empty();
        let kernels = self.list(|reader| Some((reader.string()?, reader.kernel()?)))?;
        Some(Module { has_fields, kernels: kernels.into_iter().collect() })
    }

    fn field(&mut self) -> Option<()> {
        let _key_tree_root_and_size = self.take::<20>()?;
        self.list(Self::take::<24>).map(drop)
    }

    fn kernel(&mut self) -> Option<Described> {
        let _key = self.string()?;
        let mut parameters =
            self.list(|reader| Some((reader.list(Self::u32)?, reader.parameter()?)))?;
        // A member of an argument pack has a longer position, and follows the pack, which is refused.
        parameters.sort_by(|a, b| a.0.cmp(&b.0));
        let in_place =
            |(index, (position, _)): (usize, &(Vec<u32>, _))| position[..] == [index as u32];
        let has_pack = parameters.iter().any(|(_, parameter)| parameter.is_none());
        (has_pack || parameters.iter().enumerate().all(in_place)).then_some(())?;
        let _tasks = self.list(|reader| reader.string().and_then(|_| reader.take::<12>()))?;
        let code_bytes = self.u64()?;
        let _times = self.take::<16>()?;
        let _results = self.list(|reader| reader.r#type(0))?;
        for _results_and_arguments in 0..2 {
            self.r#type(0).and_then(|_| self.u64())?;
        }
        let parameters = parameters.into_iter().map(|(_, parameter)| parameter).collect();
        Some(Described { parameters, code_bytes })
    }

    fn parameter(&mut self) -> Option<Option<Parameter>> {
        const SCALAR: u32 = 0;
        const NDARRAY: u32 = 1;
        let _is_array_and_is_pack = self.take::<2>()?;
        let (rank, _format, r#type) = (self.u64()? as usize, self.u32()?, self.r#type(0)?);
        let [needs_gradient] = self.take()?;
        let (element_dims, kind) = (self.list(Self::u32)?, self.u32()?);
        let array = |members: &[Type]| match members {
            [_shape, Type::Pointer(element)]
                if needs_gradient == 0 && (element_dims.len()..=MOST_DIMS).contains(&rank) =>
            {
                let Type::Primitive(code) = **element else { return None };
                let element_dims = element_dims.iter().map(|&dim| dim.into()).collect();
                Some(Parameter::Array { dtype: dtype_of(code)?, rank, element_dims })
            }
            _ => None,
        };
        Some(match (kind, r#type) {
            (SCALAR, Type::Primitive(code)) => {
                // The C API has no way to pass a wider one, and passes an f16 as zero.
                dtype_of(code)
                    .filter(|dtype| dtype.size() <= 4 && *dtype != DType::F16)
                    .map(Parameter::Scalar)
            }
            (NDARRAY, Type::Struct(members)) => array(&members),
            _ => None,
        })
    }

    fn r#type(&mut self, depth: usize) -> Option<Type> {
        const DEEPEST: usize = 32;
        (depth < DEEPEST).then_some(())?;
        let inner = |reader: &mut Self| reader.r#type(depth + 1);
        Some(match self.u32()? {
            0 => Type::Primitive(self.u32()?),
            1 => {
                let pointee = inner(self)?;
                let _address_space_and_is_bit_pointer = self.take::<5>()?;
                Type::Pointer(pointee.into())
            }
            2 => {
                let _tensor_dims_and_element = (self.list(Self::u32)?, inner(self)?);
                Type::Other
            }
            3 => {
                let members = self.list(|reader| {
                    let member = inner(reader)?;
                    let _name_and_offset = (reader.string()?, reader.u64()?);
                    Some(member)
                })?;
                let _layout = self.string()?;
                Type::Struct(members)
            }
            u32::MAX => Type::Other,
            _ => return None,
        })
    }

    /// Every item takes at least a byte, so a vast length fails as soon as the bytes run out.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u64()?).map(|_| item(self)).collect()
    }

    fn string(&mut self) -> Option<String> {
        String::from_utf8(self.list(Self::take::<1>)?.concat()).ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (&bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(bytes)
    }
}
