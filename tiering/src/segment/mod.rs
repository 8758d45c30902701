//! The remote tier's objects. `docs/storage.md` describes their format.

mod index;
mod writer;

pub(crate) use self::index::{Batch, Index, index_range, section_range};
pub(crate) use self::writer::{Misplaced, PUT_PATIENCE, SectionWriter, SegmentWriter};
