//! The CPU features that compiled kernels may use. They use no others, so a runtime can check them all.

/// The one feature of code for AArch64, which every such CPU has.
pub const ARM: &str = "neon";

/// Each name is LLVM's, and that of a C compiler's `-m` flag. The second is Rust's.
macro_rules! features {
    ($($name:literal $detected:tt,)*) => {
        /// The features beyond the first x86-64.
        pub const FEATURES: &[&str] = &[$($name),*];

        /// Whether the running CPU has a feature.
        pub fn has(feature: &str) -> bool {
            match feature {
                $(#[cfg(target_arch = "x86_64")]
                $name => std::arch::is_x86_feature_detected!($detected),)*
                ARM => cfg!(target_arch = "aarch64"),
                _ => false,
            }
        }
    };
}

features! {
    "sse3" "sse3",
    "ssse3" "ssse3",
    "sse4.1" "sse4.1",
    "sse4.2" "sse4.2",
    "popcnt" "popcnt",
    "cx16" "cmpxchg16b",
    "avx" "avx",
    "avx2" "avx2",
    "bmi" "bmi1",
    "bmi2" "bmi2",
    "f16c" "f16c",
    "fma" "fma",
    "lzcnt" "lzcnt",
    "movbe" "movbe",
    "aes" "aes",
    "pclmul" "pclmulqdq",
    "gfni" "gfni",
    "avx512f" "avx512f",
    "avx512bw" "avx512bw",
    "avx512cd" "avx512cd",
    "avx512dq" "avx512dq",
    "avx512vl" "avx512vl",
    "avx512bf16" "avx512bf16",
    "avx512bitalg" "avx512bitalg",
    "avx512ifma" "avx512ifma",
    "avx512vbmi" "avx512vbmi",
    "avx512vbmi2" "avx512vbmi2",
    "avx512vnni" "avx512vnni",
    "avx512vpopcntdq" "avx512vpopcntdq",
}

/// Those of a comma-separated list that the running CPU lacks.
pub fn missing(features: &str) -> Vec<&str> {
    features.split(',').filter(|feature| !feature.is_empty() && !has(feature)).collect()
}
