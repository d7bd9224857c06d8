//! A plan as it is stored. Fields that mean nothing on a CPU are not kept.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use hlolink_cache::{Cache, Key, Kind};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{Error, within};

const MOST_BYTES: usize = 64 << 20;

/// An algorithm for one collective on a given number of ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    /// A [`Collective`], unless this is only a fragment.
    pub collective: String,
    pub protocol: Protocol,
    pub inplace: bool,
    /// The range of sizes that it is meant for: the bytes of an allgather's output, or else of the input.
    #[serde(default)]
    pub min_message_size: u64,
    #[serde(default = "no_limit")]
    pub max_message_size: u64,
    /// This and the next two are hlolink's own. It is that of a broadcast.
    #[serde(default)]
    pub root: usize,
    /// Without it, the plan fits any placement of its ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranks_per_node: Option<usize>,
    /// The default selector takes the plan only for an op that has all of these among its hints.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    pub(crate) gpus: Vec<Rank>,
}

/// The collectives that have plans. A barrier runs as an allreduce of one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Collective {
    Allreduce,
    Allgather,
    #[strum(to_string = "reducescatter", serialize = "reduce_scatter")]
    ReduceScatter,
    Alltoall,
    #[strum(to_string = "broadcast", serialize = "bcast")]
    Broadcast,
}

/// How a plan says that data has arrived: by a signal, or by flags among the data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Protocol {
    #[default]
    Simple,
    LL,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub id: usize,
    pub input_chunks: usize,
    pub output_chunks: usize,
    pub scratch_chunks: usize,
    pub channels: Vec<Channels>,
    pub remote_buffers: Vec<RemoteBuffer>,
    #[serde(default)]
    pub semaphores: Vec<Semaphore>,
    pub threadblocks: Vec<Block>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "channel_type", rename_all = "lowercase")]
pub(crate) enum Channels {
    Memory { connected_to: Vec<usize> },
    Port { connected_to: Vec<usize> },
    Switch { buffer_type: Buffer, rank_groups: Vec<Group> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Group {
    pub ranks: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Link {
    #[default]
    #[serde(alias = "none")]
    Memory,
    Port,
    Switch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Buffer {
    #[serde(rename = "i")]
    Input,
    #[serde(rename = "o")]
    Output,
    #[serde(rename = "s")]
    Scratch,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RemoteBuffer {
    pub rank: usize,
    pub r#type: Buffer,
    pub access_channel_types: Vec<Link>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Semaphore {
    pub init_value: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Block {
    pub id: usize,
    pub ops: Vec<Op>,
    #[serde(default)]
    pub channels: Vec<BlockChannels>,
    #[serde(default)]
    pub remote_buffer_refs: Vec<BlockBuffers>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BlockChannels {
    pub channel_type: Link,
    pub channel_ids: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BlockBuffers {
    pub access_channel_type: Link,
    pub remote_buffer_ids: Vec<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Op {
    pub name: Name,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub src_buff: Vec<Range>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dst_buff: Vec<Range>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channel_ids: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel_type: Option<Link>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub semaphore_ids: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub barrier_id: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub num_threadblocks: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tbg_info: Option<Share>,
    /// This and the next are those of a pipeline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iter_context: Option<Trips>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<Op>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum Name {
    #[default]
    Nop,
    Barrier, SemAcquire, SemRelease, Signal, Rlxsignal, Wait, Rlxwait, Flush, Pipeline,
    Copy, Put, Pws, Pwsf, Get, Re, Res, Rre, Rres, Glres, Glre, Gstore,
    Cpkt, Upkt, Ppkt, Rppkt, Repkt, Respkt, Recpkt, Recspkt, Gstorepkt,
}

/// Some chunks. One of the first three fields says of which buffer.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Range {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub r#type: Option<Buffer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buffer_id: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch_channel_id: Option<usize>,
    pub index: usize,
    pub size: usize,
}

/// A pipeline goes through this many chunks, so many bytes at a time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Trips {
    pub unit_size: u64,
    pub num_chunks: u64,
}

/// One block's part of an op that a group of blocks shares.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    pub tb_id: usize,
    pub tbg_size: usize,
}

fn no_limit() -> u64 {
    u64::MAX
}

impl Collective {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// How many blocks the input has, and how many the output.
    pub fn blocks(self, ranks: usize) -> [usize; 2] {
        match self {
            Self::Allreduce | Self::Broadcast => [1, 1],
            Self::Allgather => [1, ranks],
            Self::ReduceScatter => [ranks, 1],
            Self::Alltoall => [ranks, ranks],
        }
    }
}

impl Plan {
    pub fn from_json(json: &[u8]) -> Result<Self, Error> {
        within("bytes", json.len(), MOST_BYTES)?;
        // Some editors begin a file with a byte order mark.
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        serde_json::from_slice(json)
            .map_err(|error| Error::Invalid(format!("it is not a plan's JSON: {error}")))
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut json = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut json));
        read.map_err(|error| Error::Unreadable(error.to_string()))
            .and_then(|_| Self::from_json(&json))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }

    pub fn ranks(&self) -> usize {
        self.gpus.len()
    }

    /// The BLAKE3 hash of its JSON, which holds all that shapes it.
    pub fn id(&self) -> blake3::Hash {
        blake3::hash(self.to_json().as_bytes())
    }

    /// Puts it in the cache, where [`Self::cached`] finds it.
    pub fn store(&self, cache: &Cache) {
        cache.put(
            &Key::new(Kind::Plan, &self.name).with(self.id().as_bytes()),
            self.to_json().as_bytes(),
        );
    }

    /// The plans in the cache that have this name, or all of them. The newest comes first.
    pub fn cached(cache: &Cache, name: Option<&str>) -> Vec<Self> {
        cache
            .values(Kind::Plan, name)
            .iter()
            .filter_map(|json| Self::from_json(json).ok())
            .collect()
    }
}
