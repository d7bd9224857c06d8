//! The clock that records go by, and what lets another process compare its own with it.

use std::fs;
use std::time::SystemTime;

use hlolink_trace::{Origin, Time};

const SECOND: Time = 1_000_000_000;

/// The monotonic clock, which all processes of a host share. `Instant` reads it too, but hides its value.
pub fn now() -> Time {
    read(libc::CLOCK_MONOTONIC)
}

pub fn origin() -> Origin {
    let kernel = |name| {
        let text = fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
        text.trim().to_owned()
    };
    let host = kernel("hostname");
    // A container may have a monotonic clock of its own.
    let namespace = fs::read_link("/proc/self/ns/time").unwrap_or_default();
    let clock = format!("{host} {} {}", kernel("random/boot_id"), namespace.display());
    let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Time;
    let now = now();
    Origin {
        host,
        pid: std::process::id(),
        clock,
        to_wall_clock: wall_clock - now,
        started: now - age().unwrap_or(0),
    }
}

/// For how long this process has run.
fn age() -> Option<Time> {
    let ticks = procfs::process::Process::myself().ok()?.stat().ok()?.starttime;
    let tick = SECOND.checked_div(procfs::ticks_per_second() as Time)?;
    Some((read(libc::CLOCK_BOOTTIME) - ticks as Time * tick).max(0))
}

fn read(clock: libc::clockid_t) -> Time {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local of the type that the function writes.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * SECOND + time.tv_nsec
}
