//! Checks assembly text against a fixed set of buffers.

use vta_check::Checker;
use vta_hw_config::{Config, Core};
use vta_isa::assembly::{SectionKind, Source};
use vta_isa::{DeviceAddress, Finding, FindingKind, MemoryMap, Region};

pub const BUFFER_BYTES: u64 = 0x10000;

/// Micro-ops, which are zeros but for those under `.uops uop`, and two buffers of data.
pub fn map() -> MemoryMap {
    let region = |(nth, name)| Region::new(name, DeviceAddress(nth * BUFFER_BYTES), BUFFER_BYTES);
    MemoryMap::new((1..).zip(["uop", "a", "b"]).map(region).collect()).unwrap()
}

/// The stream of `text`, whose lines may also end with `/`, and the contents of buffer `uop`.
pub fn assemble(text: &str, config: &Config) -> (Vec<u8>, Vec<u8>) {
    let text = text.replace(" / ", "\n");
    let source = Source::parse(&text).unwrap();
    let (mut stream, mut micro_ops) = (Vec::new(), Vec::new());
    for (section, bytes) in source.sections().iter().zip(source.assemble(config, &map()).unwrap()) {
        if section.kind == SectionKind::Stream { &mut stream } else { &mut micro_ops }
            .extend(bytes);
    }
    micro_ops.resize(BUFFER_BYTES.try_into().unwrap(), 0);
    (stream, micro_ops)
}

pub fn check_bytes(checker: &mut Checker, stream: &[u8], micro_ops: &[u8]) -> Vec<Finding> {
    checker.check(stream, &map(), |_, offset, bytes| {
        bytes.copy_from_slice(&micro_ops[offset..][..bytes.len()]);
        true
    })
}

/// The findings of a job that launches each of `texts`.
pub fn check_launches(config: &Config, core: Core, texts: &[&str]) -> Vec<Finding> {
    let mut checker = Checker::new(config, core);
    let mut findings = Vec::new();
    for text in texts {
        let (stream, micro_ops) = assemble(text, config);
        findings.extend(check_bytes(&mut checker, &stream, &micro_ops));
    }
    [findings, checker.leaks()].concat()
}

pub fn check(core: Core, text: &str) -> Vec<Finding> {
    check_launches(&Config::default(), core, &[text])
}

/// The one finding that there must be, of this kind and with these instructions.
#[track_caller]
pub fn only(findings: Vec<Finding>, kind: FindingKind, instructions: &[usize]) -> Finding {
    let [finding] = &findings[..] else { panic!("expected one finding, not {findings:#?}") };
    assert_eq!((finding.kind, &finding.instructions[..]), (kind, instructions), "{finding}");
    finding.clone()
}

#[track_caller]
pub fn says(finding: &Finding, text: &str) {
    assert!(finding.to_string().contains(text), "no `{text}` in:\n{finding}");
}
