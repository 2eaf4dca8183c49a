//! One instruction or micro-op, from its line to its bytes.

use std::collections::HashMap;

use vta_hw_config::Config;

use super::cursor::{Cursor, Parsed, SyntaxError};
use crate::text::{ALU_OP_NAMES, MEMORY_NAMES, TOKEN_NAMES, UNIT_NAMES};
use crate::{
    Alu, AluOp, Codec, ElementIndex, EncodeError, Factors, Gemm, INSTRUCTION_BYTES, Instruction,
    Loops, MICRO_OP_BYTES, MemoryMap, MemoryType, MicroOp, Operation, Padding, Region, SramIndex,
    Tokens, Transfer, Unit,
};

/// What a line that is no directive can start with.
pub(super) const MNEMONICS: [&str; 8] =
    ["load", "store", "gemm", "alu", "finish", "nop", "word", "uop"];

/// Encodes statements for one configuration and one set of buffers.
pub(super) struct Encoder<'a> {
    codec: Codec,
    /// By their names in lower case, as well as by their exact names.
    buffers: HashMap<String, &'a Region>,
}

/// The `key=value` fields and flags of a line, which come in any order.
struct Fields<'a> {
    start: Cursor<'a>,
    seen: Vec<(&'static str, Cursor<'a>)>,
    tokens: [bool; 4],
}

impl<'a> Fields<'a> {
    /// Reads to the end of the line. `value` reads what follows each of `keys`.
    fn read(
        mut cursor: Cursor<'a>,
        keys: &[&'static str],
        flags: &[&'static str],
        mut value: impl FnMut(&str, &mut Cursor<'a>) -> Parsed<()>,
    ) -> Parsed<Fields<'a>> {
        let known = [keys, flags].concat();
        let mut fields = Fields { start: cursor, seen: Vec::new(), tokens: [false; 4] };
        loop {
            cursor.eat(",");
            if cursor.is_at_end() {
                fields.tokens = TOKEN_NAMES.map(|name| fields.has(name));
                return Ok(fields);
            }
            let at = cursor;
            let key = known[cursor.one_of(&known)?];
            if fields.has(key) {
                return Err(at.error(format_args!("`{key}` is given twice")));
            } else if keys.contains(&key) {
                cursor.require("=", "sram=0")?;
                value(key, &mut cursor)?;
            }
            fields.seen.push((key, at));
        }
    }

    fn at(&self, key: &str) -> Option<Cursor<'a>> {
        self.seen.iter().find(|(seen, _)| *seen == key).map(|&(_, at)| at)
    }

    fn has(&self, key: &str) -> bool {
        self.at(key).is_some()
    }

    fn require(self, keys: &[&str]) -> Parsed<Fields<'a>> {
        match keys.iter().find(|key| !self.has(key)) {
            Some(key) => Err(self.start.error(format_args!("`{key}=` is missing"))),
            None => Ok(self),
        }
    }

    /// Points at the key whose value does not fit.
    fn blame(&self, error: &EncodeError) -> SyntaxError {
        let key = match error.field {
            "y_size" | "x_size" => "size",
            "x_stride" => "stride",
            "uop_begin" | "uop_end" => "uops",
            "iter_out" | "iter_in" => "loops",
            field if field.contains("pad") => "pad",
            field => field.split('_').next().unwrap_or(field),
        };
        self.at(key).unwrap_or(self.start).error(error)
    }
}

/// `ROWSxCOLUMNS`, in decimal because of the `x`.
fn product(cursor: &mut Cursor) -> Parsed<(u32, u32)> {
    let first = cursor.digits(10)?;
    cursor.require("x", "2x16")?;
    Ok((first, cursor.digits(10)?))
}

fn list<const N: usize>(cursor: &mut Cursor, separator: &str, form: &str) -> Parsed<[u32; N]> {
    let mut numbers = [0; N];
    for (nth, number) in numbers.iter_mut().enumerate() {
        if nth > 0 {
            cursor.require(separator, form)?;
        }
        *number = cursor.number()?;
    }
    Ok(numbers)
}

fn immediate(cursor: &mut Cursor) -> Parsed<i16> {
    let start = *cursor;
    let sign = if cursor.eat("-") { -1 } else { 1 };
    let value = sign * cursor.number::<i128>()?;
    value.try_into().map_err(|_| start.error("an immediate lies from -32768 to 32767"))
}

/// The fields that GEMM and ALU instructions share.
#[derive(Default)]
struct Nest {
    loops: Loops,
    /// Those of dst, src and wgt.
    factors: [Factors; 3],
    imm: i16,
}

impl Nest {
    fn read<'a>(cursor: Cursor<'a>, own_keys: &[&'static str]) -> Parsed<(Nest, Fields<'a>)> {
        let loops = Loops { iter_out: 1, iter_in: 1, ..Loops::default() };
        let mut nest = Nest { loops, ..Nest::default() };
        let keys = [&["uops", "loops", "dst", "src"], own_keys].concat();
        let flags = [&["reset"], &TOKEN_NAMES[..]].concat();
        let fields = Fields::read(cursor, &keys, &flags, |key, cursor| {
            let loops = &mut nest.loops;
            match key {
                "uops" => {
                    [loops.uop_begin, loops.uop_end] =
                        list(cursor, "..", "uops=0..4")?.map(SramIndex)
                }
                "loops" => (loops.iter_out, loops.iter_in) = product(cursor)?,
                "imm" | "unused_imm" => nest.imm = immediate(cursor)?,
                _ => {
                    let [outer, inner] = list(cursor, ",", "dst=OUTER,INNER")?;
                    let operand = usize::from(key != "dst") + usize::from(key == "wgt");
                    nest.factors[operand] = Factors { outer, inner };
                }
            }
            Ok(())
        })?;
        Ok((nest, fields.require(&["uops"])?))
    }
}

