//! The chain of causes behind an error.

use std::error::Error;

pub(super) fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(super) fn find_cause<T: Error + 'static>(error: &object_store::Error) -> Option<&T> {
    chain(error).find_map(|cause| cause.downcast_ref())
}

/// An error and all its causes, on one line.
pub(super) fn causes(error: &(dyn Error + 'static)) -> String {
    let text = chain(error).map(ToString::to_string).collect::<Vec<_>>().join(": ");
    text.split(char::is_control).map(str::trim).collect::<Vec<_>>().join(" ")
}
