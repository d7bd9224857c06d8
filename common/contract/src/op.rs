//! The table of ops: what each one takes and gives, who sends and who receives, and its typed form.
//!
//! The verifier, the passes, the runtime and the Python package read it, and none of them repeats it.

use strum::{Display, EnumString, FromRepr, IntoStaticStr, VariantArray};

use crate::Reduction;

/// What a target does. A new op goes last, so that the others keep their codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(Display, EnumString, FromRepr, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Op {
    Allreduce,
    Reduce,
    Scan,
    Bcast,
    Allgather,
    Gather,
    Scatter,
    ReduceScatter,
    Alltoall,
    Send,
    Recv,
    Sendrecv,
    Barrier,
    CommRank,
    CommSize,
    Kernel,
    /// A kernel that is only launches on CUDA, which XLA may record in a command buffer.
    Launch,
    /// Several messages in one call.
    Exchange,
    Isend,
    Irecv,
    Iallreduce,
    Wait,
}

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    pub family: Family,
    pub operands: Operands,
    pub results: Results,
    /// Whether it has a [`Reduction`].
    pub reduces: bool,
    /// The ranks whose operand is read.
    pub senders: Ranks,
    /// The ranks that get a result. The others of a collective get zeros.
    pub receivers: Ranks,
    /// Whether every rank gets the same result.
    pub replicates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Family {
    /// Every rank of a communicator makes it.
    Collective,
    /// It names its peers.
    Message,
    /// It starts communication and gives a request, or it waits for a request.
    Nonblocking,
    /// It tells the caller about a communicator, and moves nothing.
    Query,
    Kernel,
}

/// How many tensors an op takes, apart from its peers and its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    None,
    One,
    Several,
    /// A request, and then any tensors that must be computed before the op starts. Those are not read.
    Request,
}

/// What an op gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Results {
    None,
    /// One for each operand, of its type, and in its buffer if XLA allows.
    InPlace,
    /// One for each operand. The operand is cut into a block for each rank, or the result is joined from a
    /// block of each, or both.
    Blocks {
        splits: bool,
        joins: bool,
    },
    /// A message of any type, and if asked for its status.
    Received,
    /// Any number of messages, each of any type.
    Batch,
    /// A `tensor<i32>`.
    Number,
    /// A `tensor<i32>` that stands for what the op has started. It is above 0 and below 2^24, so an `f32`
    /// holds it exactly. 0 stands for nothing, and a wait for that gives zeros.
    Request,
    /// The tensors that a request has received or reduced, and if asked for its status.
    Awaited,
    /// Whatever the call declares.
    Declared,
}

/// Which ranks take one side of an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranks {
    Nobody,
    /// The one that makes the call.
    Caller,
    Root,
    All,
}

/// An `mpi` op with just the parameters that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Collective(Collective),
    Message(Message),
    Nonblocking(Nonblocking),
    Query(Query),
}

/// What every transport matches, with no wildcard arm. MPI's adapters get it across a C interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Collective {
    Allreduce { reduction: Reduction },
    Reduce { reduction: Reduction, root: usize },
    Scan { reduction: Reduction },
    Bcast { root: usize },
    Allgather,
    Gather { root: usize },
    Scatter { root: usize },
    ReduceScatter { reduction: Reduction },
    Alltoall,
    Barrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Send,
    Recv { any_source: bool },
    Sendrecv { any_source: bool },
    Exchange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nonblocking {
    Isend,
    Irecv { any_source: bool },
    Iallreduce { reduction: Reduction },
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    Rank,
    Size,
}

impl Op {
    /// Every op.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The op's row of the table.
    #[inline]
    pub const fn facts(self) -> Facts {
        // A call asks for many facts, and a look-up is quicker than a `match`.
        const TABLE: &[Facts] = &{
            let mut table = [Op::Kernel.row(); Op::ALL.len()];
            let mut code = 0;
            while code < table.len() {
                table[Op::ALL[code] as usize] = Op::ALL[code].row();
                code += 1;
            }
            table
        };
        TABLE[self as usize]
    }

