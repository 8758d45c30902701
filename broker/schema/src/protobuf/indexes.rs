//! The message indexes with which a payload begins: zigzag varints, first their count. A lone 0 is the first message.

use prost::encoding::encode_varint;
use prost_reflect::{FileDescriptor, MessageDescriptor};

use super::limits::{NESTING_MAX, too_deep};
use super::table::{Layout, Table};
use super::wire::varint;

/// The messages of a file or of a message.
pub(super) struct Indexes {
    /// Each is its index in the table, and what it nests.
    messages: Vec<(usize, Indexes)>,
    /// Where those of `messages` are that are not map entries.
    written: Vec<usize>,
}

/// The messages that a payload can mean. Python counts the entry of each map among the nested messages, as a
/// descriptor does. Java counts in the source, where `map<..>` declares none.
pub(super) struct Meant<'a> {
    pub(super) first: &'a Layout,
    pub(super) second: Option<&'a Layout>,
}

impl Indexes {
    pub(super) fn new(table: &Table, messages: &mut dyn Iterator<Item = MessageDescriptor>) -> Indexes {
        let mut indexes = Indexes { messages: Vec::new(), written: Vec::new() };
        for (index, message) in messages.filter_map(|it| Some((table.index(it.full_name())?, it))) {
            indexes.written.extend((!message.is_map_entry()).then_some(indexes.messages.len()));
            indexes.messages.push((index, Indexes::new(table, &mut message.child_messages())));
        }
        indexes
    }

    /// Leaves the body in `payload`.
    pub(super) fn read<'a>(&self, table: &'a Table, payload: &mut &[u8]) -> Result<Meant<'a>, String> {
        let count = zigzag(payload)?;
        if count > NESTING_MAX {
            return Err(format!("by its message indexes {}", too_deep(NESTING_MAX)));
        }
        let mut found = [Some((0, self)); 2];
        for _ in 0..count.max(1) {
            let index = if count == 0 { 0 } else { zigzag(payload)? };
            found[0] = found[0].and_then(|(_, it)| it.child(index));
            found[1] = found[1].and_then(|(_, it)| it.child(*it.written.get(index)?));
        }
        let [first, second] = found.map(|it| table.layouts.get(it?.0));
        let is_same = found[0].map(|it| it.0) == found[1].map(|it| it.0);
        match first.filter(|it| is_same || !it.descriptor.is_map_entry()) {
            Some(first) => Ok(Meant { first, second: second.filter(|_| !is_same) }),
            None => {
                Ok(Meant { first: second.ok_or("its message indexes name no message of the schema")?, second: None })
            }
        }
    }

    fn child(&self, index: usize) -> Option<(usize, &Indexes)> {
        self.messages.get(index).map(|(layout, nested)| (*layout, nested))
    }
}

fn zigzag(payload: &mut &[u8]) -> Result<usize, &'static str> {
    let value = varint(payload).ok().filter(|it| it % 2 == 0);
    value.and_then(|it| usize::try_from(it / 2).ok()).ok_or("it does not begin with valid message indexes")
}

/// By its full name or its name within the package. The default is the first.
pub(super) fn choose(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor, String> {
    let Some(name) = name else { return file.messages().next().ok_or_else(|| "the schema has no message".into()) };
    let named = |name: &str| file.parent_pool().get_message_by_name(name).filter(|it| it.parent_file() == *file);
    let message = named(name).or_else(|| named(&format!("{}.{name}", file.package_name())));
    message.filter(|it| !it.is_map_entry()).ok_or_else(|| format!("the schema has no message {name}"))
}

/// Counts as a descriptor does.
pub(super) fn write(message: &MessageDescriptor) -> Vec<u8> {
    // A descriptor's path alternates between a field's number and an index.
    let path: Vec<u64> = message.path().iter().skip(1).step_by(2).map(|it| it.unsigned_abs().into()).collect();
    if path == [0] {
        return vec![0];
    }
    let mut bytes = Vec::new();
    for value in std::iter::once(path.len() as u64).chain(path) {
        encode_varint(value * 2, &mut bytes);
    }
    bytes
}
