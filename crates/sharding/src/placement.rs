//! How a tensor lies on a mesh.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::region::Region;
use crate::{DType, Error, Mesh, TensorType, join};

/// How a tensor lies along one mesh axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AxisPlacement {
    /// `R`: every device holds the same values.
    Replicated,
    /// `S[k]`: tensor axis `k` is cut into one block for each device. Blocks have the rounded-up
    /// length, so the last ones may be short or empty: 5 over 4 devices is 2, 2, 1, 0.
    Sharded(usize),
    /// `P`: the tensor is the 32-bit sum of what the devices hold.
    Partial,
}

/// How a tensor lies on a mesh: one entry for each mesh axis, written `S[0], R`.
///
/// Where several mesh axes cut one tensor axis, each cuts the blocks of those before it.
///
/// ```
/// use vta_sharding::{AxisPlacement, Placement};
///
/// let placement: Placement = "S[1], R".parse()?;
/// assert_eq!(placement.axes(), [AxisPlacement::Sharded(1), AxisPlacement::Replicated]);
/// # Ok::<(), vta_sharding::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placement(pub(crate) Vec<AxisPlacement>);

impl Placement {
    /// Its entry for each mesh axis.
    pub fn axes(&self) -> &[AxisPlacement] {
        &self.0
    }

    /// The mesh axes that have this entry, outermost first.
    pub(crate) fn mesh_axes(&self, entry: AxisPlacement) -> Vec<usize> {
        (0..self.0.len()).filter(|&axis| self.0[axis] == entry).collect()
    }

    pub(crate) fn is_partial(&self) -> bool {
        self.0.contains(&AxisPlacement::Partial)
    }

    /// The part of a tensor that `device` holds.
    pub(crate) fn region(&self, shape: &[usize], mesh: &Mesh, device: usize) -> Region {
        let mut region = Region::whole(shape);
        for (mesh_axis, entry) in self.0.iter().enumerate() {
            if let &AxisPlacement::Sharded(axis) = entry {
                let position = mesh.coordinate(device, mesh_axis);
                region.0[axis] = block(&region.0[axis], mesh.shape()[mesh_axis], position);
            }
        }
        region
    }

    /// Says why a tensor of this type cannot lie so on any mesh.
    pub(crate) fn check(&self, ty: &TensorType) -> Result<(), String> {
        self.0.iter().try_for_each(|entry| match *entry {
            AxisPlacement::Sharded(axis) if axis >= ty.shape.len() => {
                Err(format!("{entry} is impossible: {ty} has no axis {axis}"))
            }
            AxisPlacement::Partial if ty.dtype != DType::Int32 => {
                Err(format!("P is impossible: partial sums are int32, and this is {ty}"))
            }
            _ => Ok(()),
        })
    }
}

fn block(range: &Range<usize>, blocks: usize, position: usize) -> Range<usize> {
    let length = range.len().div_ceil(blocks);
    let edge = |position: usize| range.end.min(range.start + position * length);
    edge(position)..edge(position + 1)
}

impl From<Vec<AxisPlacement>> for Placement {
    fn from(axes: Vec<AxisPlacement>) -> Placement {
        Placement(axes)
    }
}

impl FromStr for Placement {
    type Err = Error;

    /// Reads entries in any letter case; commas and spaces between them are optional.
    fn from_str(text: &str) -> Result<Placement, Error> {
        let invalid = || {
            Error::Invalid(format!(
                "`{text}` is no placement; write R, S[k] or P for each mesh axis, such as \"S[0], R\""
            ))
        };
        let is_separator = |c: char| c == ',' || c == ';' || c.is_whitespace();
        let mut entries = Vec::new();
        let mut rest = text.trim_start_matches(is_separator);
        while let Some((letter, after)) = rest.split_at_checked(1) {
            let (entry, after) = match letter {
                "R" | "r" => (AxisPlacement::Replicated, after),
                "P" | "p" => (AxisPlacement::Partial, after),
                "S" | "s" => {
                    let inside = after.trim_start().strip_prefix('[');
                    let (axis, after) =
                        inside.and_then(|inside| inside.split_once(']')).ok_or_else(invalid)?;
                    (AxisPlacement::Sharded(axis.trim().parse().map_err(|_| invalid())?), after)
                }
                _ => return Err(invalid()),
            };
            entries.push(entry);
            rest = after.trim_start_matches(is_separator);
        }
        if entries.is_empty() || !rest.is_empty() { Err(invalid()) } else { Ok(Placement(entries)) }
    }
}

impl fmt::Display for AxisPlacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AxisPlacement::Replicated => f.write_str("R"),
            AxisPlacement::Sharded(axis) => write!(f, "S[{axis}]"),
            AxisPlacement::Partial => f.write_str("P"),
        }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&join(&self.0, ", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(extent: usize, placement: &str, mesh: &str) -> Vec<usize> {
        let (placement, mesh): (Placement, Mesh) =
            (placement.parse().unwrap(), mesh.parse().unwrap());
        (0..mesh.devices()).map(|device| placement.region(&[extent], &mesh, device).len()).collect()
    }

    #[test]
    fn uneven_shards_are_those_of_pytorch() {
        assert_eq!(lengths(10, "S[0]", "4"), [3, 3, 3, 1]);
        assert_eq!(lengths(5, "S[0]", "4"), [2, 2, 1, 0]);
        assert_eq!(lengths(5, "S[0], S[0]", "2x2"), [2, 1, 1, 1]);
    }

    #[test]
    fn separators_and_case_are_free() {
        assert_eq!("rs [ 1 ]P".parse::<Placement>().unwrap().to_string(), "R, S[1], P");
        for text in ["", "S", "S[-1]", "S[0", "Q", "Ré"] {
            assert!(text.parse::<Placement>().is_err(), "{text}");
        }
    }
}
