//! Finds the source position in a location.

#![forbid(unsafe_code)]

use hlolink_dialect::ir::attributes;
use melior::ir::Location;

/// The innermost `(file, line, column)` that a location holds.
pub fn position(location: Location<'_>) -> Option<(String, usize, usize)> {
    // Locations share parts, so a short text can stand for a vast tree.
    const MOST_STEPS: usize = 4096;
    let mut pending = vec![location];
    for _ in 0..MOST_STEPS {
        let at = pending.pop()?;
        if at.is_file_line_col_range() {
            let file = attributes::identifier_bytes(at.file_line_col_range_filename());
            let (line, column) =
                (at.file_line_col_range_start_line(), at.file_line_col_range_start_column());
            return Some((String::from_utf8_lossy(file).into(), line, column));
        } else if at.is_name() {
            pending.push(at.name_child_location());
        } else if at.is_call_site() {
            pending.extend([at.call_site_caller(), at.call_site_callee()]);
        } else if at.is_fused() {
            pending
                .extend((0..at.fused_num_locations()).rev().map(|index| at.fused_location(index)));
        }
    }
    None
}

/// The position as a call carries it. The folder is left out, so that a module lowers to the same
/// bytes wherever it lies.
pub fn site(location: Location<'_>) -> String {
    position(location).map_or_else(
        || "an unknown line".into(),
        |(file, line, column)| {
            format!("{}:{line}:{column}", file.rsplit(['/', '\\']).next().unwrap_or_default())
        },
    )
}
