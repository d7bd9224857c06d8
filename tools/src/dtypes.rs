//! What NumPy and PJRT call each element type.

#![forbid(unsafe_code)]

use hlolink_contract::DType;

pub struct Names {
    pub numpy: &'static str,
    /// Kind and size in a `.npy` header. NumPy saves the types that it lacks as void.
    pub npy: &'static str,
    pub pjrt: i32,
}

pub const fn names(dtype: DType) -> Names {
    let (npy, pjrt) = match dtype {
        DType::I1 => ("b1", 1),
        DType::I8 => ("i1", 2),
        DType::I16 => ("i2", 3),
        DType::I32 => ("i4", 4),
        DType::I64 => ("i8", 5),
        DType::UI8 => ("u1", 6),
        DType::UI16 => ("u2", 7),
        DType::UI32 => ("u4", 8),
        DType::UI64 => ("u8", 9),
        DType::F16 => ("f2", 10),
        DType::F32 => ("f4", 11),
        DType::F64 => ("f8", 12),
        DType::BF16 => ("V2", 13),
        DType::C64 => ("c8", 14),
        DType::C128 => ("c16", 15),
        DType::F8E5M2 => ("V1", 16),
        DType::F8E4M3FN => ("V1", 17),
        DType::F8E4M3B11FNUZ => ("V1", 18),
        DType::F8E5M2FNUZ => ("V1", 19),
        DType::F8E4M3FNUZ => ("V1", 20),
        DType::F8E4M3 => ("V1", 26),
        DType::F8E3M4 => ("V1", 27),
        DType::F8E8M0FNU => ("V1", 28),
    };
    Names { numpy: dtype.numpy_name(), npy, pjrt }
}
