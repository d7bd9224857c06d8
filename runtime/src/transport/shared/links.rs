//! The shared memory for messages: a lane from each rank of a node to each other, by the rules in
//! [`super::lanes`]. A lane takes memory only once its sender opens it.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU64;

use super::lanes::{self, End, Lane as _, Place};
use super::loans::{Invitation, Loan, Terms};
use super::mapping::Mapping;
use super::protocol::Word;
use super::region::Line;
use super::remote::Remote;
use crate::error::Result;
use crate::memory::{LINE, give_up_lines, prefetch_to_write};
use crate::mpi::Comm;

/// The length of a block.
pub const MOST_IN_PARCEL: usize = 32 << 10;
/// What a lane can hold of long messages until the peer comes for them.
pub const MOST_BUFFERED: usize = SHARE * MOST_IN_PARCEL;
const MOST_IN_SLOT: usize = (3 << 10) + 248;
/// A parcel this short is best beside its notice, which the receiver has to fetch anyway.
const SHORT: usize = 248;
const SLOTS: usize = 32;
const SHARE: usize = 4;
/// This bounds a rank's memory. Its messages to further peers go through MPI.
const MOST_OPEN: usize = 32;

/// All zeros is its first state.
#[repr(C, align(4096))]
struct Lane {
    blocks: [UnsafeCell<[u8; MOST_IN_PARCEL]>; SHARE],
    slots: [Slot; SLOTS],
    taken: Line<AtomicU64>,
    returned: Line<AtomicU64>,
    settled: Line<AtomicU64>,
    invitation: Line<Invitation>,
}

#[repr(C, align(128))]
struct Slot {
    notice: AtomicU64,
    bytes: UnsafeCell<[u8; MOST_IN_SLOT]>,
}

/// One rank's links to the others of its node.
pub struct Links {
    mapping: Mapping,
    /// The node's ranks in order, and the caller's place among them.
    members: Vec<usize>,
    place: usize,
    /// By the peer's place.
    states: Vec<State>,
    opened: usize,
    can_copy_once: bool,
}

struct State {
    end: End,
    is_open: bool,
    is_sending: bool,
    is_listening: bool,
}

