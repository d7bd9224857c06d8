//! What two ranks on GPUs tell each other of the messages that they are about to exchange.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};
use hlolink_contract::Mpi;

use super::envelope::{Envelope, Kind};
use super::matcher::Early;

/// All that one call sends to a peer, and all that it receives from it.
#[derive(Clone)]
pub struct Proposal {
    pub head: Head,
    pub sends: Vec<Envelope>,
    /// Each is the envelope that the receive expects, but its tag may be [`Mpi::ANY_TAG`].
    pub receives: Vec<Envelope>,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    /// A rank's proposals count up from 1.
    pub number: u64,
    /// How many of NCCL's collectives it has queued in which the peer takes part. If the two differ, a
    /// message would wait for a stream that is held up by a collective, which waits for the message's stream.
    pub collectives: u64,
    /// 1 or 0.
    pub offers_nccl: u64,
}

/// It follows each proposal.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Verdict {
    /// The number of its sender's proposal.
    pub closes: u64,
    /// That of the peer's proposal that goes with it, or 0 for none.
    pub accepts: u64,
}

/// What a rank has heard from one peer. It does not grow, since a rank on a CPU never looks at it.
#[derive(Default)]
pub struct Heard {
    latest: Option<Proposal>,
    closed: u64,
    /// The last verdict that accepted anything. The peer may have gone on to later proposals by now.
    acceptance: Verdict,
}

impl Proposal {
    /// If the two proposals fit: for each of the peer's sends, which of this one's receives takes it.
    pub fn pairing_with(&self, theirs: &Self) -> Option<Vec<usize>> {
        if self.head.collectives != theirs.head.collectives {
            return None;
        }
        pair_up(&self.sends, &theirs.receives)?;
        pair_up(&theirs.sends, &self.receives)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let sends = (self.sends.len() as u64).to_ne_bytes();
        let envelopes = [&self.sends, &self.receives].map(|list| bytemuck::cast_slice(list));
        [bytemuck::bytes_of(&self.head), &sends, envelopes[0], envelopes[1]].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        let (head, rest) = bytes.split_at(size_of::<Head>());
        let (count, rest) = rest.split_at(size_of::<u64>());
        let envelopes = rest.chunks_exact(size_of::<Envelope>());
        let mut sends: Vec<_> = envelopes.map(bytemuck::pod_read_unaligned).collect();
        let receives = sends.split_off(bytemuck::pod_read_unaligned::<u64>(count) as usize);
        Self { head: bytemuck::pod_read_unaligned(head), sends, receives }
    }
}

impl Heard {
    /// Takes in a proposal or a verdict.
    pub fn hear(&mut self, note: &Early) {
        if note.envelope.is(Kind::Proposal) {
            self.latest = Some(Proposal::from_bytes(&note.data));
            return;
        }
        let verdict: Verdict = bytemuck::pod_read_unaligned(&note.data);
        self.closed = verdict.closes;
        if verdict.accepts != 0 {
            self.acceptance = verdict;
        }
    }

    /// The peer's proposal, if it may yet accept this rank's of that number, or has done so.
    pub fn open_to(&self, own: u64) -> Option<&Proposal> {
        let theirs = self.latest.as_ref()?;
        let answer = self.answer(Verdict { closes: own, accepts: theirs.head.number });
        (answer != Some(false)).then_some(theirs)
    }

    /// Whether the peer's verdict is the mirror image of this rank's, once that has come.
    pub fn answer(&self, own: Verdict) -> Option<bool> {
        let mirrored = Verdict { closes: own.accepts, accepts: own.closes };
        (self.closed >= own.accepts).then_some(self.acceptance == mirrored)
    }
}

/// Gives each send to the first receive that takes its tag, as the mailbox would. All must then suit.
fn pair_up(sends: &[Envelope], receives: &[Envelope]) -> Option<Vec<usize>> {
    if sends.len() != receives.len() {
        return None;
    }
    let mut open: VecDeque<_> = (0..receives.len()).collect();
    let take = |sent: &Envelope| {
        let takes = |&index: &usize| [Mpi::ANY_TAG, sent.tag].contains(&receives[index].tag);
        let index = open.remove(open.iter().position(takes)?)?;
        sent.is_like(&receives[index]).then_some(index)
    };
    sends.iter().map(take).collect()
}

#[cfg(test)]
mod tests {
    use hlolink_contract::DType;

    use super::super::envelope::{Label, Mark};
    use super::*;
    use crate::buffer::Shape;
    use crate::pairing::Thread;

    /// Each message is a tag and a length.
    fn proposal(number: u64, sends: &[(i64, i64)], receives: &[(i64, i64)]) -> Proposal {
        let envelope = |&(tag, length): &(i64, i64)| {
            let shape = Shape { dtype: DType::F32, dims: &[length] };
            Envelope::new(0, tag, shape, Mark::new(""), Thread::default())
        };
        let [sends, receives] = [sends, receives].map(|list| list.iter().map(envelope).collect());
        Proposal { head: Head { number, ..Head::default() }, sends, receives }
    }

    fn hear(heard: &mut Heard, kind: Kind, data: &[u8]) {
        let envelope = Envelope::note(kind, 0);
        heard.hear(&Early::new(0, &envelope, &Label::new(""), data.into()));
    }

    #[test]
    fn messages_pair_up_by_tag_and_then_by_order() {
        let own = proposal(1, &[(5, 1)], &[(2, 8), (Mpi::ANY_TAG, 4), (2, 9)]);
        let pairing = |sends: &[_], receives: &[_]| own.pairing_with(&proposal(1, sends, receives));
        assert_eq!(pairing(&[(1, 4), (2, 8), (2, 9)], &[(5, 1)]), Some(vec![1, 0, 2]));
        // The wildcard would take the second of these, whose length it refuses.
        assert_eq!(pairing(&[(2, 8), (2, 9), (1, 4)], &[(5, 1)]), None);
        assert_eq!(pairing(&[(1, 4), (2, 8), (2, 9)], &[(6, 1)]), None);
        assert_eq!(pairing(&[(1, 4), (2, 8)], &[(5, 1)]), None);
    }

    #[test]
    fn an_acceptance_holds_after_the_peer_has_gone_on() {
        let (mut heard, own) = (Heard::default(), Verdict { closes: 7, accepts: 3 });
        hear(&mut heard, Kind::Proposal, &proposal(3, &[(0, 1)], &[]).to_bytes());
        assert_eq!(heard.open_to(7).map(|theirs| theirs.sends.len()), Some(1));
        assert_eq!(heard.answer(own), None);
        hear(&mut heard, Kind::Verdict, bytemuck::bytes_of(&Verdict { closes: 3, accepts: 7 }));
        assert!(heard.open_to(7).is_some() && heard.open_to(8).is_none());
        hear(&mut heard, Kind::Proposal, &proposal(4, &[], &[]).to_bytes());
        hear(&mut heard, Kind::Verdict, bytemuck::bytes_of(&Verdict { closes: 4, accepts: 0 }));
        assert_eq!(heard.answer(own), Some(true));
    }

    #[test]
    fn verdicts_that_cross_agree_on_nothing() {
        // The peer withdrew its third proposal, and accepted with its fourth, before this rank's verdict came.
        let mut heard = Heard::default();
        hear(&mut heard, Kind::Verdict, bytemuck::bytes_of(&Verdict { closes: 3, accepts: 0 }));
        hear(&mut heard, Kind::Verdict, bytemuck::bytes_of(&Verdict { closes: 4, accepts: 7 }));
        assert_eq!(heard.answer(Verdict { closes: 7, accepts: 3 }), Some(false));
    }
}
