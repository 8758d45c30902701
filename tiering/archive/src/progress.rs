//! How a long job tells its caller how far it has come.

pub trait Progress: Send + Sync {
    /// A step of about this many bytes begins, or with 0 one of unknown size.
    fn begin(&self, step: &str, bytes: u64);
    fn advance(&self, bytes: u64);
    fn warn(&self, message: &str);
}

/// For work that goes on beside the step that is shown.
pub(crate) struct Unwatched;

impl Progress for Unwatched {
    fn begin(&self, _: &str, _: u64) {}
    fn advance(&self, _: u64) {}
    fn warn(&self, _: &str) {}
}
