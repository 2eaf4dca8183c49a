//! Plans kernels, and remembers them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use vta_device_api::Device;
use vta_hw_config::{Config, Target};

use crate::{Kernel, OpError, Operator, Output, Tensor, TensorType};

/// A kernel, once some thread has found it.
type Memo = Arc<Mutex<Option<Kernel>>>;

type Shapes = (Operator, Vec<TensorType>, Config);

/// Searches for each shape's tiling once, and keeps its kernel until it is dropped.
///
/// Threads may share it. Those that want the same kernel wait for one search, and others go on.
#[derive(Debug, Default)]
pub struct Planner {
    /// A target holds floats, so it is compared and not hashed.
    memos: Mutex<HashMap<Shapes, Vec<(Target, Memo)>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Planner {
    /// A planner that remembers nothing yet.
    pub fn new() -> Planner {
        Planner::default()
    }

    /// The kernel for operands of these types, in the order of [`Operator::roles`].
    pub fn plan(
        &self,
        operator: &Operator,
        operands: &[TensorType],
        config: &Config,
        target: &Target,
    ) -> Result<Kernel, OpError> {
        let memo = self.memo((*operator, operands.to_vec(), *config), target);
        match &mut *lock(&memo) {
            Some(kernel) => Ok(kernel.clone()),
            empty => Ok(empty.insert(Kernel::plan(operator, operands, config, target)?).clone()),
        }
    }

    /// Plans an operator for a device and runs it there.
    pub fn run(
        &self,
        device: &Arc<dyn Device>,
        operator: &Operator,
        operands: &[&Tensor],
    ) -> Result<Output, OpError> {
        let types: Vec<_> = operands.iter().map(|tensor| tensor.tensor_type().clone()).collect();
        let attributes = device.attributes();
        self.plan(operator, &types, &attributes.config, &attributes.target)?.run(device, operands)
    }

    fn memo(&self, shapes: Shapes, target: &Target) -> Memo {
        let mut memos = lock(&self.memos);
        let memos = memos.entry(shapes).or_default();
        if let Some((_, memo)) = memos.iter().find(|(known, _)| known == target) {
            return Arc::clone(memo);
        }
        let memo = Memo::default();
        memos.push((target.clone(), Arc::clone(&memo)));
        memo
    }
}
