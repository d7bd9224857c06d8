//! Runs a kernel's loop, with help from XLA's threads if the clock shows that it is worth waking them.
//!
//! The caller takes pieces of the loop like any helper, and waits only for pieces that have begun.
//! So a pool that is busy, even with this very call, costs no time and cannot hang it.

use std::convert::Infallible;
use std::ffi::{c_int, c_void};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use hlolink_contract::{DType, Reduction};
use smallvec::SmallVec;

use crate::intern::Table;
use crate::reduce::{self, Combine};

/// The threads of the XLA that made a call.
pub trait Pool {
    fn threads(&self) -> usize;
    /// Has a thread call `task(data)`, at any later time. Gives false if none will.
    ///
    /// # Safety
    /// That one call must be sound on any thread, however late it comes.
    unsafe fn schedule(&self, task: unsafe extern "C" fn(*mut c_void), data: *mut c_void) -> bool;
}

/// Mirrors `hlolink_task`.
pub type Task = unsafe extern "C" fn(*mut c_void, i64, i64, *const *mut u8) -> c_int;

/// Mirrors `hlolink_sum`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sum {
    data: *mut u8,
    count: i64,
    dtype: i32,
}

#[derive(Clone, Copy)]
pub struct Loop {
    pub count: i64,
    pub task: Task,
    pub data: *mut c_void,
}

/// About twice what it takes to wake a thread and hand work to it.
const WORTH_SHARING: Duration = Duration::from_micros(30);
/// How fast a helper's copy of a sum is zeroed and added in, cautiously.
const SUM_BYTES_PER_NANOSECOND: u64 = 2;
/// The memory for all helpers' copies of the sums.
const MOST_SUM_BYTES: usize = 256 << 20;
/// Short pieces let the threads finish together, and each costs a contended cache line.
const PIECE: Duration = Duration::from_micros(40);
const PIECES_PER_THREAD: RangeInclusive<u64> = 4..=64;

/// # Safety
/// The loop and the sums must be as `hlolink.h` describes them.
pub unsafe fn run(work: Loop, sums: &[Sum], pool: Option<&dyn Pool>) -> c_int {
    let count = work.count.max(0) as u64;
    let own: SmallVec<[_; 8]> = sums.iter().map(|sum| sum.data).collect();
    // SAFETY: the caller's promise, and each piece is run once.
    let alone = |begin, end| if begin < end { unsafe { work.piece(begin, end, &own) } } else { 0 };
    let shapes: Option<SmallVec<[_; 8]>> = sums.iter().map(Sum::shape).collect();
    let (Some(pool), Some(shapes), 2..) = (pool, shapes, count) else { return alone(0, count) };
    let bytes: usize = shapes.iter().map(|shape| shape.0).sum();
    let helper_cost = WORTH_SHARING.as_nanos() as u64 + bytes as u64 / SUM_BYTES_PER_NANOSECOND;

    // The data decides how long a loop takes. So it starts alone, in growing pieces, unless it was
    // long the last time.
    let history = history(work.task);
    let (start, mut done, mut left) = (Instant::now(), 0, history.nanoseconds.load(Relaxed));
    while left <= helper_cost {
        let end = count.min(done + (3 * done).max(count.div_ceil(64)));
        let status = alone(done, end);
        done = end;
        if status != 0 || done == count {
            history.nanoseconds.store(start.elapsed().as_nanos() as u64, Relaxed);
            return status;
        }
        left = (start.elapsed().as_nanos() * u128::from(count - done) / u128::from(done)) as u64;
    }

    let helpers = (pool.threads().saturating_sub(1) as u64)
        .min(left / helper_cost)
        .min(count - done - 1)
        .min((MOST_SUM_BYTES / bytes.max(1)) as u64);
    let pieces_each = (left / (helpers + 1) / PIECE.as_nanos() as u64)
        .clamp(*PIECES_PER_THREAD.start(), *PIECES_PER_THREAD.end());
    let shared = Arc::new(Shared {
        work,
        piece: (count - done).div_ceil(if helpers == 0 { 1 } else { (helpers + 1) * pieces_each }),
        // What the last run touched last is still in the cache, so this one starts there.
        mirror: (!history.ran_backwards.fetch_not(Relaxed)).then_some(done + count),
        next: done.into(),
        finished: done.into(),
        nanoseconds: (start.elapsed().as_nanos() as u64).into(),
        status: 0.into(),
        shapes,
        copies: Mutex::default(),
        caller: thread::current(),
    });
    for _ in 0..helpers {
        let handle = Arc::into_raw(shared.clone());
        // SAFETY: `help` takes over the handle, and touches nothing else if it comes late.
        if !unsafe { pool.schedule(help, handle.cast_mut().cast()) } {
            // SAFETY: it came from `into_raw`, and nobody else will get it.
            drop(unsafe { Arc::from_raw(handle) });
        }
    }
    // SAFETY: the caller's promise, which holds until every piece is finished.
    unsafe {
        shared.take_pieces(|| Some(own.clone()));
        shared.finish(&own);
    }
    history.nanoseconds.store(shared.nanoseconds.load(Relaxed), Relaxed);
    shared.status.load(Relaxed)
}

