//! The remote tier's objects. `docs/storage.md` describes their format.

mod index;
mod writer;

pub use self::index::{Batch, Index, index_range, offsets_of, section_range};
pub(crate) use self::writer::PUT_TIMEOUT;
pub use self::writer::{Misplaced, SectionWriter, SegmentWriter};
