//! All that communication takes from the process, in one value that is passed down.

#![forbid(unsafe_code)]

use super::registry::Plans;
use crate::mpi::Job;
use crate::settings::Settings;

#[derive(Clone, Copy)]
pub struct Context {
    pub job: &'static Job,
    pub settings: &'static Settings,
    pub plans: &'static Plans,
}

#[cfg(test)]
impl Context {
    /// For the first of so many ranks, with no MPI, default settings, and a registry of its own.
    pub fn for_test(size: usize) -> Self {
        Self {
            job: Box::leak(Job::without_mpi(0, size).into()),
            settings: Box::leak(Box::default()),
            plans: Box::leak(Plans::new().into()),
        }
    }
}