    const fn row(self) -> Facts {
        use Operands::{One, Several};
        use Ranks::{All, Caller, Nobody, Root};
        use Results::{InPlace, Received};
        const SPLIT: Results = Results::Blocks { splits: true, joins: false };
        const JOINED: Results = Results::Blocks { splits: false, joins: true };
        const SPLIT_AND_JOINED: Results = Results::Blocks { splits: true, joins: true };
        match self {
            Self::Allreduce => {
                Facts::collective(Several, InPlace, All, All).reducing().replicating()
            }
            Self::Reduce => Facts::collective(Several, InPlace, All, Root).reducing(),
            Self::Scan => Facts::collective(Several, InPlace, All, All).reducing(),
            Self::Bcast => Facts::collective(Several, InPlace, Root, All).replicating(),
            Self::Allgather => Facts::collective(Several, JOINED, All, All).replicating(),
            Self::Gather => Facts::collective(Several, JOINED, All, Root),
            Self::Scatter => Facts::collective(Several, SPLIT, Root, All),
            Self::ReduceScatter => Facts::collective(Several, SPLIT, All, All).reducing(),
            Self::Alltoall => Facts::collective(Several, SPLIT_AND_JOINED, All, All),
            Self::Barrier => Facts::collective(Operands::None, Results::None, All, All),
            Self::Send => Facts::message(One, Results::None, Caller, Nobody),
            Self::Recv => Facts::message(Operands::None, Received, Nobody, Caller),
            Self::Sendrecv => Facts::message(One, Received, Caller, Caller),
            Self::Exchange => Facts::message(Several, Results::Batch, Caller, Caller),
            Self::Isend => Facts::starting(Several, Caller, Nobody),
            Self::Irecv => Facts::starting(Operands::None, Nobody, Caller),
            Self::Iallreduce => Facts::starting(Several, All, All).reducing().replicating(),
            Self::Wait => Facts::local(Family::Nonblocking, Operands::Request, Results::Awaited),
            Self::CommRank | Self::CommSize => {
                Facts::local(Family::Query, Operands::None, Results::Number)
            }
            Self::Kernel | Self::Launch => Facts::local(Family::Kernel, Several, Results::Declared),
        }
    }

    /// The op with those of these parameters that it has, unless it is a kernel.
    #[inline]
    pub const fn typed(
        self,
        reduction: Reduction,
        root: usize,
        any_source: bool,
    ) -> Option<Operation> {
        Some(match self {
            Self::Allreduce => Operation::Collective(Collective::Allreduce { reduction }),
            Self::Reduce => Operation::Collective(Collective::Reduce { reduction, root }),
            Self::Scan => Operation::Collective(Collective::Scan { reduction }),
            Self::Bcast => Operation::Collective(Collective::Bcast { root }),
            Self::Allgather => Operation::Collective(Collective::Allgather),
            Self::Gather => Operation::Collective(Collective::Gather { root }),
            Self::Scatter => Operation::Collective(Collective::Scatter { root }),
            Self::ReduceScatter => Operation::Collective(Collective::ReduceScatter { reduction }),
            Self::Alltoall => Operation::Collective(Collective::Alltoall),
            Self::Barrier => Operation::Collective(Collective::Barrier),
            Self::Send => Operation::Message(Message::Send),
            Self::Recv => Operation::Message(Message::Recv { any_source }),
            Self::Sendrecv => Operation::Message(Message::Sendrecv { any_source }),
            Self::Exchange => Operation::Message(Message::Exchange),
            Self::Isend => Operation::Nonblocking(Nonblocking::Isend),
            Self::Irecv => Operation::Nonblocking(Nonblocking::Irecv { any_source }),
            Self::Iallreduce => Operation::Nonblocking(Nonblocking::Iallreduce { reduction }),
            Self::Wait => Operation::Nonblocking(Nonblocking::Wait),
            Self::CommRank => Operation::Query(Query::Rank),
            Self::CommSize => Operation::Query(Query::Size),
            Self::Kernel | Self::Launch => return None,
        })
    }

    /// Whether the op talks to other ranks, and so is always ordered by a token.
    #[inline]
    pub const fn communicates(self) -> bool {
        matches!(self.facts().family, Family::Collective | Family::Message | Family::Nonblocking)
    }

    #[inline]
    pub const fn is_kernel(self) -> bool {
        matches!(self.facts().family, Family::Kernel)
    }

    #[inline]
    pub const fn reduces(self) -> bool {
        self.facts().reduces
    }

    #[inline]
    pub const fn has_root(self) -> bool {
        matches!(self.facts().senders, Ranks::Root) || matches!(self.facts().receivers, Ranks::Root)
    }

    /// Whether the operand is cut into a block for each rank.
    #[inline]
    pub const fn splits(self) -> bool {
        matches!(self.facts().results, Results::Blocks { splits: true, .. })
    }

    /// Whether the result is joined from a block of each rank.
    #[inline]
    pub const fn joins(self) -> bool {
        matches!(self.facts().results, Results::Blocks { joins: true, .. })
    }

    /// How many blocks the operand has on so many ranks, and how many the result.
    pub fn blocks(self, ranks: usize) -> [usize; 2] {
        [self.splits(), self.joins()].map(|is_cut| if is_cut { ranks } else { 1 })
    }

    /// Whether it sends a message.
    #[inline]
    pub const fn sends(self) -> bool {
        matches!(self.facts().senders, Ranks::Caller)
    }

    /// Whether it receives a message.
    #[inline]
    pub const fn receives(self) -> bool {
        matches!(self.facts().receivers, Ranks::Caller)
    }

