//! Collective algorithms as data, in MSCCL++'s JSON. This crate knows no MPI.
//!
//! A [`Builder`] or a file gives a [`Plan`]. [`Plan::check`] proves it by running it on symbols, and
//! what that shows about the flow of data becomes each rank's [`Schedule`].
//!
//! ```
//! use hlolink_plans::{Builder, Collective, Spec};
//!
//! // Rank 0 adds up, and sends the sum back.
//! let mut plan = Builder::new(&Spec::new("star", Collective::Allreduce, 3), 1);
//! let parts: Vec<_> = (0..3).map(|rank| plan.send(plan.input(rank, 0), 0)).collect();
//! let sum = plan.reduce(&parts);
//! for rank in 0..3 {
//!     let arrived = plan.send(sum, rank);
//!     plan.copy(arrived, plan.output(rank, 0));
//! }
//! assert_eq!(plan.finish()?.check()?.rounds(), 2);
//! # Ok::<(), hlolink_plans::Error>(())
//! ```

#![forbid(unsafe_code)]

mod algorithms;
mod builder;
mod check;
mod flow;
mod format;
mod order;
mod program;
mod registry;
mod resolve;
mod schedule;
mod show;

pub use algorithms::Algorithm;
pub use builder::{Builder, Chunk, Spec};
pub use check::Checked;
pub use format::{Collective, Plan, Protocol};
pub use registry::{Choice, Registry, Request, Selector};
pub use schedule::{Message, Place, Round, Schedule, Step};

/// Why a plan is refused.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("it cannot be read: {0}")]
    Unreadable(String),
    /// It is not a plan, or it names what it does not have.
    #[error("{0}")]
    Invalid(String),
    #[error("it is too large: it has more than {1} {0}")]
    TooLarge(&'static str, usize),
    #[error("deadlock: {0}")]
    Deadlock(String),
    #[error("race: {0}")]
    Race(String),
    #[error("wrong result: {0}")]
    WrongResult(String),
}

fn within(what: &'static str, count: usize, most: usize) -> Result<(), Error> {
    if count <= most { Ok(()) } else { Err(Error::TooLarge(what, most)) }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/plans.md")]
struct Manual;
