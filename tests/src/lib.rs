//! End-to-end tests and the device conformance suite.
