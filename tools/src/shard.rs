//! Cuts a rank's shard out of a whole array, and joins the shards of all ranks.

#![forbid(unsafe_code)]

use std::io::{self, Read};

use anyhow::{Result, ensure};
use hlolink_contract::TensorType;
use hlolink_passes::export::Tiling;

/// A box within a row-major array. It reaches past the end of a dimension that does not divide
/// evenly, and that part is padding.
pub struct Tile {
    whole: Vec<i64>,
    start: Vec<i64>,
    pub dims: Vec<i64>,
}

/// An array whose tiles are spread over the ranks.
pub struct Sharded {
    pub whole: TensorType,
    /// The number of tiles along each dimension.
    counts: Vec<i64>,
    holders: Vec<i64>,
}

/// Elements that lie together both in the array and in a tile.
struct Run {
    in_whole: usize,
    in_tile: usize,
    length: usize,
}

impl Sharded {
    /// Checks that the tiling fits the array and the job, and gives shards of this type.
    pub fn new(whole: TensorType, tiling: &Tiling, shard: &TensorType, ranks: i32) -> Result<Self> {
        let mut counts = tiling.counts.clone();
        counts.resize(counts.len().max(whole.dims.len()), 1);
        let tiles = counts.iter().try_fold(1i64, |tiles, &count| tiles.checked_mul(count));
        let mut holders = tiling.holders.clone();
        if tiles == Some(1) {
            holders = (0..ranks.into()).collect();
        }
        let mut sorted = holders.clone();
        sorted.sort_unstable();
        ensure!(
            counts.len() == whole.dims.len()
                && counts.iter().all(|&count| count > 0)
                && tiles.is_some_and(|tiles| i64::from(ranks) % tiles == 0)
                && sorted.into_iter().eq(0..ranks.into()),
            "its sharding does not spread {whole} over {ranks} ranks"
        );
        let sharded = Self { whole, counts, holders };
        ensure!(
            sharded.whole.dtype == shard.dtype && sharded.tile(0).dims == shard.dims,
            "its sharding does not cut {} into {shard}",
            sharded.whole
        );
        Ok(sharded)
    }

    pub fn tile_of(&self, rank: i32) -> Tile {
        let place = self.holders.iter().position(|&holder| holder == i64::from(rank));
        self.tile(place.expect("every rank is a holder") / self.copies())
    }

    /// Makes the whole array from the shards of all ranks, which lie one after another.
    pub fn join(&self, shards: &[u8]) -> Vec<u8> {
        let size = self.whole.dtype.size();
        let shard_bytes = shards.len() / self.holders.len();
        let mut whole = vec![0; self.whole.bytes()];
        for (index, holders) in self.holders.chunks(self.copies()).enumerate() {
            // Copies differ only if a shard_map's specs are untrue. JAX too then takes the first.
            let rank = *holders.iter().min().expect("a chunk is not empty") as usize;
            let shard = &shards[rank * shard_bytes..][..shard_bytes];
            for run in self.tile(index).runs() {
                let bytes = &shard[run.in_tile * size..][..run.length * size];
                whole[run.in_whole * size..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        whole
    }

    /// How many ranks hold each tile.
    fn copies(&self) -> usize {
        self.holders.len() / self.counts.iter().product::<i64>() as usize
    }

    fn tile(&self, index: usize) -> Tile {
        let mut tile = Tile::whole(&self.whole.dims);
        let mut rest = index as i64;
        for (dim, &count) in self.counts.iter().enumerate().rev() {
            tile.dims[dim] = (tile.whole[dim] as u64).div_ceil(count as u64) as i64;
            tile.start[dim] = rest % count * tile.dims[dim];
            rest /= count;
        }
        tile
    }
}

impl Tile {
    pub fn whole(dims: &[i64]) -> Self {
        Self { whole: dims.into(), start: vec![0; dims.len()], dims: dims.into() }
    }

    /// The same box in a column-major array.
    pub fn transposed(&self) -> Self {
        let reversed = |dims: &[i64]| dims.iter().rev().copied().collect();
        Self {
            whole: reversed(&self.whole),
            start: reversed(&self.start),
            dims: reversed(&self.dims),
        }
    }

    /// Reads past a whole array whose elements have this size, and keeps only the tile.
    pub fn read(&self, array: &mut impl Read, size: usize) -> Result<Vec<u8>> {
        let length = (elements(&self.whole) * size) as u64;
        let mut array = array.take(length);
        // It grows as data arrives, since a short file may claim any shape.
        let mut tile = Vec::new();
        for run in self.runs() {
            let gap = (run.in_whole * size) as u64 - (length - array.limit());
            let wanted = (run.length * size) as u64;
            if io::copy(&mut array.by_ref().take(gap), &mut io::sink())? < gap {
                break;
            }
            tile.resize(run.in_tile * size, 0);
            if (array.by_ref().take(wanted).read_to_end(&mut tile)? as u64) < wanted {
                break;
            }
        }
        io::copy(&mut array, &mut io::sink())?;
        let found = length - array.limit();
        ensure!(found == length, "it is cut short: {found} of {length} bytes of data");
        tile.resize(elements(&self.dims) * size, 0);
        Ok(tile)
    }

    /// All of the tile but its padding, in order.
    fn runs(&self) -> impl Iterator<Item = Run> {
        let filled: Vec<_> = (0..self.dims.len())
            .map(|dim| (self.whole[dim] - self.start[dim]).clamp(0, self.dims[dim]))
            .collect();
        // A run spans the last dimension that is cut, and all after it.
        let cut = (0..filled.len()).rfind(|&dim| filled[dim] != self.whole[dim]).unwrap_or(0);
        let length = elements(&filled[cut..]);
        let count = if length == 0 { 0 } else { elements(&filled[..cut]) };
        (0..count).map(move |mut rest| {
            let mut run = Run { in_whole: 0, in_tile: 0, length };
            let (mut whole_stride, mut tile_stride) = (1, 1);
            for dim in (0..filled.len()).rev() {
                let mut index = 0;
                if dim < cut {
                    index = rest % filled[dim] as usize;
                    rest /= filled[dim] as usize;
                }
                run.in_whole += (self.start[dim] as usize + index) * whole_stride;
                run.in_tile += index * tile_stride;
                whole_stride *= self.whole[dim] as usize;
                tile_stride *= self.dims[dim] as usize;
            }
            run
        })
    }
}

fn elements(dims: &[i64]) -> usize {
    dims.iter().map(|&dim| dim as usize).product()
}
