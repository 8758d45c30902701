//! The remote tier's objects. `docs/storage.md` describes their format.

mod index;
mod page;
mod writer;

pub use self::index::{Batch, Index, index_range, offsets_of, section_range};
pub use self::page::{page_range, read_page};
pub use self::writer::{Misplaced, SectionWriter, SegmentWriter, WriteError, put};
pub(crate) use self::writer::{PUT_TIMEOUT, offer};
