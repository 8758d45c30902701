//! Records as columns. No I/O.
//!
//! | module | holds |
//! |---|---|
//! | `typist` | decoding a key or a value, and what becomes of one that does not fit |
//! | `rows` | the cells of a row group, with the levels by which Parquet spells nulls and lists |
//! | `evolve` | how a schema's fields find their columns, by Iceberg's rules |
//! | `layout` | the columns of a file |

mod evolve;
mod layout;
mod rows;
#[cfg(test)]
mod tests;
mod typist;

pub(crate) use self::evolve::type_name;
pub(crate) use self::layout::{Column, Layout, TIMESTAMP_ID, TypedColumns, table_timestamp};
pub(crate) use self::rows::{Leaf, Rows};
pub(crate) use self::typist::Typist;
