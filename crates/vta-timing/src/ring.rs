//! The latest items of a sequence, by their numbers in it.
//!
//! A long stream then needs no fresh pages, which would cost as much as timing it.

pub(crate) struct Ring<T> {
    /// A power of two of them.
    slots: Vec<T>,
}

impl<T: Copy + Default> Ring<T> {
    pub fn with_room_for(items: usize) -> Ring<T> {
        Ring { slots: vec![T::default(); items.next_power_of_two()] }
    }

    /// How many of the latest items it keeps.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.slots.len()
    }

    /// Doubles the room, and keeps all items.
    #[cold]
    pub fn grow(&mut self) {
        self.slots.extend_from_within(..);
    }

    #[inline(always)]
    pub fn at(&mut self, number: usize) -> &mut T {
        let slot = number & (self.room() - 1);
        &mut self.slots[slot]
    }
}
