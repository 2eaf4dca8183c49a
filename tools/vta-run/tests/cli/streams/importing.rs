use std::fs;
use std::path::Path;

use tempfile::TempDir;
use vta_hw_config::ConfigFile;
use vta_isa::{Instruction, Operation};
use vta_job::Job;

use crate::support::{corpus, vta_run};

/// Writes a layer as ONERA's compiler names its files: `out = acc + inp x wgt` on one element, in
/// which every input is 2, weight 3 and bias 5. Gives the expected result.
fn write_layer(
    folder: &Path,
    layer: &str,
    bits: usize,
    [inp, wgt, acc, out, uop]: [u32; 5],
) -> Vec<u8> {
    let log = bits.ilog2();
    let text = format!(
        ".config LOG_INP_WIDTH={log} LOG_WGT_WIDTH={log} LOG_INP_BUFF_SIZE={} LOG_WGT_BUFF_SIZE={}
         .buffer inp address={inp} size=1\n.buffer wgt address={wgt} size=1\n.buffer acc address={acc} size=1
         .buffer out address={out} size=1\n.buffer uop address={uop} size=4
         load inp dram=inp size=1x1\nload wgt dram=wgt size=1x1 push_next
         load uop dram=uop size=1x1\nload acc dram=acc size=1x1\ngemm uops=0..1 pop_prev push_next
         store out dram=out size=1x1 pop_prev push_prev\nfinish pop_next",
        log + 12,
        log + 15
    );
    let job = Job::from_assembly(&text, &ConfigFile::default()).unwrap();
    let values = |value: i32, count, bits: usize| value.to_le_bytes()[..bits / 8].repeat(count);
    for (stem, bytes) in [
        ("instructions", job.launches().next().unwrap().contents.clone()),
        ("uop", vec![0; 4]),
        ("input", values(2, 16, bits)),
        ("weight", values(3, 256, bits)),
        ("accumulator", values(5, 16, 32)),
        ("add_accumulator", Vec::new()),
        ("expected_out", values(101, 16, bits)),
    ] {
        fs::write(folder.join(format!("{stem}{layer}.bin")), bytes).unwrap();
    }
    values(101, 16, bits)
}

const PLACES: [u32; 5] = [0x1000, 0x2000, 0x3000, 0x4000, 0x5000];
const TABLE: &str = "INP,0x1000,0x100\r\nWGT,0x2000,0x20\r\nACC,0x3000,0xc0\r\nOUT,0x4000,0x400\r\nUOP,0x5000,0x1400\r\nINSN,0x6000,0x600\r\n";

#[test]
fn an_onera_folder_runs_however_its_table_was_saved() {
    let folder = TempDir::new().unwrap();
    write_layer(folder.path(), "", 8, PLACES);
    let with_dram_offset = (1..=6).fold(TABLE.to_owned(), |table, page| {
        table.replace(&format!(",0x{page}000,"), &format!(",0x1000{page}000,"))
    });
    for table in [
        TABLE.to_owned(),
        with_dram_offset,
        format!(
            "\u{feff}Layer 1\n\nType;Byte;Element\n{};;\n",
            TABLE.to_lowercase().replace(',', "; ")
        ),
        TABLE.replace(',', "\t").replace("0x1000", "\"4096\""),
    ] {
        fs::write(folder.path().join("memory_addresses.csv"), table).unwrap();
        vta_run(folder.path(), &["."]).exits(0).says("out matches");
    }
    vta_run(folder.path(), &["import", ".", "--out", "job"]).exits(0);
    vta_run(folder.path(), &["job/job.json"]).exits(0).says("out matches");
}

#[test]
fn the_later_form_has_a_header_block_files_wide_elements_and_no_expectation() {
    let folder = TempDir::new().unwrap();
    let at = |name: &str| folder.path().join(name);
    let expected = write_layer(folder.path(), "Conv1", 32, PLACES);
    let table =
        TABLE.replace("0x100\r", "0x40\r").replace("0x20\r", "0x8\r").replace("0x400\r", "0x100\r");
    fs::write(
        at("memory_addressesConv1.csv"),
        format!("Type,Physical address,Logical address\r\n{table}"),
    )
    .unwrap();
    fs::rename(at("accumulatorConv1.bin"), at("accumulatorConv1_block.bin")).unwrap();
    fs::write(at("accumulatorConv1.bin"), [9; 12]).unwrap();
    fs::remove_file(at("expected_outConv1.bin")).unwrap();
    vta_run(folder.path(), &[".", "--out", "result"]).exits(0);
    assert_eq!(fs::read(at("result/out.bin")).unwrap(), expected);

    fs::write(at("vta_config.json"), "{}").unwrap();
    vta_run(folder.path(), &["."]).exits(2).says("INP give elements of 64 bytes");
}

