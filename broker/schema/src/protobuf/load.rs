//! Reads a schema and what it imports into a pool of descriptors.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorError, DescriptorPool, DynamicMessage, FileDescriptor, ReflectMessage, Value};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::builtin;
use super::check::{Checker, DESCRIPTOR_FILE, Origin};
use super::imports::Imports;
use super::limits::{NAME_BYTES_MAX, NESTING_MAX, at_most};
use super::options::is_confluent;
use super::scan::scan;
use super::table::Table;
use super::wire::{Walk, Work};
use crate::format::Referenced;

/// A subject's file has no name of its own, and this is the one that Confluent's registry gives it.
const ROOT: &str = "default";

/// What a declaration takes in the pool and the table, apart from its name.
const DECLARATION_BYTES: usize = 1200;

static DESCRIPTORS: LazyLock<Table> = LazyLock::new(|| Table::new(&DescriptorPool::global()));

pub(super) struct Loaded {
    pub(super) file: FileDescriptor,
    /// As they were written. Those of `file` are not, as `Loader::add` explains.
    pub(super) imports: Imports,
    pub(super) weight: usize,
}

#[derive(Default)]
struct Loader<'a> {
    references: &'a [Referenced],
    pool: DescriptorPool,
    checker: Checker,
    /// Each file with all that it imports publicly. The set is empty while the file is being added.
    exports: BTreeMap<String, BTreeSet<String>>,
    files_bytes: usize,
}

/// A file that is not linked yet.
struct Unlinked {
    proto: FileDescriptorProto,
    /// A descriptor as it came, since `proto` has no place for its custom options.
    bytes: Option<Vec<u8>>,
    origin: Origin,
}

pub(super) fn load(text: &str, references: &[Referenced]) -> Result<Loaded, String> {
    let mut loader = Loader { references, ..Loader::default() };
    let imports = loader.add(ROOT, read(text)?)?;
    let file = loader.pool.get_file_by_name(ROOT).ok_or("it is not a Protobuf file")?;
    let Checker { declarations, names_bytes, .. } = loader.checker;
    Ok(Loaded { file, imports, weight: declarations * DECLARATION_BYTES + 2 * names_bytes + 3 * loader.files_bytes })
}

/// Source that declares anything has a character that base64 lacks.
pub(super) fn is_descriptor(text: &str) -> bool {
    let text = text.trim();
    !text.is_empty()
        && !text.starts_with('/')
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"+/=".contains(&it))
}

/// An encoded descriptor with another name and other imports, and without its comments.
pub(super) fn rewrite(descriptor: &[u8], name: &str, imports: &Imports) -> Result<Vec<u8>, String> {
    let kind = FileDescriptorProto::default().descriptor();
    let mut file = DynamicMessage::decode(kind, descriptor).map_err(not_a_descriptor)?;
    let indexes = |indexes: &[i32]| Value::List(indexes.iter().copied().map(Value::I32).collect());
    file.clear_field_by_name("source_code_info");
    file.set_field_by_name("name", Value::String(name.into()));
    file.set_field_by_name("dependency", Value::List(imports.paths.iter().cloned().map(Value::String).collect()));
    file.set_field_by_name("public_dependency", indexes(&imports.public));
    file.set_field_by_name("weak_dependency", indexes(&imports.weak));
    Ok(file.encode_to_vec())
}

fn read(text: &str) -> Result<Unlinked, String> {
    let file = if is_descriptor(text) { read_descriptor(text)? } else { read_source(text)? };
    // The library relies on the types of the standard options, so another version of their file gives way to its own.
    let declares = |name| file.proto.message_type.iter().any(|it| it.name() == name);
    if file.proto.package() == "google.protobuf" && declares("FileDescriptorSet") {
        return read_google(DESCRIPTOR_FILE).ok_or_else(|| format!("{DESCRIPTOR_FILE} is missing"));
    }
    Ok(file)
}

fn read_source(text: &str) -> Result<Unlinked, String> {
    // Only the debug form of the error has the line and the column.
    let file = File::from_source("", &scan(text)?)
        .map_err(|it| format!("line {}", format!("{it:?}").trim_start_matches(':')))?;
    let mut proto: FileDescriptorProto = file.into();
    // Confluent's registry writes its tags into a schema without the import that they need.
    let has_tags = text.split(['(', ')']).any(|name| is_confluent(name.trim()));
    if has_tags && !proto.dependency.iter().any(|path| path.ends_with("meta.proto")) {
        proto.dependency.push("confluent/meta.proto".into());
    }
    Ok(Unlinked { proto, bytes: None, origin: Origin::Source })
}

