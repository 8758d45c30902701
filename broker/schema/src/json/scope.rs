//! What a `$ref` refers to, among a schema and its references. A URL is only ever a name.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use url::Url;

use super::value::brief;

const URL_BYTES_MAX: usize = 1024;
const RESOURCES_MAX: usize = 10_000;
/// The base of a schema that has no `$id`.
const BASE: &str = "schema:///";

/// A subschema, and the resource that it is in.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub value: &'a Value,
    resource: usize,
}

/// A document, or a subschema with an `$id`.
struct Resource<'a> {
    root: &'a Value,
    url: Url,
    draft: u16,
}

#[derive(Default)]
pub(super) struct Scopes<'a> {
    /// The first is the schema itself.
    resources: Vec<Resource<'a>>,
    by_root: HashMap<*const Value, usize>,
    by_name: HashMap<&'a str, usize>,
    by_url: HashMap<Url, usize>,
    anchors: HashMap<(usize, &'a str), &'a Value>,
    /// By name, then by resource. A `$recursiveAnchor` has the empty name.
    dynamic_anchors: HashMap<&'a str, BTreeMap<usize, &'a Value>>,
}

impl<'a> Scopes<'a> {
    pub fn new(root: &'a Value, references: &'a [(&'a str, Value)]) -> Result<Self, String> {
        let mut scopes = Scopes::default();
        let base = Url::parse(BASE).map_err(|error| error.to_string())?;
        scopes.add_document(root, base.clone(), 7)?;
        let root_url = scopes.resources[0].url.clone();
        for (name, document) in references {
            let name = name.trim_end_matches('#');
            let url = join(&root_url, name).or_else(|_| join(&base, name))?;
            scopes.by_name.insert(name, scopes.resources.len());
            scopes.add_document(document, url, scopes.resources[0].draft)?;
        }
        Ok(scopes)
    }

    pub fn root(&self) -> Place<'a> {
        self.root_of(0)
    }

    pub fn draft(&self, place: Place) -> u16 {
        self.resources[place.resource].draft
    }

    pub fn child(&self, parent: Place, value: &'a Value) -> Place<'a> {
        Place { value, resource: self.by_root.get(&std::ptr::from_ref(value)).copied().unwrap_or(parent.resource) }
    }

    pub fn resolve(&self, from: Place, reference: &str) -> Result<Place<'a>, String> {
        let missing = || format!("the $ref {} is neither in the schema nor among its references", brief(reference));
        let (name, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let resource = match self.by_name.get(name) {
            _ if name.is_empty() => from.resource,
            Some(resource) => *resource,
            None => *self.by_url.get(&join(&self.resources[from.resource].url, name)?).ok_or_else(missing)?,
        };
        let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return Ok(Place { value: self.anchors.get(&(resource, &*fragment)).ok_or_else(missing)?, resource });
        }
        fragment.split('/').skip(1).try_fold(self.root_of(resource), |place, token| {
            let value = match place.value {
                Value::Array(items) => token.parse().ok().and_then(|index: usize| items.get(index)),
                other => other.get(token.replace("~1", "/").replace("~0", "~")),
            };
            Ok(self.child(place, value.ok_or_else(missing)?))
        })
    }

    /// A dynamic reference goes to the outermost anchor of its name on the way to it. That is the same for every way if
    /// the schema itself has the anchor, or only one resource has.
    pub fn resolve_dynamic(&self, from: Place, reference: &str) -> Result<Place<'a>, String> {
        let first = self.resolve(from, reference)?;
        let Some(anchors) = self.dynamic_anchors.get(reference.split_once('#').map_or("", |(_, name)| name)) else {
            return Ok(first);
        };
        let is_dynamic = anchors.get(&first.resource).is_some_and(|it| std::ptr::eq(*it, first.value));
        match anchors.get(&0) {
            _ if !is_dynamic || anchors.len() == 1 => Ok(first),
            Some(value) => Ok(Place { value, resource: 0 }),
            None => Err(format!(
                "the dynamic reference {} has several possible targets; put the anchor in the root, or use $ref",
                brief(reference)
            )),
        }
    }

