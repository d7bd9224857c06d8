//! The values that a plan makes, each on one rank, and what each holds.

use std::collections::HashMap;

/// An index into a [`Flow`]. A value comes after those that it is made from.
pub type Id = usize;

#[derive(Default)]
pub struct Flow {
    pub values: Vec<Value>,
    known: HashMap<(usize, Origin), Id>,
    /// Each distinct way of adding up ranks' inputs, by its two operands' [`Sum::tree`].
    trees: HashMap<[usize; 2], usize>,
}

pub struct Value {
    pub rank: usize,
    pub origin: Origin,
    /// Or why it is of no use.
    pub sum: Result<Sum, &'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    Input(usize),
    Unwritten,
    /// The same value on another rank.
    Arrival(Id),
    Reduction([Id; 2]),
}

/// One cell of the input, reduced over some ranks.
#[derive(Clone)]
pub struct Sum {
    pub cell: usize,
    /// A bit for each.
    ranks: Vec<u64>,
    /// Equal trees give equal bits, even in floating point. One rank's own input is its rank.
    pub tree: usize,
}

impl Flow {
    pub fn input(&mut self, rank: usize, cell: usize) -> Id {
        let mut ranks = vec![0; rank / 64 + 1];
        ranks[rank / 64] = 1 << (rank % 64);
        self.add(rank, Origin::Input(cell), Ok(Sum { cell, ranks, tree: rank }))
    }

    pub fn unwritten(&mut self, rank: usize) -> Id {
        self.add(rank, Origin::Unwritten, Err("data that nothing has written"))
    }

    /// The value as it is on this rank.
    pub fn bring(&mut self, value: Id, rank: usize) -> Id {
        let Value { rank: from, sum, .. } = &self.values[value];
        if *from == rank { value } else { self.add(rank, Origin::Arrival(value), sum.clone()) }
    }

    /// Reduces values on a rank, in the order of the ranks that they come from. So ranks that list the
    /// same values in different orders still get the same bits.
    pub fn reduce(&mut self, values: &[Id], rank: usize) -> Id {
        let mut values: Vec<_> = values.iter().map(|&value| self.bring(value, rank)).collect();
        values.sort_by_key(|&value| {
            self.values[value].sum.as_ref().ok().and_then(|sum| sum.ranks().next())
        });
        values[1..].iter().fold(values[0], |a, &b| {
            let sum = self.sum_of(a, b);
            self.add(rank, Origin::Reduction([a, b]), sum)
        })
    }

    fn sum_of(&mut self, a: Id, b: Id) -> Result<Sum, &'static str> {
        let (mut a, b) =
            (self.values[a].sum.clone()?, self.values[b].sum.as_ref().map_err(|why| *why)?);
        if a.cell != b.cell {
            return Err("a reduction of different chunks");
        }
        if a.ranks.iter().zip(&b.ranks).any(|(a, b)| a & b != 0) {
            return Err("a reduction that counts some rank twice");
        }
        a.ranks.resize(a.ranks.len().max(b.ranks.len()), 0);
        a.ranks.iter_mut().zip(&b.ranks).for_each(|(a, b)| *a |= b);
        let unused = usize::MAX - self.trees.len();
        a.tree = *self.trees.entry([a.tree.min(b.tree), a.tree.max(b.tree)]).or_insert(unused);
        Ok(a)
    }

    fn add(&mut self, rank: usize, origin: Origin, sum: Result<Sum, &'static str>) -> Id {
        *self.known.entry((rank, origin)).or_insert_with(|| {
            self.values.push(Value { rank, origin, sum });
            self.values.len() - 1
        })
    }
}

impl Origin {
    pub fn operands(&self) -> &[Id] {
        match self {
            Self::Arrival(value) => std::slice::from_ref(value),
            Self::Reduction(values) => values,
            _ => &[],
        }
    }
}

impl Sum {
    pub fn ranks(&self) -> impl Iterator<Item = usize> {
        (0..64 * self.ranks.len()).filter(|rank| self.ranks[rank / 64] >> (rank % 64) & 1 != 0)
    }
}
