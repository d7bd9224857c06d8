//! The CPU that kernels are compiled for.

use std::fmt;
use std::str::FromStr;

use hlolink_contract::cpu::{ARM, FEATURES, has};
use hlolink_dialect::ir::string_ref;
use mlir_sys::MlirStringRef;

/// `auto`, `native`, `aarch64`, or LLVM's name for an x86-64 CPU, such as `x86-64-v3` or `znver4`.
///
/// `auto`, the default, is the highest x86-64 level that this machine has. That has nearly all of its
/// speed, and also runs on the other vendor's CPUs of the same age. On an Arm machine it is `aarch64`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpu(String);

impl Cpu {
    /// Whether it is an AArch64. Any other is an x86-64.
    pub(crate) fn is_arm(&self) -> bool {
        match self.0.as_str() {
            "auto" | "native" => cfg!(target_arch = "aarch64"),
            name => name == "aarch64",
        }
    }

    /// The features that its code may use.
    pub(crate) fn features(&self) -> Vec<&'static str> {
        match self.0.as_str() {
            _ if self.is_arm() => vec![ARM],
            "native" => FEATURES.iter().copied().filter(|feature| has(feature)).collect(),
            "auto" => ["x86-64-v4", "x86-64-v3", "x86-64-v2"]
                .into_iter()
                .map(features_of)
                .find(|features| features.iter().all(|feature| has(feature)))
                .unwrap_or_default(),
            name => features_of(name),
        }
    }
}

fn features_of(cpu: &str) -> Vec<&'static str> {
    FEATURES.iter().copied().filter(|feature| cpu_has(cpu, feature)).collect()
}

/// An unknown CPU has nothing.
fn cpu_has(cpu: &str, feature: &str) -> bool {
    // SAFETY: C++ only reads the two strings.
    unsafe { hlolinkCpuHas(string_ref(cpu), string_ref(feature)) }
}

impl Default for Cpu {
    fn default() -> Self {
        Self("auto".into())
    }
}

impl FromStr for Cpu {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match ["auto", "native", "aarch64", "x86-64"].contains(&name) || cpu_has(name, "sse2") {
            true => Ok(Self(name.into())),
            false => Err(format!(
                "must be auto, native, aarch64 or an x86-64 CPU such as x86-64-v3, got '{name}'"
            )),
        }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

unsafe extern "C" {
    fn hlolinkCpuHas(cpu: MlirStringRef, feature: MlirStringRef) -> bool;
}
