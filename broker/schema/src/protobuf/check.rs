//! Checks a file before the library links it: our limits, and the rules that the library assumes but does not check.

use std::collections::BTreeSet;

use prost::Message;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, UninterpretedOption,
};

use super::limits::{
    DECLARATIONS_MAX, ENUM_DEFAULTS_MAX, EXTENSIONS_MAX, LIST_MAX, MEMBERS_MAX, NAME_BYTES_MAX, NAME_PARTS_MAX,
    NAMES_BYTES_MAX, NESTING_MAX, OPTIONS_BYTES_MAX, at_most, too_deep,
};
use super::options::is_confluent;
use super::scan::{NO_EDITIONS, is_word};

pub(super) const DESCRIPTOR_FILE: &str = "google/protobuf/descriptor.proto";

#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum Origin {
    #[default]
    Source,
    Descriptor,
    /// One of the library's own files.
    Google,
}

/// Keeps count over all the files of one schema.
#[derive(Default)]
pub(super) struct Checker {
    pub(super) declarations: usize,
    pub(super) names_bytes: usize,
    enum_defaults: usize,
    options_bytes: usize,
    /// By the last part of the extended message's name, since names are not resolved yet.
    extensions: BTreeSet<(String, i32)>,
    is_proto3: bool,
    origin: Origin,
}

macro_rules! options {
    ($checker:expr, $owner:expr) => {
        $checker.options($owner.options.iter_mut().flat_map(|it| &mut it.uninterpreted_option))?
    };
}

impl Checker {
    pub(super) fn file(&mut self, file: &mut FileDescriptorProto, origin: Origin) -> Result<(), String> {
        self.origin = origin;
        self.is_proto3 = match file.syntax.as_deref() {
            None | Some("proto2") => false,
            Some("proto3") => true,
            Some("editions") => return Err(NO_EDITIONS.into()),
            Some(other) => return Err(format!("the syntax {other:?} is neither proto2 nor proto3")),
        };
        let package = file.package().to_owned();
        at_most(package.split('.').count(), NAME_PARTS_MAX, "parts in its package's name")?;
        package.split_terminator('.').try_fold(String::new(), |scope, part| self.declare(&scope, part))?;
        options!(self, file);
        for service in &mut file.service {
            let name = self.declare(&package, service.name())?;
            options!(self, service);
            for method in &mut service.method {
                self.declare(&name, method.name())?;
                options!(self, method);
            }
        }
        file.enum_type.iter_mut().try_for_each(|it| self.enumeration(&package, it))?;
        file.extension.iter_mut().try_for_each(|it| self.extension(&package, it))?;
        file.message_type.iter_mut().try_for_each(|it| self.message(&package, it, 1))
    }

    pub(super) fn count_options(&mut self, bytes: usize) -> Result<(), String> {
        self.options_bytes += bytes;
        at_most(self.options_bytes, OPTIONS_BYTES_MAX, "bytes of options")
    }

    fn declare(&mut self, scope: &str, name: &str) -> Result<String, String> {
        if !name.chars().all(is_word) || name.chars().next().is_none_or(|it| it.is_ascii_digit()) {
            return Err(format!("{name:?} is not a valid name"));
        }
        let full_name = if scope.is_empty() { name.into() } else { format!("{scope}.{name}") };
        self.declarations += 1;
        self.names_bytes += full_name.len();
        at_most(full_name.len(), NAME_BYTES_MAX, "bytes in a name")?;
        at_most(self.names_bytes, NAMES_BYTES_MAX, "bytes in all its full names")?;
        at_most(self.declarations, DECLARATIONS_MAX, "declarations")?;
        Ok(full_name)
    }