impl<'a> Encoder<'a> {
    pub(super) fn new(config: &Config, map: &'a MemoryMap) -> Encoder<'a> {
        let lower = map.regions().iter().map(|region| (region.name.to_lowercase(), region));
        let exact = map.regions().iter().map(|region| (region.name.clone(), region));
        Encoder { codec: Codec::new(config), buffers: lower.chain(exact).collect() }
    }

    /// Encodes what follows `uop`.
    pub(super) fn micro_op(&self, cursor: Cursor) -> Parsed<[u8; MICRO_OP_BYTES]> {
        let mut micro_op = MicroOp::default();
        let fields = Fields::read(cursor, &["dst", "src", "wgt"], &[], |key, cursor| {
            let index = match key {
                "dst" => &mut micro_op.dst,
                "src" => &mut micro_op.src,
                _ => &mut micro_op.wgt,
            };
            cursor.number().map(|number| *index = SramIndex(number))
        })?;
        self.codec.encode_micro_op(&micro_op).map_err(|error| fields.blame(&error))
    }

    /// Encodes what follows any other mnemonic.
    pub(super) fn instruction(
        &self,
        mnemonic: &str,
        mut cursor: Cursor,
    ) -> Parsed<[u8; INSTRUCTION_BYTES]> {
        let start = cursor;
        let only_tokens = |cursor| Fields::read(cursor, &[], &TOKEN_NAMES, |_, _| Ok(()));
        let (operation, mut fields) = match mnemonic {
            "word" => {
                let bits: u128 = cursor.number()?;
                return cursor.require_end().map(|()| bits.to_le_bytes());
            }
            "load" => {
                self.transfer(cursor).map(|(load, fields)| (Operation::Load(load), fields))?
            }
            "store" => {
                self.transfer(cursor).map(|(store, fields)| (Operation::Store(store), fields))?
            }
            "gemm" => {
                let (Nest { loops, factors: [dst, src, wgt], .. }, fields) =
                    Nest::read(cursor, &["wgt"])?;
                (Operation::Gemm(Gemm { reset: fields.has("reset"), loops, dst, src, wgt }), fields)
            }
            "alu" => {
                let op = AluOp::ALL[cursor.one_of(&ALU_OP_NAMES)?];
                let (Nest { loops, factors: [dst, src, _], imm }, fields) =
                    Nest::read(cursor, &["imm", "unused_imm"])?;
                let (reset, use_imm) = (fields.has("reset"), fields.has("imm"));
                if let Some(both) = fields.at("unused_imm").filter(|_| use_imm) {
                    return Err(both.error("`imm` and `unused_imm` are one field"));
                }
                (Operation::Alu(Alu { reset, loops, dst, src, op, use_imm, imm }), fields)
            }
            "nop" => {
                let unit = Unit::ALL[cursor.one_of(&UNIT_NAMES)?];
                (Instruction::token_only(unit, Tokens::default()).operation, only_tokens(cursor)?)
            }
            _ => (Operation::Finish, only_tokens(cursor)?),
        };
        fields.start = start;
        let [pop_prev, pop_next, push_prev, push_next] = fields.tokens;
        let tokens = Tokens { pop_prev, pop_next, push_prev, push_next };
        self.codec.encode(&Instruction { tokens, operation }).map_err(|error| fields.blame(&error))
    }

    fn transfer<'c>(&self, mut cursor: Cursor<'c>) -> Parsed<(Transfer, Fields<'c>)> {
        let memory = MemoryType::ALL[cursor.one_of(&MEMORY_NAMES)?];
        let mut transfer = Transfer { memory, ..Transfer::default() };
        let keys = ["sram", "dram", "size", "stride", "pad"];
        let fields = Fields::read(cursor, &keys, &TOKEN_NAMES, |key, cursor| {
            match key {
                "sram" => transfer.sram_base = SramIndex(cursor.number()?),
                "dram" => transfer.dram_base = self.element(cursor, memory)?,
                "size" => (transfer.y_size, transfer.x_size) = product(cursor)?,
                "stride" => transfer.x_stride = cursor.number()?,
                _ => {
                    let [top, bottom, left, right] =
                        list(cursor, ",", "pad=TOP,BOTTOM,LEFT,RIGHT")?;
                    transfer.padding = Padding { top, bottom, left, right };
                }
            }
            Ok(())
        })?;
        if !fields.has("stride") {
            transfer.x_stride = transfer.x_size;
        }
        Ok((transfer, fields.require(&["dram", "size"])?))
    }

    /// An element's index, or `BUFFER+ELEMENTS`.
    fn element(&self, cursor: &mut Cursor, memory: MemoryType) -> Parsed<ElementIndex> {
        if cursor.is_at_digit() {
            return cursor.number().map(ElementIndex);
        }
        let start = *cursor;
        let name = cursor.name()?;
        let offset: u32 = if cursor.eat("+") { cursor.number()? } else { 0 };
        let refuse =
            |cause: String| start.error(format_args!("buffer `{}` {cause}", name.escape_debug()));
        let region = self.buffers.get(&*name).or_else(|| self.buffers.get(&name.to_lowercase()));
        let region = region.ok_or_else(|| {
            refuse("is unknown: add it to the job, or declare it with `.buffer` or `.uops`".into())
        })?;
        let bytes = memory.dram_element_bytes(self.codec.config());
        let index = region.address.element(bytes).and_then(|first| first.0.checked_add(offset));
        index.map(ElementIndex).ok_or_else(|| {
            refuse(format!(
                "at {} is not aligned to the {bytes} bytes of a {memory} element, or the \
                 element's index does not fit 32 bits",
                region.address
            ))
        })
    }
}
