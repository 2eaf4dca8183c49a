//! The change of tokens that would order two instructions.

use vta_isa::{TokenQueue, Unit};

use crate::Launch;

/// How to make the instruction at `second` wait for the one at `first`, of another unit.
pub(crate) fn order(launch: &Launch, first: usize, second: usize) -> String {
    let stream = launch.stream;
    let (from, to) = (stream[first].unit(), stream[second].unit());
    let Some(queue) = TokenQueue::between(from, to) else {
        let chain =
            if from == Unit::Load { TokenQueue::LoadToCompute } else { TokenQueue::StoreToCompute };
        let (push, pop) = chain.bit_names();
        return format!(
            "pass a token through compute: set {push} on instruction {first} and {pop} on \
             instruction {second}, and put `nop compute {pop} {push}` between them"
        );
    };
    let (push, pop) = queue.bit_names();
    let all = || 0..stream.len();
    let pushes: Vec<usize> =
        all().filter(|&at| stream[at].pushes().any(|to| to == queue)).collect();
    let pops: Vec<usize> = all().filter(|&at| stream[at].pops().any(|of| of == queue)).collect();
    let inherited = usize::try_from(launch.inherited[queue]).unwrap_or(usize::MAX);

    // Tokens are taken in order, so `second` must have popped all those up to the one it needs.
    let earlier_pushes = pushes.partition_point(|&at| at < first);
    let needed = inherited.saturating_add(earlier_pushes);
    let taken = pops.partition_point(|&at| at <= second);
    let pusher = pushes.get(earlier_pushes).filter(|&&at| at < second);
    let add_pop = if pops.binary_search(&second).is_ok() {
        format!("put `nop {to} {pop}` before instruction {second}")
    } else {
        format!("set {pop} on instruction {second}")
    };
    let mend = match (pusher, pops.get(needed)) {
        (Some(pusher), Some(late)) if taken == needed && pops.len() >= inherited + pushes.len() => {
            format!(
                "{add_pop} and clear it on instruction {late}, which takes the token of instruction {pusher} too late"
            )
        }
        (Some(pusher), _) => format!("{add_pop}, to take the token of instruction {pusher}"),
        (None, _) if taken > needed => format!("move {push} up to instruction {first}"),
        (None, _)
            if taken == needed && earlier_pushes > 0 && pops.binary_search(&second).is_ok() =>
        {
            let early = pushes[earlier_pushes - 1];
            format!("move {push} from instruction {early} to instruction {first}")
        }
        (None, _) => format!("set {push} on instruction {first} and {add_pop}"),
    };
    match needed.saturating_sub(taken) {
        _ if inherited > 0 && pops.len() < inherited.saturating_add(pushes.len()) => {
            format!(
                "pop the {queue} token that an earlier launch left over, which {to} takes instead"
            )
        }
        0 => mend,
        1 => format!("{mend}; {to} must first pop 1 older {queue} token"),
        older => format!("{mend}; {to} must first pop {older} older {queue} tokens"),
    }
}
