//! Reads and checks the attributes of an `mpi` op. The contract's table says which ones it has.

#![forbid(unsafe_code)]

use hlolink_contract::limits::MOST_TENSORS;
use hlolink_contract::{self as contract, Family, Mpi, Reduction};
use melior::ir::AttributeLike;

use super::{flag, missing, text};
use crate::ir::{Error, Op, attributes};

/// The largest root, axis or tag.
const MOST: i64 = i32::MAX as i64;

/// A partition of the world.
#[derive(Debug)]
pub struct Groups {
    /// Each group's ranks in turn.
    pub ranks: Vec<i64>,
    pub sizes: Vec<i64>,
}

/// A batch's tags, one for each message.
#[derive(Debug, Default)]
pub struct Tags {
    pub sent: Vec<i64>,
    pub received: Vec<i64>,
}

/// Each rank's length along the axis that is cut, and along the one that is joined.
#[derive(Debug)]
pub struct Counts {
    pub split: Vec<i64>,
    pub concat: Vec<i64>,
}

/// All of the op's parameters but its scope, its hints, its lists, and what its operands say.
pub fn parameters(op: Op<'_>, kind: contract::Op) -> Result<Mpi<'_>, Error<'_>> {
    // An op with two axes or two tags spells each out, and one with either has a short name for it.
    let has_two_axes = kind.splits() && kind.joins();
    let axis = |name| number(op, if has_two_axes { name } else { "axis" });
    let has_two_tags = kind.sends() && kind.receives();
    let tag = |name| number(op, if has_two_tags { name } else { "tag" });

    let mut call = Mpi::new(kind);
    // A collective may have a reducer instead.
    let may_lack_reduction = kind.facts().family == Family::Collective;
    if kind.reduces() && !(may_lack_reduction && attributes::get(op, "reduction").is_none()) {
        call.reduction = reduction(op)?;
    }
    if kind.has_root() {
        call.root = number(op, "root")?.unwrap_or(0);
    }
    if kind.splits() {
        call.split_axis = axis("split_axis")?.unwrap_or(0);
    }
    if kind.joins() {
        call.concat_axis = axis("concat_axis")?.unwrap_or(0);
    }
    if kind.sends() && !kind.is_batch() {
        call.send_tag = tag("send_tag")?.unwrap_or(0);
    }
    if kind.receives() && !kind.is_batch() {
        call.any_source = checked_flag(op, "any_source")?;
        call.recv_tag = match (tag("recv_tag")?, checked_flag(op, "any_tag")?) {
            // C22
            (Some(_), true) => {
                let fault = "can receive with a tag or with 'any_tag', but not both";
                return Err(Error::new(op, fault));
            }
            (None, true) => Mpi::ANY_TAG,
            (tag, false) => tag.unwrap_or(0),
        };
    }
    if kind.starts() && kind.receives() {
        call = call.on_tensors(tensors_to_receive(op)?);
    }
    if kind.waits() {
        call.gives_status = checked_flag(op, "status")?;
    }
    call.plan = text(op, "plan")?;
    Ok(call)
}

/// Checks C38. A list that the op lacks is empty.
pub fn counts(op: Op<'_>, kind: contract::Op) -> Result<Counts, Error<'_>> {
    let list = |name| {
        let Some(value) = attributes::get(op, name) else { return Ok(vec![]) };
        attributes::as_numbers(value).filter(|counts| !counts.is_empty()).ok_or_else(|| {
            let rule = "to list an integer for each rank";
            Error::new(op, format!("expects '{name}' {rule}, got {value}"))
        })
    };
    let (split, concat) = match (kind.splits(), kind.joins()) {
        (true, true) => (list("split_counts")?, list("concat_counts")?),
        (true, false) => (list("counts")?, vec![]),
        (false, true) => (vec![], list("counts")?),
        (false, false) => (vec![], vec![]),
    };
    if kind.splits() && kind.joins() && split.is_empty() != concat.is_empty() {
        return Err(Error::new(op, "needs both 'split_counts' and 'concat_counts', or neither"));
    }
    Ok(Counts { split, concat })
}

/// The tags of a batch that sends and receives so many messages (C36).
pub fn tags(op: Op<'_>, sends: usize, receives: usize) -> Result<Tags, Error<'_>> {
    let list = |name, count, least| {
        let Some(value) = attributes::get(op, name) else { return Ok(vec![0; count]) };
        let is_valid = |tags: &Vec<i64>| {
            tags.len() == count && tags.iter().all(|tag| (least..=MOST).contains(tag))
        };
        attributes::as_numbers(value).filter(is_valid).ok_or_else(|| {
            let rule = format!("to list {count} integers from {least} to {MOST}");
            Error::new(op, format!("expects '{name}' {rule}, got {value}"))
        })
    };
    let sent = list("send_tags", sends, 0)?;
    Ok(Tags { sent, received: list("recv_tags", receives, Mpi::ANY_TAG)? })
}

/// The hints as the contract encodes them (C20).
pub fn hints(op: Op<'_>) -> Result<Option<String>, Error<'_>> {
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

/// Checks C16.
pub fn groups(op: Op<'_>) -> Result<Option<Groups>, Error<'_>> {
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
    let sizes = lists.iter().map(|list| list.len() as i64).collect();
    Ok(Some(Groups { ranks: lists.concat(), sizes }))
}

/// Checks C10.
fn reduction(op: Op<'_>) -> Result<Reduction, Error<'_>> {
    let name = text(op, "reduction")?.ok_or_else(|| missing(op, "reduction"))?;
    name.parse().map_err(|_| {
        let known: Vec<_> = Reduction::ALL.iter().map(Reduction::to_string).collect();
        let known = known.join(", ");
        Error::new(op, format!("has the unknown reduction '{name}'; expected one of {known}"))
    })
}

/// A root, an axis or a tag (C13).
fn number<'c>(op: Op<'c>, name: &str) -> Result<Option<i64>, Error<'c>> {
    let Some(value) = attributes::get(op, name) else { return Ok(None) };
    match attributes::as_number(value) {
        Some(number @ 0..=MOST) => Ok(Some(number)),
        _ => {
            let fault = format!("expects '{name}' to be an integer from 0 to {MOST}, got {value}");
            Err(Error::new(op, fault))
        }
    }
}

/// Checks C41.
fn tensors_to_receive(op: Op<'_>) -> Result<usize, Error<'_>> {
    let Some(value) = attributes::get(op, "tensors") else { return Ok(1) };
    let count = attributes::as_number(value).and_then(|count| usize::try_from(count).ok());
    count.filter(|count| (1..=MOST_TENSORS).contains(count)).ok_or_else(|| {
        let rule = format!("to be an integer from 1 to {MOST_TENSORS}");
        Error::new(op, format!("expects 'tensors' {rule}, got {value}"))
    })
}

/// Checks C7.
fn checked_flag<'c>(op: Op<'c>, name: &str) -> Result<bool, Error<'c>> {
    match attributes::get(op, name) {
        Some(value) if !value.is_unit() && !value.is_bool() => {
            Err(Error::new(op, format!("expects '{name}' to be bare, true or false, got {value}")))
        }
        _ => Ok(flag(op, name)),
    }
}
