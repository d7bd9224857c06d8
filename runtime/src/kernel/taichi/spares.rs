//! Reuses the small blocks that Taichi allocates in each launch, which is about 40% of a short one.
//!
//! Taichi's library is pointed at the two functions here in place of `malloc` and `free`. Every block
//! is still one of `malloc`'s, so it does not matter who frees it, or when.

use std::cell::Cell;
use std::ffi::c_void;
use std::fs::File;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{NativeEndian, Object, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget};

const STEP: usize = 16;
const SIZES: usize = 32;
const MOST_OF_A_SIZE: usize = 64;

/// Freed blocks. Those in list `n` hold at least `n * STEP` bytes.
pub struct Spares([List; SIZES]);

#[derive(Clone, Copy)]
struct List {
    length: usize,
    blocks: [usize; MOST_OF_A_SIZE],
}

thread_local! {
    static IN_USE: Cell<*mut Spares> = const { Cell::new(null_mut()) };
}

impl Spares {
    pub fn new() -> Self {
        Self([List { length: 0, blocks: [0; _] }; _])
    }

    /// Serves this thread's allocations in Taichi while `launch` runs.
    #[inline]
    pub fn serve<T>(&mut self, launch: impl FnOnce() -> T) -> T {
        /// Ends the loan, even in a panic.
        struct Loan;
        impl Drop for Loan {
            fn drop(&mut self) {
                IN_USE.set(null_mut());
            }
        }
        IN_USE.set(self);
        let _loan = Loan;
        launch()
    }
}

/// Redirects the library's calls. It leaves alone one that was linked in any way but the wheel's.
///
/// # Safety
/// The file must be a library that is loaded for good, and `inside` an address in it.
pub unsafe fn install(library: &Path, inside: *const c_void) -> Option<()> {
    let data = ReadCache::new(File::open(library).ok()?);
    let file = ElfFile64::<NativeEndian, _>::parse(&data).ok()?;
    let is_read_only = |offset| {
        file.elf_program_headers().iter().any(|segment| {
            let start = segment.p_vaddr(NativeEndian);
            segment.p_type(NativeEndian) == object::elf::PT_GNU_RELRO
                && (start..start + segment.p_memsz(NativeEndian)).contains(&offset)
        })
    };
    let symbols = file.dynamic_symbol_table()?;
    let mut slots = Vec::new();
    for (offset, relocation) in file.dynamic_relocations()? {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let symbol = symbols.symbol_by_index(index).ok().filter(ObjectSymbol::is_undefined);
        match symbol.and_then(|symbol| symbol.name().ok()) {
            Some("malloc") => slots.push((offset, allocate as *const c_void)),
            Some("free") => slots.push((offset, release as *const c_void)),
            _ => {}
        }
    }
    (slots.len() == 2 && !slots.iter().any(|slot| is_read_only(slot.0))).then_some(())?;
    // SAFETY: the caller's promise. Each slot is a writable word that holds a function of that type.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(inside, &mut info) != 0).then_some(())?;
        for (offset, function) in slots {
            AtomicUsize::from_ptr(info.dli_fbase.byte_add(offset as usize).cast())
                .store(function as usize, Ordering::Relaxed);
        }
    }
    Some(())
}

unsafe extern "C" fn allocate(bytes: usize) -> *mut c_void {
    let size = bytes.div_ceil(STEP);
    // SAFETY: the pointer is null unless `serve` has lent the spares to this thread, and `malloc` does
    // not come back here.
    unsafe {
        match IN_USE.get().as_mut().and_then(|spares| spares.0.get_mut(size)) {
            Some(List { length: length @ 1..=MOST_OF_A_SIZE, blocks }) => {
                *length -= 1;
                blocks[*length] as _
            }
            Some(_) => libc::malloc(size * STEP),
            None => libc::malloc(bytes),
        }
    }
}

unsafe extern "C" fn release(block: *mut c_void) {
    // SAFETY: as above, and the block is null or one of `malloc`'s.
    unsafe {
        let spares = IN_USE.get().as_mut().filter(|_| !block.is_null());
        match spares.and_then(|spares| spares.0.get_mut(libc::malloc_usable_size(block) / STEP)) {
            Some(List { length: length @ ..MOST_OF_A_SIZE, blocks }) => {
                blocks[*length] = block as usize;
                *length += 1;
            }
            _ => libc::free(block),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_reused_only_within_a_launch_and_where_it_fits() {
        let mut spares = Spares::new();
        // SAFETY: each block is released once.
        unsafe {
            spares.serve(|| {
                for bytes in (0..600).chain((0..600).rev()) {
                    let blocks = [(); 70].map(|()| allocate(bytes));
                    assert!(blocks.iter().all(|&block| libc::malloc_usable_size(block) >= bytes));
                    blocks.into_iter().for_each(|block| release(block));
                }
                release(null_mut());
            });
            assert_eq!(spares.0[2].length, MOST_OF_A_SIZE);
            let outside = allocate(2 * STEP);
            assert!(!spares.0[2].blocks.contains(&(outside as usize)));
            release(outside);
            let last = spares.0[2].blocks[MOST_OF_A_SIZE - 1];
            assert_eq!(spares.serve(|| allocate(2 * STEP)) as usize, last);
        }
    }
}