#[test]
fn the_older_form_has_each_buffer_on_a_fresh_page() {
    let folder = TempDir::new().unwrap();
    write_layer(folder.path(), "", 8, [0x1000, 0x3000, 0x6000, 0x4000, 0x5000]);
    fs::write(folder.path().join("input.bin"), [2; 4097]).unwrap();
    fs::write(
        folder.path().join("memory_addresses.csv"),
        "inp,0x0000\nwgt,0x0000\nout,0x0000\nuop,0x5000\nacc,0x6000",
    )
    .unwrap();
    vta_run(folder.path(), &["."]).exits(0).says("out matches");
}

#[test]
fn layers_run_together_unless_they_share_addresses() {
    let folder = TempDir::new().unwrap();
    let write_table = |layer, table: &str| {
        fs::write(folder.path().join(format!("memory_addresses{layer}.csv")), table).unwrap()
    };
    write_layer(folder.path(), "_L1", 8, PLACES);
    write_layer(folder.path(), "_L2", 8, PLACES.map(|address| address + 0x10000));
    write_table("_L1", TABLE);
    write_table(
        "_L2",
        "INP,0x11000,0x1100\nWGT,0x12000,0x120\nACC,0x13000,0x4c0\nOUT,0x14000,0x1400\nUOP,0x15000,0x5400\nINSN,0x16000,0x1600",
    );
    vta_run(folder.path(), &["."]).exits(0).says("out_l1 matches, out_l2 matches");
    write_table("_L2", TABLE);
    vta_run(folder.path(), &["."]).exits(2).says("memory_addresses_L1.csv");
    vta_run(folder.path(), &["memory_addresses_L1.csv"]).exits(0).says("out matches");
}

#[test]
fn an_unusable_folder_is_refused_with_the_cause() {
    let folder = TempDir::new().unwrap();
    vta_run(folder.path(), &["."]).exits(2).says("neither a job.json nor");
    write_layer(folder.path(), "", 8, PLACES);
    for (from, to, cause) in [
        ("WGT,0x2000", "WGT,0x2g00", "memory_addresses.csv: line 2: `0x2g00` is not an address"),
        ("WGT", "BIAS", "not `BIAS`"),
        ("WGT", "INP", "has a row already"),
        (",0x20\r", "\r", "some rows have an element address"),
        ("0x20\r", "0x30\r", "no power of two"),
        ("INSN,0x6000,0x600", "", "no INSN row"),
        (TABLE, "", "no row starts with"),
    ] {
        fs::write(folder.path().join("memory_addresses.csv"), TABLE.replace(from, to)).unwrap();
        vta_run(folder.path(), &["."]).exits(2).says(cause);
    }
    fs::write(folder.path().join("memory_addresses.csv"), TABLE).unwrap();
    fs::remove_file(folder.path().join("weight.bin")).unwrap();
    vta_run(folder.path(), &["."]).exits(2).says("weight.bin is missing");
}

const DUMP: &str = "\
There are 6 instructions
INSTRUCTION 0: LOAD INP
\tdep - pop prev: 0, pop next: 0, push prev: 0, push next: 1
\tDRAM: 0x00000100, SRAM:0x000a
\ty: size=2, pad=[1, 2]
\tx: size=3, stride=8, pad=[3, 4]
\tl2g_queue = 1, g2l_queue = 0
INSTRUCTION 1: GEMM
\tdep - pop prev: 1, pop next: 0, push prev: 0, push next: 0
\treset_out: 0
\trange (0, 4)
\touter loop - iter: 8, wgt: 1, inp: 2, acc: 3
\tinner loop - iter: 2, wgt: 4, inp: 5, acc: 6
\tl2g_queue = 0, g2l_queue = 0
INSTRUCTION 2: ALU - max imm
\tdep - pop prev: 0, pop next: 0, push prev: 0, push next: 1
\treset_out: 0
\trange (4, 6)
\touter loop - iter: 1, dst: 0, src: 0
\tinner loop - iter: 16, dst: 1, src: 1
\ts2g_queue = 0, g2s_queue = 1
INSTRUCTION 3: STORE:
\tdep - pop prev: 1, pop next: 0, push prev: 1, push next: 0
\tDRAM: 0x00000400, SRAM:0x0000
\ty: size=1, pad=[0, 0]
\tx: size=16, stride=16, pad=[0, 0]
\ts2g_queue = 1, g2s_queue = 0
INSTRUCTION 4: NOP-COMPUTE-STAGE
\tdep - pop prev: 0, pop next: 1, push prev: 0, push next: 0
\ts2g_queue = 0, g2s_queue = 0
INSTRUCTION 5: FINISH
";

