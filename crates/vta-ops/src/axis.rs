//! One spatial axis of a sliding window.

use std::ops::Range;

/// The sizes along one axis, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub(crate) input: usize,
    pub(crate) output: usize,
    pub(crate) window: usize,
    pub(crate) stride: usize,
    /// Padding before the first pixel.
    pub(crate) before: usize,
}

/// The outputs for which one position of the window is not padding.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tap {
    /// Its place among the positions that were asked about.
    pub(crate) nth: usize,
    /// The first such output, counted from the first that was asked about.
    pub(crate) output: usize,
    /// The pixel that this output sees there, counted from the start of [`Cover::pixels`].
    pub(crate) pixel: usize,
    pub(crate) outputs: usize,
}

/// What some outputs see through some positions of the window.
///
/// Padding is never loaded or multiplied: each tap just leaves out the outputs that would see it.
#[derive(Clone, Debug)]
pub(crate) struct Cover {
    pub(crate) pixels: Range<usize>,
    pub(crate) taps: Vec<Tap>,
}

impl Axis {
    /// An axis on which each output sees just its own pixel.
    pub(crate) fn pointwise(len: usize) -> Axis {
        Axis { input: len, output: len, window: 1, stride: 1, before: 0 }
    }

    /// The most pixels that `outputs` neighbours see through `taps` neighbouring positions.
    pub(crate) fn span(&self, outputs: usize, taps: usize) -> usize {
        ((outputs - 1) * self.stride + taps).min(self.input)
    }

    /// Whether some output sees nothing but padding.
    pub(crate) fn has_blind_outputs(&self) -> bool {
        self.before >= self.window || (self.output - 1) * self.stride >= self.before + self.input
    }

    /// `None` if they see only padding.
    pub(crate) fn cover(&self, outputs: &Range<usize>, taps: &Range<usize>) -> Option<Cover> {
        let tap_at = |(nth, position): (usize, usize)| {
            let reaching = |padded: usize| padded.saturating_sub(position).div_ceil(self.stride);
            let first = reaching(self.before).max(outputs.start);
            let end = reaching(self.before + self.input).min(outputs.end);
            (first < end).then(|| Tap {
                nth,
                output: first - outputs.start,
                pixel: first * self.stride + position - self.before,
                outputs: end - first,
            })
        };
        let mut taps: Vec<Tap> = taps.clone().enumerate().filter_map(tap_at).collect();
        let start = taps.iter().map(|tap| tap.pixel).min()?;
        let last = taps.iter().map(|tap| tap.pixel + (tap.outputs - 1) * self.stride).max()?;
        taps.iter_mut().for_each(|tap| tap.pixel -= start);
        Some(Cover { pixels: start..last + 1, taps })
    }
}
