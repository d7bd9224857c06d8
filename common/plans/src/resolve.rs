//! Resolves a plan's indices, and cuts its ops into steps on single cells.
//!
//! A pipeline's body is taken once, as for a short message: each of its trips moves other bytes in
//! the same way.

use std::collections::HashMap;

use crate::format::{Block, Buffer, Channels, Link, Name, Op, Plan, Range, Rank};
use crate::program::{Action, Cell, Counted, Counter, Form, Program, Site, Thread};
use crate::{Error, within};

const MOST_RANKS: usize = 1024;
const MOST_THREADS: usize = 4096;
const MOST_CELLS_IN_A_CHUNK: usize = 1024;
/// Both for the cells that all steps touch, and for those of all inputs and outputs.
const MOST_CELLS: usize = 1 << 21;

impl Program {
    pub fn of(plan: &Plan) -> Result<Self, Error> {
        within("ranks", plan.ranks(), MOST_RANKS)?;
        within(
            "threadblocks",
            plan.gpus.iter().map(|rank| rank.threadblocks.len()).sum(),
            MOST_THREADS,
        )?;
        let parts = parts(plan)?;
        let cells = |rank: &Rank| {
            rank.input_chunks.saturating_add(rank.output_chunks).saturating_mul(parts)
        };
        within("chunks", plan.gpus.iter().map(cells).fold(0, usize::saturating_add), MOST_CELLS)?;
        let program = Self { parts, threads: Vec::new(), counters: Vec::new() };
        let mut resolver = Resolver { plan, program, counters: HashMap::new(), cells: 0 };
        for (id, rank) in plan.gpus.iter().enumerate() {
            if rank.id != id {
                return Err(Error::Invalid(format!("entry {id} of 'gpus' has the id {}", rank.id)));
            }
            let channels = RankChannels::of(rank, plan.ranks())?;
            rank.threadblocks
                .iter()
                .try_for_each(|block| resolver.add(&Scope { rank, block, channels: &channels }))?;
        }
        Ok(resolver.program)
    }
}

/// A block's ops in order. The body of a pipeline follows it, with `true`.
fn flatten(ops: &[Op], is_piped: bool) -> Vec<(&Op, bool)> {
    let body = |op: &'_ Op| op.name == Name::Pipeline;
    ops.iter()
        .flat_map(|op| {
            [(op, is_piped)].into_iter().chain(if body(op) {
                flatten(&op.ops, true)
            } else {
                vec![]
            })
        })
        .collect()
}

/// The fewest cells in a chunk that give each block of a group a whole number of them.
fn parts(plan: &Plan) -> Result<usize, Error> {
    let mut ops = plan
        .gpus
        .iter()
        .flat_map(|rank| &rank.threadblocks)
        .flat_map(|block| flatten(&block.ops, false));
    ops.try_fold(1, |parts, (op, _)| {
        let (Some(share), Some(range)) = (op.tbg_info, op.src_buff.first()) else {
            return Ok(parts);
        };
        let divides = |cells: &usize| {
            (*cells as u128 * range.size as u128).is_multiple_of(share.tbg_size.max(1) as u128)
        };
        let fewest = (parts..=MOST_CELLS_IN_A_CHUNK).step_by(parts).find(divides);
        fewest.ok_or(Error::TooLarge("parts in a chunk", MOST_CELLS_IN_A_CHUNK))
    })
}

/// A store through a switch reaches its own rank too, often at the very cell that it reads. That
/// changes no bit, so it races with no other reader.
fn skip_own_source(store: &mut Action) {
    if let Action::Move { sources, targets } = store {
        targets.retain(|(target, _)| sources.iter().all(|(source, _)| source != target));
    }
}

/// A rank's channels, each kind in the order that indices count.
#[derive(Default)]
struct RankChannels<'a> {
    /// The peer, and how many channels of that kind to it come before.
    peers: HashMap<Link, Vec<(usize, usize)>>,
    switches: Vec<(Buffer, &'a [usize])>,
}

