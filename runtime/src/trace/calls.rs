//! Records a call's start, its messages and its end, each as it happens.

#![forbid(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use hlolink_contract::{Action, Call, Family, Scope};
use hlolink_trace::{self as trace, Message, Record, Site};

use super::clock::now;
use super::recorder;
use crate::buffer::Shape;
use crate::error::{Error, Result};
use crate::settings::Settings;

/// The calling thread starts a call on operands of so many bytes. [`end`] or [`failed`] must follow.
pub fn begin(folder: &Path, call: &Call<'_>, is_on_device: bool, bytes: usize) -> Result<()> {
    recorder::open(folder)?;
    let hash = hash_of_site(call, is_on_device);
    recorder::with(|recorder| {
        let site = recorder.site(hash, || site(call, is_on_device));
        recorder.write(&Record::Begin { thread: thread(), site, bytes: bytes as u64, time: now() });
    });
    Ok(())
}

pub fn end(route: &dyn ToString) {
    let time = now();
    recorder::with(|recorder| {
        // This call may have been the one to start MPI.
        recorder.note_job();
        recorder.write(&Record::End { thread: thread(), route: route.to_string(), time });
    });
}

#[cold]
pub fn failed(error: &Error) {
    write(&Record::Failed { thread: thread(), error: error.to_string(), time: now() });
}

/// The thread's call is about to send a message to a rank of its root.
///
/// Messages with the same peer, context and tag must be noted in the order in which they are matched.
#[inline]
pub fn sent(settings: &Settings, to: usize, context: u64, tag: i64, shape: Shape<'_>) {
    if settings.trace.is_some() {
        let message = Message { peer: to as u32, context, tag, bytes: shape.bytes() as u64 };
        write_message(|thread| Record::Sent { thread, message });
    }
}

/// The same for a message that it has received, with the source and the tag that the message had.
#[inline]
pub fn received(settings: &Settings, from: usize, context: u64, tag: i64, shape: Shape<'_>) {
    if settings.trace.is_some() {
        let message = Message { peer: from as u32, context, tag, bytes: shape.bytes() as u64 };
        write_message(|thread| Record::Received { thread, message });
    }
}

#[cold]
#[inline(never)]
fn write_message(record: impl FnOnce(u32) -> Record) {
    write(&record(thread()));
}

fn write(record: &Record) {
    recorder::with(|recorder| recorder.write(record));
}

/// A small number that stands for the calling thread.
fn thread() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    thread_local!(static NUMBER: u32 = COUNT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|&number| number)
}

/// Covers all that [`site`] reads.
fn hash_of_site(call: &Call<'_>, is_on_device: bool) -> u64 {
    let mut hasher = DefaultHasher::new();
    (call.site, call.action.op(), is_on_device).hash(&mut hasher);
    match call.action {
        Action::Kernel(kernel) => kernel.symbol.hash(&mut hasher),
        Action::Mpi(mpi) => match mpi.scope {
            Scope::World => {}
            Scope::Groups { ranks, sizes } => (ranks, sizes).hash(&mut hasher),
            Scope::Named(name) => name.hash(&mut hasher),
        },
    }
    hasher.finish()
}

fn site(call: &Call<'_>, is_on_device: bool) -> Site {
    let (name, scope) = match call.action {
        Action::Kernel(kernel) => (kernel.symbol.into(), trace::Scope::World),
        Action::Mpi(mpi) => (mpi.op.to_string(), scope(mpi.scope)),
    };
    let family = match call.action.op().facts().family {
        Family::Collective => trace::Family::Collective,
        Family::Message | Family::Nonblocking => trace::Family::Message,
        Family::Query => trace::Family::Query,
        Family::Kernel => trace::Family::Kernel,
    };
    Site { position: call.site.into(), name, family, scope, is_on_device }
}

fn scope(scope: Scope<'_>) -> trace::Scope {
    match scope {
        Scope::World => trace::Scope::World,
        Scope::Groups { mut ranks, sizes } => {
            let groups = sizes.iter().map_while(|&size| ranks.split_off(..size as usize));
            let narrow = |group: &[i64]| group.iter().map(|&rank| rank as u32).collect();
            trace::Scope::Groups(groups.map(narrow).collect())
        }
        Scope::Named(name) => trace::Scope::Named(name.into()),
    }
}
