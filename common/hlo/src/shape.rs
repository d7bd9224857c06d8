//! The shapes of instructions, with their layouts.

use hlolink_contract::{DType, TOKEN_CODE};
use protobuf::MessageField;

use crate::Fault;
use crate::proto::{Layout, Shape};

const TUPLE_CODE: i32 = 13;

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
