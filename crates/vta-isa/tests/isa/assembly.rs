use proptest::prelude::*;
use vta_hw_config::Config;
use vta_isa::assembly::{SectionKind, Source, SyntaxError, disassemble};
use vta_isa::{Codec, DeviceAddress, Instruction, MemoryMap, Region};

use crate::strategies::{program, seeded};

fn map() -> MemoryMap {
    let regions = [("inp", 0x1000), ("odd", 0x2004), ("1 \"données\" #", 0x4000)];
    MemoryMap::new(regions.map(|(name, at)| Region::new(name, DeviceAddress(at), 0x1000)).into())
        .unwrap()
}

pub fn bytes_of(text: &str, config: &Config) -> Result<Vec<u8>, SyntaxError> {
    Ok(Source::parse(text)?.assemble(config, &map())?.concat())
}

pub fn stream_of(text: &str) -> Vec<Instruction> {
    let config = Config::default();
    Codec::new(&config).decode_stream(&bytes_of(text, &config).unwrap()).unwrap()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn text_assembles_to_the_bytes_that_it_came_from((config, stream, micro_ops) in program()) {
        let (codec, map) = (Codec::new(&config), map());
        let mut stream = codec.encode_stream(&stream).unwrap();
        stream.extend([0xff; 16]);
        let micro_ops: Vec<u8> = micro_ops.iter().flat_map(|op| codec.encode_micro_op(op).unwrap()).collect();
        let sections = [("odd", SectionKind::MicroOps(3), &micro_ops[..]), ("a b", SectionKind::Stream, &stream[..])];
        let text = disassemble(&config, &map, &sections).to_string();

        let source = Source::parse(&text)?;
        prop_assert_eq!(source.config().map(|file| file.config), Some(config));
        let declared = source.buffers().iter().map(|b| Region::new(&b.name, b.address.unwrap(), b.size));
        prop_assert_eq!(declared.collect::<Vec<_>>(), map.regions());
        let heads: Vec<_> = source.sections().iter().map(|s| (s.buffer.as_deref().unwrap(), s.kind)).collect();
        prop_assert_eq!(heads, sections.map(|(name, kind, _)| (name, kind)));
        prop_assert_eq!(source.assemble(&config, &map)?, [micro_ops, stream]);
    }

    #[test]
    fn damaged_text_is_refused_inside_itself(cut in 0..90usize, length in 0..4usize, extra in "[ -~é\t]{0,3}") {
        let mut text = ".uops k+1\nuop dst=1\nload inp dram=\"inp\"+2 size=1x4 pad=1,1,1,1\nalu add uops=0..1 imm=-3 ;  ".to_owned();
        text.replace_range(cut..(cut + length).min(text.len()), &extra);
        if let Err(error) = bytes_of(&text, &Config::default()) {
            let line = text.lines().nth(error.line - 1).unwrap();
            prop_assert!((1..=line.chars().count() + 1).contains(&error.column));
        }
    }
}

#[test]
fn spelling_is_free() {
    let clean = stream_of("load inp sram=16 dram=258 size=2x4 stride=4 push_next\nfinish pop_prev");
    for text in [
        "LOAD INP SRAM=0x10 DRAM=INP+2 SIZE=2X4 PUSH_NEXT\nFinish Pop_Prev",
        "\n\n\tload\tinp , push_next, size = 2 x 4 , dram = inp + 2, sram=\"16\" # why\n; no\nfinish pop_prev // end\n",
        "   0: load inp sram=16 dram=inp+2 size=2x4 push_next\r\n   1 | finish\u{a0}pop_prev",
    ] {
        assert_eq!(stream_of(text), clean, "{text}");
    }
}

#[test]
fn mistakes_have_a_line_a_column_and_a_cause() {
    for (line, column, cause) in [
        ("lod inp", 1, "not `lod`"),
        ("load imp dram=0 size=1x1", 6, "uop, wgt, inp"),
        ("load inp dram=0 sise=1x1", 17, "not `sise`"),
        ("load inp dram=0", 10, "`size=` is missing"),
        ("load inp dram=0 size=16", 24, "as in 2x16"),
        ("load inp dram=0 dram=1", 17, "given twice"),
        ("load inp dram=wgt size=1x1", 15, "`wgt` is unknown"),
        ("load inp dram=odd size=1x1", 15, "not aligned to the 16 bytes"),
        ("load inp dram=\"é size=1x1", 15, "not closed"),
        ("load inp sram=-1", 15, "0 or more"),
        ("load inp sram=99999999999", 15, "too large"),
        ("load inp dram=0 size=1x1 pad=16,0,0,0", 26, "y_pad_0 is 16"),
        ("gemm uops=0..1 loops=16384x1", 16, "14 bits"),
        ("gemm uops=0..1 wgt=0,1024", 16, "wgt_in is 1024"),
        ("alu add uops=0..1 imm=32768", 23, "-32768 to 32767"),
        ("uop dst=1", 1, ".uops NAME"),
        (".format 2", 9, "format 2 is unknown"),
        (".config LOG_BLOK=4", 9, "unknown key"),
        (".stream a b", 11, "end of the line"),
    ] {
        let error = bytes_of(&format!("finish\n\n{line}"), &Config::default()).unwrap_err();
        assert_eq!((error.line, error.column), (3, column), "{error}");
        assert!(error.cause.contains(cause), "{error}");
    }
    let shown = Source::parse("  gem uops=0..1").unwrap_err().to_string();
    assert!(shown.starts_with("line 1, column 3: "), "{shown}");
    assert!(shown.ends_with("\n     1 |   gem uops=0..1\n       |   ^"), "{shown}");
}
