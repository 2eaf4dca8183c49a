//! Encoded streams and micro-ops as text that assembles to the same fields.

use std::fmt::{self, Display, Formatter};

use vta_hw_config::Config;

use super::{FORMAT, SectionKind};
use crate::text::Place;
use crate::{Codec, MemoryMap};

struct Text<'a> {
    config: &'a Config,
    map: &'a MemoryMap,
    sections: &'a [(&'a str, SectionKind, &'a [u8])],
}

/// The text of `sections`, each a buffer's name, what it holds and its bytes. The text declares
/// `config` and the buffers of `map`, so it stands alone. Bits that are no instruction become
/// `word` lines.
pub fn disassemble<'a>(
    config: &'a Config,
    map: &'a MemoryMap,
    sections: &'a [(&'a str, SectionKind, &'a [u8])],
) -> impl Display + 'a {
    Text { config, map, sections }
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, ".format {FORMAT}\n.config")?;
        for (key, value) in self.config.to_object() {
            write!(f, " {key}={}", value.to_string().trim_matches('"'))?;
        }
        for region in self.map.regions() {
            let name = Place(&region.name, 0);
            write!(f, "\n.buffer {name} address={} size={}", region.address, region.size)?;
        }
        let codec = Codec::new(self.config);
        for &(name, kind, bytes) in self.sections {
            if let SectionKind::MicroOps(offset) = kind {
                write!(f, "\n\n.uops {}", Place(name, offset))?;
                for (position, bytes) in (u64::from(offset)..).zip(bytes.as_chunks().0) {
                    write!(f, "\n{position:>6}: {}", codec.decode_micro_op(bytes))?;
                }
                continue;
            }
            write!(f, "\n\n.stream {}", Place(name, 0))?;
            for (position, bytes) in bytes.as_chunks().0.iter().enumerate() {
                write!(f, "\n{position:>6}: ")?;
                match codec.decode(bytes) {
                    Ok(instruction) => instruction.display_in(self.config, self.map).fmt(f)?,
                    Err(error) => {
                        write!(f, "word {:#034x}  # {error}", u128::from_le_bytes(*bytes))?
                    }
                }
            }
        }
        Ok(())
    }
}
