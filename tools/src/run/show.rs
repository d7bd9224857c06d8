//! Prints a tensor's values.

#![forbid(unsafe_code)]

use half::{bf16, f16};
use hlolink_contract::{DType, TensorType};

/// Nested lists. Each number has the fewest digits that identify it.
pub fn tensor(r#type: &TensorType, data: &[u8]) -> String {
    if data.is_empty() { "[]".into() } else { nested(r#type.dtype, &r#type.dims, data) }
}

fn nested(dtype: DType, dims: &[i64], data: &[u8]) -> String {
    let Some((&length, inner)) = dims.split_first() else { return element(dtype, data) };
    let items: Vec<_> =
        data.chunks(data.len() / length as usize).map(|item| nested(dtype, inner, item)).collect();
    format!("[{}]", items.join(", "))
}

fn element(dtype: DType, bytes: &[u8]) -> String {
    macro_rules! number {
        ($T:ty) => {
            format!(
                "{:?}",
                <$T>::from_ne_bytes(bytes.try_into().expect("the bytes of one element"))
            )
        };
    }
    let complex = |part| {
        format!(
            "({}, {})",
            element(part, &bytes[..part.size()]),
            element(part, &bytes[part.size()..])
        )
    };
    match dtype {
        DType::I1 => (bytes[0] != 0).to_string(),
        DType::I8 => number!(i8),
        DType::I16 => number!(i16),
        DType::I32 => number!(i32),
        DType::I64 => number!(i64),
        DType::UI8 => number!(u8),
        DType::UI16 => number!(u16),
        DType::UI32 => number!(u32),
        DType::UI64 => number!(u64),
        DType::F16 => number!(f16),
        DType::BF16 => number!(bf16),
        DType::F32 => number!(f32),
        DType::F64 => number!(f64),
        DType::C64 => complex(DType::F32),
        DType::C128 => complex(DType::F64),
        // The bits of an 8-bit float, which is also how MLIR can spell one.
        _ => format!("{:#04X}", bytes[0]),
    }
}