fn streams_of_dump(text: &str) -> Vec<Vec<Instruction>> {
    Job::from_tvm_dump(text, &ConfigFile::default()).unwrap().streams().unwrap()
}

#[test]
fn a_dump_gives_its_fields_however_it_was_pasted() {
    let clean = streams_of_dump(DUMP);
    assert_eq!(
        clean[0].iter().map(Instruction::to_string).collect::<Vec<_>>(),
        [
            "load inp sram=10 dram=256 size=2x3 stride=8 pad=1,2,3,4 push_next",
            "gemm uops=0..4 loops=8x2 dst=3,6 src=2,5 wgt=1,4 pop_prev",
            "alu max uops=4..6 loops=1x16 dst=0,1 src=0,1 imm=0 push_next",
            "store out sram=0 dram=1024 size=1x16 pop_prev push_prev",
            "nop compute pop_next",
            "finish",
        ]
    );
    for pasted in [
        DUMP.replace(['\n', '\t'], ""),
        DUMP.replace('\n', "\n\n").replace('\t', "\u{a0} ").to_lowercase(),
        DUMP.replace("GEMM\n", "GEMM  // was range (0, 9), see INSTRUCTION 7: there\n"),
        DUMP.replace("GEMM\n", "GEMM <-- why?\n").replace('\n', " "),
        DUMP.replace('\n', "\n> "),
        format!(
            "It hangs at instruction 3: any idea?\n```\n{DUMP}```\nI think instruction 4: is wrong"
        ),
    ] {
        assert_eq!(streams_of_dump(&pasted), clean, "{pasted}");
    }
    assert_eq!(streams_of_dump(&DUMP.repeat(2)), [clean[0].clone(), clean[0].clone()]);
}

#[test]
fn an_imported_dump_is_good_for_timing_and_tokens_only() {
    let folder = TempDir::new().unwrap();
    let run = |arguments: &[&str]| vta_run(folder.path(), arguments);
    let paste = |text: &str| fs::write(folder.path().join("pasted.txt"), text).unwrap();
    paste(DUMP);
    run(&["import", "pasted.txt", "--out", "job"]).exits(0).says("timing and token checks only");
    run(&["check", "job", "--target", "tsim", "--deny-warnings"]).exits(0).says("tokens only");
    let report = &run(&["job", "--target", "tsim", "--json"]).exits(0).reports()[0];
    assert!(report["cycles"].as_u64().unwrap() > 64 + 32);
    run(&["job", "--out", "results"]).exits(2);

    paste(&DUMP.replacen("push next: 1", "push next: 0", 1));
    run(&["check", "pasted.txt"]).exits(1).says("error[deadlock]");
    for (from, to, cause) in [
        ("INSTRUCTION 5: FINISH", "", "announces 6 instructions but has 5"),
        ("INSTRUCTION 2", "INSTRUCTION 9", "line 15: expected INSTRUCTION 2"),
        ("range (0, 4)", "", "line 8: INSTRUCTION 1: `range (N, N)` is missing"),
        ("size=3, stride=8", "size=3, stride=4294967295", "x_stride is 4294967295"),
        (DUMP, "It hangs.", "nor a dump of TVM"),
        ("wgt: 4", "wgt: 4000", "the dump's configuration?"),
    ] {
        paste(&DUMP.replace(from, to));
        run(&["import", "pasted.txt", "--out", "no"]).exits(2).says(cause);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_folders_of_onera_run_without_their_job_files() {
    for source in
        fs::read_dir(corpus().join("standalone")).unwrap().map(|entry| entry.unwrap().path())
    {
        let folder = TempDir::new().unwrap();
        for entry in fs::read_dir(&source)
            .unwrap()
            .map(Result::unwrap)
            .filter(|entry| entry.file_name() != "job.json")
        {
            fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
        vta_run(folder.path(), &["."]).exits(0).says("out matches");
        assert!(
            Job::load(folder.path()).unwrap().buffers() == Job::load(&source).unwrap().buffers()
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_dump_has_the_fields_and_cycles_of_its_stream() {
    let folder = corpus().join("operators/conv-small");
    let mut real = Job::load(&folder).unwrap().streams().unwrap().concat();
    for instruction in &mut real {
        if let Operation::Alu(alu) = &mut instruction.operation {
            alu.imm = 0;
        }
    }
    let dumped = Job::load(&folder.join("debug-dump.txt")).unwrap().streams().unwrap().concat();
    assert_eq!(dumped, real);
    let cycles = |job| {
        vta_run(&folder, &[job, "--target", "tsim", "--json"]).exits(0).reports()[0]["cycles"]
            .clone()
    };
    assert_eq!(cycles("debug-dump.txt"), cycles("job.json"));
}
