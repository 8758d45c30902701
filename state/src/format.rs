//! Which bucket format a message needs (R2).
//!
//! Protobuf drops a field that it does not know, and reads an unknown enum value as the default. So `proto/formats.txt`
//! names the format that brought each of them, and the build makes [`Format`] from it.

use crate::proto::{Code, Refusal};

/// The newest format that this release reads, and the one at which it founds a cluster.
pub const FORMAT_VERSION: u32 = 2;

/// A format, and what it is needed for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    pub format: u32,
    pub what: &'static str,
}

pub trait Format {
    /// The oldest format whose readers miss nothing of this value.
    fn needs(&self) -> Needs;
}

impl Needs {
    pub const FIRST: Needs = Needs { format: 1, what: "" };

    /// The gate: nothing passes that a broker of a cluster at `format` might miss.
    pub fn check(self, format: u32) -> Result<(), Refusal> {
        if self.format <= format {
            return Ok(());
        }
        let message = format!(
            "{} needs bucket format {}, and this cluster is at format {format}; to raise it, run: sakia feature upgrade",
            self.what, self.format
        );
        Err(Refusal::new(Code::UnsupportedVersion, message))
    }
}

mod generated {
    use super::{Format, Needs};
    use crate::proto;

    include!(concat!(env!("OUT_DIR"), "/formats.rs"));
}
