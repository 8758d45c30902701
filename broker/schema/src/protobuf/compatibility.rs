//! Confluent's rules for a change from the writer's file to the reader's.
//!
//! A field must keep its message type's name, so messages are paired by name and each is compared once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, OneofDescriptor};

use super::field::type_name;
use crate::limits::BREAKS_MAX;

#[derive(Default)]
struct Comparison {
    reasons: Vec<String>,
    /// The writer's messages that are yet to be compared.
    waiting: VecDeque<MessageDescriptor>,
    seen: BTreeSet<String>,
}

pub(super) fn breaks(reader: &FileDescriptor, writer: &FileDescriptor) -> Vec<String> {
    if reader.package_name() != writer.package_name() {
        let reader = reader.package_name();
        return vec![format!(
            "the package is {reader:?} for the reader, and {:?} for the writer",
            writer.package_name()
        )];
    }
    let mut comparison = Comparison::default();
    writer.messages().for_each(|it| comparison.queue(it));
    while let Some(written) = comparison.waiting.pop_front().filter(|_| comparison.reasons.len() < BREAKS_MAX) {
        match reader.parent_pool().get_message_by_name(written.full_name()) {
            // A payload can only name a message of the file itself.
            Some(read) if read.parent_file() == *reader || written.parent_file() != *writer => {
                comparison.message(&read, &written, written.parent_file() == *writer);
            }
            _ => comparison.reasons.push(format!("the reader lacks the message {}", written.full_name())),
        }
    }
    comparison.reasons
}

impl Comparison {
    fn queue(&mut self, message: MessageDescriptor) {
        if self.seen.insert(message.full_name().into()) {
            self.waiting.push_back(message);
        }
    }

    fn message(&mut self, reader: &MessageDescriptor, writer: &MessageDescriptor, is_own: bool) {
        for written in writer.fields() {
            match reader.get_field(written.number()) {
                Some(read) => self.field(&read, &written),
                None if written.is_required() => self.refuse(&written, "is required, and the reader lacks it"),
                None => {}
            }
        }
        for read in reader.fields().filter(|it| it.is_required() && writer.get_field(it.number()).is_none()) {
            self.refuse(&read, "is required, and the writer lacks it");
        }
        self.oneofs(reader, writer);
        // A map's entry and a group come and go with their field.
        let groups: BTreeSet<String> =
            writer.fields().filter(|it| it.is_group()).map(|it| type_name(&it.kind())).collect();
        for nested in writer.child_messages().filter(|it| is_own && !it.is_map_entry()) {
            if !groups.contains(&format!(".{}", nested.full_name())) {
                self.queue(nested);
            }
        }
    }

    fn field(&mut self, reader: &FieldDescriptor, writer: &FieldDescriptor) {
        if !self.same_type(reader, writer) {
            let types = format!("is {} for the reader, and {} for the writer", described(reader), described(writer));
            self.refuse(reader, &types);
        } else if reader.is_required() != writer.is_required() {
            self.refuse(reader, &format!("is required only for the {}", side(reader.is_required())));
        } else if reader.is_list() != writer.is_list()
            && !matches!(reader.kind(), Kind::String | Kind::Bytes | Kind::Message(_))
        {
            // Repeated numbers may be packed, which a single field cannot read.
            self.refuse(reader, &format!("is repeated only for the {}", side(reader.is_list())));
        }
    }

    fn same_type(&mut self, reader: &FieldDescriptor, writer: &FieldDescriptor) -> bool {
        match (reader.kind(), writer.kind()) {
            _ if reader.is_map() != writer.is_map() || reader.is_group() != writer.is_group() => false,
            (Kind::Message(read), Kind::Message(written)) if reader.is_map() => {
                read.fields().zip(written.fields()).all(|(read, written)| self.same_type(&read, &written))
            }
            (Kind::Message(read), Kind::Message(written)) if read.full_name() == written.full_name() => {
                self.queue(written);
                true
            }
            (Kind::Message(_), _) | (_, Kind::Message(_)) => false,
            (read, written) => family(read) == family(written),
        }
    }

    fn oneofs(&mut self, reader: &MessageDescriptor, writer: &MessageDescriptor) {
        let written: BTreeMap<String, OneofDescriptor> =
            writer.oneofs().filter(|it| !it.is_synthetic()).map(|it| (it.name().into(), it)).collect();
        for oneof in reader.oneofs().filter(|it| !it.is_synthetic()) {
            let name = oneof.name();
            for field in written.get(name).into_iter().flat_map(OneofDescriptor::fields) {
                if reader.get_field(field.number()).and_then(|it| it.containing_oneof()).as_ref() != Some(&oneof) {
                    self.refuse(&field, &format!("is in the oneof {name} only for the writer"));
                }
            }
            // The reader would keep only one of two fields that the writer can set together.
            let mut known: Vec<FieldDescriptor> =
                oneof.fields().filter_map(|it| writer.get_field(it.number())).collect();
            known.sort_by_key(|it| it.containing_oneof().is_none_or(|it| it.name() != name));
            let Some((first, others)) = known.split_first() else { continue };
            let is_apart = |it: &&FieldDescriptor| {
                it.containing_oneof().is_none() || it.containing_oneof() != first.containing_oneof()
            };
            if let Some(moved) = others.iter().find(is_apart) {
                self.refuse(moved, &format!("shares the oneof {name} with {} only for the reader", first.name()));
            }
        }
    }

    fn refuse(&mut self, field: &FieldDescriptor, reason: &str) {
        if self.reasons.len() < BREAKS_MAX {
            self.reasons.push(format!("the field {} ({}) {reason}", field.full_name(), field.number()));
        }
    }
}

/// Scalars of one family can be read as each other.
fn family(kind: Kind) -> Kind {
    match kind {
        Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => Kind::Int32,
        Kind::Sint64 => Kind::Sint32,
        Kind::Sfixed32 => Kind::Fixed32,
        Kind::Sfixed64 => Kind::Fixed64,
        Kind::String => Kind::Bytes,
        other => other,
    }
}

fn described(field: &FieldDescriptor) -> String {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            format!("map<{}>", entry.fields().map(|it| described(&it)).collect::<Vec<_>>().join(", "))
        }
        kind => {
            format!("{}{}", if field.is_group() { "the group " } else { "" }, type_name(&kind).trim_start_matches('.'))
        }
    }
}

fn side(is_reader: bool) -> &'static str {
    if is_reader { "reader" } else { "writer" }
}
