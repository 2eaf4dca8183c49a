//! The four token queues, with the cycle from which each token can be taken.

use vta_isa::{PendingTokens, TokenQueue, TokenQueues};

use crate::ring::Ring;

struct Queue {
    /// Left by earlier launches. They come before those of this one.
    inherited: u64,
    pushed: usize,
    popped: usize,
    cycles: Ring<u64>,
}

impl Queue {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.pushed == self.popped && self.inherited == 0
    }

    #[inline(always)]
    fn pop(&mut self) -> u64 {
        if self.inherited > 0 {
            self.inherited -= 1;
            return 0;
        }
        self.popped += 1;
        *self.cycles.at(self.popped - 1)
    }

    #[inline(always)]
    fn push(&mut self, cycle: u64) {
        if self.pushed - self.popped == self.cycles.room() {
            self.cycles.grow();
        }
        *self.cycles.at(self.pushed) = cycle;
        self.pushed += 1;
    }
}

/// Indexed by [`TokenQueue`].
pub(crate) struct Tokens([Queue; 4]);

impl Tokens {
    pub fn new(inherited: PendingTokens) -> Tokens {
        Tokens(TokenQueue::ALL.map(|queue| Queue {
            inherited: inherited[queue],
            pushed: 0,
            popped: 0,
            cycles: Ring::with_room_for(8),
        }))
    }

    pub fn pending(&self) -> PendingTokens {
        let mut pending = PendingTokens::default();
        for (name, queue) in TokenQueue::ALL.into_iter().zip(&self.0) {
            pending[name] = queue.inherited.saturating_add((queue.pushed - queue.popped) as u64);
        }
        pending
    }

    /// Takes a token from each of `queues`, if each has one, and gives the cycle of the latest.
    #[inline(always)]
    pub fn pop(&mut self, queues: TokenQueues) -> Option<u64> {
        for queue in TokenQueue::ALL {
            if queues.has(queue) && self.0[queue as usize].is_empty() {
                return None;
            }
        }
        let mut latest = 0;
        for queue in TokenQueue::ALL {
            if queues.has(queue) {
                latest = self.0[queue as usize].pop().max(latest);
            }
        }
        Some(latest)
    }

    #[inline(always)]
    pub fn push(&mut self, queue: TokenQueue, cycle: u64) {
        self.0[queue as usize].push(cycle);
    }
}
