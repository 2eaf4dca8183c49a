use proptest::prelude::*;
use vta_hw_config::{Config, Encoding, Scratchpad};
use vta_isa::{Codec, DecodeError, FindingKind, Gemm, Instruction, Operation};

use crate::assembly::{bytes_of, stream_of};
use crate::strategies::{config, program, seeded};

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn instructions_and_micro_ops_survive_encoding((config, stream, micro_ops) in program()) {
        let codec = Codec::new(&config);
        for instruction in stream {
            prop_assert_eq!(codec.decode(&codec.encode(&instruction)?)?, instruction);
        }
        for micro_op in micro_ops {
            prop_assert_eq!(codec.decode_micro_op(&codec.encode_micro_op(&micro_op)?), micro_op);
        }
    }

    #[test]
    fn whatever_decodes_encodes_to_the_same_fields(config in config(), bytes: [u8; 16]) {
        let codec = Codec::new(&config);
        if let Ok(instruction) = codec.decode(&bytes) {
            prop_assert_eq!(codec.decode(&codec.encode(&instruction)?)?, instruction);
        }
    }

    #[test]
    fn a_value_past_its_field_is_refused_by_name(config in config()) {
        let mut gemm = Gemm::default();
        gemm.wgt.inner = config.depth(Scratchpad::Wgt);
        let error = Codec::new(&config).encode(&Operation::Gemm(gemm).into()).unwrap_err();
        prop_assert_eq!((error.field, error.value), ("wgt_in", gemm.wgt.inner));
    }
}

/// Round trips cannot see a field that is out of place both ways, so these are written by offset.
#[test]
fn fields_lie_where_the_hardware_has_them() {
    let new = Config::default();
    let old = new.with_encoding(Encoding::V1).unwrap();
    let load = "load inp sram=3 dram=5 size=7x9 stride=11 pad=1,2,3,4 push_next";
    let upper: u128 = 7 << 64 | 9 << 80 | 11 << 96 | 1 << 112 | 2 << 116 | 3 << 120 | 4 << 124;
    let gemm = "gemm reset uops=1..2 loops=3x4 dst=5,6 src=7,8 wgt=9,10 pop_prev";
    let alu = "alu shr uops=1..2 loops=3x4 dst=5,6 src=7,8 imm=-2";
    let nest: u128 = 1 << 8 | 2 << 21 | 3 << 35 | 4 << 49 | 5 << 64 | 6 << 75 | 7 << 86 | 8 << 97;
    for (config, text, bits) in [
        (new, load, 1 << 6 | 2 << 7 | 3 << 10 | 5 << 26 | upper),
        (old, load, 1 << 6 | 2 << 7 | 3 << 9 | 5 << 25 | upper),
        (new, "store out dram=0 size=0x1 stride=0", 1 | 4 << 7 | 1 << 80),
        (old, "store out dram=0 size=0x1 stride=0", 1 | 1 << 80),
        (new, gemm, 2 | 1 << 3 | 1 << 7 | nest | 9 << 108 | 10 << 118),
        (new, alu, 4 | nest | 3 << 108 | 1 << 111 | 0xfffe << 112),
        (old, alu, 4 | nest | 3 << 108 | 1 << 110 | 0xfffe << 111),
    ] {
        assert_eq!(bytes_of(text, &config).unwrap(), bits.to_le_bytes(), "{text} in {config}");
    }
}

#[test]
fn bad_instructions_are_named() {
    let codec = Codec::new(&Config::default());
    assert_eq!(codec.decode(&7u128.to_le_bytes()), Err(DecodeError::Opcode(7)));
    assert_eq!(codec.decode(&(6u128 << 7).to_le_bytes()), Err(DecodeError::MemoryType(6)));
    assert_eq!(codec.decode(&(4u128 | 5 << 108).to_le_bytes()), Err(DecodeError::AluOp(5)));
    for text in [
        "nop load pop_prev",
        "nop store push_next",
        "store out dram=0 size=1x1 pad=0,0,1,0",
        "store acc dram=0 size=1x1",
        "load out dram=0 size=1x1",
    ] {
        let bytes = bytes_of(&format!("nop compute\n{text}"), codec.config()).unwrap();
        let finding = codec.decode_stream(&bytes).unwrap_err();
        assert_eq!(
            (finding.kind, finding.instructions),
            (FindingKind::BadInstruction, vec![1]),
            "{text}"
        );
    }
    assert_eq!(stream_of("finish"), [Instruction::from(Operation::Finish)]);
    assert!(codec.decode_stream(&[3; 17][..15]).unwrap_err().message.contains("after 15"));
}
