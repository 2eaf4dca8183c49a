//! The four token queues, with the cycle from which each token can be taken.

use std::collections::VecDeque;

use vta_isa::{PendingTokens, TokenQueue, TokenQueues};

pub(crate) struct Tokens {
    pending: PendingTokens,
    /// The queues in which any are pending, as [`TokenQueues::bits`].
    filled: u8,
    /// The cycles of those that this launch pushed. Older ones come before them.
    pushed: [VecDeque<u64>; 4],
}

impl Tokens {
    pub fn new(inherited: PendingTokens) -> Tokens {
        let bits = TokenQueue::ALL.map(|queue| u8::from(inherited[queue] > 0) << queue as u8);
        Tokens { pending: inherited, filled: bits.iter().sum(), pushed: Default::default() }
    }

    pub fn pending(&self) -> PendingTokens {
        self.pending
    }

    /// Takes a token from each of `queues`, if each has one, and gives the cycle of the latest.
    #[inline]
    pub fn pop(&mut self, queues: TokenQueues) -> Option<u64> {
        if queues.bits() & !self.filled != 0 {
            return None;
        }
        let mut latest = 0;
        for queue in queues {
            let (pending, pushed) = (&mut self.pending[queue], &mut self.pushed[queue as usize]);
            if *pending == pushed.len() as u64 {
                latest = pushed.pop_front().unwrap_or(0).max(latest);
            }
            *pending -= 1;
            self.filled &= !(u8::from(*pending == 0) << queue as u8);
        }
        Some(latest)
    }

    #[inline]
    pub fn push(&mut self, queues: TokenQueues, cycle: u64) {
        self.filled |= queues.bits();
        for queue in queues {
            self.pending[queue] = self.pending[queue].saturating_add(1);
            self.pushed[queue as usize].push_back(cycle);
        }
    }
}
