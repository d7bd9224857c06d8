//! What every reader of a C interface needs.

/// Asserts where fields lie. Each line is `Rust field = C field @ offset`, for a test to check in C.
macro_rules! offsets {
    ($($ours:ident . $field:ident = $theirs:ident . $their_field:ident @ $offset:literal,)*) => {
        $(const _: () = assert!(std::mem::offset_of!($ours, $field) == $offset);)*
    };
}
pub(crate) use offsets;

/// A C array, whose pointer may be null when it is empty.
///
/// # Safety
/// Unless `length` is zero, `first` must point to that many values that live for `'a`.
pub unsafe fn array<'a, T>(first: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, length) } }
}
