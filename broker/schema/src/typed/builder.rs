//! Makes a root's fields, within their limits.

use super::{Field, Type};
use crate::fault::{Outcome, fault};

/// Of the fields of one root, at all depths.
pub const FIELDS_MAX: usize = 1000;
/// So many structs, lists and maps can be inside each other, the root among them. A deeper one is a string of JSON.
pub const FIELDS_DEPTH_MAX: usize = 16;
/// A type's names and aliases are copied to every place where it is used.
const FIELDS_BYTES_MAX: usize = 1 << 20;

/// A `Key` is what a format knows a type by.
pub(crate) struct Builder<Key> {
    /// The types around the field that is being made.
    open: Vec<Option<Key>>,
    fields: usize,
    /// About how much memory the fields hold.
    pub(crate) bytes: usize,
}

impl<Key: PartialEq> Builder<Key> {
    pub(crate) fn new() -> Self {
        Builder { open: Vec::new(), fields: 0, bytes: 0 }
    }

    /// A struct, a list or a map. It is a string, for its JSON, if it lies too deep or inside a type with its `key`.
    pub(crate) fn nested(
        &mut self,
        kind: Type,
        key: Option<Key>,
        children: impl FnOnce(&mut Self) -> Outcome<Vec<Field>>,
    ) -> Outcome<Field> {
        if self.open.len() == FIELDS_DEPTH_MAX || key.is_some() && self.open.contains(&key) {
            return Ok(Field::of(Type::String));
        }
        self.open.push(key);
        let mut children = children(self)?;
        self.open.pop();
        if children.is_empty() {
            // Parquet has no group without a column.
            children.push(self.named("_empty", Field::of(Type::Boolean))?);
        }
        Ok(Field { children, ..Field::of(kind) })
    }

    /// Every field is counted here as soon as it is made, since shared types can expand exponentially.
    pub(crate) fn named(&mut self, name: &str, field: Field) -> Outcome<Field> {
        let others = field.aliases.iter().chain(&field.identity).map(|it| size_of::<String>() + it.len());
        self.bytes += size_of::<Field>() + name.len() + others.sum::<usize>();
        self.fields += 1;
        if self.fields > FIELDS_MAX {
            return Err(fault(format!("the schema has more than the limit of {FIELDS_MAX} fields at all depths")));
        }
        if self.bytes > FIELDS_BYTES_MAX {
            return Err(fault(format!(
                "the schema's field names take more than the limit of {FIELDS_BYTES_MAX} bytes"
            )));
        }
        Ok(Field { name: name.into(), ..field })
    }
}