impl Loop {
    /// # Safety
    /// `run` must not have returned, nobody else may run these iterations, and the sums must be this
    /// thread's own.
    unsafe fn piece(&self, begin: u64, end: u64, sums: &[*mut u8]) -> c_int {
        // SAFETY: the caller's promise, which is all that the header gives a task.
        unsafe { (self.task)(self.data, begin as i64, end as i64, sums.as_ptr()) }
    }
}

impl Sum {
    /// Its bytes, and how to add copies of it. Without those the loop runs on one thread.
    fn shape(&self) -> Option<(usize, Combine)> {
        let dtype = DType::from_repr(self.dtype)?;
        Some((dtype.bytes(&[self.count])?, reduce::select(dtype, Reduction::Sum).ok()?))
    }
}

/// A loop's last run.
#[derive(Default)]
struct History {
    /// Of all threads' time.
    nanoseconds: AtomicU64,
    ran_backwards: AtomicBool,
}

fn history(task: Task) -> &'static History {
    static LOOPS: Table<usize, History> = Table::new();
    let key = task as usize;
    let make = || Ok::<_, Infallible>((key, History::default()));
    let Ok(history) = LOOPS.get_or_make(&key.to_ne_bytes(), |&known| known == key, make);
    history
}

/// What the threads of one loop share. A helper that comes late touches nothing else.
struct Shared {
    work: Loop,
    piece: u64,
    /// If the pieces are taken from the end: the first iteration that is shared, plus the count.
    mirror: Option<u64>,
    /// The first iteration that nobody has taken, and how many are over.
    next: AtomicU64,
    finished: AtomicU64,
    nanoseconds: AtomicU64,
    status: AtomicI32,
    shapes: SmallVec<[(usize, Combine); 8]>,
    /// Each helper's copy of each sum.
    copies: Mutex<Vec<Vec<Vec<u128>>>>,
    caller: Thread,
}

// SAFETY: the loop's data is only handed to its task, which the header lets any thread call.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

unsafe extern "C" fn help(shared: *mut c_void) {
    // SAFETY: `run` made this handle for one helper.
    let shared = unsafe { Arc::from_raw(shared.cast::<Shared>()) };
    let copy_sums = || {
        let zeros = |&(bytes, _): &(usize, _)| bytemuck::try_zeroed_vec(bytes.div_ceil(16)).ok();
        let mut copies: Vec<Vec<u128>> = shared.shapes.iter().map(zeros).collect::<Option<_>>()?;
        let addresses = copies.iter_mut().map(|copy| copy.as_mut_ptr().cast()).collect();
        shared.copies.lock().unwrap_or_else(PoisonError::into_inner).push(copies);
        Some(addresses)
    };
    // SAFETY: `run` is still waiting whenever a piece is left to take, and the copies are new.
    if unsafe { shared.take_pieces(copy_sums) } {
        shared.caller.unpark();
    }
}

impl Shared {
    /// Runs pieces until none is left. Tells whether it was the last to finish.
    ///
    /// # Safety
    /// `run` must wait for every piece, and `sums` give memory of each sum's shape for this thread alone.
    unsafe fn take_pieces(&self, sums: impl FnOnce() -> Option<SmallVec<[*mut u8; 8]>>) -> bool {
        let count = self.work.count as u64;
        let Some(sums) = (self.next.load(Relaxed) < count).then(sums).flatten() else {
            return false;
        };
        let (start, mut taken) = (Instant::now(), 0);
        while let begin = self.next.fetch_add(self.piece, Relaxed)
            && begin < count
        {
            let end = count.min(begin + self.piece);
            taken += end - begin;
            let (begin, end) =
                self.mirror.map_or((begin, end), |mirror| (mirror - end, mirror - begin));
            if self.status.load(Relaxed) == 0 {
                // SAFETY: nobody else took this piece, and `run` waits for it.
                match unsafe { self.work.piece(begin, end, &sums) } {
                    0 => {}
                    status => self.status.store(status, Relaxed),
                }
            }
        }
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        self.finished.fetch_add(taken, AcqRel) + taken == count
    }

