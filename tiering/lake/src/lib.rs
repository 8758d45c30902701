//! Committed records as Parquet files or Iceberg tables, from the bucket alone.
//!
//! Each module imports only those in the rows below its own.
//!
//! | module | holds |
//! |---|---|
//! | `export` | [`Export`]: finding how far the target has come, and catching up |
//! | `files`, `iceberg` | the two kinds of target |
//! | `source`, `uploads` | the cluster and its records; the files on their way to the target |
//! | `parquet`, `status` | the file format; what a running export shows |
//! | `columns`, `target` | records as columns; the target's settings and requests |
//! | `exported`, `request` | what is reported of one topic; what is asked for |
//! | `cut`, `format` | what a cut asks of one topic; what the first run fixes |

mod columns;
mod cut;
mod export;
mod exported;
mod files;
mod format;
mod iceberg;
mod parquet;
mod request;
mod source;
mod status;
mod target;
mod uploads;

pub use export::Export;
pub use exported::{Added, Missed, Report};
pub use format::{Format, Formats, Output, Period};
pub use iceberg::Answer;
pub use request::{Compression, Request};
pub use status::Status;
