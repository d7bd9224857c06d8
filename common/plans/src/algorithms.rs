//! The built-in algorithms. Each is a way to reduce a chunk onto one rank, and a way to spread one to all.

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{Builder, Chunk, Collective, Error, Plan, Spec, within};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Algorithm {
    /// Each rank reads what it needs straight from the others.
    OneShot,
    /// Each rank owns a part, which it reduces or gets from the root, and the others read that.
    TwoShot,
    /// Each part goes from neighbour to neighbour.
    Ring,
    /// As two shots, but a part crosses once between two nodes, from one rank of each.
    TwoLevel,
}

impl Algorithm {
    pub const ALL: &[Self] = Self::VARIANTS;
    /// A plan grows with the square of its ranks, and every rank checks it.
    pub const MOST_RANKS: usize = 256;

    pub fn compile(self, spec: &Spec) -> Result<Plan, Error> {
        let ranks = spec.nodes.len();
        within("ranks", ranks, Self::MOST_RANKS)?;
        if spec.root >= ranks {
            return Err(Error::Invalid(format!("it has no rank {}", spec.root)));
        }
        let is_cut = self != Self::OneShot
            && (spec.collective == Collective::Allreduce
                || spec.collective == Collective::Broadcast);
        let mut routes = Routes {
            algorithm: self,
            nodes: &spec.nodes,
            plan: Builder::new(spec, if is_cut { ranks } else { 1 }),
        };
        for owner in 0..ranks {
            let part = if is_cut { owner } else { 0 };
            match spec.collective {
                Collective::Allreduce if is_cut => {
                    let sum = routes.reduce(part, owner);
                    routes.spread(sum, part, None);
                }
                Collective::Allreduce | Collective::ReduceScatter => {
                    let sum = routes.reduce(
                        if spec.collective == Collective::Allreduce { 0 } else { owner },
                        owner,
                    );
                    routes.plan.copy(sum, routes.plan.output(owner, 0));
                }
                Collective::Allgather => routes.spread(routes.plan.input(owner, 0), owner, None),
                Collective::Broadcast if is_cut || owner == spec.root => {
                    let whole = routes.plan.input(spec.root, part);
                    let start =
                        if self == Self::Ring { whole } else { routes.plan.send(whole, owner) };
                    routes.spread(start, part, Some(whole));
                }
                Collective::Broadcast => {}
                Collective::Alltoall => {
                    for from in 0..ranks {
                        let passed = routes
                            .plan
                            .send(routes.plan.input(from, owner), routes.relay(from, owner));
                        routes.plan.copy(passed, routes.plan.output(owner, from));
                    }
                }
            }
        }
        routes.plan.finish()
    }
}

struct Routes<'a> {
    algorithm: Algorithm,
    nodes: &'a [usize],
    plan: Builder,
}

impl Routes<'_> {
    /// The rank through which `rank` deals with `owner`. With two levels, that is the one on its own
    /// node that stands where the owner does on its node.
    fn relay(&self, rank: usize, owner: usize) -> usize {
        let beside = |of: usize| {
            (0..self.nodes.len()).filter(move |&other| self.nodes[other] == self.nodes[of])
        };
        let position = beside(owner).take_while(|&other| other != owner).count();
        beside(rank)
            .cycle()
            .nth(position)
            .filter(|_| self.algorithm == Algorithm::TwoLevel)
            .unwrap_or(owner)
    }

    /// All ranks' input chunks at this index, reduced on the owner.
    fn reduce(&mut self, index: usize, owner: usize) -> Chunk {
        let ranks = self.nodes.len();
        if self.algorithm == Algorithm::Ring {
            let first = self.plan.input((owner + 1) % ranks, index);
            return (2..=ranks).fold(first, |sum, step| {
                self.plan.reduce(&[self.plan.input((owner + step) % ranks, index), sum])
            });
        }
        let mut by_relay = std::collections::BTreeMap::<_, Vec<_>>::new();
        for rank in 0..ranks {
            let relay = self.relay(rank, owner);
            by_relay
                .entry(relay)
                .or_default()
                .push(self.plan.send(self.plan.input(rank, index), relay));
        }
        let mut arrive = |parts: &Vec<Chunk>| {
            let sum = self.plan.reduce(parts);
            self.plan.send(sum, owner)
        };
        let sums: Vec<_> = by_relay.values().map(&mut arrive).collect();
        self.plan.reduce(&sums)
    }

    /// Puts a chunk at this index of every rank's output. One other rank may have it already.
    fn spread(&mut self, chunk: Chunk, index: usize, original: Option<Chunk>) {
        let ranks = self.nodes.len();
        let mut held = vec![None; ranks];
        original.into_iter().chain([chunk]).for_each(|chunk| held[chunk.rank] = Some(chunk));
        for rank in (chunk.rank..ranks).chain(0..chunk.rank) {
            let relay = if self.algorithm == Algorithm::Ring {
                (rank + ranks - 1) % ranks
            } else {
                self.relay(rank, chunk.rank)
            };
            let here = held[rank].unwrap_or_else(|| {
                let relayed = *held[relay].get_or_insert_with(|| self.plan.send(chunk, relay));
                self.plan.send(relayed, rank)
            });
            held[rank] = Some(here);
            self.plan.copy(here, self.plan.output(rank, index));
        }
    }
}
