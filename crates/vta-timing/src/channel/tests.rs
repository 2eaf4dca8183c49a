//! The channel against a plain statement of the same hardware that visits every cycle.

use std::collections::VecDeque;

use vta_hw_config::Target;

use super::*;
use crate::work::REQUEST_STAGES;

/// The cycle after each reader's last beat.
fn cycle_by_cycle(bus: Bus, timing: &Timing, reads: &[Read]) -> Vec<u64> {
    let mut bursts: Vec<_> = reads.iter().map(|read| Bursts::new(bus, read.rows)).collect();
    let mut asking: Vec<Option<u64>> = vec![None; reads.len()];
    let mut done = vec![0; reads.len()];
    let mut queue = VecDeque::new();
    let mut sending: Option<(usize, u64)> = None;
    let (mut counter, mut resting, mut outstanding) = (0, 0, 0);
    for cycle in 0.. {
        let mut is_last_beat = false;
        if let Some((reader, beats)) = sending {
            done[reader] = cycle + 1;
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
    done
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
        let reads = READERS.map(|reader| {
            let element_bytes = 1 << random.u32(2..7);
            let rows = Rows {
                start: element_bytes * random.u64(..100),
                count: random.u64(1..30),
                bytes: element_bytes * random.u64(1..5),
                stride: element_bytes * random.u64(..20),
            };
            let ready = REQUEST_STAGES + random.u64(..spread);
            Read { reader, ready, rows, element_bytes, filler: Filler::default() }
        });
        let expected = cycle_by_cycle(bus, &timing, &reads);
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
        let (merged, exact) = (served(bus, &timing, &reads), cycle_by_cycle(bus, &timing, &reads));
        assert!(merged[0].abs_diff(exact[0]) * 100 < exact[0], "{merged:?} {exact:?}");
    }
}
