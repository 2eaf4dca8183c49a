//! Summaries, traces and reports of where a VTA stream's cycles go.
