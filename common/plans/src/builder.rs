//! Writes an algorithm over ranks and chunks as a plan, with the channels and signals that it needs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::format::*;
use crate::{Error, within};

/// What an algorithm is compiled for.
#[derive(Clone, Debug)]
pub struct Spec {
    pub name: String,
    pub collective: Collective,
    /// Each rank's node.
    pub nodes: Vec<usize>,
    /// Set by [`Self::ranks_per_node`], which also makes it a constraint of the plan.
    ranks_per_node: Option<usize>,
    pub root: usize,
    /// How many copies of the algorithm run side by side, each on its part of every chunk.
    pub instances: usize,
    pub protocol: Protocol,
    pub sizes: RangeInclusive<u64>,
    pub tags: BTreeMap<String, String>,
}

impl Spec {
    /// For one node, and any size.
    pub fn new(name: &str, collective: Collective, ranks: usize) -> Self {
        Self {
            name: name.into(),
            collective,
            nodes: vec![0; ranks],
            ranks_per_node: None,
            root: 0,
            instances: 1,
            protocol: Protocol::Simple,
            sizes: 0..=u64::MAX,
            tags: BTreeMap::new(),
        }
    }

    /// Fills one node after another.
    #[must_use]
    pub fn ranks_per_node(self, count: usize) -> Self {
        let nodes = (0..self.nodes.len()).map(|rank| rank / count.max(1)).collect();
        Self { nodes, ranks_per_node: Some(count), ..self }
    }
}

/// A chunk of one rank's input, output or scratch memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub rank: usize,
    buffer: Buffer,
    index: usize,
}

/// Each rank does its part of the calls in the order that they are made. A rank that the spec lacks
/// makes [`Self::finish`] fail, and any other mistake [`Plan::check`].
pub struct Builder {
    spec: Spec,
    chunks: usize,
    ranks: BTreeMap<usize, Work>,
}

/// One rank's part, for one instance.
#[derive(Default)]
struct Work {
    ops: Vec<Op>,
    scratch: usize,
    /// By kind of channel: memory within a node, and port between nodes.
    peers: [Vec<usize>; 2],
}

const LINKS: [Link; 2] = [Link::Memory, Link::Port];

impl Builder {
    /// `chunks` is how many a block has: all of an allreduce's input, or one rank's part of an allgather.
    pub fn new(spec: &Spec, chunks: usize) -> Self {
        Self { spec: spec.clone(), chunks, ranks: BTreeMap::new() }
    }

    pub fn input(&self, rank: usize, index: usize) -> Chunk {
        Chunk { rank, buffer: Buffer::Input, index }
    }

    pub fn output(&self, rank: usize, index: usize) -> Chunk {
        Chunk { rank, buffer: Buffer::Output, index }
    }

    /// Gives the chunk as it is on that rank, through the channel between the two.
    pub fn send(&mut self, chunk: Chunk, to: usize) -> Chunk {
        if chunk.rank == to {
            return chunk;
        }
        let kind = usize::from(self.spec.nodes.get(chunk.rank) != self.spec.nodes.get(to));
        let (out, back, landed) = (
            self.channel(chunk.rank, to, kind),
            self.channel(to, chunk.rank, kind),
            self.scratch(to),
        );
        let on = |name, channel| Op {
            name,
            channel_ids: vec![channel],
            channel_type: Some(LINKS[kind]),
            ..Op::default()
        };
        let remote =
            vec![Range { buffer_id: Some(out), index: landed.index, size: 1, ..Range::default() }];
        if self.spec.protocol == Protocol::Simple {
            let put = Op { src_buff: vec![chunk.range()], dst_buff: remote, ..on(Name::Put, out) };
            self.work(chunk.rank).ops.extend([put, on(Name::Signal, out)]);
            self.work(to).ops.push(on(Name::Wait, back));
            return landed;
        }
        let (packets, plain) = (self.scratch(chunk.rank), self.scratch(to));
        self.local(Name::Cpkt, &[chunk], packets);
        self.work(chunk.rank).ops.push(Op {
            src_buff: vec![packets.range()],
            dst_buff: remote,
            ..on(Name::Rppkt, out)
        });
        self.local(Name::Upkt, &[landed], plain);
        plain
    }

    /// Gives the reduction of some chunks, on the rank of the first. There must be one.
    pub fn reduce(&mut self, chunks: &[Chunk]) -> Chunk {
        let here: Vec<_> = chunks.iter().map(|&chunk| self.send(chunk, chunks[0].rank)).collect();
        let sum = self.scratch(chunks[0].rank);
        self.local(Name::Re, &here, sum);
        sum
    }