    fn root_of(&self, resource: usize) -> Place<'a> {
        Place { value: self.resources[resource].root, resource }
    }

    fn add_document(&mut self, root: &'a Value, url: Url, default_draft: u16) -> Result<(), String> {
        let draft = draft_of(root).unwrap_or(default_draft);
        self.by_url.entry(url.clone()).or_insert(self.resources.len());
        let url = join(&url, id_of(root, draft).0)?;
        let resource = self.add_resource(Resource { root, url, draft })?;
        self.scan(root, resource)
    }

    fn add_resource(&mut self, resource: Resource<'a>) -> Result<usize, String> {
        let index = self.resources.len();
        if index == RESOURCES_MAX {
            return Err(format!("it has more than the limit of {RESOURCES_MAX} subschemas with an $id"));
        }
        self.by_root.insert(resource.root, index);
        self.by_url.entry(resource.url.clone()).or_insert(index);
        self.resources.push(resource);
        Ok(index)
    }

    /// Finds ids and anchors, under unknown keywords too, since a `$ref` may point there.
    fn scan(&mut self, value: &'a Value, mut resource: usize) -> Result<(), String> {
        let members = match value {
            Value::Object(members) => members,
            Value::Array(items) => return items.iter().try_for_each(|it| self.scan(it, resource)),
            _ => return Ok(()),
        };
        let Resource { root, url, draft } = &self.resources[resource];
        let (id, id_anchor) = id_of(value, *draft);
        let is_ignored = *draft < 2019 && members.contains_key("$ref");
        if !id.is_empty() && !is_ignored && !std::ptr::eq(*root, value) {
            let draft = draft_of(value).unwrap_or(*draft);
            resource = self.add_resource(Resource { root: value, url: join(url, id)?, draft })?;
        }
        let text = |keyword| members.get(keyword).and_then(Value::as_str);
        for anchor in [id_anchor, text("$anchor"), text("$dynamicAnchor")].into_iter().flatten() {
            self.anchors.entry((resource, anchor)).or_insert(value);
        }
        let recursive = (value["$recursiveAnchor"] == true).then_some("");
        if let Some(anchor) = text("$dynamicAnchor").or(recursive) {
            self.dynamic_anchors.entry(anchor).or_default().entry(resource).or_insert(value);
        }
        for (keyword, held) in members {
            match (keyword.as_str(), held) {
                ("const" | "default" | "enum" | "examples", _) => {}
                (
                    "$defs" | "definitions" | "dependencies" | "dependentSchemas" | "patternProperties" | "properties",
                    Value::Object(by_name),
                ) => by_name.values().try_for_each(|it| self.scan(it, resource))?,
                _ => self.scan(held, resource)?,
            }
        }
        Ok(())
    }
}

/// As in Confluent's registry, a `$schema` that names no known draft means draft 7.
fn draft_of(schema: &Value) -> Option<u16> {
    let url = schema.get("$schema")?.as_str()?.trim_end_matches('#');
    Some(match url.split_once("://json-schema.org/").map(|(_, path)| path) {
        Some("draft-04/schema") => 4,
        Some("draft-06/schema") => 6,
        Some("draft/2019-09/schema") => 2019,
        Some("draft/2020-12/schema") => 2020,
        _ => 7,
    })
}

/// The URL and the anchor that a schema's id gives.
fn id_of(schema: &Value, draft: u16) -> (&str, Option<&str>) {
    let id = schema[if draft == 4 { "id" } else { "$id" }].as_str().unwrap_or_default();
    id.split_once('#').map_or((id, None), |(url, anchor)| (url, Some(anchor)))
}

fn join(base: &Url, relative: &str) -> Result<Url, String> {
    let too_long = || format!("the URL {} is longer than the limit of {URL_BYTES_MAX} bytes", brief(relative));
    if relative.is_empty() {
        return Ok(base.clone());
    } else if relative.len() > URL_BYTES_MAX {
        return Err(too_long());
    }
    // Nothing is relative to a URN, so the name then stands alone.
    let url =
        if base.cannot_be_a_base() { Url::parse(BASE).and_then(|it| it.join(relative)) } else { base.join(relative) };
    let url = url.map_err(|error| format!("{} is not a URL: {error}", brief(relative)))?;
    if url.as_str().len() > URL_BYTES_MAX { Err(too_long()) } else { Ok(url) }
}
