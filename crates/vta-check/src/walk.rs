//! Follows a launch instruction by instruction, in one order that its tokens allow.

use vta_base::Interrupted;
use vta_hw_config::{Core, Scratchpad};
use vta_isa::cores::Difference;
use vta_isa::{
    Alu, AluOp, Codec, DeviceAddress, DramRows, Finding, FindingKind, Instruction, Loops,
    MICRO_OP_BYTES, MemoryType, MicroOp, Operation, Transfer,
};

use crate::clocks::Stamp;
use crate::collector::{Cause, Collector};
use crate::contents::{Contents, LastWrite};
use crate::entries::{Entries, PerEntry};
use crate::races::Races;
use crate::undefined::{self, MAX_FOLLOWED_STEPS, Operand};
use crate::{INSTRUCTIONS_BETWEEN_LOOKS, Launch, amounts, unwritten};

/// Reads micro-ops and shift amounts: see [`Checker::check`](crate::Checker::check).
pub(crate) type Read<'a> = dyn FnMut(usize, usize, &mut [u8]) -> bool + 'a;

/// Where the DRAM end of a transfer lies.
struct DramEnd {
    rows: DramRows,
    region: usize,
    offset: u64,
}

pub(crate) struct Walk<'a> {
    launch: &'a Launch<'a>,
    codec: &'a Codec,
    contents: &'a mut Contents,
    races: Races<'a>,
    collector: Collector,
    /// For each ACC entry, the last load of this launch that filled it from a buffer.
    acc_loads: PerEntry<Stamp>,
    position: usize,
    /// How many more single steps may be followed for their undefined values.
    steps_to_follow: u64,
}

