//! Large blocks of the host's memory.

/// A shorter block may hold no whole huge page.
const LEAST_HUGE_BYTES: usize = 4 << 20;

/// Tells the system that all of a block is about to be written. Filling a large one in small pages
/// takes longer for their faults than for the bytes.
pub fn will_fill<T>(block: &mut [T]) {
    if size_of_val(block) >= LEAST_HUGE_BYTES {
        #[cfg(target_os = "linux")]
        ask_for_huge_pages(block);
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "advice about a mapping")]
fn ask_for_huge_pages<T>(block: &mut [T]) {
    use rustix::mm::{Advice, madvise};

    let start = block.as_mut_ptr().cast::<u8>();
    let page = rustix::param::page_size();
    let skipped = start.align_offset(page);
    let length = size_of_val(block).saturating_sub(skipped) / page * page;
    // SAFETY: the pages lie inside the block, and this advice changes no contents. A system without
    // huge pages refuses it, which does no harm.
    let _ = unsafe { madvise(start.wrapping_add(skipped).cast(), length, Advice::LinuxHugepage) };
}

/// A copy of some bytes, which may be many.
pub fn copy_of(bytes: &[u8]) -> Vec<u8> {
    let mut copy = Vec::with_capacity(bytes.len());
    will_fill(copy.spare_capacity_mut());
    copy.extend_from_slice(bytes);
    copy
}
