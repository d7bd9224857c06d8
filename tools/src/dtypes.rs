//! What NumPy and PJRT call each element type.

use hlolink_contract::DType;

pub struct Names {
    pub numpy: &'static str,
    /// Kind and size in a `.npy` header. NumPy saves the types that it lacks as void.
    pub npy: &'static str,
    pub pjrt: i32,
}

pub const fn names(dtype: DType) -> Names {
    let (numpy, npy, pjrt) = match dtype {
        DType::I1 => ("bool", "b1", 1),
        DType::I8 => ("int8", "i1", 2),
        DType::I16 => ("int16", "i2", 3),
        DType::I32 => ("int32", "i4", 4),
        DType::I64 => ("int64", "i8", 5),
        DType::UI8 => ("uint8", "u1", 6),
        DType::UI16 => ("uint16", "u2", 7),
        DType::UI32 => ("uint32", "u4", 8),
        DType::UI64 => ("uint64", "u8", 9),
        DType::F16 => ("float16", "f2", 10),
        DType::F32 => ("float32", "f4", 11),
        DType::F64 => ("float64", "f8", 12),
        DType::BF16 => ("bfloat16", "V2", 13),
        DType::C64 => ("complex64", "c8", 14),
        DType::C128 => ("complex128", "c16", 15),
        DType::F8E5M2 => ("float8_e5m2", "V1", 16),
        DType::F8E4M3FN => ("float8_e4m3fn", "V1", 17),
        DType::F8E4M3B11FNUZ => ("float8_e4m3b11fnuz", "V1", 18),
        DType::F8E5M2FNUZ => ("float8_e5m2fnuz", "V1", 19),
        DType::F8E4M3FNUZ => ("float8_e4m3fnuz", "V1", 20),
        DType::F8E4M3 => ("float8_e4m3", "V1", 26),
        DType::F8E3M4 => ("float8_e3m4", "V1", 27),
        DType::F8E8M0FNU => ("float8_e8m0fnu", "V1", 28),
    };
    Names { numpy, npy, pjrt }
}
