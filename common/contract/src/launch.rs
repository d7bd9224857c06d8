//! The launches that a call of a CUDA kernel makes.

use crate::DecodeError;

/// A call's launches, as they travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Launches<'a> {
    /// The function of each [`Step::Launch`] in turn, separated by commas.
    pub entries: &'a str,
    /// What [`Step::encode`] gives for each step.
    pub steps: &'a [i64],
}

/// One step of a call.
///
/// A function's parameters are the call's buffers. One more, an `i64`, counts how often the call has
/// launched that function before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Launch(Launch),
    /// Takes the next `steps` steps so many times.
    Repeat {
        trips: i64,
        steps: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

const WIDTH: usize = 7;
const REPEAT: i64 = -1;

impl Step {
    pub fn encode(&self) -> [i64; WIDTH] {
        match *self {
            Self::Launch(Launch { grid: [a, b, c], block: [x, y, z], shared_bytes }) => {
                [a, b, c, x, y, z, shared_bytes].map(i64::from)
            }
            Self::Repeat { trips, steps } => [REPEAT, trips, steps as i64, 0, 0, 0, 0],
        }
    }

    /// The launches among encoded steps.
    pub fn count_launches(steps: &[i64]) -> usize {
        steps.iter().step_by(WIDTH).filter(|&&first| first != REPEAT).count()
    }

    fn decode(row: &[i64; WIDTH]) -> Option<Self> {
        if let [REPEAT, trips, steps, ..] = *row {
            return Some(Self::Repeat { trips, steps: steps.try_into().ok()? });
        }
        row.iter().all(|&size| u32::try_from(size).is_ok()).then_some(())?;
        let [a, b, c, x, y, z, shared_bytes] = row.map(|size| size as u32);
        Some(Self::Launch(Launch { grid: [a, b, c], block: [x, y, z], shared_bytes }))
    }
}

impl Launches<'_> {
    /// The most repeats that may lie within one another.
    pub const MOST_DEPTH: usize = 16;

    /// Calls `launch` for each launch in turn, with the index of its entry and its count so far.
    #[inline]
    pub fn each<E: From<DecodeError>>(
        &self,
        mut launch: impl FnMut(usize, Launch, i64) -> Result<(), E>,
    ) -> Result<(), E> {
        match self.steps.as_chunks() {
            (rows, []) => take(rows, 0, 0, 0, &mut launch),
            _ => Err(DecodeError::Parameter("steps").into()),
        }
    }
}

fn take<E: From<DecodeError>>(
    mut rows: &[[i64; WIDTH]],
    mut entry: usize,
    count: i64,
    depth: usize,
    launch: &mut impl FnMut(usize, Launch, i64) -> Result<(), E>,
) -> Result<(), E> {
    let invalid = || DecodeError::Parameter("steps");
    while let Some(row) = rows.split_off_first() {
        match Step::decode(row).ok_or_else(invalid)? {
            Step::Launch(sizes) => {
                launch(entry, sizes, count)?;
                entry += 1;
            }
            Step::Repeat { trips, steps } => {
                let body = rows.split_off(..steps).filter(|_| depth < Launches::MOST_DEPTH);
                let body = body.ok_or_else(invalid)?;
                for trip in (0..trips).take_while(|_| steps > 0) {
                    let count = count.wrapping_mul(trips).wrapping_add(trip);
                    take(body, entry, count, depth + 1, launch)?;
                }
                entry += Step::count_launches(body.as_flattened());
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Step = Step::Launch(Launch { grid: [1; 3], block: [1; 3], shared_bytes: 0 });

    fn taken(steps: &[i64]) -> Result<Vec<(usize, i64)>, DecodeError> {
        let mut taken = Vec::new();
        let launch = |entry, _, count| {
            taken.push((entry, count));
            Ok(())
        };
        Launches { entries: "", steps }.each(launch).map(|()| taken)
    }

    #[test]
    fn nested_repeats_count_each_functions_launches() {
        let repeat = |trips, steps| Step::Repeat { trips, steps };
        let steps = [repeat(2, 3), ONE, repeat(2, 1), ONE, repeat(0, 1), ONE, ONE];
        assert_eq!(
            taken(steps.map(|step| step.encode()).as_flattened()).unwrap(),
            [(0, 0), (1, 0), (1, 1), (0, 1), (1, 2), (1, 3), (3, 0)]
        );
    }

    #[test]
    fn damaged_steps_are_errors() {
        let deep = (0..40).rev().flat_map(|steps| Step::Repeat { trips: 1, steps }.encode());
        let past_the_end = Step::Repeat { trips: 1, steps: 1 }.encode();
        for steps in [&[1][..], &[-2; 7], &past_the_end, &Vec::from_iter(deep)] {
            assert_eq!(taken(steps), Err(DecodeError::Parameter("steps")));
        }
    }
}
