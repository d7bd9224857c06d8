//! MLIR passes that lower `mpi` and `kernel` ops to `stablehlo.custom_call`.
//!
//! To lower a string, call [`lower`]:
//!
//! ```
//! let source = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
//!     %y = mpi.allreduce sum %x : tensor<4xf32>
//!     return %y : tensor<4xf32>
//! }";
//! let lowered = hlolink_passes::lower(source, &hlolink_passes::Options::default())?;
//! assert!(lowered.contains("stablehlo.custom_call @hlolink_cpu_allreduce"));
//! # Ok::<(), hlolink_passes::Error>(())
//! ```
//!
//! To work in your own melior context, call [`register`] on it before it loads other dialects. Then
//! give your pass manager the whole pipeline with [`add_lowering`], or single passes with
//! [`Pass::create`]. [`register_passes`] makes their names known to textual pipelines.

mod barriers;
mod build;
mod calls;
mod collectives;
mod context;
mod custom_call;
mod entry;
pub mod export;
mod kernel;
mod label;
pub mod messages;
mod mpi;
mod options;
mod progress;
mod registry;
mod rewriter;
mod site;
pub mod source;
mod stablehlo;
mod symbols;
mod text;
mod upgrade;

pub use entry::{Program, prepare};
pub use hlolink_contract::{Abi, Platform};
pub use hlolink_dialect::{AlreadyLoaded, extend_registry, register};
pub use kernel::describe_nvrtc;
pub use options::{Cpu, Gpu, Options};
pub use progress::{Watcher, watch_compiles};
pub use registry::{Pass, add_lowering, describe_passes, is_lowering_option, register_passes};
pub use text::{Error, check_parses, lower};
