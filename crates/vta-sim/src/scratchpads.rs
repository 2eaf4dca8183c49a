//! The scratchpads that hold tensor data, laid out for the kernels in use.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use vta_hw_config::{Config, Scratchpad};

const LINE_WORDS: usize = 16;
/// A scratchpad sets aside up to 128 KiB at once, so as not to be copied each time it grows.
const RESERVED_LINES: usize = 2049;

/// One cache line, so that no vector access straddles two.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct CacheLine([i32; LINE_WORDS]);

/// How INP and WGT values lie in 32-bit words, which is what a GEMM kernel multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Packing {
    /// Neighbouring values of a dot product in one word: 1, 2 or 4.
    pub(crate) per_word: usize,
    /// Whether INP bytes are kept with 128 added, for a kernel that takes them as unsigned.
    pub(crate) unsigned_inp: bool,
    /// A WGT entry is cut into panels of this many output columns. In a panel, the columns' first
    /// words lie side by side, then their second words, and so on.
    pub(crate) panel: usize,
}

impl Packing {
    /// One value in a word, in the order of DRAM.
    pub(crate) const PLAIN: Packing = Packing { per_word: 1, unsigned_inp: false, panel: 1 };
    /// Four zeros, each with 128 added.
    pub(crate) const UNSIGNED_ZERO: i32 = i32::from_le_bytes([0x80; 4]);
}

/// One scratchpad. It holds the entries up to the highest that was touched.
#[derive(Clone, Debug)]
pub(crate) struct Sram {
    lines: Vec<CacheLine>,
    /// The entries that exist, and those that can.
    reached: usize,
    depth: usize,
    /// Words in an entry.
    pub(crate) entry_words: usize,
    /// Values in an entry.
    pub(crate) entry_values: usize,
    /// Values in a row of an entry.
    columns: usize,
    per_word: usize,
    panel: usize,
    /// The word whose values are all 0.
    pub(crate) zero: i32,
}

impl Sram {
    fn new(config: &Config, scratchpad: Scratchpad, packing: Packing, out_per_word: usize) -> Sram {
        let (rows, columns) = config.element_shape(scratchpad);
        let (per_word, panel, unsigned) = match scratchpad {
            Scratchpad::Inp => (packing.per_word, 1, packing.unsigned_inp),
            Scratchpad::Wgt => (packing.per_word, packing.panel, false),
            Scratchpad::Out => (out_per_word, 1, false),
            Scratchpad::Acc | Scratchpad::Uop => (1, 1, false),
        };
        Sram {
            lines: Vec::new(),
            reached: 0,
            depth: config.depth(scratchpad) as usize,
            entry_words: rows * columns / per_word,
            entry_values: rows * columns,
            columns,
            per_word,
            panel,
            zero: if unsigned { Packing::UNSIGNED_ZERO } else { 0 },
        }
    }

    /// Makes sure that the entries below `end` exist.
    #[inline]
    pub(crate) fn reach(&mut self, end: usize) {
        if self.reached < end {
            self.grow(end);
        }
    }

    #[cold]
    fn grow(&mut self, end: usize) {
        // The spare line is for kernels that read a few entries at once, and ignore those past the last.
        let lines = |entries: usize| (entries * self.entry_words).div_ceil(LINE_WORDS) + 1;
        if self.lines.is_empty() {
            self.lines.reserve(lines(self.depth).min(RESERVED_LINES).max(lines(end)));
        }
        let lines = lines(end).max(self.lines.len());
        match self.zero {
            // A constant lets the compiler call `memset`.
            0 => self.lines.resize(lines, CacheLine::zeroed()),
            zero => self.lines.resize(lines, CacheLine([zero; LINE_WORDS])),
        }
        self.reached = end;
    }

    #[inline]
    pub(crate) fn words(&self) -> &[i32] {
        bytemuck::cast_slice(&self.lines)
    }

