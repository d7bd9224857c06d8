//! Runs a long collective on one node in the way that its trials have found quickest.

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::time::Instant;

use super::communicator::{Communicator, Routed};
use super::planner::Rivals;
use super::trials::Trials;
use crate::error::{Error, Result};
use crate::hash::mix;
use crate::memory::Filling;
use crate::transport::{OnNode, Request, Route};

pub struct CollectiveTrials {
    algorithms: Trials,
    /// Each of these follows a trial of the algorithms, and so runs with its winner.
    fillings: Trials,
}

impl Default for CollectiveTrials {
    fn default() -> Self {
        Self { algorithms: Trials::default(), fillings: Trials::later() }
    }
}

impl Communicator {
    /// The request must have its usual route. It is left with the one that was taken.
    #[inline(never)]
    pub(super) fn run_in_quickest_way(
        &mut self,
        request: &mut Request<'_>,
        work: &mut impl Routed,
    ) -> Result<()> {
        let Some(Route::Shared(usual)) = request.route else {
            return work.run_by_route(self, request);
        };
        let (signature, bytes) = (request.signature(), work.block_bytes());
        let kind = mix(signature, bytes as u64);
        work.set_filling(self.quickest_filling(kind, request, bytes));
        let rivals = self.planner.rivals(request, bytes, work.lies_alike_in_one_piece())?;
        if let Some(rivals) = rivals
            && let Some(rival) = self.quickest_rival(kind, request, rivals)?
        {
            (request.route, request.usual_signature) =
                (Some(Route::Shared(rival)), Some(signature));
        }
        let outcome = work.run_by_route(self, request);
        request.usual_signature = None;
        if let Err(Error::RivalRefused) = outcome {
            request.route = Some(Route::Shared(usual));
            return work.run_by_route(self, request);
        }
        outcome
    }

    /// Ranks that make the same calls hold their trials at the same ones, and so know the same winner.
    fn quickest_rival(
        &mut self,
        kind: u64,
        request: &Request<'_>,
        Rivals { algorithms, are_allowed }: Rivals,
    ) -> Result<Option<OnNode>> {
        let segment = self.segment.as_mut().expect("the ranks are on one node");
        let agree = |is_for| {
            let mut exchange = segment.begin(request, self.thread);
            exchange.first_against(is_for && are_allowed).map(|dissenter| dissenter.is_none())
        };
        let rival = self.trials.algorithms.rival_for(kind, algorithms, Instant::now, agree)?;
        Ok(rival.filter(|_| are_allowed))
    }

    /// No peer sees how a rank fills its result, so each decides alone.
    fn quickest_filling(&mut self, kind: u64, request: &Request<'_>, bytes: usize) -> Filling {
        use Filling::{Opposite, Usual};

        let (rank, size) = self.place();
        let [_, received] = request.call.op.blocks(size);
        if !Filling::IN_DOUBT.contains(&bytes.saturating_mul(received)) {
            return Usual;
        }
        // The ranks share a cache, so it may be best if only the root bypasses it, or only the ranks that get zeros.
        let rivals: &[_] = if (0..size).all(|rank| request.receives(rank)) {
            &[Opposite]
        } else if request.receives(rank) {
            &[Opposite, Usual, Opposite]
        } else {
            &[Usual, Opposite, Opposite]
        };
        let alone = Ok::<_, Infallible>;
        let Ok(rival) = self.trials.fillings.rival_for(kind, rivals, Instant::now, alone);
        rival.unwrap_or(Usual)
    }
}
