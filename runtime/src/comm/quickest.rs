//! Runs a long collective on one node in the way that its trials have found quickest.

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::time::Instant;

use super::communicator::{Communicator, Routed};
use super::planner::Rivals;
use crate::error::{Error, Result};
use crate::hash::mix;
use crate::memory::Filling::{self, Opposite, Usual};
use crate::transport::shared::Purpose;
use crate::transport::{OnNode, Request, Route};

/// The ranks may share a cache, and then it can be best if only some of them bypass it.
const RIVAL_FILLINGS: [Fillings; 3] = [
    Fillings { of_data: Opposite, of_zeros: Usual },
    Fillings { of_data: Usual, of_zeros: Opposite },
    Fillings { of_data: Opposite, of_zeros: Opposite },
];

/// For the ranks that get data, and for those that only get zeros.
#[derive(Clone, Copy)]
struct Fillings {
    of_data: Filling,
    of_zeros: Filling,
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
        let bytes = work.block_bytes();
        let kind = mix(request.signature(), bytes as u64);
        work.set_filling(self.quickest_filling(kind, request, bytes));
        let rival = match self.planner.rivals(request, bytes, work.lies_alike_in_one_piece())? {
            Some(rivals) => self.quickest_rival(kind, request, rivals)?,
            None => None,
        };
        let segment = self.segment.as_mut().expect("the ranks are on one node");
        let (purpose, algorithm) = match rival {
            Some(rival) => (Purpose::Rival(rival), rival),
            None => (Purpose::Call, usual),
        };
        match work.run_on_node(segment.begin_for(purpose, request, self.thread), algorithm) {
            Err(Error::RivalRefused) => {
                work.run_on_node(segment.begin(request, self.thread), usual)
            }
            outcome => {
                request.route = Some(Route::Shared(algorithm));
                outcome
            }
        }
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
            let mut exchange = segment.begin_for(Purpose::Vote, request, self.thread);
            exchange.first_against(is_for && are_allowed).map(|dissenter| dissenter.is_none())
        };
        let rival = self.trials.algorithms.rival_for(kind, algorithms, Instant::now, agree)?;
        Ok(rival.filter(|_| are_allowed))
    }

    /// No peer sees how a rank fills its result, so each decides alone.
    fn quickest_filling(&mut self, kind: u64, request: &Request<'_>, bytes: usize) -> Filling {
        let (rank, size) = self.place();
        let [_, received] = request.call.op.blocks(size);
        if !Filling::IN_DOUBT.contains(&bytes.saturating_mul(received)) {
            return Usual;
        }
        let has_zeros = (0..size).any(|rank| !request.receives(rank));
        let rivals = if has_zeros { &RIVAL_FILLINGS } else { &RIVAL_FILLINGS[..1] };
        let alone = Ok::<_, Infallible>;
        let Ok(rival) = self.trials.fillings.rival_for(kind, rivals, Instant::now, alone);
        match rival {
            None => Usual,
            Some(Fillings { of_data, .. }) if request.receives(rank) => of_data,
            Some(Fillings { of_zeros, .. }) => of_zeros,
        }
    }
}
