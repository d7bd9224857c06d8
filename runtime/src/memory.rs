//! Hints and copies that suit how processors move memory.

use std::ops::Range;
use std::sync::LazyLock;

/// A cache line, which is also a whole number of elements of any type.
pub const LINE: usize = 64;

/// Between these lengths, the cache's size decides whether a result bypasses it.
const NEVER_BYPASSES_BELOW: usize = 3 << 20;
const ALWAYS_BYPASSES_FROM: usize = 8 << 20;

/// Intel's cores all share their last level of cache, but AMD's do so only in groups. Other makers' count as AMD's.
static IS_INTEL: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    {
        #[allow(unused_unsafe)]
        // SAFETY: every x86-64 processor has this leaf.
        let maker = unsafe { std::arch::x86_64::__cpuid(0) };
        [maker.ebx, maker.edx, maker.ecx].map(u32::to_le_bytes).concat() == b"GenuineIntel"
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
});

/// About how much of one core's data can lie in a cache that another core does not share.
pub fn unshared_cache_bytes() -> usize {
    if *IS_INTEL { 1 << 20 } else { 8 << 20 }
}

/// A result this long would only push all else out of the cache. With its operand and a peer's two buffers,
/// it fills the last level.
fn least_bypassing() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size");
        least_bypassing_for(&size.unwrap_or_default())
    });
    *BYTES
}

/// Linux gives a cache's size as in `8192K`. An unknown one counts as large.
fn least_bypassing_for(cache_size: &str) -> usize {
    let kib = cache_size.trim().trim_end_matches('K').parse::<usize>();
    let quarter = kib.map_or(usize::MAX, |kib| kib.saturating_mul(1024) / 4);
    quarter.clamp(NEVER_BYPASSES_BELOW, ALWAYS_BYPASSES_FROM)
}

/// Whether a rank writes its result to the cache or past it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filling {
    /// Past it if the result is long.
    Usual,
    Opposite,
}

impl Filling {
    /// The lengths of results for which either may be quicker. That depends on what else is in the cache.
    pub const IN_DOUBT: Range<usize> = 2 << 20..128 << 20;

    #[inline(always)]
    pub fn bypasses_cache(self, bytes: usize) -> bool {
        let is_long = bytes >= NEVER_BYPASSES_BELOW && bytes >= least_bypassing();
        match self {
            Self::Usual => is_long,
            Self::Opposite => !is_long,
        }
    }

    /// Copies bytes into a result, from `start` on.
    #[inline]
    pub fn copy_part(self, result: &mut [u8], start: usize, part: &[u8]) {
        if self.bypasses_cache(result.len()) {
            copy_past_cache(&mut result[start..][..part.len()], part);
        } else {
            copy(&mut result[start..][..part.len()], part);
        }
    }

    /// Fills part of a result with zeros.
    #[inline]
    pub fn zero_part(self, result: &mut [u8], part: Range<usize>) {
        // A fill has no source, so it takes half as much of the cache as a copy does.
        let as_much_as_a_copy_of = result.len() / 2;
        if self.bypasses_cache(as_much_as_a_copy_of) {
            zero_past_cache(&mut result[part]);
        } else {
            result[part].fill(0);
        }
    }
}

pub fn zero_past_cache(bytes: &mut [u8]) {
    static ZEROS: [u8; 16 << 10] = [0; _];
    bytes.chunks_mut(ZEROS.len()).for_each(|to| copy_past_cache(to, &ZEROS[..to.len()]));
}

/// How a rank writes what another core is to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writes {
    ToCache,
    /// Where two cores share no cache, lines can come sooner from memory than from the writer's cache.
    PastCache,
}

impl Writes {
    #[inline(always)]
    pub fn copy(self, to: &mut [u8], from: &[u8]) {
        match self {
            Self::ToCache => copy(to, from),
            Self::PastCache => copy_past_cache(to, from),
        }
    }
}

/// Starts to fetch a line, from any address.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    _ = address;
}

/// Starts to take a line from other cores, so that a later store need not wait for that.
#[inline(always)]
pub fn prefetch_to_write(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and a processor that lacks this one skips it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    _ = address;
}

/// Spoils bytes that another core will write next. Taking a line that this core has written is several
/// times as quick for that one as invalidating a line that both hold. On Intel's processors it is no quicker.
#[inline]
pub fn give_up_lines(bytes: &mut [u8]) {
    if !*IS_INTEL {
        bytes.iter_mut().step_by(LINE).for_each(|byte| *byte = 0);
    }
}

/// A look at a line may take it from a core that is about to write it, which costs most between AMD's groups of cores.
#[inline(always)]
pub fn pause_before_first_look() {
    if !*IS_INTEL {
        std::hint::spin_loop();
    }
}

/// Spaces out the later looks, by as much as measured best on each maker's processors.
#[inline(always)]
pub fn pause_between_looks() {
    std::hint::spin_loop();
    if *IS_INTEL {
        std::hint::spin_loop();
    }
}

