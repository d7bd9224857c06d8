//! Finds the source position of an instruction.

use crate::proto::{Instruction, Module};

/// The position as a call carries it, without the file's folder.
///
/// A collective that the partitioner added may have none. It then takes that of an operand or a user.
pub fn of(instruction: &Instruction, computation: &[Instruction], module: &Module) -> String {
    let is_neighbour = |other: &&Instruction| {
        instruction.operand_ids.contains(&other.id) || other.operand_ids.contains(&instruction.id)
    };
    let mut candidates = [instruction].into_iter().chain(computation.iter().filter(is_neighbour));
    match candidates.find_map(|candidate| position(candidate, module)) {
        Some((path, line, column)) => {
            format!("{}:{line}:{column}", path.rsplit('/').next().unwrap_or(path))
        }
        None => format!("an unknown line of {}", module.name),
    }
}

fn position<'a>(instruction: &'a Instruction, module: &'a Module) -> Option<(&'a str, i32, i32)> {
    let metadata = instruction.metadata.as_ref()?;
    if !metadata.source_file.is_empty() {
        return Some((&metadata.source_file, metadata.source_line, metadata.source_column));
    }
    let index = module.stack_frames.as_ref()?;
    let frame = by_id(&index.frames, metadata.stack_frame_id)?;
    let location = by_id(&index.locations, frame.location_id)?;
    Some((by_id(&index.files, location.file_id)?, location.line, location.column))
}

fn by_id<T>(list: &[T], id: i32) -> Option<&T> {
    list.get(usize::try_from(id).ok()?.checked_sub(1)?)
}
