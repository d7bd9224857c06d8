//! Element-wise reduction with StableHLO's meaning, vectorised for the CPU that runs it.
//!
//! Every operation here is commutative down to the bit: a NaN result is always the same NaN, and -0
//! is below +0. So ranks agree whichever of them holds which operand.

use bytemuck::Pod;
use half::{bf16, f16};
use hlolink_contract::{DType, Reduction};

use crate::error::{Error, Result};

/// Folds `from` into `into`. Both hold the same number of elements, and need no alignment.
pub type Combine = fn(into: &mut [u8], from: &[u8]);

/// One pass in place of a copy of `first` and then a [`Combine`] with `second`.
pub type Merge = fn(into: &mut [u8], first: &[u8], second: &[u8]);

#[inline]
pub fn select(dtype: DType, reduction: Reduction) -> Result<Combine> {
    use Reduction::{And, Max, Min, Or, Prod, Sum, Xor};

    /// A loop for each of `reduction => operation`, on elements of type `$T`.
    macro_rules! loops {
        ($T:ty { $($reduction:pat => $operation:expr),* $(,)? }) => {
            match reduction {
                $($reduction => Some((|into, from| vectorised::<$T>(into, None, from, $operation)) as Combine),)*
                #[allow(unreachable_patterns)]
                _ => None,
            }
        };
    }
    /// Only the order depends on the sign.
    macro_rules! integer {
        ($Ordered:ty, $Bits:ty) => {
            loops!($Ordered { Min => Ord::min, Max => Ord::max }).or(loops!($Bits {
                Sum => <$Bits>::wrapping_add,
                Prod => <$Bits>::wrapping_mul,
                And => |a, b| a & b,
                Or => |a, b| a | b,
                Xor => |a, b| a ^ b,
            }))
        };
    }
    macro_rules! float {
        ($T:ty) => { loops!($T { Sum => sum, Prod => product, Min => minimum, Max => maximum }) };
    }
    macro_rules! complex {
        ($T:ty) => {
            loops!($T { Sum => sum }).or(loops!([$T; 2] {
                Prod => complex_product,
                Min => |a, b| complex_extreme(a, b, false),
                Max => |a, b| complex_extreme(a, b, true),
            }))
        };
    }
    let combine = match dtype {
        DType::I1 => {
            loops!(u8 { Sum | Max | Or => |a, b| a | b, Prod | Min | And => |a, b| a & b, Xor => |a, b| a ^ b })
        }
        DType::I8 => integer!(i8, u8),
        DType::I16 => integer!(i16, u16),
        DType::I32 => integer!(i32, u32),
        DType::I64 => integer!(i64, u64),
        DType::UI8 => integer!(u8, u8),
        DType::UI16 => integer!(u16, u16),
        DType::UI32 => integer!(u32, u32),
        DType::UI64 => integer!(u64, u64),
        DType::F16 => float!(f16),
        DType::BF16 => float!(bf16),
        DType::F32 => float!(f32),
        DType::F64 => float!(f64),
        DType::C64 => complex!(f32),
        DType::C128 => complex!(f64),
        _ => None,
    };
    combine.ok_or_else(|| Error::Malformed(format!("cannot reduce {dtype} with '{reduction}'")))
}

/// The loop for a sum of floats, which is the reduction that long tensors mostly have.
#[inline]
pub fn select_merge(dtype: DType, reduction: Reduction) -> Option<Merge> {
    fn sum_of<T: Float>(into: &mut [u8], first: &[u8], second: &[u8]) {
        vectorised::<T>(into, Some(first), second, sum);
    }
    match (reduction, dtype) {
        (Reduction::Sum, DType::BF16) => Some(sum_of::<bf16>),
        (Reduction::Sum, DType::F32 | DType::C64) => Some(sum_of::<f32>),
        (Reduction::Sum, DType::F64 | DType::C128) => Some(sum_of::<f64>),
        _ => None,
    }
}

/// Makes every NaN in floats of `size` bytes the same, after a sum that MPI did.
pub fn unify_nans(data: &mut [u8], size: usize) {
    fn unify<T: Float>(data: &mut [u8]) {
        for element in data.chunks_exact_mut(size_of::<T>()) {
            let value = bytemuck::pod_read_unaligned::<T>(element).unified();
            element.copy_from_slice(bytemuck::bytes_of(&value));
        }
    }
    if size == size_of::<f32>() { unify::<f32>(data) } else { unify::<f64>(data) }
}

