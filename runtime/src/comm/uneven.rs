//! A collective whose blocks differ in length.

#![forbid(unsafe_code)]

use super::communicator::Communicator;
use super::layouts::Known;
use crate::buffer::Frame;
use crate::error::{Error, Result};
use crate::memory::ask_for_huge_pages;
use crate::transport::{Blocks, Request, Work};

impl Communicator {
    /// Takes an operand to the result of the same index.
    #[inline(never)]
    pub fn run_uneven<'a>(
        &mut self,
        request: &mut Request<'a>,
        frame: &mut Frame<'a>,
        index: usize,
    ) -> Result<()> {
        let call = request.call;
        let ((operand, from), (result, into)) = frame.apart(index, index)?;
        let known = match self.scratch.layouts.place_of(call, index).take() {
            Some(known) if known.is_for(call, [operand, result]) => known,
            _ => Known::new(call, [operand, result], self.place())?,
        };
        ask_for_huge_pages(into);
        let mut work = known.layout.work(from, into);
        request.shape = Some(operand);
        if call.has_own_counts() {
            work.longest = self.compare_own_counts(request, work.longest)?;
        }
        self.run(request, work)?;
        *self.scratch.layouts.place_of(call, index) = Some(known);
        Ok(())
    }

    /// Checks that each rank sends this one what it expects. Gives the longest block of any rank.
    fn compare_own_counts(&mut self, request: &Request<'_>, longest: usize) -> Result<usize> {
        let (call, (rank, size)) = (request.call, self.place());
        let told: Vec<_> = call.split_counts.iter().map(|&count| [count, longest as i64]).collect();
        let mut heard = vec![[0; 2]; size];
        let from = Blocks::cut(bytemuck::cast_slice(&told), &[], 0, size);
        let into = Blocks::cut(bytemuck::cast_slice_mut(&mut heard), &[], 0, size);
        self.run(&mut request.clone(), Work { from, into })?;
        for (peer, (&[sent, _], &expected)) in heard.iter().zip(call.concat_counts).enumerate() {
            if sent != expected {
                return Err(Error::Mismatch(format!(
                    "the ranks disagree: rank {rank} has the concat_counts {:?}, so it expects \
                     {expected} from rank {peer}, but that rank's split_counts give it {sent}",
                    call.concat_counts
                )));
            }
        }
        Ok(heard.iter().map(|&[_, longest]: &[i64; 2]| longest as usize).max().unwrap_or(0))
    }
}
