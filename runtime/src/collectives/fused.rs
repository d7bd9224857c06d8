//! An allreduce of several tensors, in as few messages as they fit in.

use hlolink_contract::{DType, Mpi};

use super::select::{OnNode, Route};
use super::{Communicator, Request, Work, shared};
use crate::error::Result;
use crate::frame::{Frame, Shape};
use crate::settings::settings;

/// Where tensors must be packed first, this many bytes go at a time, and a larger tensor goes alone.
const MOST_PACKED: usize = 1 << 20;

impl Communicator {
    /// Reduces the frame's results in place.
    pub fn allreduce_all(
        &mut self,
        call: &Mpi<'_>,
        site: &str,
        frame: &mut Frame<'_>,
    ) -> Result<Option<&'static str>> {
        let mut whole = Request::of_all(call, site, frame.results);
        let total = frame.results.iter().map(|buffer| buffer.shape().bytes()).sum();
        whole.route = self.planner.unsteered(&whole, total, true, settings()?);
        if let (Some(route @ Route::Shared(OnNode::OneShot)), Some(segment)) =
            (whole.route, &mut self.segment)
        {
            return shared::one_shot_of_all(segment.begin(&whole, self.thread), frame)
                .map(|()| Some(route.name()));
        }

        let (mut packed, mut plan) = (std::mem::take(&mut self.packed), None);
        for &dtype in DType::ALL {
            let mut of_type = frame
                .results
                .iter()
                .enumerate()
                .filter(|(_, buffer)| buffer.shape().dtype == dtype)
                .peekable();
            while let Some(&(first, _)) = of_type.peek() {
                let (batch, mut count, mut bytes) = (of_type.clone(), 0, 0);
                while let Some((_, buffer)) = of_type.next_if(|(_, buffer)| {
                    count == 0 || bytes + buffer.shape().bytes() <= MOST_PACKED
                }) {
                    (count, bytes) = (count + 1, bytes + buffer.shape().bytes());
                }
                let dims = [(bytes / dtype.size()) as i64];
                let mut request = Request {
                    fused: whole.fused,
                    ..Request::new(call, site, Some(Shape { dtype, dims: &dims }))
                };
                if count == 1 {
                    plan = self.run(&mut request, Work::InPlace(frame.result(first)?.1))?;
                    continue;
                }
                packed.clear();
                for (index, _) in batch.clone().take(count) {
                    packed.extend_from_slice(frame.result(index)?.1);
                }
                plan = self.run(&mut request, Work::InPlace(&mut packed))?;
                let mut rest = &packed[..];
                for (index, _) in batch.take(count) {
                    let (_, data) = frame.result(index)?;
                    data.copy_from_slice(rest.split_off(..data.len()).unwrap_or_default());
                }
            }
        }
        self.packed = packed;
        Ok(plan)
    }
}