impl Walk<'_> {
    /// The findings about single instructions and pairs of them.
    pub(crate) fn run(
        launch: &Launch,
        order: &[usize],
        codec: &Codec,
        contents: &mut Contents,
        read: &mut Read,
    ) -> Result<Collector, Interrupted> {
        let mut walk = Walk {
            launch,
            codec,
            contents,
            races: Races::new(launch, order),
            collector: Collector::default(),
            acc_loads: PerEntry::default(),
            position: 0,
            steps_to_follow: MAX_FOLLOWED_STEPS,
        };
        let (mut stores, mut finish) = (Vec::new(), None);
        for (nth, &position) in order.iter().enumerate() {
            if nth.is_multiple_of(INSTRUCTIONS_BETWEEN_LOOKS) {
                launch.deadline.check()?;
            }
            walk.position = position;
            let instruction = &launch.stream[position];
            match &instruction.operation {
                Operation::Load(load) => walk.load(instruction, load, read),
                Operation::Store(store) => {
                    walk.store(instruction, store);
                    stores.extend((store.elements() != 0).then_some(position));
                }
                Operation::Gemm(gemm) => walk.steps(instruction, &gemm.loops, read),
                Operation::Alu(alu) => walk.steps(instruction, &alu.loops, read),
                Operation::Finish => finish = Some(position),
            }
        }
        if let Some(finish) = finish {
            walk.races.at_finish(&mut walk.collector, finish, &stores);
        }
        Ok(walk.collector)
    }

    fn report(&mut self, cause: Cause, kind: FindingKind, message: String, help: &str) {
        let position = self.position;
        self.collector
            .add(cause, [position], || Finding::new(kind, [position], message).with_help(help));
    }

    fn compare_cores(&mut self, instruction: &Instruction, micro_ops: &[MicroOp]) {
        let Launch { implementation, config, .. } = self.launch;
        let mut differences = implementation.differences_met(instruction, config, micro_ops);
        // This one depends on the amounts, which `steps` looks at.
        differences.remove(Difference::ShiftByTensor);
        differences.iter().for_each(|difference| self.meet(difference));
    }

    fn meet(&mut self, difference: Difference) {
        let position = self.position;
        let describe = || self.launch.implementation.finding(difference, [position]);
        self.collector.add(Cause::Unportable(difference), [position], describe);
    }

    /// Says whether an instruction stays inside the scratchpads, and reports it if not.
    fn fits(&mut self, instruction: &Instruction, micro_ops: &[MicroOp]) -> bool {
        let Some(overrun) = instruction.sram_overrun(self.launch.config, micro_ops) else {
            return true;
        };
        let scratchpad = instruction.transfer().map(|transfer| transfer.memory.scratchpad());
        let help = match scratchpad {
            Some(_) => "lower sram, or move the tile in smaller parts",
            None => "lower the micro-ops' indices, the loop counts or the factors",
        };
        self.report(Cause::SramOutOfRange(scratchpad), FindingKind::SramOutOfRange, overrun, help);
        false
    }

    fn transfer_entries(&self, transfer: &Transfer) -> Entries {
        let depth = self.launch.config.depth(transfer.memory.scratchpad());
        Entries::within(transfer.sram_entries(), depth)
    }

    /// Judges a transfer and its DRAM end. Gives that end, if it has one, unless it is a fault.
    fn transfer(
        &mut self,
        instruction: &Instruction,
        transfer: &Transfer,
    ) -> Result<Option<DramEnd>, ()> {
        self.compare_cores(instruction, &[]);
        let fits = self.fits(instruction, &[]);
        let map = self.launch.map;
        let rows = transfer.dram_rows(self.launch.config);
        match rows.map(|rows| (rows, map.locate(&rows))) {
            Some((rows, Err(message))) => {
                let bytes = transfer.memory.dram_element_bytes(self.launch.config);
                let help = format!(
                    "dram, size and stride count elements of {bytes} bytes: mend them, or enlarge the buffer"
                );
                let cause = Cause::dram(map.find(rows.start), transfer.memory);
                self.report(cause, FindingKind::DramOutOfRange, message, &help);
                Err(())
            }
            _ if !fits => Err(()),
            Some((rows, Ok((region, offset)))) => {
                self.races.in_dram(&mut self.collector, self.position, region, &rows);
                Ok(Some(DramEnd { rows, region, offset }))
            }
            None => Ok(None),
        }
    }

    fn load(&mut self, instruction: &Instruction, load: &Transfer, read: &mut Read) {
        let scratchpad = load.memory.scratchpad();
        let Ok(source) = self.transfer(instruction, load) else {
            return self.assume_written(scratchpad, LastWrite::FaultyLoad);
        };
        if self.launch.implementation.overflows_beat_count(load, self.launch.config) {
            self.meet(Difference::WholeScratchpadLoad);
        }
        let (entries, mut origin) = (self.transfer_entries(load), LastWrite::Load);
        if scratchpad == Scratchpad::Uop {
            self.contents.micro_ops.fill(&entries, MicroOp::default());
            if source.is_some_and(|source| !self.read_micro_ops(load, &source, read)) {
                origin = LastWrite::UnknownLoad;
            }
        } else if scratchpad != Scratchpad::Acc || !self.launch.implementation.stores_out() {
            // On hardware a STORE reads OUT, which ACC loads leave alone.
            self.share(scratchpad, &entries, true);
        }
        if scratchpad == Scratchpad::Acc {
            self.acc_loads.fill(&entries, Stamp::of(self.position));
        }
        self.contents.origins(scratchpad).fill(&entries, origin);
    }

    /// For an instruction that may have written any entry, so that later reads raise no false alarm.
    fn assume_written(&mut self, scratchpad: Scratchpad, origin: LastWrite) {
        let all = Entries::within(0..u64::MAX, self.launch.config.depth(scratchpad));
        self.contents.origins(scratchpad).fill(&all, origin);
    }

    /// Copies the rows of a UOP load, and says whether they are known.
    fn read_micro_ops(&mut self, load: &Transfer, source: &DramEnd, read: &mut Read) -> bool {
        let (columns, padding) = (load.x_size as usize, load.padding);
        let width = padding.left as usize + columns + padding.right as usize;
        let first =
            load.sram_base.0 as usize + padding.top as usize * width + padding.left as usize;
        let mut bytes = vec![0; columns * MICRO_OP_BYTES];
        !self.races.is_stored_to(&source.rows.addresses())
            && source.rows.starts().enumerate().all(|(row, start)| {
                let offset = usize::try_from(source.offset + (start.0 - source.rows.start.0));
                let is_known = offset.is_ok_and(|offset| read(source.region, offset, &mut bytes));
                let entry = first + row * width;
                let micro_ops = self.contents.micro_ops.slice(entry..entry + columns);
                for (micro_op, bytes) in micro_ops.iter_mut().zip(bytes.as_chunks().0) {
                    *micro_op = self.codec.decode_micro_op(bytes);
                }
                is_known
            })
    }

    fn store(&mut self, instruction: &Instruction, store: &Transfer) {
        if self.transfer(instruction, store).is_err() || store.elements() == 0 {
            return;
        }
        let (entries, position, core) =
            (self.transfer_entries(store), self.position, &self.launch.implementation);
        self.require_written(self.results(), &entries);
        self.require_defined(&entries);
        self.share(self.results(), &entries, false);
        let origins = self.contents.origins(Scratchpad::Acc);
        for (origin, difference) in [
            (LastWrite::Load, Difference::StoreAfterAccLoad),
            (LastWrite::Amounts, Difference::StoreAfterAccLoad),
            (LastWrite::Reset, Difference::StoreAfterReset),
        ] {
            if origins.any_is(&entries, origin) {
                self.collector.add(Cause::Unportable(difference), [position], || {
                    let mut finding = core.finding(difference, [position]);
                    let at_stake = origins.holding(&entries, origin);
                    finding.message += &format!(" (instruction {position} stores {at_stake})");
                    finding
                });
            }
        }
    }

    /// Fails a run whose STORE writes out values that depend on unwritten entries.
    fn require_defined(&mut self, stored: &Entries) {
        let position = self.position;
        let Some(source) = self.undefined_by(self.results(), stored) else { return };
        // The read has a finding of its own, unless an earlier launch made it.
        self.collector.add(Cause::Unwritten(source), [], || {
            let message =
                format!("an earlier launch read {source} entries that nothing had written");
            Finding::new(FindingKind::UninitialisedRead, [position], message)
                .with_help("load the entries first, or zero them with a reset GEMM")
        });
        self.collector.mark_unreliable(&Cause::Unwritten(source), || {
            format!(", and that reaches memory through the STORE at {position}")
        });
    }

    /// A scratchpad with unwritten entries that these entries are, or depend on.
    fn undefined_by(&mut self, scratchpad: Scratchpad, entries: &Entries) -> Option<Scratchpad> {
        let may_hold_undefined = self.contents.may_hold_undefined;
        let origins = self.contents.origins(scratchpad);
        if !may_hold_undefined {
            return origins.any_is(entries, LastWrite::Nothing).then_some(scratchpad);
        }
        origins.fold(entries, None, |found, last| found.or(last.undefined_by(scratchpad)))
    }

    /// The scratchpad that a STORE reads.
    fn results(&self) -> Scratchpad {
        if self.launch.implementation.stores_out() { Scratchpad::Out } else { Scratchpad::Acc }
    }

    fn steps(&mut self, instruction: &Instruction, loops: &Loops, read: &mut Read) {
        let micro_ops = self.micro_ops(loops).unwrap_or_default();
        self.compare_cores(instruction, &micro_ops);
        let shift = match instruction.operation {
            Operation::Alu(alu @ Alu { op: AluOp::Shr, use_imm: false, .. }) => Some(alu),
            _ => None,
        };
        // Loops that overrun from entry 0 do so whatever their micro-ops are.
        let lowest = [MicroOp::default()];
        let fits = self.fits(instruction, if micro_ops.is_empty() { &lowest } else { &micro_ops });
        if !fits || micro_ops.is_empty() {
            if loops.steps() != 0 {
                let never_loaded = fits && self.has_unloaded_micro_ops(loops);
                self.contents.may_hold_undefined |= never_loaded;
                let origin = if never_loaded {
                    LastWrite::Undefined(Scratchpad::Uop)
                } else {
                    LastWrite::Step
                };
                self.assume_written(Scratchpad::Acc, origin);
                if shift.is_some() {
                    self.meet(Difference::ShiftByTensor);
                }
            }
            return;
        }
        self.run_steps(&instruction.operation, loops, &micro_ops);
        let src = |factors| Entries::of_operand(micro_ops.iter().map(|op| op.src), factors, loops);
        // Judged last, so that amounts which the shift itself overwrites count as unknown.
        if shift.is_some_and(|shift| shift.imm < 0 || !self.holds_amounts(&src(shift.src), read)) {
            self.meet(Difference::ShiftByTensor);
        }
    }

    /// Whether these ACC entries are known to hold shift amounts on which all cores agree.
    fn holds_amounts(&mut self, entries: &Entries, read: &mut Read) -> bool {
        let Launch { config, stream, map, .. } = *self.launch;
        let mut element = vec![0; config.element_bytes(Scratchpad::Acc)];
        let mut loads_amounts = |entry: usize| {
            let stamp = *self.acc_loads.entry(entry);
            let load = stream[stamp.position()].transfer().filter(|_| stamp != Stamp::default());
            let load = load.filter(|load| load.memory == MemoryType::Acc)?;
            let Some(bytes) = amounts::source_of(load, entry, config) else { return Some(true) };
            let region = map.find(DeviceAddress(bytes.start))?;
            let offset = usize::try_from(bytes.start - map.regions()[region].address.0).ok()?;
            let is_known = !self.races.is_stored_to(&bytes) && read(region, offset, &mut element);
            Some(is_known && amounts::are_portable(&element, config))
        };
        entries.runs().flatten().all(|entry| {
            let origin = self.contents.origins(Scratchpad::Acc).entry(entry);
            if *origin == LastWrite::Load && loads_amounts(entry) == Some(true) {
                *origin = LastWrite::Amounts;
            }
            matches!(origin, LastWrite::Amounts | LastWrite::Reset)
        })
    }

    /// The micro-ops of a loop nest, if it has steps and they are known.
    fn micro_ops(&mut self, loops: &Loops) -> Option<Vec<MicroOp>> {
        let depth = self.launch.config.depth(Scratchpad::Uop);
        if loops.steps() == 0 || loops.uop_end.0 > depth {
            return None;
        }
        let entries = Entries::within(loops.uop_begin.0.into()..loops.uop_end.0.into(), depth);
        self.require_written(Scratchpad::Uop, &entries);
        let origins = self.contents.origins(Scratchpad::Uop);
        if origins.any_is(&entries, LastWrite::Nothing)
            || origins.any_is(&entries, LastWrite::FaultyLoad)
        {
            return None;
        } else if origins.any_is(&entries, LastWrite::UnknownLoad) {
            let message = format!(
                "the micro-ops in UOP {} are not known before the run, so what instruction {} \
                 reads and writes is not checked",
                origins.holding(&entries, LastWrite::UnknownLoad),
                self.position
            );
            let help = "load micro-ops from bytes that no STORE writes";
            self.report(Cause::UnknownMicroOps, FindingKind::UninitialisedRead, message, help);
            return None;
        }
        Some(self.contents.micro_ops.slice(loops.micro_ops()).to_vec())
    }

    fn has_unloaded_micro_ops(&mut self, loops: &Loops) -> bool {
        let depth = self.launch.config.depth(Scratchpad::Uop);
        let entries = Entries::within(loops.uop_begin.0.into()..loops.uop_end.0.into(), depth);
        self.contents.origins(Scratchpad::Uop).any_is(&entries, LastWrite::Nothing)
    }

    /// Notes what the steps of a GEMM or ALU instruction read and write.
    fn run_steps(&mut self, operation: &Operation, loops: &Loops, micro_ops: &[MicroOp]) {
        let core = &self.launch.implementation;
        let reads_src = core.core_at(Difference::ImmediateReadsSrc) == Core::Chisel;
        let Some((result, mut operands)) = undefined::operands(operation, reads_src) else {
            return;
        };
        // Nothing has kept the src of a step with an immediate inside ACC.
        let depth = u64::from(self.launch.config.depth(Scratchpad::Acc));
        if let Operation::Alu(alu) = operation
            && alu.use_imm
            && reads_src
            && micro_ops.iter().any(|op| u64::from(op.src.0) + alu.src.reach(loops) >= depth)
        {
            operands = [Some(result), None, None];
        }
        let entries_of = |operand: Operand| {
            Entries::of_operand(micro_ops.iter().map(operand.base), operand.factors, loops)
        };
        let written = entries_of(result);
        let mut reads = operands.map(|operand| Some((operand?.scratchpad, entries_of(operand?))));
        // One token after the later of two loads mends both races, so that one is described.
        if let [Some((Scratchpad::Inp, inp)), Some((_, wgt)), _] = &reads
            && !self.races.follows_all(self.position, Scratchpad::Wgt, false)
            && self.races.last_writer(Scratchpad::Inp, inp)
                < self.races.last_writer(Scratchpad::Wgt, wgt)
        {
            reads.swap(0, 1);
        }
        let mut source = None;
        for (scratchpad, entries) in reads.iter().flatten() {
            if let Some(found) = self.undefined_by(*scratchpad, entries) {
                source = Some(found);
                self.require_written(*scratchpad, entries);
            }
            if *scratchpad != Scratchpad::Acc {
                self.share(*scratchpad, entries, false);
            }
        }
        let is_reset = matches!(operation, Operation::Gemm(gemm) if gemm.reset);
        // On the Chisel core a reset leaves OUT as it was.
        if !is_reset || core.core_at(Difference::StoreAfterReset) != Core::Chisel {
            self.share(self.results(), &written, true);
        }
        self.contents.may_hold_undefined |= source.is_some();
        let origin = match source {
            Some(_) if loops.steps() <= self.steps_to_follow => {
                self.steps_to_follow -= loops.steps();
                return undefined::follow_steps(self.contents, loops, micro_ops, result, &operands);
            }
            Some(source) => LastWrite::Undefined(source),
            None if is_reset => LastWrite::Reset,
            None => LastWrite::Step,
        };
        self.contents.origins(Scratchpad::Acc).fill(&written, origin);
    }

    fn share(&mut self, scratchpad: Scratchpad, entries: &Entries, writes: bool) {
        self.races.on_chip(&mut self.collector, (self.position, writes), scratchpad, entries);
    }

    fn require_written(&mut self, scratchpad: Scratchpad, entries: &Entries) {
        let (origins, position) = (self.contents.origins(scratchpad), self.position);
        if origins.any_is(entries, LastWrite::Nothing) {
            self.collector.add(Cause::Unwritten(scratchpad), [position], || {
                let missing = origins.holding(entries, LastWrite::Nothing);
                unwritten::finding(self.launch, position, scratchpad, &missing)
            });
        }
    }
}
