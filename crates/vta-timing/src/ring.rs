//! The latest items of a sequence, by their numbers in it.
//!
//! A long stream then needs no fresh pages, which would cost as much as timing it.

pub(crate) struct Ring<T> {
    /// A power of two of them.
    slots: Vec<T>,
    mask: usize,
}

impl<T: Copy + Default> Ring<T> {
    pub fn with_room_for(items: usize) -> Ring<T> {
        let room = items.next_power_of_two();
        Ring { slots: vec![T::default(); room], mask: room - 1 }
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
        self.mask = self.slots.len() - 1;
    }

    #[inline(always)]
    pub fn at(&mut self, number: usize) -> &mut T {
        &mut self.slots[number & self.mask]
    }
}
