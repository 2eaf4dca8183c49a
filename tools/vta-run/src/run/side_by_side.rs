//! Works on several things at once, and hands the results over in order.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

/// Calls `work` for each item on `lanes` threads, and `deliver` for each result in the items'
/// order. A lane waits for its turn to deliver, so at most `lanes` results are in memory.
pub(super) fn map_in_order<Item: Sync, Done>(
    items: &[Item],
    lanes: usize,
    work: impl Fn(&Item) -> Done + Sync,
    deliver: impl FnMut(usize, Done) + Send,
) {
    let unclaimed = Mutex::new(items.iter().enumerate());
    let (turn, turn_passed) = (Mutex::new((0, deliver)), Condvar::new());
    let claim = || unclaimed.lock().unwrap_or_else(PoisonError::into_inner).next();
    let lane = || {
        while let Some((position, item)) = claim() {
            let done = work(item);
            let turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
            let mut turn = turn_passed
                .wait_while(turn, |turn| turn.0 != position)
                .unwrap_or_else(PoisonError::into_inner);
            (turn.1)(position, done);
            turn.0 += 1;
            turn_passed.notify_all();
        }
    };
    thread::scope(|scope| {
        for _ in 1..lanes {
            // A lane that cannot start leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, lane);
        }
        lane();
    });
}
