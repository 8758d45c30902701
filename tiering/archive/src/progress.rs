//! How a long job tells its caller how far it has come.

pub trait Progress: Send + Sync {
    /// A step of about this many bytes begins, or with 0 one of unknown size.
    fn begin(&self, step: &str, bytes: u64);
    fn advance(&self, bytes: u64);
    fn warn(&self, message: &str);
}
