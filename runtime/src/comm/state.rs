//! The process's one session and one registry of plans. Only `process` and `ending` name them.

#![forbid(unsafe_code)]

use super::registry::Plans;
use super::session::Session;

pub static SESSION: Session = Session::new();
pub static PLANS: Plans = Plans::new();
