//! The four token queues, with the cycle from which each token can be taken.

use std::collections::VecDeque;

use vta_isa::{PendingTokens, TokenQueue};

/// Some of the token queues.
#[derive(Clone, Copy, Default)]
pub(crate) struct Queues(u8);

impl FromIterator<TokenQueue> for Queues {
    #[inline]
    fn from_iter<I: IntoIterator<Item = TokenQueue>>(queues: I) -> Queues {
        Queues(queues.into_iter().fold(0, |bits, queue| bits | 1 << queue as u8))
    }
}

impl Iterator for Queues {
    type Item = TokenQueue;

    #[inline]
    fn next(&mut self) -> Option<TokenQueue> {
        let queue = *TokenQueue::ALL.get(self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(queue)
    }
}

pub(crate) struct Tokens {
    pending: PendingTokens,
    /// The queues in which any are pending.
    filled: Queues,
    /// The cycles of those that this launch pushed. Older ones come before them.
    pushed: [VecDeque<u64>; 4],
}

impl Tokens {
    pub fn new(inherited: PendingTokens) -> Tokens {
        let filled = TokenQueue::ALL.into_iter().filter(|&queue| inherited[queue] > 0).collect();
        Tokens { pending: inherited, filled, pushed: Default::default() }
    }

    pub fn pending(&self) -> PendingTokens {
        self.pending
    }

    /// Takes a token from each of `queues`, if each has one, and gives the cycle of the latest.
    #[inline]
    pub fn pop(&mut self, queues: Queues) -> Option<u64> {
        if queues.0 & !self.filled.0 != 0 {
            return None;
        }
        let mut latest = 0;
        for queue in queues {
            let (pending, pushed) = (&mut self.pending[queue], &mut self.pushed[queue as usize]);
            if *pending == pushed.len() as u64 {
                latest = pushed.pop_front().unwrap_or(0).max(latest);
            }
            *pending -= 1;
            self.filled.0 &= !(u8::from(*pending == 0) << queue as u8);
        }
        Some(latest)
    }

    #[inline]
    pub fn push(&mut self, queues: Queues, cycle: u64) {
        self.filled.0 |= queues.0;
        for queue in queues {
            self.pending[queue] = self.pending[queue].saturating_add(1);
            self.pushed[queue as usize].push_back(cycle);
        }
    }
}
