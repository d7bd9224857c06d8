//! The lanes' rules in every interleaving, and over long random runs.

use std::sync::atomic::AtomicU64;

use loom::cell::UnsafeCell;
use loom::sync::Arc;

use super::*;
use crate::transport::shared::protocol::tests::Modelled;

const SLOTS: usize = 2;

#[derive(Default)]
struct Small<W, const SHARE: usize> {
    notices: [W; SLOTS],
    taken: W,
    returned: W,
    settled: W,
    invited: W,
}

impl<W: Word, const SHARE: usize> Lane for Small<W, SHARE> {
    const SLOTS: u64 = SLOTS as u64;
    const SHARE: usize = SHARE;

    fn notice(&self, slot: usize) -> &impl Word {
        &self.notices[slot]
    }

    fn taken(&self) -> &impl Word {
        &self.taken
    }

    fn returned(&self) -> &impl Word {
        &self.returned
    }

    fn settled(&self) -> &impl Word {
        &self.settled
    }

    fn invited(&self) -> &impl Word {
        &self.invited
    }
}

#[derive(Default)]
struct Pair<const IS_WEAK: bool> {
    lanes: [Small<Modelled<IS_WEAK>, 1>; 2],
    slots: [[UnsafeCell<usize>; SLOTS]; 2],
    blocks: [UnsafeCell<usize>; 2],
    /// Each side's own memory, which it lends.
    buffers: [UnsafeCell<usize>; 2],
}

impl<const IS_WEAK: bool> Pair<IS_WEAK> {
    fn bytes(&self, sender: usize, place: Place) -> &UnsafeCell<usize> {
        match place.block {
            Some(block) => &self.blocks[usize::from(block)],
            None if place.is_loan => &self.buffers[sender],
            None => &self.slots[sender][place.slot],
        }
    }

    /// Each letter is a step: `s` sends in a slot, `b` sends in a block, and `r` receives. `l` lends, tries to
    /// withdraw that, and if it can sends in a slot.
    fn run(&self, side: usize, steps: &str) {
        let (own, theirs) = (&self.lanes[side], &self.lanes[1 - side]);
        let mut end = End::new::<Small<Modelled<IS_WEAK>, 1>>(side);
        let (mut sent, mut received) = (0, 0);
        for step in steps.chars() {
            if step == 'r' {
                received += 1;
                // A receiver may write too.
                let read = |place| swap(self.bytes(1 - side, place), 0);
                let found = loop {
                    match end.receive([own, theirs], |place, _| (place.length, read(place))) {
                        Some(found) => break found,
                        None => loom::thread::yield_now(),
                    }
                };
                assert_eq!(found, (received, 10 * received + 1 - side));
                continue;
            }
            wait(|| end.has_slots(own, 1) && (step != 'b' || end.has_block(own)));
            sent += 1;
            let fill = |place| _ = swap(self.bytes(side, place), 10 * sent + side);
            if step != 'l' {
                end.send(own, sent, step == 'b', fill);
                continue;
            }
            end.lend(own, sent, fill);
            let is_withdrawn = end.withdraw(own);
            wait(|| end.has_slots(own, if is_withdrawn { 1 } else { SLOTS as u64 }));
            if is_withdrawn {
                end.send(own, sent, false, fill);
            }
            swap(&self.buffers[side], 0);
        }
    }
}

fn wait(mut is_ready: impl FnMut() -> bool) {
    while !is_ready() {
        loom::thread::yield_now();
    }
}

fn swap(cell: &UnsafeCell<usize>, value: usize) -> usize {
    // SAFETY: the model stops at any access that is not ordered.
    cell.with_mut(|bytes| unsafe { bytes.replace(value) })
}

fn interleave<const IS_WEAK: bool>(
    first: impl Fn(&Pair<IS_WEAK>) + Send + Sync + 'static,
    second: impl Fn(&Pair<IS_WEAK>) + Copy + Send + Sync + 'static,
) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(3), 100_000);
    builder.check(move || {
        let pair = Arc::new(Pair::default());
        let shared = pair.clone();
        let other = loom::thread::spawn(move || second(&shared));
        first(&pair);
        other.join().unwrap();
    });
}

