//! What the hosts must know of each platform.

#![forbid(unsafe_code)]

use hlolink_contract::Platform;

/// One row of the table.
pub struct Facts {
    /// What messages call it.
    pub title: &'static str,
    /// What to `pip install` for JAX to have it, unless every jaxlib does.
    pub jax_package: Option<&'static str>,
    /// What to `pip install` for its PJRT plugin.
    pub plugin_package: &'static str,
    /// The Python modules that may hold that plugin, with the preferred one first.
    pub plugin_modules: &'static [&'static str],
    pub plugin_file: &'static str,
    /// How that plugin learns of the runtime's targets.
    pub extension: Extension,
    /// Where a node's ranks take its devices in turn, the function of `hlolink.h` that gives this rank's.
    pub device_function: Option<&'static str>,
}

/// The extensions of PJRT that register custom calls.
#[derive(Clone, Copy)]
pub enum Extension {
    /// It takes only typed handlers.
    Ffi,
    /// It takes legacy handlers too.
    GpuCustomCall,
}

pub const fn facts(platform: Platform) -> Facts {
    match platform {
        Platform::Cpu => Facts {
            title: "the CPU",
            jax_package: None,
            plugin_package: "xla-cpu-pjrt",
            plugin_modules: &["xla_plugins.xla_cpu_pjrt"],
            plugin_file: "xla_cpu_pjrt.so",
            extension: Extension::Ffi,
            device_function: None,
        },
        Platform::Cuda => Facts {
            title: "CUDA",
            jax_package: Some("'jax[cuda12]'"),
            plugin_package: "'jax[cuda12]'",
            plugin_modules: &["jax_plugins.xla_cuda13", "jax_plugins.xla_cuda12"],
            plugin_file: "xla_cuda_plugin.so",
            extension: Extension::GpuCustomCall,
            device_function: Some("hlolink_cuda_device"),
        },
    }
}

impl Extension {
    pub const fn takes_legacy_handlers(self) -> bool {
        match self {
            Self::Ffi => false,
            Self::GpuCustomCall => true,
        }
    }
}
