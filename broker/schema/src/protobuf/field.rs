//! A field or an extension, in the one shape that printing needs.

use std::fmt::{Result, Write};

use prost_reflect::prost_types::FieldDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::{DynamicMessage, ExtensionDescriptor, FieldDescriptor, Kind, MessageDescriptor, Syntax, Value};

use super::options::{quoted, write_value};
use super::source::Source;

pub(super) struct Field {
    pub(super) proto: FieldDescriptorProto,
    kind: Kind,
    options: DynamicMessage,
    default: Value,
    /// The group or the map entry that the field declares.
    pub(super) declares: Option<MessageDescriptor>,
}

impl Field {
    pub(super) fn of(field: &FieldDescriptor) -> Field {
        let entry_name = camel_case(&format!("_{}_entry", field.name()));
        let declares = field.kind().as_message().cloned().filter(|message| {
            message.parent_message().as_ref() == Some(field.parent_message())
                && (field.is_group() || (field.is_map() && message.name() == entry_name))
        });
        let default = Value::default_value_for_field(field);
        Field {
            proto: field.field_descriptor_proto().clone(),
            kind: field.kind(),
            options: field.options(),
            default,
            declares,
        }
    }

    pub(super) fn of_extension(field: ExtensionDescriptor) -> Field {
        let declares = field.kind().as_message().cloned().filter(|_| field.is_group());
        let default = Value::default_value_for_extension(&field);
        Field {
            proto: field.field_descriptor_proto().clone(),
            kind: field.kind(),
            options: field.options(),
            default,
            declares,
        }
    }

    pub(super) fn group(&self) -> Option<&MessageDescriptor> {
        self.declares.as_ref().filter(|_| self.proto.r#type() == Type::Group)
    }

    /// The oneof that stands in source. A descriptor also has one for each `optional` of proto3.
    pub(super) fn oneof(&self) -> Option<i32> {
        self.proto.oneof_index.filter(|_| !self.proto.proto3_optional())
    }

    /// All up to the semicolon, or up to a group's body.
    pub(super) fn write(&self, out: &mut Source, syntax: Syntax) -> Result {
        let label = match self.proto.label() {
            _ if self.oneof().is_some() => "",
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if syntax == Syntax::Proto2 || self.proto.proto3_optional() => "optional ",
            Label::Optional => "",
        };
        let name = self.proto.name();
        match (self.group(), &self.declares) {
            (Some(group), _) => write!(out, "{label}group {}", group.name())?,
            (None, Some(entry)) => {
                let key = type_name(&entry.map_entry_key_field().kind());
                write!(out, "map<{key}, {}> {name}", type_name(&entry.map_entry_value_field().kind()))?;
            }
            (None, None) => write!(out, "{label}{} {name}", type_name(&self.kind))?,
        }
        write!(out, " = {}", self.proto.number())?;
        let mut first = Vec::new();
        if let Some(written) = &self.proto.default_value {
            let mut default = String::from("default = ");
            match self.kind {
                // The number would not say which alias was meant.
                Kind::Enum(_) => default.push_str(written),
                _ => write_value(&mut default, &self.default, &self.kind)?,
            }
            first.push(default);
        }
        if self.proto.json_name() != camel_case(name) {
            first.push(format!("json_name = {}", quoted(self.proto.json_name())));
        }
        out.option_list(&first, &self.options)
    }
}

pub(super) fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!(".{}", message.full_name()),
        Kind::Enum(enumeration) => format!(".{}", enumeration.full_name()),
        scalar => format!("{scalar:?}"),
    }
}

fn camel_case(name: &str) -> String {
    let mut is_capital = false;
    let letters = name.chars().filter_map(|letter| {
        let cased = if is_capital { letter.to_ascii_uppercase() } else { letter };
        is_capital = letter == '_';
        (!is_capital).then_some(cased)
    });
    letters.collect()
}
