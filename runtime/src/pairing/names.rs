//! What messages call the ranks of a communicator.

use std::fmt;

#[derive(Clone)]
pub enum Names {
    World,
    /// A group's ranks go by their ranks in the world.
    Group(Vec<usize>),
    /// Those of a communicator that the host has registered under this name.
    Hosted(String),
}

/// Displays as `rank 3`, or `rank 3 of 'rows'`.
#[derive(Clone, Copy)]
pub struct RankName<'a> {
    names: &'a Names,
    pub rank: usize,
}

impl Names {
    #[inline]
    pub fn of(&self, rank: usize) -> RankName<'_> {
        RankName { names: self, rank }
    }
}

impl fmt::Display for RankName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.names {
            Names::World => write!(f, "rank {}", self.rank),
            Names::Group(members) => write!(f, "rank {}", members[self.rank]),
            Names::Hosted(name) => write!(f, "rank {} of '{name}'", self.rank),
        }
    }
}
