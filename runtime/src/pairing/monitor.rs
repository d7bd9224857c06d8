//! Carries a communicator's ledger round its ring.
//!
//! Ranks that disagree may be stuck inside MPI, so a thread of its own does that too, where MPI allows it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::{Description, Names, Stamp};
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::mpi::{self, Comm, Pending};

/// Plans send their data with tag 0.
const PAGE_TAG: i32 = 1;
/// This bounds a ledger's memory. Sending a page costs about as much as a few short collectives.
const CALLS_PER_PAGE: usize = 4096;
const TICK: Duration = Duration::from_millis(250);
/// How long a rank whose call has failed in MPI waits to learn that the ranks disagreed.
const PATIENCE: Duration = Duration::from_secs(2);

static WATCHED: Mutex<Vec<Weak<Mutex<Link>>>> = Mutex::new(Vec::new());

/// A ledger that is kept in step with the neighbours'.
pub struct Monitored(Arc<Mutex<Link>>);

struct Link {
    ledger: Ledger,
    comm: Comm,
    previous: usize,
    next: usize,
    in_flight: VecDeque<Pending<u8>>,
    /// Whether the monitor's thread must keep off, since MPI may be about to end.
    is_released: bool,
}

impl Monitored {
    pub fn new(comm: Comm, names: &Names) -> Result<Self> {
        let (rank, size) = comm.place()?;
        let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
        let ledger = Ledger::new(names.of(rank).to_string(), names.of(previous).to_string());
        let link =
            Link { ledger, comm, previous, next, in_flight: VecDeque::new(), is_released: false };
        let link = Arc::new(Mutex::new(link));
        if mpi::started_job().is_some_and(mpi::Job::allows_concurrent_calls) {
            static START: Once = Once::new();
            // Without the thread, the ranks still compare every page and at the end.
            START.call_once(|| {
                _ = std::thread::Builder::new().name("hlolink-monitor".into()).spawn(patrol)
            });
            lock(&WATCHED).push(Arc::downgrade(&link));
        }
        Ok(Self(link))
    }

    /// Lists a call that this rank is about to make, and tells whether it is the first of its kind.
    /// `site` is a hash of its source position.
    pub fn record(
        &self,
        stamp: Stamp,
        site: u64,
        describe: impl FnOnce() -> Description,
    ) -> Result<bool> {
        let mut link = lock(&self.0);
        if link.ledger.unsent_calls() >= CALLS_PER_PAGE {
            link.exchange()?;
        }
        Ok(link.ledger.record(stamp, site, describe))
    }

    /// MPI's own errors, such as a truncated message, mostly mean that the ranks disagree. This gives
    /// the disagreement if there is one, and else the error.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        let mut link = lock(&self.0);
        let start = Instant::now();
        while matches!(error, Error::Library { .. }) && start.elapsed() < PATIENCE {
            match link.exchange() {
                Ok(()) => std::thread::sleep(TICK / 10),
                Err(cause @ Error::Mismatch(_)) => return cause,
                Err(_) => break,
            }
        }
        error
    }

    /// Notes that this rank will make no further call. From here on only [`Self::settle`] calls MPI.
    pub fn end(&self, reason: &str) {
        let mut link = lock(&self.0);
        link.ledger.end(reason);
        link.is_released = true;
    }

    /// After [`Self::end`], moves the last pages. Gives true once all calls are known to agree.
    pub fn settle(&self) -> Result<bool> {
        let mut link = lock(&self.0);
        link.exchange()?;
        Ok(link.ledger.is_complete() && link.in_flight.is_empty())
    }
}

impl Link {
    /// Sends what is new, and compares what has come. It never waits for a peer to get anywhere.
    fn exchange(&mut self) -> Result<()> {
        if let Some(page) = self.ledger.take_page() {
            let bytes = serde_json::to_vec(&page).expect("a page holds only strings and numbers");
            self.in_flight.push_back(self.comm.start_sending(self.next, PAGE_TAG, bytes)?);
        }
        while self.in_flight.front_mut().map_or(Ok(false), Pending::is_done)? {
            self.in_flight.pop_front();
        }
        while let Some((_, bytes)) = self.comm.try_receive(Some(self.previous), PAGE_TAG)? {
            let page = serde_json::from_slice(&bytes).map_err(|_| {
                Error::Mismatch("the ranks run different versions of hlolink".into())
            })?;
            self.ledger.add_page(page);
        }
        self.ledger.compare()
    }
}

fn patrol() {
    loop {
        std::thread::sleep(TICK);
        let mut watched = lock(&WATCHED);
        watched.retain(|link| link.strong_count() > 0);
        let links: Vec<_> = watched.iter().filter_map(Weak::upgrade).collect();
        drop(watched);
        for link in links {
            let mut link = lock(&link);
            if !link.is_released
                && let Err(cause) = link.exchange()
            {
                mpi::end_job(&cause);
            }
        }
    }
}