    pub fn copy(&mut self, from: Chunk, to: Chunk) {
        let here = self.send(from, to.rank);
        self.local(Name::Copy, &[here], to);
    }

    pub fn finish(mut self) -> Result<Plan, Error> {
        const MOST_OPS: usize = 1 << 20;
        let Spec {
            name,
            collective,
            nodes,
            root,
            instances,
            protocol,
            sizes,
            tags,
            ranks_per_node,
        } = self.spec;
        if let Some((rank, _)) = self.ranks.range(nodes.len()..).next() {
            return Err(Error::Invalid(format!("it has no rank {rank}")));
        }
        within(
            "ops",
            self.ranks.values().map(|work| work.ops.len()).sum::<usize>().saturating_mul(instances),
            MOST_OPS,
        )?;
        let chunks = collective
            .blocks(nodes.len())
            .map(|blocks| blocks.saturating_mul(self.chunks).saturating_mul(instances));
        let rank = |id| self.ranks.remove(&id).unwrap_or_default().expand(id, chunks, instances);
        Ok(Plan {
            name,
            collective: collective.to_string(),
            protocol,
            inplace: false,
            min_message_size: *sizes.start(),
            max_message_size: *sizes.end(),
            root,
            ranks_per_node,
            tags,
            gpus: (0..nodes.len()).map(rank).collect(),
        })
    }

    fn work(&mut self, rank: usize) -> &mut Work {
        self.ranks.entry(rank).or_default()
    }

    fn scratch(&mut self, rank: usize) -> Chunk {
        let work = self.work(rank);
        work.scratch += 1;
        Chunk { rank, buffer: Buffer::Scratch, index: work.scratch - 1 }
    }

    /// The index of the channel, which is also that of the peer's scratch memory.
    fn channel(&mut self, rank: usize, peer: usize, kind: usize) -> usize {
        let peers = &mut self.work(rank).peers[kind];
        peers.iter().position(|&known| known == peer).unwrap_or_else(|| {
            peers.push(peer);
            peers.len() - 1
        })
    }

    fn local(&mut self, name: Name, from: &[Chunk], to: Chunk) {
        let src_buff = from.iter().map(Chunk::range).collect();
        self.work(to.rank).ops.push(Op {
            name,
            src_buff,
            dst_buff: vec![to.range()],
            ..Op::default()
        });
    }
}

impl Chunk {
    fn range(&self) -> Range {
        Range { r#type: Some(self.buffer), index: self.index, size: 1, ..Range::default() }
    }
}

impl Work {
    /// Each instance is a threadblock, with channels of its own.
    fn expand(
        self,
        id: usize,
        [input_chunks, output_chunks]: [usize; 2],
        instances: usize,
    ) -> Rank {
        let [memory, port] = self.peers.each_ref().map(|peers| peers.repeat(instances));
        let kinds = || LINKS.into_iter().zip(&self.peers).zip([0, self.peers[0].len()]);
        let block = |instance: usize| {
            let mut ops = self.ops.clone();
            let ranges =
                ops.iter_mut().flat_map(|op| op.src_buff.iter_mut().chain(&mut op.dst_buff));
            ranges.for_each(|range| {
                range.index = range.index.saturating_mul(instances).saturating_add(instance)
            });
            let ids = |first: usize, peers: &Vec<_>| (first..first + peers.len()).collect();
            let channels = kinds().map(|((channel_type, peers), _)| BlockChannels {
                channel_type,
                channel_ids: ids(instance * peers.len(), peers),
            });
            let buffers = kinds().map(|((link, peers), first)| BlockBuffers {
                access_channel_type: link,
                remote_buffer_ids: ids(first, peers),
            });
            Block {
                id: instance,
                ops,
                channels: channels.collect(),
                remote_buffer_refs: buffers.collect(),
            }
        };
        let remote = |link, rank| RemoteBuffer {
            rank,
            r#type: Buffer::Scratch,
            access_channel_types: vec![link],
        };
        Rank {
            id,
            input_chunks,
            output_chunks,
            scratch_chunks: self.scratch * instances,
            channels: vec![
                Channels::Memory { connected_to: memory },
                Channels::Port { connected_to: port },
            ],
            remote_buffers: kinds()
                .flat_map(|((link, peers), _)| peers.iter().map(move |&peer| remote(link, peer)))
                .collect(),
            semaphores: Vec::new(),
            threadblocks: (0..instances).map(block).collect(),
        }
    }
}
