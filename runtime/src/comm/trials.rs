//! Finds by trial which way is quickest for a kind of call, such as one copy or two.
//!
//! That depends on the processor, and on what the program does with its buffers between the calls. So a trial
//! times whole trips, from one call to the next of its kind.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// The calls before a kind's first trial, and from one trial to the next.
const FIRST: usize = 16;
const EVERY: usize = 1024;
/// A trial makes so many calls in each way. The first few only fill the caches.
const TRIPS: usize = 8;
const UNTIMED: usize = 3;
/// Past this many, all kinds start afresh.
const MOST_KINDS: usize = 1024;
/// The ways are numbered, and the rivals come after this one.
const USUAL: usize = 0;

#[derive(Default)]
pub struct Trials {
    kinds: FxHashMap<u64, Kind>,
}

#[derive(Default)]
struct Kind {
    calls: usize,
    /// The way that was last agreed to be the quickest.
    best: usize,
    /// When each call of the trial in progress began.
    starts: Vec<Instant>,
}

impl Trials {
    /// The rival that a call which begins `now` takes, or `None` for the usual way.
    ///
    /// `agree` turns this rank's yes or no into one for all who take part. It is asked whether to try the rivals, and
    /// then whether each has won. Nothing else depends on the clock.
    pub fn rival_for<Way: Copy, E>(
        &mut self,
        kind: u64,
        rivals: &[Way],
        now: impl FnOnce() -> Instant,
        agree: impl FnOnce(bool) -> Result<bool, E>,
    ) -> Result<Option<Way>, E> {
        if self.kinds.len() == MOST_KINDS && !self.kinds.contains_key(&kind) {
            self.kinds.clear();
        }
        let way = self.kinds.entry(kind).or_default().next_way(rivals.len(), now, agree)?;
        Ok(way.checked_sub(1).and_then(|index| rivals.get(index).copied()))
    }
}

impl Kind {
    fn next_way<E>(
        &mut self,
        rivals: usize,
        now: impl FnOnce() -> Instant,
        agree: impl FnOnce(bool) -> Result<bool, E>,
    ) -> Result<usize, E> {
        let is_due = self.calls % EVERY == FIRST;
        self.calls += 1;
        if self.starts.is_empty() && !is_due {
            return Ok(self.best);
        }
        let made = self.starts.len();
        self.starts.push(now());
        let (way, is_new_turn) = (made / TRIPS, made.is_multiple_of(TRIPS));
        if way == USUAL || !is_new_turn {
            return Ok(way);
        }
        let finished = way - 1;
        if finished == USUAL {
            self.best = USUAL;
            let may_try_rivals = agree(true)?;
            return Ok(if may_try_rivals { way } else { self.end_trial() });
        }
        if agree(self.beats_best(finished))? {
            self.best = finished;
        }
        Ok(if finished < rivals { way } else { self.end_trial() })
    }

    /// Gives the way that has won.
    fn end_trial(&mut self) -> usize {
        self.starts.clear();
        self.best
    }

    /// It does if most of its trips beat all of the best way's, which noise alone seldom does.
    fn beats_best(&self, rival: usize) -> bool {
        let wins = self.trips(rival).filter(|&own| self.trips(self.best).all(|best| own < best));
        2 * wins.count() > TRIPS - UNTIMED
    }

    fn trips(&self, way: usize) -> impl Iterator<Item = Duration> {
        self.starts[way * TRIPS..][UNTIMED..=TRIPS].windows(2).map(|pair| pair[1] - pair[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ways of so many calls of one kind with two rivals. `micros` gives a trip's length from its number and its way.
    fn ways(calls: usize, is_vetoed: bool, micros: impl Fn(usize, usize) -> u64) -> Vec<usize> {
        let (mut trials, mut now) = (Trials::default(), Instant::now());
        let agree = |is_for| Ok::<_, ()>(is_for && !is_vetoed);
        let call = |number| {
            let way = trials.rival_for(7, &[1, 2], || now, agree).unwrap().unwrap_or(USUAL);
            now += Duration::from_micros(micros(number, way));
            way
        };
        (0..calls).map(call).collect()
    }

    /// Each way in turn, with how many calls took it.
    fn runs(ways: &[usize]) -> Vec<(usize, usize)> {
        ways.chunk_by(|one, next| one == next).map(|run| (run[0], run.len())).collect()
    }

    #[test]
    fn the_quickest_way_is_kept_until_the_program_changes() {
        let micros = |number, way| if (way == 1) == (number < 100) { 5 } else { 6 };
        let first = [(0, FIRST + TRIPS), (1, TRIPS), (2, TRIPS), (1, EVERY - 3 * TRIPS)];
        let second = [(0, TRIPS), (1, TRIPS), (2, TRIPS), (0, 100 - FIRST - 3 * TRIPS)];
        assert_eq!(runs(&ways(EVERY + 100, false, micros)), [first, second].concat());
    }

    #[test]
    fn a_rival_must_also_beat_an_earlier_winner() {
        for (micros, quickest) in [([7, 5, 6], 1), ([7, 6, 5], 2), ([6, 7, 5], 2), ([5, 7, 6], 0)] {
            assert_eq!(ways(100, false, |_, way| micros[way])[99], quickest);
        }
    }

    #[test]
    fn a_pause_in_a_trial_changes_no_winner() {
        for pause in FIRST..FIRST + 3 * TRIPS {
            for quickest in 0..3 {
                let plain = |way| if way == quickest { 5 } else { 6 };
                let micros = |number, way| if number == pause { 1000 } else { plain(way) };
                assert_eq!(ways(100, false, micros)[99], quickest);
            }
        }
    }

    #[test]
    fn trips_of_mixed_lengths_leave_the_usual_way() {
        for period in 2..=TRIPS - UNTIMED {
            let micros = |number, _| if number % period == 0 { 5 } else { 500 };
            assert_eq!(ways(100, false, micros)[99], USUAL);
        }
    }

    #[test]
    fn a_rank_follows_what_was_agreed() {
        let micros = |_, way| if way == USUAL { 6 } else { 5 };
        assert_eq!(runs(&ways(EVERY, true, micros)), [(USUAL, EVERY)]);
    }

    #[test]
    fn kinds_are_forgotten_after_many_others() {
        let mut trials = Trials::default();
        for kind in 0..3 * MOST_KINDS as u64 {
            trials.rival_for(kind, &[1], Instant::now, Ok::<_, ()>).unwrap();
            assert!(trials.kinds.len() <= MOST_KINDS);
        }
    }
}
