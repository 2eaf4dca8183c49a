//! Tokens that nothing pops.

use vta_isa::{Finding, FindingKind, PendingTokens, Schedule, TokenQueue};

use crate::Launch;

/// The most pushers that are kept for a queue, so that memory stays flat.
const KEPT: u64 = 6;

#[derive(Clone, Debug)]
struct Push {
    launch: usize,
    position: usize,
    text: String,
}

/// For each queue, the newest pushes whose tokens were pending at the end of their launch.
#[derive(Clone, Debug, Default)]
pub(crate) struct LastPushes([Vec<Push>; 4]);

fn kept(pending: u64) -> usize {
    pending.min(KEPT) as usize
}

impl LastPushes {
    /// Notes the pushes whose tokens outlast the launch with this number.
    pub(crate) fn note(&mut self, launch: &Launch, number: usize, schedule: &Schedule) {
        for queue in TokenQueue::ALL {
            let pushes: Vec<Push> = (schedule.order.iter().rev())
                .filter(|&&position| launch.stream[position].pushes().any(|pushed| pushed == queue))
                .take(kept(schedule.tokens[queue]))
                .map(|&position| Push {
                    launch: number,
                    position,
                    text: launch.stream[position].display_in(launch.config, launch.map).to_string(),
                })
                .collect();
            if !pushes.is_empty() {
                self.0[queue as usize] = pushes;
            }
        }
    }

    pub(crate) fn findings(&self, tokens: &PendingTokens) -> Vec<Finding> {
        let leak = |queue: TokenQueue| {
            let pushes = || self.0[queue as usize].iter().take(kept(tokens[queue])).rev();
            let last = pushes().next_back()?;
            let count = match tokens[queue] {
                1 => format!("a {queue} token is"),
                many => format!("{many} {queue} tokens are"),
            };
            let popper = queue.popper();
            let message = format!(
                "{count} never popped, so in a later launch {popper} would start too early"
            );
            let (push, pop) = queue.bit_names();
            let help = format!(
                "set {pop} on a later {popper} instruction, or clear {push} on instruction {}",
                last.position
            );
            let positions = pushes().map(|push| push.position);
            let mut finding =
                Finding::new(FindingKind::TokenLeak, positions, message).with_help(help);
            finding.launch = last.launch;
            finding.listing = pushes().map(|push| push.text.clone()).collect();
            Some(finding)
        };
        TokenQueue::ALL.into_iter().filter_map(leak).collect()
    }
}
