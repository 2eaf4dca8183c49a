//! How a failure reaches a C caller.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CString, c_char};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use crate::{Fallible, lock, thread_queue};

pub(crate) type Handler = extern "C-unwind" fn(*const c_char);

/// A program that repeats a doubtful launch should not fill the disk with warnings.
const MAX_WARNINGS: usize = 100;

static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);

thread_local! {
    /// The first failure that has not been taken, and the one that was taken last.
    static MESSAGES: RefCell<[Option<CString>; 2]> = const { RefCell::new([None, None]) };
}

pub(crate) fn set_handler(handler: Option<Handler>) {
    *lock(&HANDLER) = handler;
}

pub(crate) fn take_message() -> *const c_char {
    let taken = MESSAGES.try_with(|messages| {
        let [first, taken] = &mut *messages.borrow_mut();
        *taken = first.take();
        taken.as_deref().map(std::ffi::CStr::as_ptr)
    });
    taken.ok().flatten().unwrap_or(std::ptr::null())
}

fn print(text: &str) {
    // With no standard error there is nowhere to say so.
    drop(writeln!(std::io::stderr(), "vta: {text}"));
}

/// Prints a warning, unless it has been printed before.
pub(crate) fn warn(text: &str) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut printed = lock(&PRINTED);
    if printed.len() < MAX_WARNINGS && printed.insert(text.into()) {
        print(text);
        if printed.len() == MAX_WARNINGS {
            print("further warnings are not shown");
        }
    }
}

/// Runs the body of the C function `name`, and reports its error or panic.
#[inline]
pub(crate) fn guard<T>(name: &str, body: impl FnOnce() -> Fallible<T>) -> Option<T> {
    let cause = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the library panicked, which is a bug in it".into(),
    };
    report(format!("{name}: {cause}"));
    None
}

#[cold]
fn report(text: String) {
    print(&text);
    let message = CString::new(text.replace('\0', " ")).unwrap_or_default();
    let keep = |kept: &RefCell<[Option<CString>; 2]>| {
        kept.borrow_mut()[0].get_or_insert_with(|| message.clone());
    };
    MESSAGES.try_with(keep).ok();
    let handler = *lock(&HANDLER);
    if let Some(handler) = handler {
        call_out(|| handler(message.as_ptr()));
    }
}

/// Calls the program's code. If that throws, the program will not finish what it has queued.
pub(crate) fn call_out<T>(call: impl FnOnce() -> T) -> T {
    struct Abandon;
    impl Drop for Abandon {
        fn drop(&mut self) {
            thread_queue::abandon();
        }
    }
    let abandon = Abandon;
    let value = call();
    std::mem::forget(abandon);
    value
}