    /// Whether it has lists of peers and of tags, with an entry for each message.
    #[inline]
    pub const fn is_batch(self) -> bool {
        matches!(self.facts().results, Results::Batch)
    }

    /// Whether its one result is a request.
    #[inline]
    pub const fn starts(self) -> bool {
        matches!(self.facts().results, Results::Request)
    }

    /// Whether its first operand is a request.
    #[inline]
    pub const fn waits(self) -> bool {
        matches!(self.facts().operands, Operands::Request)
    }

    /// Whether it has an operand that is data.
    #[inline]
    pub const fn takes_tensor(self) -> bool {
        matches!(self.facts().operands, Operands::One | Operands::Several)
    }

    /// Whether each result can be its operand's buffer.
    #[inline]
    pub const fn works_in_place(self) -> bool {
        matches!(self.facts().results, Results::InPlace)
    }

    /// Whether it has both an operand and a result, and their types may differ.
    pub const fn changes_type(self) -> bool {
        self.takes_tensor()
            && matches!(
                self.facts().results,
                Results::Blocks { .. } | Results::Received | Results::Batch
            )
    }

    /// The name of the MLIR op that lowers to this one.
    pub fn source_name(self) -> String {
        if self.is_kernel() { "kernel.call".into() } else { format!("mpi.{self}") }
    }
}

impl Facts {
    const fn collective(
        operands: Operands,
        results: Results,
        senders: Ranks,
        receivers: Ranks,
    ) -> Self {
        Self { senders, receivers, ..Self::local(Family::Collective, operands, results) }
    }

    const fn message(
        operands: Operands,
        results: Results,
        senders: Ranks,
        receivers: Ranks,
    ) -> Self {
        Self { senders, receivers, ..Self::local(Family::Message, operands, results) }
    }

    const fn starting(operands: Operands, senders: Ranks, receivers: Ranks) -> Self {
        Self { senders, receivers, ..Self::local(Family::Nonblocking, operands, Results::Request) }
    }

    const fn local(family: Family, operands: Operands, results: Results) -> Self {
        let nobody = Ranks::Nobody;
        Self {
            family,
            operands,
            results,
            reduces: false,
            senders: nobody,
            receivers: nobody,
            replicates: false,
        }
    }

    const fn reducing(self) -> Self {
        Self { reduces: true, ..self }
    }

    const fn replicating(self) -> Self {
        Self { replicates: true, ..self }
    }
}

impl Ranks {
    /// Whether a rank that makes a call with this root is among them.
    #[inline]
    pub const fn include(self, rank: usize, root: usize) -> bool {
        match self {
            Self::Nobody => false,
            Self::Root => rank == root,
            Self::Caller | Self::All => true,
        }
    }
}

impl Collective {
    #[inline]
    pub const fn op(self) -> Op {
        match self {
            Self::Allreduce { .. } => Op::Allreduce,
            Self::Reduce { .. } => Op::Reduce,
            Self::Scan { .. } => Op::Scan,
            Self::Bcast { .. } => Op::Bcast,
            Self::Allgather => Op::Allgather,
            Self::Gather { .. } => Op::Gather,
            Self::Scatter { .. } => Op::Scatter,
            Self::ReduceScatter { .. } => Op::ReduceScatter,
            Self::Alltoall => Op::Alltoall,
            Self::Barrier => Op::Barrier,
        }
    }

    #[inline]
    pub const fn reduction(self) -> Option<Reduction> {
        match self {
            Self::Allreduce { reduction }
            | Self::Reduce { reduction, .. }
            | Self::Scan { reduction }
            | Self::ReduceScatter { reduction } => Some(reduction),
            Self::Bcast { .. }
            | Self::Allgather
            | Self::Gather { .. }
            | Self::Scatter { .. }
            | Self::Alltoall
            | Self::Barrier => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_typed_form_is_its_ops_and_has_the_parameters_of_its_row() {
        for &op in Op::ALL {
            let typed = op.typed(Reduction::Xor, 7, false);
            let family = match typed {
                Some(Operation::Collective(collective)) => {
                    assert_eq!(collective.op(), op);
                    assert_eq!(collective.reduction().is_some(), op.reduces(), "{op}");
                    Family::Collective
                }
                Some(Operation::Message(_)) => Family::Message,
                Some(Operation::Nonblocking(_)) => Family::Nonblocking,
                Some(Operation::Query(_)) => Family::Query,
                None => Family::Kernel,
            };
            assert_eq!(family, op.facts().family, "{op}");
            assert_eq!(typed != op.typed(Reduction::Or, 7, false), op.reduces(), "{op}");
            assert_eq!(typed != op.typed(Reduction::Xor, 0, false), op.has_root(), "{op}");
            let alike =
                Op::ALL.iter().filter(|other| other.typed(Reduction::Xor, 7, false) == typed);
            assert!(op.is_kernel() || alike.count() == 1, "{op} shares its typed form");
        }
    }
}