#[inline(always)]
fn vectorised<T: Pod>(
    into: &mut [u8],
    first: Option<&[u8]>,
    from: &[u8],
    operation: impl Fn(T, T) -> T,
) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn avx512<T: Pod>(
            into: &mut [u8],
            first: Option<&[u8]>,
            from: &[u8],
            operation: impl Fn(T, T) -> T,
        ) {
            fold(into, first, from, operation);
        }
        #[target_feature(enable = "avx2,f16c")]
        fn avx2<T: Pod>(
            into: &mut [u8],
            first: Option<&[u8]>,
            from: &[u8],
            operation: impl Fn(T, T) -> T,
        ) {
            fold(into, first, from, operation);
        }
        use std::arch::is_x86_feature_detected as has;
        if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
            // SAFETY: the CPU has these features.
            return unsafe { avx512(into, first, from, operation) };
        }
        if has!("avx2") && has!("f16c") {
            // SAFETY: the CPU has these features.
            return unsafe { avx2(into, first, from, operation) };
        }
    }
    fold(into, first, from, operation);
}

/// With no `first`, the first operand is `into` itself.
#[inline(always)]
fn fold<T: Pod>(into: &mut [u8], first: Option<&[u8]>, from: &[u8], operation: impl Fn(T, T) -> T) {
    let put = |into: &mut [u8], first: T, from: &[u8]| {
        let value = operation(first, bytemuck::pod_read_unaligned(from));
        into.copy_from_slice(bytemuck::bytes_of(&value));
    };
    let pairs = into.chunks_exact_mut(size_of::<T>()).zip(from.chunks_exact(size_of::<T>()));
    match first {
        None => {
            for (into, from) in pairs {
                put(into, bytemuck::pod_read_unaligned(into), from);
            }
        }
        Some(first) => {
            for ((into, from), first) in pairs.zip(first.chunks_exact(size_of::<T>())) {
                put(into, bytemuck::pod_read_unaligned(first), from);
            }
        }
    }
}

trait Float:
    Pod
    + PartialOrd
    + std::ops::Add<Output = Self>
    + std::ops::Sub<Output = Self>
    + std::ops::Mul<Output = Self>
{
    const NAN: Self;
    fn is_nan(self) -> bool;
    /// Itself, or [`Self::NAN`] for any NaN.
    fn unified(self) -> Self;
    /// The order in which -0 is below +0.
    fn is_below(self, other: Self) -> bool;
}

macro_rules! floats {
    ($($T:ty),*) => {$(
        impl Float for $T {
            const NAN: Self = <$T>::NAN;
            #[inline(always)]
            fn is_nan(self) -> bool {
                <$T>::is_nan(self)
            }
            #[inline(always)]
            fn unified(self) -> Self {
                // On the bits, since the compiler may treat one NaN as being as good as another.
                <$T>::from_bits(if self.is_nan() { <$T>::NAN.to_bits() } else { self.to_bits() })
            }
            #[inline(always)]
            fn is_below(self, other: Self) -> bool {
                self.total_cmp(&other).is_lt()
            }
        }
    )*};
}
floats!(f16, bf16, f32, f64);

#[inline(always)]
fn sum<T: Float>(a: T, b: T) -> T {
    (a + b).unified()
}

#[inline(always)]
fn product<T: Float>(a: T, b: T) -> T {
    (a * b).unified()
}

#[inline(always)]
fn minimum<T: Float>(a: T, b: T) -> T {
    let least = if a.is_below(b) { a } else { b };
    if a.is_nan() | b.is_nan() { T::NAN } else { least }
}

#[inline(always)]
fn maximum<T: Float>(a: T, b: T) -> T {
    let most = if a.is_below(b) { b } else { a };
    if a.is_nan() | b.is_nan() { T::NAN } else { most }
}

