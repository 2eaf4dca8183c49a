//! The kernels that the program has recorded, by slot and signature.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use vta::runtime::tvm::{KernelKind, Recorded};

use crate::{Fallible, blocks, lock};

type BySignature = BTreeMap<Box<[u8]>, Arc<Recorded>>;

/// By the value in the slot, then by kind. Nothing says when a slot dies, so they are kept for good.
static KERNELS: Mutex<BTreeMap<usize, [BySignature; 2]>> = Mutex::new(BTreeMap::new());

/// The value for a slot that was null.
pub(crate) fn new_slot() -> usize {
    let slot = blocks::unique_address();
    lock(&KERNELS).insert(slot, Default::default());
    slot
}

pub(crate) fn find(
    slot: usize,
    kind: KernelKind,
    signature: &[u8],
) -> Fallible<Option<Arc<Recorded>>> {
    match lock(&KERNELS).get(&slot) {
        Some(kinds) => Ok(kinds[kind as usize].get(signature).cloned()),
        None => Err(format!("the kernel's slot holds {slot:#x}; it must start as null").into()),
    }
}

pub(crate) fn keep(slot: usize, kind: KernelKind, signature: &[u8], kernel: Arc<Recorded>) {
    lock(&KERNELS).entry(slot).or_default()[kind as usize].insert(signature.into(), kernel);
}
