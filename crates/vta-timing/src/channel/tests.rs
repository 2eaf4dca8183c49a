//! The channel against a plain statement of the same hardware that visits every cycle.

use std::collections::VecDeque;

use vta_hw_config::Target;
use vta_isa::{Padding, Transfer};

use super::*;
use crate::work::REQUEST_STAGES;

/// The cycles of each reader's beats.
fn cycle_by_cycle(bus: Bus, timing: &Timing, reads: &[Read]) -> Vec<Vec<u64>> {
    let mut bursts: Vec<_> = reads.iter().map(|read| Bursts::new(bus, read.rows)).collect();
    let mut asking: Vec<Option<u64>> = vec![None; reads.len()];
    let mut arrivals = vec![Vec::new(); reads.len()];
    let mut queue = VecDeque::new();
    let mut sending: Option<(usize, u64)> = None;
    let (mut counter, mut resting, mut outstanding) = (0, 0, 0);
    for cycle in 0.. {
        let mut is_last_beat = false;
        if let Some((reader, beats)) = sending {
            arrivals[reader].push(cycle);
            is_last_beat = beats == 1;
            sending = (!is_last_beat).then_some((reader, beats - 1));
            resting = timing.burst_gap_cycles;
        } else {
            resting = resting.saturating_sub(1);
        }
        let had_requests = !queue.is_empty();
        if sending.is_none() && resting == 0 && counter == timing.read_latency_cycles {
            sending = queue.pop_front();
        }
        counter = if had_requests { (counter + 1).min(timing.read_latency_cycles) } else { 0 };

        let is_open = !is_last_beat && Some(outstanding) < timing.outstanding_reads;
        let winner = asking.iter().position(Option::is_some).filter(|_| is_open);
        for (reader, read) in reads.iter().enumerate() {
            if winner == Some(reader) {
                queue.extend(asking[reader].take().map(|beats| (reader, beats)));
                outstanding += 1;
            } else if asking[reader].is_none()
                && cycle + 1 >= read.ready
                && !bursts[reader].is_empty()
            {
                asking[reader] = Some(bursts[reader].take());
            }
        }
        outstanding -= u32::from(is_last_beat);
        if outstanding == 0
            && asking.iter().all(Option::is_none)
            && bursts.iter().all(Bursts::is_empty)
        {
            break;
        }
    }
    arrivals
}

/// The cycle after a load's last beat and last zero, visiting one element at a time.
fn done_with_padding(load: &Transfer, start: u64, beats: &[u64]) -> u64 {
    let Padding { top, bottom, left, right } = load.padding;
    let write = |cycle: u64, elements: u32| {
        (0..elements).fold(cycle, |cycle, _| {
            (cycle..).find(|cycle| beats.binary_search(cycle).is_err()).unwrap() + 1
        })
    };
    let width = left + load.x_size + right;
    let mut cycle = write(start, top * width);
    for _ in 0..load.y_size {
        cycle =
            if left + right == 0 && bottom > 0 { cycle + 1 } else { write(cycle, left + right) };
    }
    write(cycle, bottom * width).max(beats[beats.len() - 1] + 1)
}

fn served(bus: Bus, timing: &Timing, reads: &[Read]) -> Vec<u64> {
    let mut channel = Channel::new(bus, timing);
    reads.iter().for_each(|&read| channel.request(read));
    let mut done = vec![0; reads.len()];
    while let Some(arrival) = channel.serve() {
        done[arrival.reader as usize] = arrival.done;
    }
    done
}

#[test]
fn events_give_the_same_cycles_as_stepping() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut timing = Target::default().timing;
    for _ in 0..3000 {
        let bus = Bus { log_beat_bytes: random.u32(3..5), log_burst_beats: random.u32(0..6) };
        timing.read_latency_cycles = random.u32(0..24);
        timing.burst_gap_cycles = random.u32(0..12).saturating_sub(8);
        timing.outstanding_reads = Some(random.u32(1..20));
        let spread = 1 << random.u32(2..12);
        let loads = READERS.map(|_| {
            let [top, bottom, left, right] = [(); 4].map(|()| random.u32(..24).saturating_sub(16));
            let load = Transfer {
                y_size: random.u32(1..30),
                x_size: random.u32(1..5),
                padding: Padding { top, bottom, left, right },
                ..Transfer::default()
            };
            (load, random.u64(..spread))
        });
        let reads = READERS.map(|reader| {
            let ((load, start), element_bytes) = (loads[reader as usize], 1 << random.u32(2..7));
            let rows = Rows {
                start: element_bytes * random.u64(..100),
                count: load.y_size.into(),
                bytes: element_bytes * u64::from(load.x_size),
                stride: element_bytes * random.u64(..20),
            };
            let filler = Filler::new(&load, start);
            Read { reader, ready: start + REQUEST_STAGES, rows, element_bytes, filler }
        });
        let stepped = loads.iter().zip(cycle_by_cycle(bus, &timing, &reads));
        let expected = Vec::from_iter(
            stepped.map(|((load, start), beats)| done_with_padding(load, *start, &beats)),
        );
        assert_eq!(served(bus, &timing, &reads), expected, "{bus:?} {timing:?} {reads:?}");
    }
}

#[test]
fn merged_bursts_take_about_as_long() {
    let bus = Bus { log_beat_bytes: 3, log_burst_beats: 4 };
    let mut timing = Target::default().timing;
    for (outstanding, gap) in [(16, 0), (16, 3), (1, 0)] {
        (timing.outstanding_reads, timing.burst_gap_cycles) = (Some(outstanding), gap);
        let rows = Rows { start: 16, count: MOST_BURSTS + 1, bytes: 48, stride: 80 };
        let filler = Filler::default();
        let reads = [Read { reader: Reader::Fetch, ready: 2, rows, element_bytes: 16, filler }];
        let merged = served(bus, &timing, &reads)[0];
        let exact = cycle_by_cycle(bus, &timing, &reads)[0].pop().unwrap();
        assert!(merged.abs_diff(exact) * 100 < exact, "{merged} {exact}");
    }
}
