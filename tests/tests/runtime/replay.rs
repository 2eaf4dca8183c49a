use vta_hw_config::{Core, Encoding};
use vta_isa::DeviceAddress;
use vta_runtime::{CommandQueue, DebugMode, StreamBuilder};
use vta_tests::calls::{Calls, Case};
use vta_tests::{HostAccess, noncoherent};

use crate::support::{simulator, strict};

#[test]
fn a_bad_line_is_named() {
    let error = Calls::parse("VTADepPush 2 3\nVTADepPop 2 4\n").unwrap_err();
    assert!(error.starts_with("line 2, `VTADepPop 2 4`: unit 4"), "{error}");
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_calls_give_tvms_streams_field_for_field() {
    for Case { folder, calls, job } in Case::all() {
        let address = |name: &str| -> DeviceAddress {
            job.buffers().iter().find(|buffer| buffer.name == name).unwrap().address
        };
        let mut builder = StreamBuilder::new(job.config(), Core::Reference);
        calls.issue(&mut builder, |name| address(name).into()).unwrap();
        let mut stream = builder.finish().unwrap();
        if !stream.micro_ops().is_empty() {
            stream.place_micro_ops(address("uop")).unwrap();
        }
        assert_eq!(stream.instructions(), job.streams().unwrap()[0], "{}", folder.display());
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_calls_replay_in_both_encodings_within_one_percent_of_tvms_cycles() {
    for case in Case::all() {
        let tvm = case.job.run(&*simulator(*case.job.config(), "sim")).unwrap().cycles.unwrap();
        for encoding in [Encoding::V2, Encoding::V1] {
            let (device, _) =
                strict(simulator(case.job.config().with_encoding(encoding).unwrap(), "sim"));
            for completion in case.replay(&device, HostAccess::Copies) {
                let cycles = completion.cycles.unwrap();
                println!(
                    "{} {encoding}: {cycles} cycles, TVM's stream {tvm}",
                    case.folder.display()
                );
                assert!(
                    cycles * 100 <= tvm * 101,
                    "{}: {cycles} against {tvm}",
                    case.folder.display()
                );
            }
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_calls_replay_by_raw_pointer_behind_a_cache() {
    for case in Case::all() {
        let device = noncoherent::behind_cache(simulator(*case.job.config(), "sim"));
        case.replay(&device, HostAccess::Pointers);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_calls_survive_a_small_queue_and_serial_execution() {
    for case in Case::all() {
        for (capacity, mode) in [(7, DebugMode::empty()), (50, DebugMode::FORCE_SERIAL)] {
            let mut queue = CommandQueue::new(strict(simulator(*case.job.config(), "sim")).0);
            queue.set_capacity(capacity);
            queue.set_debug_mode(mode, std::io::sink());
            case.replay_on(&mut queue, HostAccess::Copies);
        }
    }
}
