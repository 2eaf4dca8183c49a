//! Puts tokens on instructions by the rules of TVM's runtime, and keeps count of them.

use vta_isa::{Instruction, Operation, TokenQueue, Tokens, Unit};

use crate::RuntimeError;

/// Tokens pushed less tokens popped, by [`TokenQueue`].
pub(crate) type Balance = [i64; 4];

/// The instructions of one launch so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sequence {
    pub(crate) instructions: Vec<Instruction>,
    /// Pops that wait for their unit's next instruction, by [`Unit`].
    waiting: [Tokens; 3],
    balance: Balance,
}

fn push_bit(tokens: &mut Tokens, queue: TokenQueue) -> &mut bool {
    if queue.pusher() < queue.popper() { &mut tokens.push_next } else { &mut tokens.push_prev }
}

fn pop_bit(tokens: &mut Tokens, queue: TokenQueue) -> &mut bool {
    if queue.pusher() < queue.popper() { &mut tokens.pop_prev } else { &mut tokens.pop_next }
}

impl Sequence {
    /// Appends work, which takes its unit's waiting pops.
    #[inline]
    pub(crate) fn append(&mut self, operation: Operation) {
        let mut instruction = Instruction::from(operation);
        instruction.tokens = std::mem::take(&mut self.waiting[instruction.unit() as usize]);
        self.instructions.push(instruction);
    }

    pub(crate) fn push(&mut self, queue: TokenQueue) {
        let unit = queue.pusher();
        self.balance[queue as usize] += 1;
        self.emit_waiting_pops(unit);
        if let Some(last) = self.instructions.last_mut()
            && last.unit() == unit
            && !matches!(last.operation, Operation::Load(load) if load.x_size == 0)
            && !std::mem::replace(push_bit(&mut last.tokens, queue), true)
        {
            return;
        }
        let mut tokens = Tokens::default();
        *push_bit(&mut tokens, queue) = true;
        self.instructions.push(Instruction::token_only(unit, tokens));
    }

    pub(crate) fn pop(&mut self, queue: TokenQueue) {
        let unit = queue.popper();
        self.balance[queue as usize] -= 1;
        if *pop_bit(&mut self.waiting[unit as usize], queue) {
            self.emit_waiting_pops(unit);
        }
        *pop_bit(&mut self.waiting[unit as usize], queue) = true;
    }

    fn emit_waiting_pops(&mut self, unit: Unit) {
        let tokens = std::mem::take(&mut self.waiting[unit as usize]);
        if tokens != Tokens::default() {
            self.instructions.push(Instruction::token_only(unit, tokens));
        }
    }

    pub(crate) fn is_empty(&self, queue: TokenQueue) -> bool {
        self.balance[queue as usize] == 0
    }

    /// The tokens not yet popped, unless a pop still waits for its push.
    pub(crate) fn outstanding(&self) -> Result<Balance, RuntimeError> {
        match TokenQueue::ALL.into_iter().find(|&queue| self.balance[queue as usize] < 0) {
            Some(queue) => {
                let missing = self.balance[queue as usize].unsigned_abs();
                Err(RuntimeError::MissingPush { queue, missing })
            }
            None => Ok(self.balance),
        }
    }

    /// Pushes tokens again that [`join`](Self::join) took away.
    pub(crate) fn restore(&mut self, tokens: Balance) {
        for queue in TokenQueue::ALL {
            (0..tokens[queue as usize]).for_each(|_| self.push(queue));
        }
    }

    fn drain(&mut self, queue: TokenQueue) {
        (0..self.balance[queue as usize]).for_each(|_| self.pop(queue));
    }

    /// Has compute wait for all work so far. Every token is popped: with an old one left in a queue,
    /// compute would take that for the last and go on too early.
    fn join(&mut self) {
        self.drain(TokenQueue::ComputeToLoad);
        self.drain(TokenQueue::ComputeToStore);
        self.push(TokenQueue::StoreToCompute);
        self.push(TokenQueue::LoadToCompute);
        self.drain(TokenQueue::StoreToCompute);
        self.drain(TokenQueue::LoadToCompute);
        self.emit_waiting_pops(Unit::Compute);
    }

    fn pass(&mut self, queue: TokenQueue) {
        self.push(queue);
        self.pop(queue);
    }

    pub(crate) fn barrier(&mut self) -> Result<(), RuntimeError> {
        let outstanding = self.outstanding()?;
        self.join();
        self.pass(TokenQueue::ComputeToLoad);
        self.pass(TokenQueue::ComputeToStore);
        self.restore(outstanding);
        Ok(())
    }

    /// Ends the launch, with FINISH after all work and no token left on the device.
    pub(crate) fn finish(mut self) -> Result<Vec<Instruction>, RuntimeError> {
        self.outstanding()?;
        self.join();
        self.append(Operation::Finish);
        Ok(self.instructions)
    }

    /// The same work with other tokens, which make it run in program order. `moved` learns the old
    /// and new position of each instruction that is kept.
    pub(crate) fn serialized(&self, mut moved: impl FnMut(usize, usize)) -> Sequence {
        let mut serial = Sequence::default();
        let mut running = None;
        for (position, instruction) in self.instructions.iter().enumerate() {
            if instruction.transfer().is_some_and(|transfer| transfer.x_size == 0) {
                continue;
            }
            let to = instruction.unit();
            if let Some(from) = running.replace(to).filter(|&from| from != to) {
                let hops = [(from, Unit::Compute), (Unit::Compute, to)];
                for queue in hops.into_iter().filter_map(|(a, b)| TokenQueue::between(a, b)) {
                    serial.pass(queue);
                }
            }
            moved(position, serial.instructions.len());
            serial.append(instruction.operation);
        }
        serial
    }
}