/// The lanes to and from one peer.
///
/// A rank's parcels to a peer are one stream, which goes now through the lane and now through MPI. The
/// link knows which, and touches a lane only while it is in use.
pub struct Link<'a> {
    state: &'a mut State,
    /// The caller's and the peer's.
    lanes: [&'a Lane; 2],
    /// The same, by the order of the ranks, in which their blocks are numbered.
    by_rank: [&'a Lane; 2],
    /// Whether the two may read each other's own memory.
    pub can_copy_once: bool,
}

/// What follows the envelope of a long message.
pub enum Part<'a> {
    /// Its next bytes.
    Bytes(&'a [u8]),
    /// All of it, where the sender has it.
    Loan(Loan<'a>),
}

impl Links {
    /// Gives links to all the `members` of a node or to none. All must call this, in `node`.
    pub(super) fn open(
        node: &Comm,
        members: Vec<usize>,
        can_copy_once: bool,
    ) -> Result<Option<Self>> {
        let (place, size) = node.place()?;
        let state = |peer| State {
            end: End::new::<Lane>(usize::from(place > peer)),
            is_open: false,
            is_sending: false,
            is_listening: false,
        };
        let states = (0..size).map(state).collect();
        let mapping = Mapping::open(node, size * size * size_of::<Lane>(), 0..0)?;
        Ok(mapping.map(|mapping| Self {
            mapping,
            members,
            place,
            states,
            opened: 0,
            can_copy_once,
        }))
    }

    /// The node's ranks, with the caller's own.
    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// `None` for a rank of another node.
    #[inline]
    pub fn with(&mut self, rank: usize) -> Option<Link<'_>> {
        let peer = self.members.binary_search(&rank).ok()?;
        let lane = |sender: usize, receiver: usize| {
            let index = sender * self.members.len() + receiver;
            // SAFETY: the mapping has a `Lane` for each two places, began as all zeros, and begins a page.
            unsafe { &*self.mapping.bytes().cast::<Lane>().add(index) }
        };
        let (own, theirs) = (lane(self.place, peer), lane(peer, self.place));
        let by_rank = if self.place < peer { [own, theirs] } else { [theirs, own] };
        let (state, can_copy_once) = (&mut self.states[peer], self.can_copy_once);
        Some(Link { state, lanes: [own, theirs], by_rank, can_copy_once })
    }

    /// Starts to send through the lane to a rank, if there is memory for it and the rank has taken all that
    /// it held before. The caller must then tell that rank so.
    pub fn try_to_enter_lane(&mut self, rank: usize) -> bool {
        let Ok(peer) = self.members.binary_search(&rank) else { return false };
        if !self.states[peer].is_open && self.opened < MOST_OPEN {
            let start = (self.place * self.members.len() + peer) * size_of::<Lane>();
            // SAFETY: the peer touches this lane only once it is told to, or is sent one of its blocks.
            let reserved = unsafe {
                self.mapping.reserve(start..start + size_of::<Lane>(), self.members.len())
            };
            self.states[peer].is_open = reserved.is_ok();
            // There is no use in trying again for every message.
            self.opened = if reserved.is_ok() { self.opened + 1 } else { MOST_OPEN };
        }
        let Some(mut link) = self.with(rank) else { return false };
        link.state.is_sending = link.state.is_open && link.is_drained();
        link.state.is_sending
    }
}

impl Link<'_> {
    /// Whether this rank's parcels go through its lane.
    #[inline]
    pub fn is_sending(&self) -> bool {
        self.state.is_sending
    }

    /// Whether the peer's parcels come through its lane.
    #[inline]
    pub fn is_listening(&self) -> bool {
        self.state.is_listening
    }

    /// For a peer that has said that it has entered its lane.
    pub fn listen(&mut self) {
        self.state.is_listening = true;
    }

    /// The longest parcel that can be sent now. One slot is always kept for [`Self::leave_lane`].
    #[inline]
    pub fn room(&mut self) -> usize {
        let (end, own) = (&mut self.state.end, self.lanes[0]);
        if !self.state.is_sending || !end.has_slots(own, 2) {
            0
        } else if end.has_block(own) {
            MOST_IN_PARCEL
        } else {
            MOST_IN_SLOT
        }
    }

    /// Has `fill` write a parcel, which must not be empty or longer than [`Self::room`].
    #[inline]
    pub fn send(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) {
        let room = self.room();
        assert!((1..=room).contains(&length));
        let (own, by_rank) = (self.lanes[0], self.by_rank);
        let in_block = length > SHORT && room == MOST_IN_PARCEL;
        // SAFETY: the rules give this place to this rank alone until it publishes the parcel.
        let fill = |place| fill(unsafe { &mut *bytes(own, by_rank, place) });
        self.state.end.send(own, length, in_block, fill);
        // The peer still has the next slot's lines from the last time round. Taking them now hides that wait.
        let next = std::ptr::from_ref(&own.slots[self.state.end.next_slot::<Lane>()]).cast::<u8>();
        prefetch_to_write(next);
        prefetch_to_write(next.wrapping_add(LINE));
    }

    /// Lets the peer read these bytes, which must stay until the lane [is drained](Self::is_drained) or the loan
    /// is withdrawn. There must be room. A sender that `offers_help` must [look for an invitation](Self::help_if_invited).
    pub fn lend(&mut self, data: &[u8], offers_help: bool) {
        assert!(self.can_copy_once && self.room() > 0);
        let (own, by_rank) = (self.lanes[0], self.by_rank);
        let terms = Terms { message: Remote::of(data), offers_help: offers_help.into() };
        self.state.end.lend(own, size_of::<Terms>(), |place| {
            // SAFETY: as in `send`.
            unsafe { &mut *bytes(own, by_rank, place) }.copy_from_slice(bytemuck::bytes_of(&terms));
        });
    }

    /// Writes half of the bytes that were just lent, and says so. Gives false if the peer has not asked for that.
    pub fn help_if_invited(&mut self, data: &[u8]) -> bool {
        let own = self.lanes[0];
        if !self.state.end.is_invited(own) {
            return false;
        }
        // SAFETY: the peer wrote this before it invited, and writes it again only for a later loan.
        let answer = unsafe { *own.invitation.0.destination.get() }.fill_from(data);
        // There is room, since the peer has taken all the parcels before the loan.
        self.send(1, |parcel| parcel[0] = answer);
        true
    }

    /// Ends the loan that was just made. Gives false if the peer has begun to read.
    pub fn withdraw_loan(&mut self) -> bool {
        self.state.end.withdraw(self.lanes[0])
    }

    /// Tells the peer, by an empty parcel, that the next will come through MPI. This never waits.
    pub fn leave_lane(&mut self) {
        if std::mem::take(&mut self.state.is_sending) {
            self.state.end.send(self.lanes[0], 0, false, drop);
        }
    }

    /// Whether the peer has finished with every parcel in this rank's lane, which must be open.
    #[inline]
    pub fn is_drained(&mut self) -> bool {
        assert!(self.state.is_open);
        self.state.end.has_slots(self.lanes[0], SLOTS as u64)
    }

    /// Shows `read` the next parcel in the peer's lane, if there is one.
    #[inline]
    pub fn receive<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.receive_part(|part| match part {
            Part::Bytes(parcel) => read(parcel),
            Part::Loan(_) => unreachable!("a loan follows the envelope of its message"),
        })
    }

    /// The same in the middle of a long message.
    #[inline]
    pub fn receive_part<T>(&mut self, read: impl FnOnce(Part<'_>) -> T) -> Option<T> {
        if !self.state.is_listening {
            return None;
        }
        let (theirs, by_rank) = (self.lanes[1], self.by_rank);
        let number = self.state.end.next_received();
        let invite = |destination| {
            // SAFETY: the sender has answered the last invitation, and reads this one only once it is made.
            unsafe { *theirs.invitation.0.destination.get() = destination };
            theirs.invite(number);
        };
        let value = self.state.end.receive(self.lanes, |place, goes_back| {
            // SAFETY: the peer has published this place, and leaves it alone until this returns.
            let parcel = unsafe { &mut *bytes(theirs, by_rank, place) };
            let part = if place.is_loan {
                Part::Loan(Loan { terms: bytemuck::pod_read_unaligned(parcel), invite: &invite })
            } else {
                Part::Bytes(parcel)
            };
            let value = if parcel.is_empty() { None } else { Some(read(part)) };
            if goes_back {
                give_up_lines(parcel);
            }
            value
        })?;
        self.state.is_listening = value.is_some();
        value
    }
}

#[inline]
fn bytes(senders: &Lane, by_rank: [&Lane; 2], place: Place) -> *mut [u8] {
    let room: *mut [u8] = match place.block.map(usize::from) {
        Some(block) => by_rank[block / SHARE].blocks[block % SHARE].get(),
        None => senders.slots[place.slot].bytes.get(),
    };
    assert!(place.length <= room.len());
    std::ptr::slice_from_raw_parts_mut(room.cast(), place.length)
}

impl lanes::Lane for Lane {
    const SLOTS: u64 = SLOTS as u64;
    const SHARE: usize = SHARE;

    #[inline(always)]
    fn notice(&self, slot: usize) -> &impl Word {
        &self.slots[slot].notice
    }

    #[inline(always)]
    fn taken(&self) -> &impl Word {
        &self.taken.0
    }

    #[inline(always)]
    fn returned(&self) -> &impl Word {
        &self.returned.0
    }

    #[inline(always)]
    fn settled(&self) -> &impl Word {
        &self.settled.0
    }

    #[inline(always)]
    fn invited(&self) -> &impl Word {
        &self.invitation.0.loan
    }
}
