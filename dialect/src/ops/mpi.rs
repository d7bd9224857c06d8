//! Checks the ops of the `mpi` dialect.

use hlolink_contract::{self as contract, DType, Mpi, Reduction, Scope, TensorType, as_blocks};
use melior::ir::AttributeLike;

use super::{Buffers, Tensor, flag, text};
use crate::ir::{Error, Op, attributes, structure};

/// A valid `mpi` op.
#[derive(Debug)]
pub struct MpiCall<'c> {
    pub buffers: Buffers<'c>,
    call: Mpi<'c>,
    /// Each group's ranks in turn, and each group's size.
    groups: Option<[Vec<i64>; 2]>,
    hints: Option<String>,
}

/// What the MLIR op of this name does, if it is in our `mpi` dialect.
pub fn mpi_op(name: &str) -> Option<contract::Op> {
    name.strip_prefix("mpi.")?.parse().ok().filter(|&op| !contract::Op::is_kernel(op))
}

impl<'c> MpiCall<'c> {
    pub fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let kind = mpi_op(structure::name(op)).ok_or_else(|| Error::new(op, "has no lowering"))?;
        let mut read = Self {
            buffers: Buffers::read(op)?,
            call: parameters(op, kind)?,
            groups: groups(op)?,
            hints: hints(op)?,
        };
        if let Some(name) = text(op, "comm")? {
            if read.groups.is_some() {
                return Err(Error::new(op, "can have 'groups' or 'comm', but not both"));
            }
            read.call.scope = Scope::Named(name);
        }
        read.check_buffers()
            .and_then(|()| read.check_groups())
            .map_err(|fault| Error::new(op, fault))?;
        Ok(read)
    }

    pub fn parameters(&self) -> Mpi<'_> {
        let groups = self.groups.as_ref().map(|[ranks, sizes]| Scope::Groups { ranks, sizes });
        Mpi { scope: groups.unwrap_or(self.call.scope), hints: self.hints.as_deref(), ..self.call }
    }

    fn check_buffers(&mut self) -> Result<(), String> {
        let (Mpi { op, reduction, any_source, .. }, Buffers { operands, results, .. }) =
            (self.call, &mut self.buffers);
        let count = if op == contract::Op::Allreduce {
            operands.len().max(1)
        } else {
            op.takes_tensor().into()
        };
        let peers = usize::from(op.sends()) + usize::from(op.receives() && !any_source);
        if any_source && operands.len() == count + peers + 1 {
            operands.pop();
        }
        let returned =
            if matches!(op, contract::Op::Send | contract::Op::Barrier) { 0 } else { count.max(1) };
        if op.receives() && !any_source && operands.len() + 1 == count + peers {
            return Err("needs 'from' and a source, or the attribute 'any_source'".into());
        }
        if (operands.len(), results.len()) != (count + peers, returned) {
            let (has, gives) = (operands.len(), results.len());
            return Err(format!(
                "expects {} operands and {returned} results, got {has} and {gives}",
                count + peers
            ));
        }

        let scalar = TensorType { dtype: DType::I32, dims: vec![] };
        let (tensors, peers) = operands.split_at(count);
        let numbers = if op.communicates() { peers } else { &results[..] };
        if let Some(Tensor { r#type, .. }) = numbers.iter().find(|number| number.r#type != scalar) {
            return Err(format!("expects '{scalar}' for a rank or a size, got '{type}'"));
        }
        for (Tensor { r#type: from, .. }, Tensor { r#type: to, .. }) in
            tensors.iter().zip(&*results)
        {
            if op.reduces() && !reduction.applies_to(from.dtype) {
                return Err(format!("cannot reduce {} with '{reduction}'", from.dtype));
            }
            if op.splits() || op.joins() {
                check_blocks(&self.call, from, to)?;
            } else if !op.changes_type() && from != to {
                return Err("expects its results to have its operands' types".into());
            }
        }
        Ok(())
    }

    /// Checks here what the runtime would, where the groups say how many ranks there are.
    fn check_groups(&self) -> Result<(), String> {
        let Mpi { op, root, .. } = self.call;
        for &size in self.groups.iter().flat_map(|[_, sizes]| sizes) {
            if root >= size {
                return Err(format!("has root {root}, but a group of {size} ranks"));
            }
            if op.splits() || op.joins() {
                let [from, to] =
                    [&self.buffers.operands, &self.buffers.results].map(|side| &side[0].r#type);
                if !self.call.fits(&from.dims, &to.dims, size) {
                    return Err(format!(
                        "cannot take '{from}' to '{to}' in a group of {size} ranks"
                    ));
                }
            }
        }
        Ok(())
    }
}

fn parameters(op: Op<'_>, kind: contract::Op) -> Result<Mpi<'_>, Error<'_>> {
    let number = |name: &str| {
        let check = |value| {
            attributes::as_number(value)
                .filter(|number| (0..=i32::MAX.into()).contains(number))
                .ok_or_else(|| {
                    Error::new(
                        op,
                        format!(
                            "expects '{name}' to be an integer from 0 to {}, got {value}",
                            i32::MAX
                        ),
                    )
                })
        };
        attributes::get(op, name).map(check).transpose()
    };
    // An op with both parameters of a pair spells each out, and one with either has a short name for it.
    let pair = |has: [bool; 2], names: [&'static str; 2], short| {
        [0, 1].map(|side| {
            if has[side] {
                number(if has[1 - side] { names[side] } else { short })
            } else {
                Ok(None)
            }
        })
    };
    let mut call = Mpi::new(kind);
    if kind.reduces() {
        let name = text(op, "reduction")?.unwrap_or_default();
        call.reduction = name.parse().map_err(|_| {
            let known: Vec<_> = Reduction::ALL.iter().map(Reduction::to_string).collect();
            Error::new(
                op,
                format!("has the unknown reduction '{name}'; expected one of {}", known.join(", ")),
            )
        })?;
    }
    if kind.has_root() {
        call.root = number("root")?.unwrap_or(0);
    }
    let [split, concat] =
        pair([kind.splits(), kind.joins()], ["split_axis", "concat_axis"], "axis");
    (call.split_axis, call.concat_axis) = (split?.unwrap_or(0), concat?.unwrap_or(0));
    let [send, recv] = pair([kind.sends(), kind.receives()], ["send_tag", "recv_tag"], "tag");
    call.send_tag = send?.unwrap_or(0);
    call.recv_tag = match (recv?, kind.receives() && flag(op, "any_tag")) {
        (Some(_), true) => {
            return Err(Error::new(op, "can receive with a tag or with 'any_tag', but not both"));
        }
        (None, true) => Mpi::ANY_TAG,
        (tag, false) => tag.unwrap_or(0),
    };
    call.any_source = kind.receives() && flag(op, "any_source");
    call.plan = text(op, "plan")?;
    Ok(call)
}

fn hints(op: Op<'_>) -> Result<Option<String>, Error<'_>> {
    let Some(value) = attributes::get(op, "hints") else { return Ok(None) };
    let hint = |(name, value): (&str, _)| {
        let flag = || {
            attributes::as_bool(value)
                .or(value.is_unit().then_some(true))
                .map(|flag| flag.to_string())
        };
        let text = attributes::as_str(value).map(Into::into).or_else(flag);
        Some((name.into(), text.or_else(|| Some(attributes::as_number(value)?.to_string()))?))
    };
    let hints = attributes::as_dictionary(value)
        .and_then(|entries| entries.into_iter().map(hint).collect());
    let hints = hints.ok_or_else(|| {
        Error::new(
            op,
            format!(
                "expects 'hints' to be a dictionary of strings, integers and flags, got {value}"
            ),
        )
    })?;
    Ok(Some(Mpi::encode_hints(&hints)))
}

fn groups(op: Op<'_>) -> Result<Option<[Vec<i64>; 2]>, Error<'_>> {
    let Some(value) = attributes::get(op, "groups") else { return Ok(None) };
    let lists: Option<Vec<Vec<i64>>> =
        match (attributes::as_list(value), attributes::as_i64_tensor(value)) {
            (Some(lists), _) => lists.into_iter().map(attributes::as_numbers).collect(),
            (_, Some((dims, ranks))) if dims.len() == 2 && dims[1] > 0 => {
                Some(ranks.chunks(dims[1] as usize).map(Vec::from).collect())
            }
            _ => None,
        };
    let is_partition = |lists: &Vec<Vec<i64>>| {
        let mut ranks = lists.concat();
        ranks.sort_unstable();
        !ranks.is_empty()
            && !lists.contains(&vec![])
            && ranks.iter().copied().eq(0..ranks.len() as i64)
    };
    let lists = lists.filter(is_partition);
    let lists = lists.ok_or_else(|| {
        Error::new(
            op,
            format!("expects 'groups' to be lists that hold each rank from 0 up once, got {value}"),
        )
    })?;
    Ok(Some([lists.concat(), lists.iter().map(|list| list.len() as i64).collect()]))
}

fn check_blocks(call: &Mpi<'_>, from: &TensorType, to: &TensorType) -> Result<(), String> {
    let axis = call.split_axis.max(call.concat_axis);
    if axis as usize >= as_blocks(&from.dims).len() {
        return Err(format!("has axis {axis}, which '{from}' lacks"));
    }
    let ranks = call.implied_ranks(&from.dims, &to.dims).unwrap_or(1).max(1);
    if from.dtype != to.dtype || !call.fits(&from.dims, &to.dims, ranks) {
        return Err(format!("cannot take '{from}' to '{to}' on any number of ranks"));
    }
    Ok(())
}