    #[inline]
    pub(crate) fn words_mut(&mut self) -> &mut [i32] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }

    #[inline]
    pub(crate) fn entries(&self, entries: Range<usize>) -> &[i32] {
        &self.words()[entries.start * self.entry_words..entries.end * self.entry_words]
    }

    #[inline]
    pub(crate) fn entries_mut(&mut self, entries: Range<usize>) -> &mut [i32] {
        let words = entries.start * self.entry_words..entries.end * self.entry_words;
        &mut self.words_mut()[words]
    }

    /// The word of an entry that holds its `nth` value, and the value's place in that word.
    #[inline]
    fn place(&self, nth: usize) -> (usize, usize) {
        // All sizes are powers of two, which the compiler cannot know.
        let split =
            |value: usize, size: usize| (value >> size.trailing_zeros(), value & (size - 1));
        let (row, column) = split(nth, self.columns);
        let (word, place) = split(column, self.per_word);
        let (panel, across) = split(row, self.panel);
        let row_words = split(self.columns, self.per_word).0;
        ((panel * row_words + word) * self.panel + across, place)
    }

    /// Fills `values` with an entry's, row by row.
    pub(crate) fn read(&self, entry: usize, values: &mut [i32]) {
        let words = entry * self.entry_words..(entry + 1) * self.entry_words;
        let Some(words) = self.words().get(words) else { return values.fill(0) };
        if (self.per_word, self.panel) == (1, 1) {
            return values.copy_from_slice(words);
        }
        let bits = 32 / self.per_word;
        for (nth, value) in values.iter_mut().enumerate() {
            let (word, place) = self.place(nth);
            *value = (words[word] ^ self.zero) << (32 - bits - place * bits) >> (32 - bits);
        }
    }

    /// Sets an entry's values, row by row.
    pub(crate) fn write(&mut self, entry: usize, values: &[i32]) {
        self.reach(entry + 1);
        if (self.per_word, self.panel) == (1, 1) {
            return self.entries_mut(entry..entry + 1).copy_from_slice(values);
        }
        let (bits, first) = (32 / self.per_word, entry * self.entry_words);
        for (nth, group) in values.chunks(self.per_word).enumerate() {
            let mask = (u32::MAX >> (32 - bits)).cast_signed();
            let placed =
                group.iter().enumerate().map(|(place, value)| (value & mask) << (place * bits));
            let word = first + self.place(nth * self.per_word).0;
            self.words_mut()[word] = placed.fold(self.zero, |word, value| word ^ value);
        }
    }
}

/// ACC holds each value sign-extended to a word. OUT holds either bytes or the same words, of which
/// only the low bits count.
#[derive(Clone, Debug)]
pub(crate) struct Scratchpads {
    pub(crate) inp: Sram,
    pub(crate) wgt: Sram,
    pub(crate) acc: Sram,
    pub(crate) out: Sram,
}

impl Scratchpads {
    pub(crate) fn new(config: &Config, packing: Packing, out_per_word: usize) -> Scratchpads {
        let [inp, wgt, acc, out] =
            [Scratchpad::Inp, Scratchpad::Wgt, Scratchpad::Acc, Scratchpad::Out]
                .map(|scratchpad| Sram::new(config, scratchpad, packing, out_per_word));
        Scratchpads { inp, wgt, acc, out }
    }

    /// Takes over the memory of others, with whatever it holds, before its own is first touched.
    pub(crate) fn take_memory_of(&mut self, others: Scratchpads) {
        let Scratchpads { inp, wgt, acc, out } = others;
        (self.inp.lines, self.wgt.lines) = (inp.lines, wgt.lines);
        (self.acc.lines, self.out.lines) = (acc.lines, out.lines);
    }

    pub(crate) fn bytes(&self) -> usize {
        [&self.inp, &self.wgt, &self.acc, &self.out]
            .iter()
            .map(|sram| size_of_val(sram.words()))
            .sum()
    }

    /// UOP holds no tensor data and is kept elsewhere.
    #[inline]
    pub(crate) fn get(&self, scratchpad: Scratchpad) -> &Sram {
        match scratchpad {
            Scratchpad::Inp => &self.inp,
            Scratchpad::Wgt => &self.wgt,
            Scratchpad::Out => &self.out,
            Scratchpad::Acc | Scratchpad::Uop => &self.acc,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, scratchpad: Scratchpad) -> &mut Sram {
        match scratchpad {
            Scratchpad::Inp => &mut self.inp,
            Scratchpad::Wgt => &mut self.wgt,
            Scratchpad::Out => &mut self.out,
            Scratchpad::Acc | Scratchpad::Uop => &mut self.acc,
        }
    }
}
