//! What any producer that follows the convention says of itself: its registry, and its schemas.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::keys::{self, Class, ProducerId};
use crate::selector::Selector;

pub(crate) const INTROSPECT: &str = "introspect";
pub(crate) const DESCRIBE: &str = "describe";
/// The procedures with which a producer describes itself.
pub(crate) const SELF_DESCRIBING: [&str; 2] = [INTROSPECT, DESCRIBE];
/// The one kind of procedure that changes nothing.
pub(crate) const READ: &str = "read";
/// An observer knows of this many at most, and of a quarter more if they are brokers.
pub(crate) const PRODUCERS_MAX: usize = 8192;
const JSON_SCHEMA: &str = "json-schema";
/// Of subjects, procedures and deprecated subjects together, and of types.
const ENTRIES_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 256;

macro_rules! tables {
    ($($item:item)*) => { $(#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)] #[serde(default)] $item)* };
}

tables! {
    pub struct Registry {
        pub registry: About,
        pub producer: Named,
        pub subject: Vec<Subject>,
        pub procedure: Vec<Procedure>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub deprecated: Vec<Deprecated>,
    }

    pub struct About {
        pub version: String,
        pub app: String,
        pub convention: u32,
    }

    pub struct Named {
        pub name: String,
    }

    pub struct Subject {
        pub path: String,
        pub class: String,
        #[serde(rename = "type")]
        pub type_name: String,
        pub since: String,
        pub description: String,
        pub qos: Option<String>,
        pub ttl_s: Option<u64>,
        pub rate: Option<String>,
        pub cardinality: Option<usize>,
    }

    pub struct Procedure {
        pub path: String,
        pub kind: String,
        pub request: Option<String>,
        pub reply: String,
        pub idempotent: bool,
        pub since: String,
        pub description: String,
    }

    pub struct Deprecated {
        pub path: String,
        pub class: String,
        pub replaced_by: Option<String>,
    }
}

/// No number of other applications' producers crowds the brokers out.
pub(crate) fn room_for(id: &ProducerId) -> usize {
    PRODUCERS_MAX + id.node_id().map_or(0, |_| PRODUCERS_MAX / 4)
}

/// In a pattern, `{name}` stands for one chunk, and a last `{name...}` for one or more.
pub(crate) fn fits(pattern: &str, path: &str) -> bool {
    let mut chunks = path.split('/');
    let is_alike = |wanted: &str| chunks.next().is_some_and(|found| wanted == found || wanted.starts_with('{'));
    pattern.split('/').all(is_alike) && (pattern.ends_with("...}") || chunks.next().is_none())
}

fn within_limits<'name>(entries: usize, mut names: impl Iterator<Item = &'name String>) -> Result<(), String> {
    let fits = entries <= ENTRIES_MAX && names.all(|name| name.len() <= NAME_BYTES_MAX);
    fits.then_some(()).ok_or_else(|| "it has over 1024 entries, or a name of over 256 bytes".into())
}

/// A pattern as a key expression.
pub(crate) fn wildcards(pattern: &str) -> String {
    let wildcard = |chunk: &str| if chunk.ends_with("...}") { "*/**" } else { "*" };
    let chunks = pattern.split('/').map(|chunk| if chunk.starts_with('{') { wildcard(chunk) } else { chunk });
    chunks.collect::<Vec<_>>().join("/")
}

impl Deprecated {
    /// An entry may leave out the class, or put it before the path.
    pub(crate) fn covers(&self, class: &str, path: &str) -> bool {
        (self.class == class || Class::named(&self.class).is_none()) && names(&self.path, class, path)
    }

    pub(crate) fn is_replaced_by(&self, class: &str, path: &str) -> bool {
        self.replaced_by.as_ref().is_some_and(|pattern| names(pattern, class, path))
    }
}

fn names(pattern: &str, class: &str, path: &str) -> bool {
    fits(pattern, path) || keys::strip_base(class, pattern).is_some_and(|pattern| fits(pattern, path))
}

impl Registry {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Registry, String> {
        let it: Registry = toml::from_slice(bytes).map_err(|error| {
            let before = error.span().and_then(|span| bytes.get(..span.start)).unwrap_or_default();
            format!("it is no registry: line {}: {}", before.split(|byte| *byte == b'\n').count(), error.message())
        })?;
        if it == Registry::default() {
            return Err("it has none of a registry's tables".into());
        }
        let subjects = it.subject.iter().flat_map(|it| [&it.path, &it.class, &it.type_name]);
        let procedures =
            it.procedure.iter().flat_map(|it| [&it.path, &it.kind, &it.reply].into_iter().chain(&it.request));
        let deprecated = it.deprecated.iter().flat_map(|it| [&it.path, &it.class].into_iter().chain(&it.replaced_by));
        let names = subjects.chain(procedures).chain(deprecated).chain([&it.registry.app, &it.registry.version]);
        within_limits(it.subject.len() + it.procedure.len() + it.deprecated.len(), names)?;
        Ok(it)
    }

    /// Of several that fit, a fixed chunk goes before a variable, and that before the rest of the path.
    pub(crate) fn subject(&self, class: Class, path: &str) -> Option<&Subject> {
        let fitting = self.subject.iter().filter(|it| it.class == class.chunk() && fits(&it.path, path));
        let looseness = |chunk: &str| (chunk.starts_with('{'), chunk.ends_with("...}"));
        fitting.min_by_key(|it| it.path.split('/').map(looseness).collect::<Vec<_>>())
    }

    pub(crate) fn type_of(&self, class: Class, path: &str) -> Option<&str> {
        match class {
            Class::Rpc => self.procedure.iter().find(|it| fits(&it.path, path)).map(|it| &*it.reply),
            _ => self.subject(class, path).map(|it| &*it.type_name),
        }
    }

    /// The types that need a schema. The convention itself gives the shapes of its own two replies.
    pub(crate) fn types(&self) -> BTreeSet<&str> {
        let procedures = self.procedure.iter().filter(|it| !SELF_DESCRIBING.contains(&&*it.path));
        let exchanged = procedures.flat_map(|it| it.request.iter().chain([&it.reply]));
        let all = self.subject.iter().map(|it| &it.type_name).chain(exchanged);
        all.map(String::as_str).filter(|name| !name.is_empty()).collect()
    }

    /// The keys of its procedures that `selector` names, each with whether it is read-only. The selector must give the
    /// value of any variable.
    pub(crate) fn calls(&self, producer: &ProducerId, selector: &Selector) -> BTreeMap<String, bool> {
        let typed = selector.0.iter().filter_map(|it| Some(it.split_once("/@rpc/")?.1.split_once('/')?.1));
        let paths = self.procedure.iter().map(|it| &*it.path).chain(typed).filter(|path| keys::is_path(path));
        let call = |path| {
            let key = Some(producer.key(Class::Rpc, path)).filter(|key| selector.matches(key))?;
            let fitting = self.procedure.iter().filter(|it| fits(&it.path, path));
            Some((key, fitting.map(|it| it.kind == READ).min()?))
        };
        paths.filter_map(call).collect()
    }
}

/// The reply to `describe`.
#[derive(Debug)]
pub(crate) struct Schemas {
    pub app: String,
    pub types: BTreeMap<String, Shape>,
}

/// It is kept as text, since a parsed value can take many times the memory.
#[derive(Debug)]
pub(crate) struct Shape {
    pub is_json_schema: bool,
    /// With its keys in order. For a kind other than JSON Schema, all that was served.
    pub text: String,
    /// Of `text`. The served hash is not relied on, as it may have been left as it was.
    pub digest: String,
}

impl Schemas {
    pub fn parse(bytes: &[u8]) -> Result<Schemas, String> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default)]
            app: String,
            types: BTreeMap<String, Map<String, Value>>,
        }
        let Reply { app, types } =
            serde_json::from_slice(bytes).map_err(|error| format!("it is no set of schemas: {error}"))?;
        within_limits(types.len(), types.keys().chain([&app]))?;
        let shape = |mut served: Map<String, Value>| {
            let schema =
                served.get("schema").filter(|_| served.get("kind").is_some_and(|it| it == JSON_SCHEMA)).cloned();
            served.remove("hash");
            let is_json_schema = schema.is_some();
            let text = schema.unwrap_or(served.into()).to_string();
            Shape { is_json_schema, digest: keys::hash(text.as_bytes(), 32), text }
        };
        Ok(Schemas { app, types: types.into_iter().map(|(name, served)| (name, shape(served))).collect() })
    }
}

impl Shape {
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}
