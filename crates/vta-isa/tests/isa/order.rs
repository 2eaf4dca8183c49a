use vta_isa::{FindingKind, PendingTokens, Schedule, TokenQueue};

use crate::assembly::stream_of;

fn schedule(text: &str, depth: Option<usize>) -> Schedule {
    Schedule::of(&stream_of(text), PendingTokens::default(), depth)
}

#[test]
fn a_pop_waits_for_a_later_push() {
    let ran = schedule(
        "nop store pop_prev\nnop compute pop_prev push_next\nnop load push_next\nfinish",
        None,
    );
    assert_eq!(
        (ran.order, ran.tokens, ran.fault),
        (vec![2, 1, 0, 3], PendingTokens::default(), None)
    );
}

#[test]
fn program_order_is_kept_where_tokens_allow_it() {
    let text = "nop load push_next\nnop compute pop_prev push_prev push_next\nnop store pop_prev push_prev\nnop store push_prev\nfinish pop_next";
    let ran = schedule(text, Some(1));
    assert_eq!((ran.order, ran.fault), (vec![0, 1, 2, 3, 4], None));
    assert_eq!(TokenQueue::ALL.map(|queue| ran.tokens[queue]), [0, 1, 0, 1]);
}

#[test]
fn only_compute_stops_at_finish() {
    let ran =
        schedule("finish push_next\nnop compute pop_prev\nnop store pop_prev\nnop load", None);
    assert_eq!((ran.order, ran.fault), (vec![0, 2, 3], None));
}

#[test]
fn tokens_outlast_a_launch() {
    let left = schedule("nop store push_prev\nfinish", None).tokens;
    assert_eq!(left[TokenQueue::StoreToCompute], 1);
    let next = Schedule::of(&stream_of("finish pop_next"), left, None);
    assert_eq!((next.tokens, next.fault), (PendingTokens::default(), None));
}

#[test]
fn a_deadlock_says_who_waits_for_whom() {
    let text = "nop load pop_next push_next\nnop compute pop_prev push_prev\nnop store\nfinish";
    let fault = schedule(text, None).fault.unwrap();
    assert_eq!((fault.kind, fault.instructions), (FindingKind::Deadlock, vec![0, 1]));
    assert!(
        fault.message.contains("load waits at 0 for a token from compute, whose next push is at 1")
    );
    assert_eq!(schedule("nop load", None).fault.unwrap().kind, FindingKind::NoFinish);
}

#[test]
fn a_full_queue_stalls_fetch() {
    let text = "nop compute pop_prev\nnop compute\nfinish\nnop load push_next";
    assert_eq!(schedule(text, Some(3)).fault, None);
    let fault = schedule(text, Some(2)).fault.unwrap();
    assert!(
        fault.message.contains("fetch waits at 2 for room in the full compute queue"),
        "{fault}"
    );
}
