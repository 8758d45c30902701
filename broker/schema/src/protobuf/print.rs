//! Prints a linked file as .proto source, with each type's name in full.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Result, Write};

use prost_reflect::{EnumDescriptor, FileDescriptor, MessageDescriptor, ServiceDescriptor, Syntax};

use super::field::Field;
use super::imports::Imports;
use super::limits::PRINTED_BYTES_MAX;
use super::options::quoted;
use super::source::Source;

const FIELD_NUMBER_MAX: i32 = (1 << 29) - 1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Declared,
    Sorted,
}

struct Printer {
    out: Source,
    syntax: Syntax,
    order: Order,
}

pub(super) fn print(file: &FileDescriptor, imports: &Imports, order: Order) -> std::result::Result<String, String> {
    let mut printer = Printer { out: Source::default(), syntax: file.syntax(), order };
    match printer.file(file, imports) {
        Ok(()) => Ok(printer.out.text),
        Err(_) => Err(format!("with its names in full it has more than the limit of {PRINTED_BYTES_MAX} bytes")),
    }
}

impl Printer {
    fn sorted<T, K: Ord>(&self, items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
        let mut items: Vec<T> = items.collect();
        if self.order == Order::Sorted {
            items.sort_by_cached_key(key);
        }
        items
    }

    fn file(&mut self, file: &FileDescriptor, imports: &Imports) -> Result {
        writeln!(self.out, "syntax = \"proto{}\";", if self.syntax == Syntax::Proto3 { 3 } else { 2 })?;
        if !file.package_name().is_empty() {
            writeln!(self.out, "package {};", file.package_name())?;
        }
        for (path, modifier) in self.sorted(imports.iter(), |it| *it) {
            writeln!(self.out, "import {modifier}{};", quoted(path))?;
        }
        self.out.option_lines(&file.options())?;
        self.members(&[], None, file.messages().collect(), file.extensions().map(Field::of_extension).collect())?;
        file.enums().try_for_each(|it| self.enumeration(&it))?;
        file.services().try_for_each(|it| self.service(&it))
    }

    /// What follows the opening brace of a message or a group.
    fn body(&mut self, message: &MessageDescriptor) -> Result {
        let proto = message.descriptor_proto();
        let ranges = proto.reserved_range.iter().map(|it| (it.start(), it.end().saturating_sub(1)));
        self.reserved(ranges, FIELD_NUMBER_MAX, &proto.reserved_name)?;
        // A range's options are left out: the standard ones are only for the compiler, which strips them too.
        for it in self.sorted(proto.extension_range.iter(), |it| it.start()) {
            writeln!(self.out, "extensions {};", range(it.start(), it.end().saturating_sub(1), FIELD_NUMBER_MAX))?;
        }
        let declared = proto.field.iter().filter_map(|it| message.get_field_by_name(it.name()));
        let mut fields: Vec<Field> = declared.map(|it| Field::of(&it)).collect();
        // A group is a message too, so moving it would change its index.
        if !fields.iter().any(|it| it.group().is_some()) {
            fields = self.sorted(fields.into_iter(), |it| it.proto.number());
        }
        let extensions = message.child_extensions().map(Field::of_extension).collect();
        self.members(&fields, Some(message), message.child_messages().collect(), extensions)?;
        message.child_enums().try_for_each(|it| self.enumeration(&it))?;
        self.out.close()
    }

