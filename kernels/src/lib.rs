//! Proved decisions.
