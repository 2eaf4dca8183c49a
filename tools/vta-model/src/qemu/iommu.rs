//! A guest's RAM behind Intel's IOMMU. QEMU does not translate for a proxied device, so this does.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Result, ensure};

use crate::accelerator::Bus;
use crate::to_usize;

const PAGE: u64 = 4096;
const ADDRESS_BITS: u64 = 0x000f_ffff_ffff_f000;
const PASS_THROUGH: u64 = 2;
const LARGE_PAGE: u64 = 1 << 7;
const READ: u64 = 1;
const WRITE: u64 = 2;

pub(super) struct GuestMemory {
    pub(super) ram: File,
    /// The device's slot and function on bus 0.
    pub(super) function: u64,
    /// The IOMMU's root table.
    pub(super) root: AtomicU64,
    pub(super) is_bus_master: AtomicBool,
}

impl GuestMemory {
    fn entry(&self, address: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        self.ram.read_exact_at(&mut bytes, address)?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn translate(&self, address: u64, access: u64) -> Result<u64> {
        let bus = self.entry(self.root.load(Ordering::Relaxed) & ADDRESS_BITS)?;
        let place = (bus & ADDRESS_BITS) + 16 * self.function;
        let (context, width) = (self.entry(place)?, self.entry(place + 8)? & 7);
        ensure!(bus & context & 1 != 0, "the IOMMU has no context for the device");
        if context >> 2 & 3 == PASS_THROUGH {
            return Ok(address);
        }
        let (mut entry, mut shift) = (context & !LARGE_PAGE, 12 + 9 * (width + 2));
        while shift > 12 && entry & LARGE_PAGE == 0 {
            shift -= 9;
            entry = self.entry((entry & ADDRESS_BITS) + 8 * (address >> shift & 511))?;
            ensure!(entry & access != 0, "the IOMMU refused an access to {address:#x}");
        }
        Ok((entry & ADDRESS_BITS) + address % (1 << shift))
    }

    /// Calls `copy` with each page's part of a transfer and its place in RAM.
    fn pages(
        &self,
        (address, len): (u64, usize),
        access: u64,
        mut copy: impl FnMut(Range<usize>, u64) -> std::io::Result<()>,
    ) -> Result<()> {
        ensure!(self.is_bus_master.load(Ordering::Relaxed), "bus mastering is off");
        let mut done = 0;
        while done < len {
            let here = address + done as u64;
            let end = len.min(done + to_usize(PAGE - here % PAGE));
            copy(done..end, self.translate(here, access)?)?;
            done = end;
        }
        Ok(())
    }
}

impl Bus for GuestMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.pages((address, into.len()), READ, |part, place| {
            self.ram.read_exact_at(&mut into[part], place)
        })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.pages((address, bytes.len()), WRITE, |part, place| {
            self.ram.write_all_at(&bytes[part], place)
        })
    }
}