impl<'a> RankChannels<'a> {
    fn of(rank: &'a Rank, ranks: usize) -> Result<Self, Error> {
        let (mut all, mut opened) = (Self::default(), HashMap::new());
        for channels in &rank.channels {
            let (link, peers) = match channels {
                Channels::Memory { connected_to } => (Link::Memory, connected_to),
                Channels::Port { connected_to } => (Link::Port, connected_to),
                Channels::Switch { buffer_type, rank_groups } => {
                    all.switches
                        .extend(rank_groups.iter().map(|group| (*buffer_type, &group.ranks[..])));
                    continue;
                }
            };
            for &peer in peers {
                if peer == rank.id || peer >= ranks {
                    let whom = if peer == rank.id {
                        "itself".into()
                    } else {
                        format!("rank {peer} of {ranks}")
                    };
                    return Err(Error::Invalid(format!(
                        "rank {} opens a {link} channel to {whom}",
                        rank.id
                    )));
                }
                let count = opened.entry((link, peer)).or_insert(0);
                all.peers.entry(link).or_default().push((peer, *count));
                *count += 1;
            }
        }
        Ok(all)
    }
}

/// What an op's indices refer to.
struct Scope<'a> {
    rank: &'a Rank,
    block: &'a Block,
    channels: &'a RankChannels<'a>,
}

fn at<'a, T>(list: &'a [T], index: usize, what: &str) -> Result<&'a T, String> {
    list.get(index).ok_or_else(|| format!("names {what} {index}, but there are {}", list.len()))
}

