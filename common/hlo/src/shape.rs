//! The shapes of instructions, with their layouts.

use hlolink_contract::{DType, TOKEN_CODE};
use protobuf::MessageField;

use crate::Fault;
use crate::proto::{Layout, Shape};

const TUPLE_CODE: i32 = 13;
/// XLA's codes of the element types that are shorter than a byte, each with a type that holds its values.
const NARROW_TYPES: [(i32, DType); 9] = [
    (30, DType::I8),  // s1
    (26, DType::I8),  // s2
    (21, DType::I8),  // s4
    (31, DType::UI8), // u1
    (27, DType::UI8), // u2
    (22, DType::UI8), // u4
    (32, DType::F32), // f4e2m1fn
    (35, DType::F32), // f6e3m2fn
    (36, DType::F32), // f6e2m3fn
];

impl Shape {
    pub fn token() -> Self {
        Self { element_type: TOKEN_CODE, ..Self::default() }
    }

    pub fn tuple(elements: Vec<Self>) -> Self {
        Self { element_type: TUPLE_CODE, elements, ..Self::default() }
    }

    /// An array in row-major order.
    pub fn array(element_type: i32, dimensions: &[i64]) -> Self {
        let layout = Layout {
            minor_to_major: (0..dimensions.len() as i64).rev().collect(),
            tail_padding_alignment: 1,
            ..Layout::default()
        };
        Self {
            element_type,
            dimensions: dimensions.to_vec(),
            is_dynamic: vec![false; dimensions.len()],
            layout: MessageField::some(layout),
            ..Self::default()
        }
    }

    pub fn is_tuple(&self) -> bool {
        self.element_type == TUPLE_CODE
    }

    /// The element type of an array that the runtime can take.
    pub fn dtype(&self) -> Result<DType, Fault> {
        if self.is_dynamic.contains(&true) {
            return Err("has a dimension of dynamic size".into());
        }
        DType::from_repr(self.element_type).ok_or_else(|| {
            format!("has XLA's element type {}, which hlolink lacks", self.element_type)
        })
    }

    /// For an array whose elements are shorter than a byte, one that holds the same values in whole bytes.
    pub fn widened(&self) -> Option<Self> {
        let &(_, wide) = NARROW_TYPES.iter().find(|(code, _)| *code == self.element_type)?;
        Some(self.with_elements(wide as i32))
    }

    /// An array of whole bytes, with the same dimensions in the same order.
    fn with_elements(&self, element_type: i32) -> Self {
        let mut shape = Self::array(element_type, &self.dimensions);
        shape.layout.mut_or_insert_default().minor_to_major = self.layout.minor_to_major.clone();
        shape
    }

    /// The row-major array of the same bytes.
    pub fn as_stored(&self) -> Self {
        let major_to_minor = self.layout.minor_to_major.iter().rev();
        let dimensions = major_to_minor.map(|&axis| self.dimensions[axis as usize]);
        Self::array(self.element_type, &Vec::from_iter(dimensions))
    }

    /// Which axis of [`Self::as_stored`] this one is.
    pub fn stored_axis(&self, axis: usize) -> i64 {
        let major_to_minor = self.layout.minor_to_major.iter().rev();
        major_to_minor.take_while(|&&other| other != axis as i64).count() as i64
    }

    /// The same with another size along one axis.
    pub fn resized(&self, axis: usize, size: i64) -> Self {
        let mut resized = self.clone();
        resized.dimensions[axis] = size;
        resized
    }

    /// Whether two arrays have the same dimensions, in the same layout.
    pub fn is_laid_out_as(&self, other: &Self) -> bool {
        self.dimensions == other.dimensions
            && self.layout.minor_to_major == other.layout.minor_to_major
    }
}