    /// Waits for the helpers' pieces, and adds their copies to the sums.
    ///
    /// # Safety
    /// The sums must be those that the shapes were taken from.
    unsafe fn finish(&self, sums: &[*mut u8]) {
        let start = Instant::now();
        while self.finished.load(Acquire) < self.work.count as u64 {
            if start.elapsed() < 4 * WORTH_SHARING {
                std::hint::spin_loop()
            } else {
                thread::park()
            }
        }
        for copies in self.copies.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            for ((copy, &sum), &(bytes, add)) in copies.iter().zip(sums).zip(&self.shapes) {
                if bytes > 0 {
                    // SAFETY: the sum has that many bytes, and no piece is running.
                    let sum = unsafe { std::slice::from_raw_parts_mut(sum, bytes) };
                    add(sum, &bytemuck::cast_slice(copy)[..bytes]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts a thread for each task, or keeps the tasks until it is dropped.
    struct Threads(Option<Mutex<Vec<(unsafe extern "C" fn(*mut c_void), usize)>>>);

    impl Pool for Threads {
        fn threads(&self) -> usize {
            4
        }

        unsafe fn schedule(
            &self,
            task: unsafe extern "C" fn(*mut c_void),
            data: *mut c_void,
        ) -> bool {
            let data = data.expose_provenance();
            match &self.0 {
                Some(kept) => kept.lock().unwrap().push((task, data)),
                // SAFETY: the task gets the data that it was scheduled with.
                None => drop(thread::spawn(move || unsafe { task(data as *mut c_void) })),
            }
            true
        }
    }

    /// Adds each iteration's number to the first sum, counts those on helpers in the second, and
    /// fails at the iteration that `data` holds.
    unsafe extern "C" fn task(
        data: *mut c_void,
        begin: i64,
        end: i64,
        sums: *const *mut u8,
    ) -> c_int {
        thread::sleep(Duration::from_millis(2));
        // SAFETY: `add_up` passes two sums of one `i64`.
        unsafe {
            *(*sums).cast::<i64>() += (begin..end).sum::<i64>();
            *(*sums.add(1)).cast::<i64>() += i64::from(thread::current().name().is_none());
        }
        if (begin..end).contains(&(data.addr() as i64)) { 7 } else { 0 }
    }

    fn add_up(pool: &Threads, count: i64, failing: usize) -> (c_int, [i64; 2]) {
        let mut totals = [100, 0];
        let sum = |total: &mut i64| Sum {
            data: (&raw mut *total).cast(),
            count: 1,
            dtype: DType::I64 as i32,
        };
        let sums = totals.each_mut().map(sum);
        // SAFETY: the task and the sums fit each other.
        let status =
            unsafe { run(Loop { count, task, data: failing as *mut c_void }, &sums, Some(pool)) };
        (status, totals)
    }

    #[test]
    fn helpers_share_a_long_loop_and_each_iteration_runs_once() {
        let mut helped = 0;
        for count in [-1, 0, 1, 2, 3, 67, 1000] {
            let (status, [total, on_helpers]) = add_up(&Threads(None), count, 5000);
            assert_eq!((status, total), (0, 100 + (0..count).sum::<i64>()));
            helped += on_helpers;
        }
        assert!(helped > 0);
        assert_eq!(add_up(&Threads(None), 1000, 999).0, 7);
    }

    #[test]
    fn a_pool_that_starts_nothing_in_time_does_no_harm() {
        let pool = Threads(Some(Mutex::default()));
        assert_eq!(add_up(&pool, 1000, 5000), (0, [100 + 499_500, 0]));
        let late = pool.0.unwrap().into_inner().unwrap();
        assert_eq!(late.len(), 3);
        // SAFETY: each task gets the data that it was scheduled with.
        late.into_iter().for_each(|(task, data)| unsafe { task(data as *mut c_void) });
    }
}
