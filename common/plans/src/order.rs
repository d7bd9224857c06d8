//! What is sure to happen before what, in any schedule, by vector clocks over signals and waits.

use std::rc::Rc;

use crate::program::{Action, Counted, Program};
use crate::{Error, within};

/// A clock for each wait is what the checker's memory goes to.
const MOST_CLOCK_ENTRIES: usize = 1 << 27;

/// A step of a thread, with all that is sure to be over by then.
#[derive(Clone)]
pub struct Moment {
    pub thread: usize,
    /// How many of its own steps, this one included.
    pub steps: u32,
    /// How many steps of each other thread.
    others: Rc<Vec<u32>>,
}

/// A step of a thread.
pub type Stamp = (usize, u32);

impl Moment {
    pub fn start(thread: usize, threads: usize) -> Self {
        Self { thread, steps: 0, others: vec![0; threads].into() }
    }

    pub fn stamp(&self) -> Stamp {
        (self.thread, self.steps)
    }

    pub fn follows(&self, (thread, steps): Stamp) -> bool {
        if thread == self.thread { self.steps >= steps } else { self.others[thread] >= steps }
    }

    pub fn learn(&mut self, earlier: &Self) {
        if !self.follows(earlier.stamp()) {
            let others = Rc::make_mut(&mut self.others);
            others
                .iter_mut()
                .zip(earlier.others.iter())
                .for_each(|(own, &theirs)| *own = theirs.max(*own));
            others[earlier.thread] = earlier.steps;
        }
    }
}

/// The channels, semaphores and barriers, as one run finds them.
pub struct Counters<'a> {
    program: &'a Program,
    states: Vec<State>,
    /// Whether this run has trusted an order of signals that another schedule would change.
    pub must_run_again: bool,
}

#[derive(Clone, Default)]
struct State {
    /// How many signals the whole plan gives it.
    total: usize,
    /// Its signals less its waits, in the bodies of pipelines.
    surplus_of_a_trip: isize,
    signals: Vec<Moment>,
    waits: Vec<Stamp>,
    waits_are_unordered: bool,
    signals_are_unordered: bool,
}

impl<'a> Counters<'a> {
    pub fn new(program: &'a Program) -> Result<Self, Error> {
        let (mut states, mut waits) = (vec![State::default(); program.counters.len()], 0);
        for (site, action) in program.threads.iter().flat_map(|thread| &thread.steps) {
            if let (Action::Signal(counter) | Action::Wait(counter), true) = (action, site.is_piped)
            {
                states[*counter].surplus_of_a_trip +=
                    if matches!(action, Action::Wait(_)) { -1 } else { 1 };
            }
            match action {
                Action::Signal(counter) => states[*counter].total += 1,
                Action::Move { sources, .. }
                    if sources.iter().all(|source| source.1 != crate::program::Form::Awaited) => {}
                _ => waits += 1,
            }
        }
        within("waits times threadblocks", waits * program.threads.len(), MOST_CLOCK_ENTRIES)?;
        for (counter, state) in program.counters.iter().zip(&states) {
            if state.surplus_of_a_trip < 0 {
                return Err(Error::Deadlock(format!(
                    "each trip of a pipeline waits on {} more often than it is signalled",
                    counter.what
                )));
            }
            if let Counted::Barrier { blocks, .. } = counter.what
                && blocks != state.total
            {
                return Err(Error::Deadlock(format!(
                    "{} is reached by {}",
                    counter.what, state.total
                )));
            }
        }
        Ok(Self { program, states, must_run_again: false })
    }

    /// Whether blocks raced for signals, so that another order might leave one without.
    pub fn were_contended(&self) -> bool {
        self.states.iter().any(|state| state.waits_are_unordered)
    }

    /// Forgets the run, but not which counters get their signals in no sure order.
    pub fn reset(&mut self) {
        self.must_run_again = false;
        for state in &mut self.states {
            *state = State {
                total: state.total,
                signals_are_unordered: state.signals_are_unordered,
                ..State::default()
            };
        }
    }

    pub fn signal(&mut self, counter: usize, now: &Moment) {
        let state = &mut self.states[counter];
        if !state.signals_are_unordered
            && state.signals.last().is_some_and(|last| !now.follows(last.stamp()))
        {
            state.signals_are_unordered = true;
            self.must_run_again |=
                !matches!(self.program.counters[counter].what, Counted::Barrier { .. });
        }
        state.signals.push(now.clone());
    }

    /// Gives false if the thread must wait on.
    pub fn wait(&mut self, counter: usize, now: &mut Moment) -> bool {
        let (state, initial) = (&mut self.states[counter], self.program.counters[counter].initial);
        if state.waits.len() >= state.signals.len() + initial {
            return false;
        }
        // Only the waits that are sure to come first are sure to have taken signals.
        state.waits_are_unordered |= state.waits.last().is_some_and(|&last| !now.follows(last));
        let earlier = match state.waits_are_unordered {
            true => state.waits.iter().rev().take(1024).filter(|&&wait| now.follows(wait)).count(),
            false => state.waits.len(),
        };
        match (earlier + 1).saturating_sub(initial) {
            sure if sure == state.total => {
                state.signals.iter().for_each(|signal| now.learn(signal))
            }
            sure @ 1.. if !state.signals_are_unordered => now.learn(&state.signals[sure - 1]),
            _ => {}
        }
        state.waits.push(now.stamp());
        true
    }

    /// Gives false if the thread must wait on.
    pub fn meet(&self, counter: usize, now: &mut Moment) -> bool {
        let state = &self.states[counter];
        let are_there = state.signals.len() == state.total;
        state.signals.iter().filter(|_| are_there).for_each(|signal| now.learn(signal));
        are_there
    }

    /// Counters last from call to call, so one that ends higher lets a wait of the next call pass early.
    pub fn check_balance(&self) -> Result<(), Error> {
        let mut counters = self.program.counters.iter().zip(&self.states);
        match counters.find(|(counter, state)| {
            matches!(counter.what, Counted::Channel { .. }) && state.total != state.waits.len()
        }) {
            Some((counter, state)) => Err(Error::Race(format!(
                "{} has {} signals but {} waits, so a wait of the next call would pass too early",
                counter.what,
                state.total,
                state.waits.len()
            ))),
            None => Ok(()),
        }
    }
}
