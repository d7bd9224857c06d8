//! Waits for a peer without starving it.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::mpi::Comm;

/// A few microseconds: longer than a peer that is running needs, and about what a yield costs.
const SPINS: u32 = 200;
const YIELDS_PER_CHECK: u32 = 16;
/// After this long, the peer is computing, and the core is worth more to others than a quick wake-up.
const PATIENCE: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(50);

pub struct Waiter {
    pub comm: Comm,
    /// With more ranks than cores, the peer may be waiting for this very core, so spinning is waste.
    pub is_crowded: bool,
}

impl Waiter {
    /// Waits until `is_ready`. Gives false if `is_hopeless` comes first.
    #[inline]
    pub fn until(
        &self,
        is_ready: impl Fn() -> bool,
        is_hopeless: impl Fn() -> bool,
    ) -> Result<bool> {
        for _ in 0..if self.is_crowded { 1 } else { SPINS } {
            if is_ready() {
                return Ok(true);
            }
            std::hint::spin_loop();
        }
        self.yield_until(&is_ready, &is_hopeless)
    }

    fn yield_until(
        &self,
        is_ready: &dyn Fn() -> bool,
        is_hopeless: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let mut start = None;
        loop {
            for _ in 0..YIELDS_PER_CHECK {
                std::thread::yield_now();
                if is_ready() {
                    return Ok(true);
                }
            }
            if is_hopeless() {
                // The peer may have done its part just before it left.
                return Ok(is_ready());
            }
            // The peer may be stuck in a receive that needs this rank's MPI to finish a send.
            self.comm.progress()?;
            if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                std::thread::sleep(NAP);
            }
        }
    }
}
