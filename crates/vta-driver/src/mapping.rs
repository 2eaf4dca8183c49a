//! Mapped registers and memory, and the only code that touches them.
#![expect(unsafe_code, reason = "mappings")]

use std::fs::File;
use std::path::Path;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

use crate::error::{During, Result};
use crate::kernel::Registers;
use crate::system::Caching;

const WORD: usize = size_of::<usize>();

pub(crate) fn page_bytes() -> u64 {
    // SAFETY: it only reads a constant of the process.
    u64::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(4096)
}

/// Completes every access before it, as devices see them, ahead of any after it.
///
/// An atomic fence would not do on ARM, where it orders accesses only among the CPUs.
pub(crate) fn device_barrier() {
    #[cfg(any(target_arch = "arm", target_arch = "aarch64"))]
    // SAFETY: the instruction only waits.
    unsafe {
        std::arch::asm!("dsb sy", options(nostack, preserves_flags));
    }
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}

/// Bytes that a device also reads or writes.
pub(crate) struct Mapping {
    start: *mut u8,
    len: usize,
    caching: Caching,
    /// What keeps the bytes in place.
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: `_owner` keeps the bytes for every thread, and no reference to them is ever made.
unsafe impl Send for Mapping {}
// SAFETY: as above. Racing copies can mix their data, as the device's own writes can.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `len` bytes at `offset` of a device node.
    pub(crate) fn of_node(
        (file, path): &(File, impl AsRef<Path>),
        offset: u64,
        len: usize,
        caching: Caching,
    ) -> Result<Mapping> {
        let map = MmapOptions::new().offset(offset).len(len).map_raw(file);
        Ok(Mapping::of(map.during("map", path.as_ref())?, caching))
    }

    pub(crate) fn of(map: MmapRaw, caching: Caching) -> Mapping {
        Mapping { start: map.as_mut_ptr(), len: map.len(), caching, _owner: Box::new(map) }
    }

    /// Cached memory that someone else has mapped.
    ///
    /// # Safety
    /// The `len` bytes at `start` must stay readable and writable while `owner` lives.
    pub(crate) unsafe fn foreign(
        start: NonNull<u8>,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Mapping {
        Mapping { start: start.as_ptr(), len, caching: Caching::Cached, _owner: Box::new(owner) }
    }

    /// The same without its first `bytes`.
    pub(crate) fn skipping(self, bytes: usize) -> Mapping {
        Mapping { start: self.at(bytes, 0), len: self.len - bytes, ..self }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The byte at `offset`, unless ordinary accesses to it could fault.
    pub(crate) fn pointer(&self, offset: usize) -> Option<NonNull<u8>> {
        NonNull::new(self.at(offset, 0)).filter(|_| self.caching == Caching::Cached)
    }

    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset, "an access leaves its mapping");
        self.start.wrapping_add(offset)
    }

    /// How many of `len` bytes at `start` come before a word's boundary.
    fn head(start: *mut u8, len: usize) -> usize {
        (start.addr().wrapping_neg() % WORD).min(len)
    }

    pub(crate) fn copy_out(&self, offset: usize, into: &mut [u8]) {
        let source = self.at(offset, into.len());
        if self.caching == Caching::Cached {
            // SAFETY: `at` has checked the range.
            return unsafe { source.copy_to(into.as_mut_ptr(), into.len()) };
        }
        let (head, rest) = into.split_at_mut(Mapping::head(source, into.len()));
        let (words, tail) = rest.as_chunks_mut::<WORD>();
        // SAFETY: the three parts make up the checked range, and the words start aligned.
        unsafe {
            let first_word = source.add(head.len()).cast::<usize>();
            let after_words = first_word.add(words.len()).cast::<u8>();
            for (index, word) in words.iter_mut().enumerate() {
                *word = first_word.add(index).read_volatile().to_ne_bytes();
            }
            for (start, bytes) in [(source, head), (after_words, tail)] {
                for (index, byte) in bytes.iter_mut().enumerate() {
                    *byte = start.add(index).read_volatile();
                }
            }
        }
    }

    pub(crate) fn copy_in(&self, offset: usize, bytes: &[u8]) {
        let target = self.at(offset, bytes.len());
        if self.caching == Caching::Cached {
            // SAFETY: `at` has checked the range.
            return unsafe { target.copy_from(bytes.as_ptr(), bytes.len()) };
        }
        let (head, rest) = bytes.split_at(Mapping::head(target, bytes.len()));
        let (words, tail) = rest.as_chunks::<WORD>();
        // SAFETY: the three parts make up the checked range, and the words start aligned.
        unsafe {
            let first_word = target.add(head.len()).cast::<usize>();
            let after_words = first_word.add(words.len()).cast::<u8>();
            for (index, word) in words.iter().enumerate() {
                first_word.add(index).write_volatile(usize::from_ne_bytes(*word));
            }
            for (start, bytes) in [(target, head), (after_words, tail)] {
                for (index, byte) in bytes.iter().enumerate() {
                    start.add(index).write_volatile(*byte);
                }
            }
        }
    }

    fn register(&self, offset: usize) -> *mut u32 {
        let register = self.at(offset, 4).cast::<u32>();
        assert!(register.is_aligned(), "a register is not aligned");
        register
    }
}

impl Registers for Mapping {
    fn read(&self, offset: usize) -> u32 {
        // SAFETY: `register` has checked the range and the alignment.
        let value = unsafe { self.register(offset).read_volatile() };
        // Results must not be read ahead of the flag that says they are there.
        device_barrier();
        value
    }

    fn write(&self, offset: usize, value: u32) {
        // Data must be in place before the write that starts the device on it.
        device_barrier();
        // SAFETY: `register` has checked the range and the alignment.
        unsafe { self.register(offset).write_volatile(value) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_memory_is_copied_exactly_at_every_alignment_and_gives_no_pointer() {
        let mapping =
            Mapping::of(MmapOptions::new().len(64).map_anon().unwrap().into(), Caching::Uncached);
        assert_eq!(mapping.pointer(0), None);
        let mut expected = [0; 64];
        let mut next = (1..=u8::MAX).cycle();
        for (offset, len) in (0..17).flat_map(|offset| (0..35).map(move |len| (offset, len))) {
            let bytes: Vec<u8> = next.by_ref().take(len).collect();
            mapping.copy_in(offset, &bytes);
            expected[offset..][..len].copy_from_slice(&bytes);
            let (mut part, mut whole) = (vec![0; len], [0; 64]);
            mapping.copy_out(offset, &mut part);
            mapping.copy_out(0, &mut whole);
            assert_eq!((part, whole), (bytes, expected));
        }
    }
}