    /// A map or a group takes a place among the nested messages. So fields and messages are interleaved in such a way
    /// that each message keeps its index.
    fn members(
        &mut self,
        fields: &[Field],
        owner: Option<&MessageDescriptor>,
        messages: Vec<MessageDescriptor>,
        extensions: Vec<Field>,
    ) -> Result {
        let of_fields: BTreeSet<&str> = fields.iter().filter_map(|it| Some(it.declares.as_ref()?.name())).collect();
        let of_extensions: BTreeMap<&str, &Field> =
            extensions.iter().filter_map(|it| Some((it.group()?.name(), it))).collect();
        let mut runs = messages.split(|it| of_fields.contains(it.name()));
        let mut oneofs = BTreeMap::<i32, Vec<&Field>>::new();
        for (index, field) in fields.iter().filter_map(|it| Some((it.oneof()?, it))) {
            oneofs.entry(index).or_default().push(field);
        }
        let declarations: Vec<_> = owner.into_iter().flat_map(MessageDescriptor::oneofs).collect();
        for field in fields {
            let together = field.oneof().map_or(Some(vec![field]), |index| oneofs.remove(&index));
            let Some(together) = together else { continue };
            for run in runs.by_ref().take(together.iter().filter(|it| it.declares.is_some()).count()) {
                self.messages(run, &of_extensions)?;
            }
            match field.oneof().and_then(|index| declarations.get(usize::try_from(index).ok()?)) {
                Some(oneof) => {
                    self.out.open(format_args!("oneof {}", oneof.name()), Some(oneof.options()))?;
                    together.into_iter().try_for_each(|it| self.field(it))?;
                    self.out.close()?;
                }
                None => self.field(field)?,
            }
        }
        runs.try_for_each(|run| self.messages(run, &of_extensions))?;
        let plain = extensions.iter().filter(|it| it.group().is_none());
        let plain = self.sorted(plain, |it| (it.proto.extendee().to_owned(), it.proto.number()));
        plain.chunk_by(|one, next| one.proto.extendee == next.proto.extendee).try_for_each(|it| self.extend(it))
    }

    fn messages(&mut self, messages: &[MessageDescriptor], extensions: &BTreeMap<&str, &Field>) -> Result {
        messages.iter().try_for_each(|message| match extensions.get(message.name()) {
            Some(group) => self.extend(&[group]),
            None => {
                self.out.open(format_args!("message {}", message.name()), Some(message.options()))?;
                self.body(message)
            }
        })
    }

    fn extend(&mut self, fields: &[&Field]) -> Result {
        self.out.open(format_args!("extend {}", fields.first().map_or("", |it| it.proto.extendee())), None)?;
        fields.iter().try_for_each(|it| self.field(it))?;
        self.out.close()
    }

    fn field(&mut self, field: &Field) -> Result {
        field.write(&mut self.out, self.syntax)?;
        let Some(group) = field.group() else { return writeln!(self.out, ";") };
        self.out.open(format_args!(""), Some(group.options()))?;
        self.body(group)
    }

    fn enumeration(&mut self, enumeration: &EnumDescriptor) -> Result {
        let proto = enumeration.enum_descriptor_proto();
        self.out.open(format_args!("enum {}", enumeration.name()), Some(enumeration.options()))?;
        self.reserved(proto.reserved_range.iter().map(|it| (it.start(), it.end())), i32::MAX, &proto.reserved_name)?;
        let values = proto.value.iter().filter_map(|it| enumeration.get_value_by_name(it.name()));
        // The first value is the default.
        for (_, value) in self.sorted(values.enumerate(), |(index, value)| (*index > 0, value.number())) {
            write!(self.out, "{} = {}", value.name(), value.number())?;
            self.out.option_list(&[], &value.options())?;
            writeln!(self.out, ";")?;
        }
        self.out.close()
    }

    fn reserved(&mut self, ranges: impl Iterator<Item = (i32, i32)>, max: i32, names: &[String]) -> Result {
        let ranges = self.sorted(ranges, |it| *it).into_iter().map(|(first, last)| range(first, last, max));
        let names = self.sorted(names.iter(), |it| *it).into_iter().map(|it| quoted(it));
        let lists = [ranges.collect::<Vec<_>>(), names.collect()];
        lists.iter().filter(|it| !it.is_empty()).try_for_each(|it| writeln!(self.out, "reserved {};", it.join(", ")))
    }

    fn service(&mut self, service: &ServiceDescriptor) -> Result {
        self.out.open(format_args!("service {}", service.name()), Some(service.options()))?;
        for method in service.methods() {
            let side = |is_stream, name| format!("({}{name})", if is_stream { "stream " } else { "" });
            let input = side(method.is_client_streaming(), method.method_descriptor_proto().input_type());
            let output = side(method.is_server_streaming(), method.method_descriptor_proto().output_type());
            self.out.open(format_args!("rpc {}{input} returns {output}", method.name()), Some(method.options()))?;
            self.out.close()?;
        }
        self.out.close()
    }
}

fn range(first: i32, last: i32, max: i32) -> String {
    match last {
        _ if last == first => first.to_string(),
        _ if last >= max => format!("{first} to max"),
        _ => format!("{first} to {last}"),
    }
}
