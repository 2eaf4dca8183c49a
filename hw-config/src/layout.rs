//! Where the fields of instructions and micro-ops lie. It decides which geometries are valid.

use crate::{Config, ConfigError, Encoding, Scratchpad};

/// A run of bits in an instruction or micro-op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The field's name.
    pub name: &'static str,
    /// Its lowest bit.
    pub offset: u32,
    /// Its width, which is 0 for the index of a scratchpad with one entry.
    pub width: u32,
}

/// The fields of each kind of record, from bit 0 up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The opcode and token bits, with which every instruction begins.
    pub header: [Field; 5],
    /// The rest of a LOAD or STORE.
    pub transfer: [Field; 10],
    /// The rest of a GEMM.
    pub gemm: [Field; 11],
    /// The rest of an ALU instruction.
    pub alu: [Field; 12],
    /// A micro-op.
    pub micro_op: [Field; 3],
}

/// Packs fields as a C compiler packs bit-fields into 64-bit words.
fn pack<const N: usize>(mut next: u32, fields: [(&'static str, u32); N]) -> [Field; N] {
    fields.map(|(name, width)| {
        let offset = if next < 64 && next + width > 64 { 64 } else { next };
        next = offset + width;
        Field { name, offset, width }
    })
}

impl Layout {
    pub(crate) fn of(config: &Config) -> Layout {
        let [uop, wgt, inp, acc, _] =
            Scratchpad::ALL.map(|scratchpad| config.depth(scratchpad).ilog2());
        let (code, alu_src, micro_op_src) = match config.encoding() {
            Encoding::V1 => (2, inp, inp),
            Encoding::V2 => (3, acc, acc.max(inp)),
        };
        let header = pack(
            0,
            [("opcode", 3), ("pop_prev", 1), ("pop_next", 1), ("push_prev", 1), ("push_next", 1)],
        );
        let body = header.iter().map(|field| field.width).sum();
        #[rustfmt::skip]
        let layout = Layout {
            header,
            transfer: pack(body, [
                ("memory_type", code), ("sram_base", 16), ("dram_base", 32),
                ("y_size", 16), ("x_size", 16), ("x_stride", 16),
                ("y_pad_0", 4), ("y_pad_1", 4), ("x_pad_0", 4), ("x_pad_1", 4),
            ]),
            gemm: pack(body, [
                ("reset", 1), ("uop_begin", uop), ("uop_end", uop + 1), ("iter_out", 14), ("iter_in", 14),
                ("dst_out", acc), ("dst_in", acc), ("src_out", inp), ("src_in", inp),
                ("wgt_out", wgt), ("wgt_in", wgt),
            ]),
            alu: pack(body, [
                ("reset", 1), ("uop_begin", uop), ("uop_end", uop + 1), ("iter_out", 14), ("iter_in", 14),
                ("dst_out", acc), ("dst_in", acc), ("src_out", alu_src), ("src_in", alu_src),
                ("operation", code), ("use_imm", 1), ("imm", 16),
            ]),
            micro_op: pack(0, [("dst", acc), ("src", micro_op_src), ("wgt", wgt)]),
        };
        layout
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let records: [(_, &[Field], _); 3] = [
            ("a micro-op", &self.micro_op, 32),
            ("GEMM", &self.gemm, 128),
            ("ALU", &self.alu, 128),
        ];
        for (record, fields, limit) in records {
            if let Some(field) = fields.iter().find(|field| field.offset + field.width > limit) {
                let end = field.offset + field.width;
                return Err(ConfigError::FieldDoesNotFit { record, field: field.name, end, limit });
            }
        }
        Ok(())
    }
}
