//! NCCL, which moves data between GPUs on their streams.

mod api;
mod collectives;
mod comm;
mod extremes;
mod messages;
mod tensor;
pub mod watch;

pub use api::version;
pub use collectives::serves;
pub use comm::{Id, Nccl, new_id};
pub use messages::{Message, exchange};
pub use tensor::Tensor;