fn model<const IS_WEAK: bool>(first: &'static str, second: &'static str) {
    interleave::<IS_WEAK>(move |pair| pair.run(0, first), move |pair| pair.run(1, second));
}

#[test]
fn parcels_come_whole_and_in_order() {
    // The ring goes round, a block is given back, blocks are traded, and both happen in one run.
    model::<false>("sss", "rrr");
    model::<false>("bb", "rr");
    model::<false>("brbr", "brbr");
    model::<false>("brb", "rbr");
}

#[test]
fn a_loan_is_either_read_or_withdrawn() {
    model::<false>("ll", "rr");
    model::<false>("ls", "rr");
}

/// Two loans, for each of which the receiver invites the sender to write into the receiver's own buffer.
fn model_invitations<const IS_WEAK: bool>() {
    type Ours<const IS_WEAK: bool> = Small<Modelled<IS_WEAK>, 1>;
    let receive = |pair: &Pair<IS_WEAK>| {
        let (mut end, [theirs, own]) = (End::new::<Ours<IS_WEAK>>(1), &pair.lanes);
        for message in 1..=2 {
            let loan = end.next_received();
            let read_loan = |_, _| {
                swap(&pair.buffers[1], message);
                theirs.invite(loan);
                assert_eq!(swap(&pair.buffers[0], 0), message);
            };
            wait(|| end.receive([own, theirs], read_loan).is_some());
            wait(|| end.receive([own, theirs], |_, _| ()).is_some());
            assert_eq!(swap(&pair.buffers[1], 0), 10 * message);
        }
    };
    let send = |pair: &Pair<IS_WEAK>| {
        let (mut end, own) = (End::new::<Ours<IS_WEAK>>(0), &pair.lanes[0]);
        for message in 1..=2 {
            end.lend(own, 1, |_| _ = swap(&pair.buffers[0], message));
            wait(|| end.is_invited(own));
            assert_eq!(swap(&pair.buffers[1], 10 * message), message);
            end.send(own, 1, false, drop);
            wait(|| end.has_slots(own, SLOTS as u64));
        }
    };
    interleave(send, receive);
}

#[test]
fn an_invited_sender_has_the_receivers_memory_to_itself() {
    model_invitations::<false>();
}

#[test]
#[should_panic]
fn the_model_notices_a_missing_acquire() {
    model::<true>("b", "r");
}

#[test]
#[should_panic]
fn the_model_of_invitations_notices_a_missing_acquire() {
    model_invitations::<true>();
}

#[test]
fn each_rank_has_its_share_of_the_blocks_whenever_the_lanes_are_empty() {
    type Plain = Small<AtomicU64, 2>;
    let mut random = fastrand::Rng::with_seed(1);
    let lanes = [Plain::default(), Plain::default()];
    let mut ends = [0, 1].map(End::new::<Plain>);
    let mut checks = 0;
    for _ in 0..20_000 {
        let side = random.usize(..2);
        let (end, own, theirs) = (&mut ends[side], &lanes[side], &lanes[1 - side]);
        if random.bool() {
            end.receive([own, theirs], |_, _| ());
        } else if end.has_slots(own, 1) && end.has_block(own) {
            end.send(own, 1, true, drop);
        }
        // Looking changes what an end knows, so this looks only now and then.
        if random.u8(..10) == 0
            && [0, 1].iter().all(|&one| ends[one].sent == ends[1 - one].received)
        {
            ends.iter_mut().zip(&lanes).for_each(|(end, own)| end.collect(own));
            let mut held: Vec<_> = ends.iter().flat_map(|end| end.held.clone()).collect();
            held.sort_unstable();
            assert_eq!((ends[0].held.len(), held), (2, vec![0, 1, 2, 3]));
            checks += 1;
        }
    }
    assert!(checks > 100);
}
