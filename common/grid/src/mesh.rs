//! Groups that are given as axes of a mesh.

use crate::{Groups, MOST_RANKS};

/// Ids, laid out along axes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mesh {
    /// From major to minor.
    sizes: Vec<i64>,
    ids: Vec<i64>,
}

/// An axis of a mesh, or part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MeshAxis {
    pub index: usize,
    /// The product of the sizes of the axis's more major parts, and this part's size.
    pub part: Option<[i64; 2]>,
}

/// The distance between the places along an axis, and their number.
#[derive(Clone, Copy)]
struct Stride {
    step: i64,
    size: i64,
}

impl Mesh {
    /// Without ids, they count up from 0. Gives `None` if the sizes are invalid, or do not fit the ids.
    pub fn new(sizes: Vec<i64>, ids: Vec<i64>) -> Option<Self> {
        let count = product(sizes.iter().copied())?;
        let ids = if ids.is_empty() { (0..count).collect() } else { ids };
        (ids.len() as i64 == count).then_some(Self { sizes, ids })
    }

    /// The ids in the order that they have once the axes are transposed so.
    pub fn transposed(&self, order: &[usize]) -> Option<Vec<i64>> {
        let axes = Vec::from_iter(order.iter().map(|&index| MeshAxis { index, part: None }));
        let [all] = self.groups(&axes)?.try_into().ok()?;
        Some(all)
    }

    /// The ids that differ only along these axes, of which the first is the most major.
    pub fn groups(&self, axes: &[MeshAxis]) -> Option<Groups> {
        let strides: Vec<_> = axes.iter().map(|&axis| self.stride(axis)).collect::<Option<_>>()?;
        let places = self.ids.len() as i64;
        product(strides.iter().map(|stride| stride.size)).filter(|&count| count <= places)?;

        let mut offsets = vec![0];
        for &Stride { step, size } in &strides {
            let along = |offset: i64| (0..size).map(move |index| offset + index * step);
            offsets = offsets.into_iter().flat_map(along).collect();
        }
        let is_first =
            |place: &i64| strides.iter().all(|stride| place / stride.step % stride.size == 0);
        let group = |first: i64| {
            offsets.iter().map(|offset| self.ids.get((first + offset) as usize).copied()).collect()
        };
        (0..places).filter(is_first).map(group).collect()
    }

    fn stride(&self, axis: MeshAxis) -> Option<Stride> {
        let whole = *self.sizes.get(axis.index)?;
        let minor: i64 = self.sizes[axis.index + 1..].iter().product();
        let [before, size] = axis.part.unwrap_or([1, whole]);
        let major = product([before, size]).filter(|major| whole % major == 0)?;
        Some(Stride { step: minor * whole / major, size })
    }
}

/// Gives `None` for a size that is not positive, and for too many places.
fn product(sizes: impl IntoIterator<Item = i64>) -> Option<i64> {
    sizes.into_iter().try_fold(1, |count: i64, size| {
        count.checked_mul(size).filter(|count| (1..=MOST_RANKS).contains(count))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_follow_the_order_of_their_axes() {
        let mesh = Mesh::new(vec![2, 4], Vec::new()).unwrap();
        let whole = |index| MeshAxis { index, part: None };
        assert_eq!(mesh.groups(&[whole(0)]).unwrap(), [[0, 4], [1, 5], [2, 6], [3, 7]]);
        assert_eq!(mesh.transposed(&[1, 0]).unwrap(), [0, 4, 1, 5, 2, 6, 3, 7]);
        let major_half = MeshAxis { index: 1, part: Some([1, 2]) };
        assert_eq!(mesh.groups(&[major_half, whole(0)]).unwrap(), [[0, 4, 2, 6], [1, 5, 3, 7]]);
    }

    #[test]
    fn sizes_must_fit() {
        assert_eq!(Mesh::new(vec![2, 0], Vec::new()), None);
        assert_eq!(Mesh::new(vec![2], vec![0, 1, 2]), None);
        let third = MeshAxis { index: 0, part: Some([1, 3]) };
        assert_eq!(Mesh::new(vec![4], Vec::new()).unwrap().groups(&[third]), None);
    }
}