    fn options<'a>(&mut self, options: impl Iterator<Item = &'a mut UninterpretedOption>) -> Result<(), String> {
        for option in options {
            if self.origin == Origin::Descriptor {
                return Err("the descriptor has uninterpreted options".into());
            }
            at_most(option.name.len(), NAME_PARTS_MAX, "parts in an option's name")?;
            self.count_options(option.encoded_len())?;
            // Java's serializer writes these names so even inside `io.confluent`, where they would resolve wrongly.
            for part in option.name.iter_mut().filter(|it| is_confluent(&it.name_part)) {
                part.name_part.insert(0, '.');
            }
        }
        Ok(())
    }

    fn message(&mut self, scope: &str, message: &mut DescriptorProto, depth: usize) -> Result<(), String> {
        let name = self.declare(scope, message.name())?;
        if depth > NESTING_MAX {
            return Err(too_deep(NESTING_MAX));
        }
        if scope == "google.protobuf" && name.ends_with("Options") && self.origin != Origin::Google {
            return Err(format!("only {DESCRIPTOR_FILE} may define {name}"));
        }
        if self.is_proto3 && !message.extension_range.is_empty() {
            return Err(format!("{name} has an extension range, which proto3 does not allow"));
        }
        at_most(message.field.len(), MEMBERS_MAX, format_args!("fields in {name}"))?;
        let reserved = message.reserved_range.iter().map(|it| (it.start(), it.end().saturating_sub(1)));
        let extendable = message.extension_range.iter().map(|it| (it.start(), it.end().saturating_sub(1)));
        self.ranges(&name, reserved.chain(extendable).collect())?;
        check_reserved(&name, &message.reserved_name, message.field.iter().map(|it| it.name()))?;
        check_map_entry(&name, message)?;
        let mut oneofs: Vec<i32> = message.field.iter().filter_map(|it| it.oneof_index).collect();
        oneofs.sort_unstable();
        for oneof in oneofs.chunk_by(i32::eq) {
            at_most(oneof.len(), LIST_MAX, format_args!("fields in a oneof of {name}"))?;
        }
        options!(self, message);
        for range in &mut message.extension_range {
            options!(self, range);
        }
        for oneof in &mut message.oneof_decl {
            self.declare(&name, oneof.name())?;
            options!(self, oneof);
        }
        message.field.iter_mut().try_for_each(|it| self.field(&name, it))?;
        message.enum_type.iter_mut().try_for_each(|it| self.enumeration(&name, it))?;
        message.extension.iter_mut().try_for_each(|it| self.extension(&name, it))?;
        message.nested_type.iter_mut().try_for_each(|it| self.message(&name, it, depth + 1))
    }

    fn field(&mut self, scope: &str, field: &mut FieldDescriptorProto) -> Result<(), String> {
        let name = self.declare(scope, field.name())?;
        options!(self, field);
        let Some(default) = &field.default_value else { return Ok(()) };
        at_most(default.len(), NAME_BYTES_MAX, format_args!("bytes in the default of {name}"))?;
        if field.label() == Label::Repeated || (field.r#type() == Type::Bytes && !is_escaped_bytes(default)) {
            return Err(format!("the default of {name} is not valid"));
        }
        self.enum_defaults += usize::from(field.type_name.is_some());
        at_most(self.enum_defaults, ENUM_DEFAULTS_MAX, "enum fields with a default")
    }

    fn extension(&mut self, scope: &str, field: &mut FieldDescriptorProto) -> Result<(), String> {
        let extended = field.extendee().rsplit('.').next().unwrap_or_default();
        if !self.extensions.insert((extended.into(), field.number())) {
            return Err(format!("two extensions of {extended} have the number {}", field.number()));
        }
        at_most(self.extensions.len(), EXTENSIONS_MAX, "extensions")?;
        self.field(scope, field)
    }

    fn enumeration(&mut self, scope: &str, enumeration: &mut EnumDescriptorProto) -> Result<(), String> {
        let name = self.declare(scope, enumeration.name())?;
        match enumeration.value.first() {
            None => return Err(format!("the enum {name} has no values")),
            Some(first) if self.is_proto3 && first.number() != 0 => {
                return Err(format!("the first value of the enum {name} must be 0 in proto3"));
            }
            Some(_) => at_most(enumeration.value.len(), MEMBERS_MAX, format_args!("values in {name}"))?,
        }
        self.ranges(&name, enumeration.reserved_range.iter().map(|it| (it.start(), it.end())).collect())?;
        check_reserved(&name, &enumeration.reserved_name, enumeration.value.iter().map(|it| it.name()))?;
        options!(self, enumeration);
        for value in &mut enumeration.value {
            self.declare(scope, value.name())?;
            options!(self, value);
        }
        Ok(())
    }

    /// Each range is its first number and its last.
    fn ranges(&mut self, owner: &str, mut ranges: Vec<(i32, i32)>) -> Result<(), String> {
        at_most(ranges.len(), LIST_MAX, format_args!("ranges in {owner}"))?;
        self.declarations += ranges.len();
        ranges.sort_unstable();
        if ranges.iter().any(|(first, last)| first > last) || ranges.windows(2).any(|pair| pair[0].1 >= pair[1].0) {
            return Err(format!("the ranges of {owner} overlap, or one ends before it starts"));
        }
        Ok(())
    }
}

fn check_reserved<'a>(owner: &str, reserved: &[String], mut used: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let reserved: BTreeSet<&str> = reserved.iter().map(String::as_str).collect();
    used.find(|it| reserved.contains(it)).map_or(Ok(()), |name| Err(format!("{owner} uses the reserved name {name}")))
}

/// `protoc` refuses an entry that is written out in source, but Java's serializer writes maps that way.
fn check_map_entry(name: &str, message: &DescriptorProto) -> Result<(), String> {
    let is_entry = message.options.as_ref().is_some_and(|options| {
        let mut written = options.uninterpreted_option.iter().filter(|it| it.identifier_value() != "false");
        options.map_entry() || written.any(|it| it.name.iter().any(|part| part.name_part == "map_entry"))
    });
    let field = |number, name| {
        let is_plain = |it: &FieldDescriptorProto| it.label() == Label::Optional && it.r#type() != Type::Group;
        message.field.iter().find(|it| it.number() == number && it.name() == name && is_plain(it))
    };
    let is_key = |it: &FieldDescriptorProto| {
        it.type_name().is_empty() && !matches!(it.r#type(), Type::Double | Type::Float | Type::Bytes)
    };
    if is_entry && !(message.field.len() == 2 && field(1, "key").is_some_and(is_key) && field(2, "value").is_some()) {
        return Err(format!(
            "the map entry {name} must have just a key (1) of an integer or string type and a value (2)"
        ));
    }
    Ok(())
}

/// The library panics on an octal escape over 255, and on a hexadecimal one that runs into a wide character.
fn is_escaped_bytes(default: &str) -> bool {
    let overflows = |it: &[u8]| matches!(it, [b'\\', b'4'..=b'7', b'0'..=b'7', b'0'..=b'7']);
    default.is_ascii() && !default.replace(r"\\", "_").as_bytes().windows(4).any(overflows)
}
