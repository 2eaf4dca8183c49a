//! The worst cache that a CPU could have: it holds everything, and evicts only when that does harm.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use crate::to_usize;

const LINE_BYTES: usize = 64;

/// Physical memory that the CPU sees through its cache. The cache is the file that the driver maps.
pub(crate) struct CachedRegion {
    pub(crate) span: Range<u64>,
    view: File,
    /// Where the region begins in that file.
    view_offset: u64,
    /// The view as it was when last in step with memory. A line that differs from it is dirty.
    clean: Mutex<Vec<u8>>,
}

impl CachedRegion {
    pub(crate) fn new(span: Range<u64>, view: File, view_offset: u64) -> CachedRegion {
        let clean = Mutex::new(vec![0; to_usize(span.end - span.start)]);
        CachedRegion { span, view, view_offset, clean }
    }

    /// The file and the place in it where the CPU sees a physical address.
    pub(crate) fn view_of(&self, address: u64) -> (&File, u64) {
        (&self.view, address - self.span.start + self.view_offset)
    }

    /// The first address and the length of the lines that hold any of `span`.
    fn lines(span: &Range<u64>) -> (u64, usize) {
        let start = span.start - span.start % LINE_BYTES as u64;
        (start, to_usize(span.end - start).next_multiple_of(LINE_BYTES))
    }

    /// Writes the dirty lines of `span` to `dram`.
    pub(crate) fn clean(&self, dram: &File, span: &Range<u64>) -> io::Result<()> {
        let (start, len) = CachedRegion::lines(span);
        let clean = &mut self.clean.lock().unwrap()[to_usize(start - self.span.start)..][..len];
        let mut cached = vec![0; len];
        self.view.read_exact_at(&mut cached, self.view_of(start).1)?;
        if *clean == cached {
            return Ok(());
        }
        let mut memory = vec![0; len];
        dram.read_exact_at(&mut memory, start)?;
        for line in (0..len).step_by(LINE_BYTES).map(|start| start..start + LINE_BYTES) {
            if cached[line.clone()] != clean[line.clone()] {
                memory[line.clone()].copy_from_slice(&cached[line]);
            }
        }
        clean.copy_from_slice(&cached);
        dram.write_all_at(&memory, start)
    }

    /// Discards the lines of `span`, dirty or not.
    pub(crate) fn invalidate(&self, dram: &File, span: &Range<u64>) -> io::Result<()> {
        let (start, len) = CachedRegion::lines(span);
        let clean = &mut self.clean.lock().unwrap()[to_usize(start - self.span.start)..][..len];
        dram.read_exact_at(clean, start)?;
        self.view.write_all_at(clean, self.view_of(start).1)
    }
}
