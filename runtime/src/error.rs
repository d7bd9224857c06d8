//! What can go wrong at run time.

#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use hlolink_contract::DecodeError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The call is not one that hlolink's passes would write.
    #[error("{0}")]
    Malformed(String),
    /// MPI, CUDA or a kernel cannot be found, or cannot be used as it is.
    #[error("{0}")]
    Unavailable(String),
    /// The ranks do not agree, or the call does not fit their number.
    #[error("{0}")]
    Mismatch(String),
    /// Nothing has moved yet, so the ranks make the call again, in the usual way.
    #[error("only some ranks named this call's plan, and the others took one that a trial chose")]
    RivalRefused,
    /// A peer that the call waits for has finished or failed.
    #[error("{peer} will never make this call: {reason}")]
    Abandoned { peer: String, reason: String },
    /// A function of MPI, CUDA or NCCL failed.
    #[error("{call} failed: {message}")]
    Library { call: &'static str, message: String },
    #[error("kernel '{symbol}' {}", kernel_failure(*.status, .message.as_deref()))]
    Kernel { symbol: String, status: i32, message: Option<String> },
    #[error(
        "this rank cannot communicate, because an earlier error may have put it out of step: {0}"
    )]
    OutOfStep(String),
    #[error("this rank has already finished with MPI")]
    Finalized,
    #[error("this process was forked from a rank, so it cannot communicate; do that in the rank")]
    Forked,
    /// MPI or a peer still holds one of the call's buffers, or a peer has half a message, so the call cannot return.
    #[error("{0}")]
    Fatal(Box<Error>),
    #[error("hlolink met a bug of its own; please report it")]
    Panic,
}

impl Error {
    pub fn fatal(self) -> Self {
        if matches!(self, Self::Fatal(_)) { self } else { Self::Fatal(self.into()) }
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

fn kernel_failure(status: i32, message: Option<&str>) -> String {
    match (status, message) {
        (_, None) => format!("returned status {status}"),
        // That is what `fail` gives a kernel to return.
        (1, Some(message)) => format!("failed: {message}"),
        (_, Some(message)) => format!("returned status {status}: {message}"),
    }
}

/// Keeps a panic out of the C caller.
#[inline(always)]
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    // Boxed, the outcome fits in registers. Moving a whole error's bytes would stall every call.
    match catch_unwind(AssertUnwindSafe(|| body().map_err(Box::new))) {
        Ok(outcome) => outcome.map_err(|error| *error),
        Err(_) => Err(Error::Panic),
    }
}

/// What the dynamic loader said.
pub fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).unwrap_or(error).to_string()
}

/// Prints a line in one write, so that ranks do not cut into each other's. A closed stream is no error.
pub fn report(line: &str) {
    _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
}
