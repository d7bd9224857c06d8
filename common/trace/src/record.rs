//! What a process records.
//!
//! These types are the file's layout. Any change to their fields or their order needs a new
//! [`VERSION`](crate::format::VERSION), and the old one must still be read.

use serde::{Deserialize, Serialize};

/// Nanoseconds, on the recording process's monotonic clock unless it says otherwise.
pub type Time = i64;

/// A record about a call belongs to the innermost call that its thread has begun and not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Always the first.
    Origin(Origin),
    /// The process's place in the world, once it has joined a job.
    Joined(Place),
    /// The host has registered a communicator. All its ranks record the same `id`.
    Registered {
        name: String,
        id: u64,
        rank: u32,
    },
    Aliased {
        alias: String,
        name: String,
    },
    Meeting(Meeting),
    /// Sites are numbered from 0, in the order of these records.
    Site(Site),
    Begin {
        thread: u32,
        site: u32,
        bytes: u64,
        time: Time,
    },
    Sent {
        thread: u32,
        message: Message,
    },
    Received {
        thread: u32,
        message: Message,
    },
    /// `route` says how the data travelled.
    End {
        thread: u32,
        route: String,
        time: Time,
    },
    Failed {
        thread: u32,
        error: String,
        time: Time,
    },
    /// The file could not grow, so later calls are missing.
    Stopped,
}

/// The process that wrote a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub host: String,
    pub pid: u32,
    /// Processes have the same text here if they read the same monotonic clock.
    pub clock: String,
    /// What to add to one of its times for the time since 1970.
    pub to_wall_clock: Time,
    /// When the process started.
    pub started: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub rank: u32,
    pub size: u32,
}

/// A few barriers in a row, by which the clocks of their ranks are compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meeting {
    /// The same on all its ranks, and unlike that of any other meeting of any run.
    pub id: u64,
    /// When this rank entered and left each barrier.
    pub rounds: Vec<[Time; 2]>,
}

/// What all the calls of one op in the source have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// `file:line:column`.
    pub position: String,
    /// The op's name, or the kernel's.
    pub name: String,
    pub family: Family,
    pub scope: Scope,
    pub is_on_device: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Collective,
    Message,
    Query,
    Kernel,
}

/// The ranks that a call talks to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    World,
    /// A partition of the world.
    Groups(Vec<Vec<u32>>),
    /// A communicator that the host has registered.
    Named(String),
}

/// A message that was sent or received. Those that agree on both ranks, the context and the tag arrive in
/// the order in which they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// A rank of the call's named communicator, or else of the world.
    pub peer: u32,
    /// Tells apart the groups that share the world's numbering.
    pub context: u64,
    pub tag: i64,
    pub bytes: u64,
}
