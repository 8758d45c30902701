//! The bucket: store access, formats, journal and sequencer.

pub mod store;