fn read_descriptor(text: &str) -> Result<Unlinked, String> {
    let bytes = BASE64_STANDARD.decode(text.trim()).map_err(not_a_descriptor)?;
    let kind = DESCRIPTORS.named("google.protobuf.FileDescriptorProto").ok_or("descriptors are not supported")?;
    // The file, a field and its options are levels too.
    Walk::new(&DESCRIPTORS, NESTING_MAX + 4, Work::limited()).check(kind, &bytes, 1).map_err(not_a_descriptor)?;
    let proto = FileDescriptorProto::decode(&*bytes).map_err(not_a_descriptor)?;
    Ok(Unlinked { proto, bytes: Some(bytes), origin: Origin::Descriptor })
}

fn read_google(path: &str) -> Option<Unlinked> {
    let file = GoogleFileResolver::new().open_file(path).ok()?;
    Some(Unlinked { proto: file.into(), bytes: None, origin: Origin::Google })
}

fn not_a_descriptor(error: impl std::fmt::Display) -> String {
    format!("it is neither .proto source nor a file descriptor in base64: {error}")
}

impl Loader<'_> {
    fn add(&mut self, name: &str, file: Unlinked) -> Result<Imports, String> {
        let imports = Imports::of(&file.proto)?;
        self.exports.insert(name.into(), BTreeSet::new());
        let mut visible = BTreeSet::new();
        let mut exports = BTreeSet::from([name.to_owned()]);
        for (path, modifier) in imports.iter() {
            let imported = self.import(path)?;
            exports.extend(imported.iter().filter(|_| modifier == "public ").cloned());
            visible.extend(imported);
        }
        self.exports.insert(name.into(), exports);
        // The library misses a chain of public imports, and takes exponential time over a web of them. So it is given
        // all that a file can see as plain imports.
        let plain = Imports { paths: visible.into_iter().collect(), ..Imports::default() };
        self.link(name, file, &plain)?;
        Ok(imports)
    }

    fn import(&mut self, path: &str) -> Result<BTreeSet<String>, String> {
        at_most(path.len(), NAME_BYTES_MAX, "bytes in an import's path")?;
        if !self.exports.contains_key(path) {
            let given = self.references.iter().rfind(|it| it.name == path).map(|it| read(&it.text));
            let file = given
                .or_else(|| builtin::source(path).map(|it| read_source(&it)))
                .or_else(|| read_google(path).map(Ok))
                .ok_or_else(|| {
                    format!(
                        "it imports {path:?}, but has no reference of that name; register that file, and refer to it"
                    )
                })?;
            let added = file.and_then(|file| self.add(path, file));
            added.map_err(
                |reason| if reason.starts_with("in \"") { reason } else { format!("in {path:?}: {reason}") },
            )?;
        }
        let exports = self.exports.get(path).filter(|it| !it.is_empty());
        exports.cloned().ok_or_else(|| format!("{path:?} imports itself"))
    }

    fn link(&mut self, name: &str, file: Unlinked, imports: &Imports) -> Result<(), String> {
        let Unlinked { mut proto, bytes, origin } = file;
        // What decoding left out is the custom options.
        self.checker.count_options(bytes.as_ref().map_or(0, |it| it.len().saturating_sub(proto.encoded_len())))?;
        // The library would search all the locations for each option and each error.
        let locations = proto.source_code_info.take().unwrap_or_default().location;
        self.checker.file(&mut proto, origin)?;
        let bytes = rewrite(&bytes.unwrap_or_else(|| proto.encode_to_vec()), name, imports)?;
        self.files_bytes += bytes.len();
        self.pool.decode_file_descriptor_proto(&*bytes).map_err(|error: DescriptorError| {
            match locations.iter().find(|it| Some(&*it.path) == error.path()).and_then(|it| it.span.first()) {
                Some(line) => format!("line {}: {error}", line.saturating_add(1)),
                None => error.to_string(),
            }
        })
    }
}
