//! The names of records, enums and fixed types.

use crate::fault::{Outcome, fault};

/// Every type in a namespace holds a copy of it, and every printed record repeats the names of its fields.
const NAME_BYTES_MAX: usize = 512;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name {
    full: String,
    simple_at: usize,
}

impl Name {
    /// What `spelled` means inside the namespace `space`. A name with a dot has its own namespace.
    pub(super) fn new(spelled: &str, space: &str) -> Outcome<Name> {
        let (space, simple) = spelled.rsplit_once('.').unwrap_or((space, spelled));
        let full = if space.is_empty() { simple.into() } else { [space, simple].join(".") };
        check_length(&full)?;
        Ok(Name { simple_at: full.len() - simple.len(), full })
    }

    pub(super) fn full(&self) -> &str {
        &self.full
    }

    pub(super) fn simple(&self) -> &str {
        &self.full[self.simple_at..]
    }

    pub(super) fn space(&self) -> &str {
        &self.full[..self.simple_at.saturating_sub(1)]
    }

    /// The shortest spelling that `new` takes for this name inside `space`.
    pub(super) fn spelled_in(&self, space: &str) -> String {
        if self.space() == space { self.simple().into() } else { [self.space(), self.simple()].join(".") }
    }
}

/// Checks a field's name, a symbol, or the last part of a type's name. Like Java, it takes letters of any script.
pub(super) fn check_simple(name: &str) -> Outcome {
    check_length(name)?;
    let starts_well = name.starts_with(|it: char| it.is_alphabetic() || it == '_');
    if !starts_well || !name.chars().all(|it| it.is_alphanumeric() || it == '_') {
        return Err(fault(format!("{name:?} is not a name: use a letter or _, then letters, digits and _")));
    }
    Ok(())
}

pub(super) fn check_length(name: &str) -> Outcome {
    match name.len() {
        ..=NAME_BYTES_MAX => Ok(()),
        bytes => Err(fault(format!("a name has {bytes} bytes, and the limit is {NAME_BYTES_MAX}"))),
    }
}