#[inline(always)]
fn complex_product<T: Float>([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2] {
    [(a * c - b * d).unified(), (a * d + b * c).unified()]
}

/// Compares real parts, then imaginary parts. The signs of zeros only break what is left of a tie.
#[inline(always)]
fn complex_extreme<T: Float>(a: [T; 2], b: [T; 2], most: bool) -> [T; 2] {
    let is_below = match a.partial_cmp(&b).filter(|_| !a[1].is_nan() && !b[1].is_nan()) {
        None => return [T::NAN; 2],
        Some(std::cmp::Ordering::Equal) => {
            a[0].is_below(b[0]) || !b[0].is_below(a[0]) && a[1].is_below(b[1])
        }
        Some(order) => order.is_lt(),
    };
    if is_below == most { b } else { a }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reduces 67 copies at an odd address, so that both the vector loop and its tail run.
    fn apply<T: Pod>(dtype: DType, reduction: Reduction, a: T, b: T) -> T {
        let repeat = |value: &T| [&[0][..], &bytemuck::bytes_of(value).repeat(67)].concat();
        let mut into = repeat(&a);
        select(dtype, reduction).unwrap()(&mut into[1..], &repeat(&b)[1..]);
        let result = bytemuck::pod_read_unaligned(&into[1..=size_of::<T>()]);
        assert_eq!(into, repeat(&result));
        result
    }

    #[test]
    fn the_contract_and_the_loops_agree_on_what_reduces() {
        for &dtype in DType::ALL {
            for &reduction in Reduction::ALL {
                assert_eq!(
                    select(dtype, reduction).is_ok(),
                    reduction.applies_to(dtype),
                    "{dtype} {reduction}"
                );
            }
        }
    }

    #[test]
    fn a_merge_gives_the_bits_of_a_copy_and_a_fold() {
        let mut random = fastrand::Rng::with_seed(1);
        let [first, second] =
            [(); 2].map(|()| Vec::from_iter((0..16 * 4099).map(|_| random.u8(..))));
        let mut count = 0;
        for &dtype in DType::ALL {
            let Some(merge) = select_merge(dtype, Reduction::Sum) else { continue };
            let (mut merged, mut folded) = (vec![0; first.len()], first.clone());
            merge(&mut merged, &first, &second);
            select(dtype, Reduction::Sum).unwrap()(&mut folded, &second);
            assert!(merged == folded, "{dtype}");
            count += 1;
        }
        assert_eq!(count, 5);
    }

    #[test]
    fn values_follow_stablehlo() {
        assert_eq!(apply(DType::I16, Reduction::Sum, 16384i16, 16384), -32768);
        assert_eq!(apply(DType::UI8, Reduction::Sum, 200u8, 200), 144);
        assert_eq!(apply(DType::UI64, Reduction::Min, 0, u64::MAX), 0);
        assert_eq!(apply(DType::I1, Reduction::Sum, 1u8, 1), 1);
        assert_eq!(
            apply(DType::BF16, Reduction::Sum, bf16::from_f32(1.5), bf16::from_f32(2.25)).to_f32(),
            3.75
        );
        assert!(apply(DType::F32, Reduction::Max, 1.0, f32::NAN).is_nan());
        assert!(apply(DType::F64, Reduction::Min, 0.0f64, -0.0).is_sign_negative());
        assert_eq!(apply(DType::C64, Reduction::Prod, [1.0f32, 2.0], [3.0, 4.0]), [-5.0, 10.0]);
        assert_eq!(apply(DType::C64, Reduction::Max, [1.0f32, 2.0], [1.0, 3.0]), [1.0, 3.0]);
    }

    #[test]
    fn operands_commute_down_to_the_bit() {
        let awkward = [
            0.0,
            -0.0,
            1.5,
            f32::INFINITY,
            f32::NEG_INFINITY,
            f32::NAN,
            f32::from_bits(0xffc0_0123),
        ];
        let pairs: Vec<_> =
            awkward.iter().flat_map(|&a| awkward.map(|b| [a.to_bits(), b.to_bits()])).collect();
        for reduction in [Reduction::Sum, Reduction::Prod, Reduction::Min, Reduction::Max] {
            for &x in &pairs {
                assert_eq!(
                    apply(DType::F32, reduction, x[0], x[1]),
                    apply(DType::F32, reduction, x[1], x[0])
                );
                for &y in &pairs {
                    assert_eq!(
                        apply(DType::C64, reduction, x, y),
                        apply(DType::C64, reduction, y, x)
                    );
                }
            }
        }
    }
}
