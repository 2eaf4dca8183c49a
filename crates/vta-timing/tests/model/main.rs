//! The model against the RTL's timelines, and on streams that no hardware would finish.

mod any_stream;
mod rtl;
