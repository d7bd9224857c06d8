//! Finds by trial which way is quickest for a kind of call, such as one copy or two.
//!
//! That depends on the processor, and on what the program does with its buffers between the calls. So a trial
//! times whole trips, from one call to the next of its kind.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// The calls before a kind's first trial, as a rule, and from one trial to the next.
const FIRST: usize = 16;
const EVERY: usize = 1024;
/// By this call a first trial has ended, with turns for the usual way, up to four rivals, and the winner.
const AFTER_FIRST: usize = FIRST + 6 * TRIPS;
/// A trial makes so many calls in each way. The first few only fill the caches.
const TRIPS: usize = 8;
const UNTIMED: usize = 3;
/// Past this many, all kinds start afresh.
const MOST_KINDS: usize = 1024;
/// The ways are numbered, and the rivals come after this one.
const USUAL: usize = 0;

pub struct Trials {
    kinds: FxHashMap<u64, Kind>,
    /// The calls before a kind's first trial.
    first: usize,
}

#[derive(Default)]
struct Kind {
    calls: usize,
    /// The way that was last agreed to be the quickest.
    best: usize,
    /// When each call of the trial in progress began.
    starts: Vec<Instant>,
}

impl Default for Trials {
    fn default() -> Self {
        Self { kinds: FxHashMap::default(), first: FIRST }
    }
}

impl Trials {
    /// For a second choice about the same calls, whose trials must not overlap those of the first.
    fn later() -> Self {
        Self { first: AFTER_FIRST, ..Self::default() }
    }

    /// The rival that a call which begins `now` takes, or `None` for the usual way.
    ///
    /// `agree` turns this rank's yes or no into one for all who take part. It is asked whether to try the rivals,
    /// whether each has won, and whether to keep the winner. Nothing else depends on the clock.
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
        let kind = self.kinds.entry(kind).or_default();
        let way = kind.next_way(self.first, rivals.len(), now, agree)?;
        Ok(way.checked_sub(1).and_then(|index| rivals.get(index).copied()))
    }
}

/// Those of one communicator's collectives.
pub struct CollectiveTrials {
    pub algorithms: Trials,
    /// Each of these follows a trial of the algorithms, and so runs with its winner.
    pub fillings: Trials,
}

impl Default for CollectiveTrials {
    fn default() -> Self {
        Self { algorithms: Trials::default(), fillings: Trials::later() }
    }
}

impl Kind {
    fn next_way<E>(
        &mut self,
        first: usize,
        rivals: usize,
        now: impl FnOnce() -> Instant,
        agree: impl FnOnce(bool) -> Result<bool, E>,
    ) -> Result<usize, E> {
        let is_due = self.calls % EVERY == first;
        self.calls += 1;
        if self.starts.is_empty() && !is_due {
            return Ok(self.best);
        }
        let made = self.starts.len();
        self.starts.push(now());
        // Each way has the turn with its number, and a rival that has won has one more.
        let (turn, is_new_turn) = (made / TRIPS, made.is_multiple_of(TRIPS));
        if turn == USUAL || !is_new_turn {
            return Ok(if turn <= rivals { turn } else { self.best });
        }
        let finished = turn - 1;
        if finished == USUAL {
            self.best = USUAL;
            let may_try_rivals = agree(true)?;
            return Ok(if may_try_rivals { turn } else { self.end_trial() });
        }
        if finished > rivals {
            // Ranks that decide alone may have chosen different ways, which can be slower than either.
            if !agree(!self.beats(USUAL, finished))? {
                self.best = USUAL;
            }
            return Ok(self.end_trial());
        }
        if agree(self.beats(finished, self.best))? {
            self.best = finished;
        }
        Ok(match self.best {
            _ if finished < rivals => turn,
            USUAL => self.end_trial(),
            winner => winner,
        })
    }

    /// Gives the way that has won.
    fn end_trial(&mut self) -> usize {
        self.starts.clear();
        self.best
    }

    /// A turn does if most of its trips beat all of the other's, which noise alone seldom does.
    fn beats(&self, turn: usize, other: usize) -> bool {
        let wins = self.trips(turn).filter(|&own| self.trips(other).all(|theirs| own < theirs));
        2 * wins.count() > TRIPS - UNTIMED
    }

    fn trips(&self, turn: usize) -> impl Iterator<Item = Duration> {
        self.starts[turn * TRIPS..][UNTIMED..=TRIPS].windows(2).map(|pair| pair[1] - pair[0])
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
        for pause in FIRST..FIRST + 4 * TRIPS {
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

    /// Each of two senders is slowed if the other takes another way. Only one of them sees the rival win.
    #[test]
    fn ranks_that_decide_alone_do_not_stay_apart() {
        let mut ranks = [(); 2].map(|()| (Trials::default(), Instant::now()));
        let call = |_| {
            let ways = ranks.each_mut().map(|(trials, now)| {
                trials.rival_for(7, &[1], || *now, Ok::<_, ()>).unwrap().unwrap_or(USUAL)
            });
            let micros = match ways {
                [USUAL, USUAL] => [100, 100],
                [1, 1] => [99, 101],
                _ => [150, 150],
            };
            for ((_, now), micros) in ranks.iter_mut().zip(micros) {
                *now += Duration::from_micros(micros);
            }
            ways
        };
        let ways: Vec<_> = (0..EVERY).map(call).collect();
        assert_eq!(ways.iter().filter(|[one, other]| one != other).count(), TRIPS);
        assert_eq!(ways[EVERY - 1], [USUAL, USUAL]);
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