impl Scope<'_> {
    /// The rank's index for one of the block's channels.
    fn channel(&self, link: Link, id: usize) -> Result<usize, String> {
        let listed = self.block.channels.iter().find(|listed| listed.channel_type == link);
        at(
            listed.map_or(&[][..], |listed| &listed.channel_ids),
            id,
            &format!("its block's {link} channel"),
        )
        .copied()
    }

    fn counter(&self, link: Link, id: usize, is_outgoing: bool) -> Result<Counted, String> {
        let peers = self.channels.peers.get(&link).map_or(&[][..], Vec::as_slice);
        let &(peer, number) =
            at(peers, self.channel(link, id)?, &format!("its rank's {link} channel"))?;
        let (from, to) = if is_outgoing { (self.rank.id, peer) } else { (peer, self.rank.id) };
        Ok(Counted::Channel { link, from, to, number })
    }

    /// The buffers that a range is in: one, or through a switch one on each rank of a group.
    fn buffers(&self, range: &Range, link: Link) -> Result<Vec<(usize, Buffer)>, String> {
        match (range.r#type, range.buffer_id, range.switch_channel_id) {
            (_, _, Some(id)) => {
                let &(buffer, ranks) = at(
                    &self.channels.switches,
                    self.channel(Link::Switch, id)?,
                    "its rank's switch channel",
                )?;
                Ok(ranks.iter().map(|&rank| (rank, buffer)).collect())
            }
            (_, Some(id), _) => {
                let listed = self
                    .block
                    .remote_buffer_refs
                    .iter()
                    .find(|listed| listed.access_channel_type == link);
                let index = *at(
                    listed.map_or(&[][..], |listed| &listed.remote_buffer_ids),
                    id,
                    "its block's remote buffer",
                )?;
                at(&self.rank.remote_buffers, index, "its rank's remote buffer")
                    .map(|remote| vec![(remote.rank, remote.r#type)])
            }
            (Some(buffer), _, _) => Ok(vec![(self.rank.id, buffer)]),
            _ => Err("has chunks of no buffer".into()),
        }
    }
}

struct Resolver<'a> {
    plan: &'a Plan,
    program: Program,
    counters: HashMap<Counted, usize>,
    cells: usize,
}

impl Resolver<'_> {
    fn add(&mut self, scope: &Scope<'_>) -> Result<(), Error> {
        let (mut steps, mut generations) = (Vec::new(), HashMap::new());
        for (index, (op, is_piped)) in flatten(&scope.block.ops, false).into_iter().enumerate() {
            let site = Site {
                rank: scope.rank.id,
                block: scope.block.id,
                op: index,
                name: op.name,
                is_piped,
            };
            let actions = self.actions(scope, op, &mut generations);
            within("chunks in all its ops", self.cells, MOST_CELLS)?;
            let actions = actions.map_err(|fault| Error::Invalid(format!("{site} {fault}")))?;
            steps.extend(actions.into_iter().map(|action| (site, action)));
        }
        self.program.threads.push(Thread { rank: scope.rank.id, steps });
        Ok(())
    }

    fn actions(
        &mut self,
        scope: &Scope<'_>,
        op: &Op,
        generations: &mut HashMap<usize, usize>,
    ) -> Result<Vec<Action>, String> {
        let (rank, link) = (scope.rank.id, op.channel_type.unwrap_or_default());
        if op.name == Name::Gstore && op.src_buff.is_empty() {
            return Err("has an old form that MSCCL++ cannot load; compile the plan again".into());
        }
        let mut actions = self.moves(scope, op)?;
        match op.name {
            Name::Signal
            | Name::Rlxsignal
            | Name::Pws
            | Name::Pwsf
            | Name::Wait
            | Name::Rlxwait => {
                let is_outgoing = !matches!(op.name, Name::Wait | Name::Rlxwait);
                for &id in &op.channel_ids {
                    let counter = self.counter(scope.counter(link, id, is_outgoing)?, 0);
                    actions.push(if is_outgoing {
                        Action::Signal(counter)
                    } else {
                        Action::Wait(counter)
                    });
                }
            }
            Name::SemAcquire | Name::SemRelease => {
                for &id in &op.semaphore_ids {
                    let initial = at(&scope.rank.semaphores, id, "semaphore")?.init_value as usize;
                    let counter = self.counter(Counted::Semaphore { rank, id }, initial);
                    actions.push(if op.name == Name::SemRelease {
                        Action::Signal(counter)
                    } else {
                        Action::Wait(counter)
                    });
                }
            }
            Name::Barrier => {
                let (id, blocks) = op
                    .barrier_id
                    .zip(op.num_threadblocks)
                    .ok_or("lacks its id or its number of blocks")?;
                let generation =
                    *generations.entry(id).and_modify(|generation| *generation += 1).or_insert(0);
                let counter = self.counter(Counted::Barrier { rank, id, blocks, generation }, 0);
                actions.extend([Action::Signal(counter), Action::Meet(counter)]);
            }
            Name::Flush | Name::Put | Name::Get | Name::Ppkt | Name::Rppkt => {
                op.channel_ids
                    .iter()
                    .try_for_each(|&id| scope.counter(link, id, true).map(drop))?;
            }
            Name::Pipeline
                if op
                    .iter_context
                    .is_none_or(|trips| trips.unit_size == 0 || trips.num_chunks == 0) =>
            {
                return Err("needs a unit_size and a num_chunks above 0".into());
            }
            Name::Glre => return Err("is not an op that MSCCL++ itself can load".into()),
            Name::Gstore | Name::Gstorepkt => actions.iter_mut().for_each(skip_own_source),
            _ => {}
        }
        Ok(actions)
    }

    fn counter(&mut self, what: Counted, initial: usize) -> usize {
        self.cells += 1;
        *self.counters.entry(what).or_insert_with(|| {
            self.program.counters.push(Counter { what, initial });
            self.program.counters.len() - 1
        })
    }

    fn moves(&mut self, scope: &Scope<'_>, op: &Op) -> Result<Vec<Action>, String> {
        use Form::{Awaited, Packets, Plain};
        // Whether each source goes to a target of its own, and the forms of the first of each side and of the others.
        let (is_pairwise, source, target) = match op.name {
            Name::Copy | Name::Put | Name::Pws | Name::Pwsf | Name::Get | Name::Gstore => {
                (true, [Plain; 2], [Plain; 2])
            }
            Name::Ppkt if op.channel_type == Some(Link::Port) => (true, [Packets; 2], [Packets; 2]),
            Name::Cpkt | Name::Ppkt => (true, [Plain; 2], [Packets; 2]),
            Name::Upkt => (true, [Awaited; 2], [Plain; 2]),
            Name::Rppkt | Name::Gstorepkt => (true, [Awaited; 2], [Packets; 2]),
            Name::Re | Name::Res | Name::Rre | Name::Rres | Name::Glres => {
                (false, [Plain; 2], [Plain; 2])
            }
            Name::Repkt | Name::Respkt | Name::Recpkt | Name::Recspkt => {
                (false, [Plain, Awaited], [Plain, Packets])
            }
            _ => return Ok(vec![]),
        };
        let (sources, targets) = (&op.src_buff[..], &op.dst_buff[..]);
        let groups = match (sources.len(), targets.len()) {
            (1.., 1..) if !is_pairwise || sources.len() == 1 => vec![(sources, targets)],
            (count @ 1.., same) if count == same => {
                sources.chunks(1).zip(targets.chunks(1)).collect()
            }
            (from, to) => return Err(format!("has {from} sources and {to} destinations")),
        };
        let mut actions = Vec::new();
        for (sources, targets) in groups {
            let size = sources[0].size;
            if let Some(other) = sources.iter().chain(targets).find(|range| range.size != size) {
                return Err(format!("mixes sizes of {size} and {} chunks", other.size));
            }
            let [sources, targets] = [(sources, source), (targets, target)]
                .map(|(ranges, forms)| self.firsts(scope, op, ranges, forms));
            let (sources, targets, cells) =
                (sources?, targets?, size.saturating_mul(self.program.parts));
            let (member, members) =
                op.tbg_info.map_or((0, 1), |share| (share.tb_id, share.tbg_size));
            if member >= members || sources.is_empty() {
                return Err(format!(
                    "is member {member} of a group of {}",
                    members.min(sources.len())
                ));
            }
            self.cells = self
                .cells
                .saturating_add((cells / members).saturating_mul(sources.len() + targets.len()));
            let shift = |firsts: &[(Cell, Form)], by| {
                firsts
                    .iter()
                    .map(|&(cell, form)| (Cell { index: cell.index + by, ..cell }, form))
                    .collect()
            };
            let own = (cells / members * member..cells / members * (member + 1))
                .take_while(|_| self.cells <= MOST_CELLS);
            actions.extend(own.map(|by| Action::Move {
                sources: shift(&sources, by),
                targets: shift(&targets, by),
            }));
        }
        Ok(actions)
    }

    /// The first cell of each range.
    fn firsts(
        &self,
        scope: &Scope<'_>,
        op: &Op,
        ranges: &[Range],
        forms: [Form; 2],
    ) -> Result<Vec<(Cell, Form)>, String> {
        let mut firsts = Vec::new();
        for (position, range) in ranges.iter().enumerate() {
            for (rank, buffer) in scope.buffers(range, op.channel_type.unwrap_or_default())? {
                let owner = at(&self.plan.gpus, rank, "rank")?;
                let chunks = match buffer {
                    Buffer::Input => owner.input_chunks,
                    Buffer::Output => owner.output_chunks,
                    Buffer::Scratch => owner.scratch_chunks.min(MOST_CELLS),
                };
                let Range { index, size, .. } = *range;
                if index.saturating_add(size) > chunks {
                    let end = index.saturating_add(size);
                    return Err(format!(
                        "is out of range: it names {buffer}[{index}..{end}] of rank {rank}, which has {chunks} chunks"
                    ));
                }
                let cell = Cell { rank, buffer, index: index * self.program.parts };
                firsts
                    .push((cell.in_memory(self.plan, self.program.parts), forms[position.min(1)]));
            }
        }
        Ok(firsts)
    }
}