/// A copy between places of any alignment.
///
/// From about 2 KiB, the C library copies with `rep movsb`. On AMD's processors that is 16 times slower if the
/// destination lies a few bytes after the source, within their pages, as blocks of odd lengths do.
#[inline]
pub fn copy(to: &mut [u8], from: &[u8]) {
    const PIECE: usize = 2048;
    if to.len() > PIECE && (1..LINE / 2).contains(&lead(to, from)) {
        to.chunks_mut(PIECE)
            .zip(from.chunks(PIECE))
            .for_each(|(to, from)| to.copy_from_slice(from));
    } else {
        to.copy_from_slice(from);
    }
}

/// How far a destination lies after its source, within their pages.
#[inline]
fn lead(to: &[u8], from: &[u8]) -> usize {
    const PAGE: usize = 4096;
    to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % PAGE
}

/// A copy that bypasses the cache, and so does not first read the lines that it overwrites.
fn copy_past_cache(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() >= 16 * LINE {
        const SHORT_LEADS: Range<usize> = 1..4 * LINE;
        const FETCHED_AHEAD: isize = 2048;
        // A load waits for a recent store to the same place in any page. With a short lead each load would, unless
        // the copy goes backwards, and it would take up to ten times as long.
        let goes_backwards = SHORT_LEADS.contains(&lead(to, from));
        let head = to.as_ptr().align_offset(LINE);
        to[..head].copy_from_slice(&from[..head]);
        let ((lines, tail), (sources, rest)) =
            (to[head..].as_chunks_mut(), from[head..].as_chunks());
        let pairs = lines.iter_mut().zip(sources);
        // SAFETY: the lines begin where the head ends, and so are aligned.
        unsafe {
            if goes_backwards {
                store_lines(pairs.rev(), [48, 32, 16, 0], -FETCHED_AHEAD);
            } else {
                store_lines(pairs, [0, 16, 32, 48], FETCHED_AHEAD);
            }
        }
        return tail.copy_from_slice(rest);
    }
    to.copy_from_slice(from);
}

/// Writes each line straight to memory, in this order of its quarters, and fetches the source that lies `ahead`.
///
/// # Safety
/// Each line that it writes must be aligned to its length.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn store_lines<'a>(
    pairs: impl Iterator<Item = (&'a mut [u8; LINE], &'a [u8; LINE])>,
    quarters: [usize; 4],
    ahead: isize,
) {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    // SAFETY: each access is within a line, and the fence comes before any other access to them.
    unsafe {
        for (line, source) in pairs {
            prefetch(source.as_ptr().wrapping_offset(ahead));
            for at in quarters {
                let quarter = _mm_loadu_si128(source[at..][..16].as_ptr().cast());
                _mm_stream_si128(line[at..][..16].as_mut_ptr().cast(), quarter);
            }
        }
        _mm_sfence();
    }
}

/// A large result is often new memory, and then small pages take as long to fault in as to fill.
/// NumPy gives the same advice from the same size.
#[inline(always)]
pub fn ask_for_huge_pages(result: &mut [u8]) {
    const HUGE: usize = 2 << 20;
    if result.len() >= 2 * HUGE {
        let skipped = result.as_ptr().align_offset(HUGE);
        let (start, bytes) =
            (result[skipped..].as_mut_ptr(), (result.len() - skipped) / HUGE * HUGE);
        // SAFETY: the pages are within the result, and this advice changes none of their bytes.
        _ = unsafe { rustix::mm::madvise(start.cast(), bytes, rustix::mm::Advice::LinuxHugepage) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bypassing_begins_at_a_quarter_of_the_cache_within_bounds() {
        let sizes = ["512K\n", "16384K\n", "266240K\n", ""];
        assert_eq!(sizes.map(least_bypassing_for), [3 << 20, 4 << 20, 8 << 20, 8 << 20]);
    }

    #[test]
    fn the_opposite_filling_differs_at_any_length() {
        let bypasses =
            |filling: Filling| [1 << 20, 8 << 20].map(|bytes| filling.bypasses_cache(bytes));
        assert_eq!(bypasses(Filling::Usual), [false, true]);
        assert_eq!(bypasses(Filling::Opposite), [true, false]);
    }

    #[test]
    fn a_copy_is_whole_at_any_distance() {
        for writes in [Writes::ToCache, Writes::PastCache] {
            for lead in (0..40).chain([64, 255, 256]) {
                let mut bytes: Vec<u8> = (0..20_000).map(|index| (index % 251) as u8).collect();
                let (from, to) = bytes.split_at_mut(8192 + lead);
                writes.copy(&mut to[..5000], &from[..5000]);
                assert_eq!(to[..5000], from[..5000]);
                assert_eq!(usize::from(to[5000]), (13_192 + lead) % 251);
            }
        }
    }

    #[test]
    fn a_copy_past_the_cache_is_whole_at_any_alignment() {
        let from: Vec<u8> = (0..1200).map(|index| (index % 251) as u8 + 1).collect();
        for start in 0..70 {
            let mut to = vec![0; 1300];
            copy_past_cache(&mut to[start..][..1200 - start], &from[start..]);
            assert_eq!(to, [&vec![0; start][..], &from[start..], &[0; 100]].concat());
        }
    }
}
