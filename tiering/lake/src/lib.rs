//! Committed records as Parquet files, from the bucket alone. `docs/export.md` states what is stored.
//!
//! A file is named after the offset at which it starts, and says where it ends. Its conditional create is thus the
//! one step that commits it. Of all the exports that start at an offset one wins, and the others go on from its end.
//!
//! An export to a cut passes transactions that were open at it. Its files say so, and what they leave out later gets
//! a chain of files of its own, by the same rule.
//!
//! Each module imports only those in the rows below its own.
//!
//! | module | holds |
//! |---|---|
//! | `export` | [`Export`]: finding how far the target has come, and catching up |
//! | `pass` | from logs to files, and the files on their way to the target |
//! | `folder`, `exported` | the target's names, bookkeeping and creates; how far one topic has come |
//! | `cut` | what a cut asks of one topic |
//! | `parquet` | the file format, and the only use of its library |
//! | `rows`, `footer`, `request` | records as columns; what a file says of itself; what is asked for |
//! | `format` | what counts as text and as JSON |

mod cut;
mod export;
mod exported;
mod folder;
mod footer;
mod format;
mod parquet;
mod pass;
mod request;
mod rows;

pub use export::Export;
pub use exported::{Added, Exported};
pub use footer::Missed;
pub use format::Format;
pub use request::{Compression, Request};
