//! How keys are spelled: `<base>/v1/<origin>/<class>/<producer>/<subject...>`.

use std::fmt::{self, Write};

use ring::digest::{SHA256, digest};

use crate::observation::Marks;

const SALT: &str = "sakia-fleet-v1";
const PRODUCER: &str = "sakia-";
const NAME_BYTES_MAX: usize = 256;
const UNESCAPED: &str = "its subject has a chunk that is not escaped";
const FORM: &str = "a key is v1/<origin>/<class>/<producer>/<subject>";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Telemetry,
    State,
    Events,
    Rpc,
}

impl Class {
    pub const ALL: [Class; 4] = [Class::Telemetry, Class::State, Class::Events, Class::Rpc];

    pub fn named(chunk: &str) -> Option<Class> {
        Class::ALL.into_iter().find(|it| it.chunk() == chunk)
    }

    pub fn chunk(self) -> &'static str {
        match self {
            Class::Telemetry => "telemetry",
            Class::State => "state",
            Class::Events => "events",
            Class::Rpc => "@rpc",
        }
    }
}

/// One broker on one host.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub origin: String,
    pub node_id: i32,
}

impl Source {
    pub fn id(&self, base: &str) -> ProducerId {
        ProducerId { base: base.into(), origin: self.origin.clone(), name: format!("{PRODUCER}{}", self.node_id) }
    }

    pub fn key(&self, base: &str, class: Class, subject: &str) -> String {
        self.id(base).key(class, subject)
    }
}

/// One producer of any application.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProducerId {
    pub base: String,
    pub origin: String,
    pub name: String,
}

impl ProducerId {
    pub fn key(&self, class: Class, subject: &str) -> String {
        under(&self.base, &format!("v1/{}/{}/{}/{subject}", self.origin, class.chunk(), self.name))
    }

    /// Present if it is a broker.
    pub fn node_id(&self) -> Option<i32> {
        node_id(&self.name)
    }

    /// Its name without the number that tells instances apart.
    pub fn program(&self) -> &str {
        self.name.rsplit_once('-').filter(|(_, number)| number.parse::<u64>().is_ok()).map_or(&self.name, |it| it.0)
    }

    /// Whether a user who types `name` means it.
    pub fn is_called(&self, name: &str) -> bool {
        [&self.name, &self.origin, self.program(), &self.to_string()].contains(&name)
            || self.node_id().is_some_and(|id| name.parse() == Ok(id))
    }
}

impl fmt::Display for ProducerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.origin, self.name)
    }
}

/// A key that follows the convention.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parts<'key> {
    pub base: &'key str,
    pub origin: &'key str,
    pub class: Class,
    pub producer: &'key str,
    pub subject: &'key str,
}

impl Parts<'_> {
    pub fn id(&self) -> ProducerId {
        ProducerId { base: self.base.into(), origin: self.origin.into(), name: self.producer.into() }
    }

    /// Its producer has a broker's name, though its number may be malformed.
    pub fn is_brokers(&self) -> bool {
        self.producer.starts_with(PRODUCER)
    }

    /// How a sample on this key breaks the convention, whatever its payload.
    pub fn flaw(&self, marks: Marks) -> Option<&'static str> {
        match self.class {
            _ if !is_path(self.subject) => Some(UNESCAPED),
            Class::Rpc => None,
            _ if marks.lacks_encoding => Some("it is sent with no encoding"),
            Class::State if marks.lacks_timestamp => Some("it is state, and is sent with no timestamp"),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Parsed<'key> {
    Ours {
        source: Source,
        class: Class,
        subject: &'key str,
    },
    /// Another application's, which may share the bus.
    Foreign,
    Malformed(&'static str),
}

pub(crate) fn under(base: &str, key: &str) -> String {
    if base.is_empty() { key.to_owned() } else { format!("{base}/{key}") }
}

pub(crate) fn strip_base<'key>(base: &str, key: &'key str) -> Option<&'key str> {
    if base.is_empty() { Some(key) } else { key.strip_prefix(base)?.strip_prefix('/') }
}

/// Takes a key apart, under whatever base it is.
pub(crate) fn split(key: &str) -> Result<Parts<'_>, &'static str> {
    let starts = key.match_indices("v1/").map(|(at, _)| at).take_while(|at| *at <= NAME_BYTES_MAX + 1);
    let bases = starts.filter_map(|at| if at == 0 { Some("") } else { key[..at].strip_suffix('/') });
    let readings = bases.filter_map(|base| Some(parts(base, strip_base(base, key)?.strip_prefix("v1/")?)));
    readings.reduce(Result::or).unwrap_or(Err(FORM))
}

fn parts<'key>(base: &'key str, rest: &'key str) -> Result<Parts<'key>, &'static str> {
    let &[origin, class, producer, subject] = rest.splitn(4, '/').collect::<Vec<_>>().as_slice() else {
        return Err(FORM);
    };
    let is_hex = |digits: &str| digits.len() == 12 && digits.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
    if !origin.strip_prefix("h-").is_some_and(is_hex) {
        return Err("its origin is not h- and 12 hex digits");
    }
    let class = Class::named(class).ok_or("its class is none of telemetry, state and events")?;
    if !is_chunk(producer) || producer.len() > NAME_BYTES_MAX {
        return Err("its producer is not a plain chunk");
    }
    check_base(base).map_err(|_| "its base is not plain chunks")?;
    Ok(Parts { base, origin, class, producer, subject })
}

fn node_id(producer: &str) -> Option<i32> {
    producer.strip_prefix(PRODUCER).filter(|number| !number.starts_with('0'))?.parse().ok().filter(|id| *id > 0)
}

/// Says whether a key is a broker's.
pub(crate) fn parse<'key>(base: &str, key: &'key str) -> Parsed<'key> {
    let Some(rest) = strip_base(base, key).and_then(|key| key.strip_prefix("v1/")) else { return Parsed::Foreign };
    match parts(&key[..base.len()], rest) {
        Err(reason) => Parsed::Malformed(reason),
        Ok(parts) if !parts.is_brokers() => Parsed::Foreign,
        Ok(Parts { origin, class, producer, subject, .. }) => match node_id(producer) {
            None => Parsed::Malformed("its producer is not sakia- and a positive number"),
            Some(_) if !is_path(subject) => Parsed::Malformed(UNESCAPED),
            Some(node_id) => Parsed::Ours { source: Source { origin: origin.into(), node_id }, class, subject },
        },
    }
}

/// Plain chunks with slashes between them, and so no wildcard.
pub(crate) fn is_path(text: &str) -> bool {
    text.split('/').all(is_chunk)
}

pub(crate) fn is_chunk(text: &str) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_some_and(|it| it.is_ascii_lowercase() || it.is_ascii_digit());
    let bytes = text.as_bytes();
    is_edge(bytes.first()) && is_edge(bytes.last()) && bytes.iter().all(|it| is_edge(Some(it)) || b"._-".contains(it))
}

/// Makes one chunk of any text. No two texts give the same chunk.
pub(crate) fn escape(value: &str) -> String {
    if is_chunk(value) && !value.starts_with("x-") {
        return value.to_owned();
    }
    let mut chunk = String::from(if value.is_empty() { "x-_x" } else { "x-" });
    for (at, byte) in value.bytes().enumerate() {
        match byte {
            b'a'..=b'z' | b'0'..=b'9' => chunk.push(byte.into()),
            b'.' | b'-' if at + 1 < value.len() => chunk.push(byte.into()),
            _ => _ = write!(chunk, "_x{byte:02x}"),
        }
    }
    chunk
}

/// Shortens text that a client chose to 256 bytes. A digest at the end keeps long names apart.
pub fn clip(name: &str) -> String {
    match name.len() {
        ..=NAME_BYTES_MAX => name.to_owned(),
        _ => format!("{}...{}", &name[..name.floor_char_boundary(NAME_BYTES_MAX - 19)], hash(name.as_bytes(), 16)),
    }
}

/// Accepts a base: empty, or plain chunks with slashes between them.
pub fn check_base(base: &str) -> Result<String, &'static str> {
    let fits = base.len() <= NAME_BYTES_MAX && (base.is_empty() || is_path(base));
    fits.then(|| base.to_owned()).ok_or("write lowercase letters, digits and . _ -, in parts such as acme/prod")
}

/// The first `digits` hex digits of SHA-256.
pub(crate) fn hash(bytes: &[u8], digits: usize) -> String {
    hex::encode(digest(&SHA256, bytes)).chars().take(digits).collect()
}

pub(crate) fn origin(machine_id: &str) -> String {
    salted_origin(machine_id, SALT)
}

pub(crate) fn salted_origin(machine_id: &str, salt: &str) -> String {
    format!("h-{}", hash(format!("{}{salt}", machine_id.trim()).as_bytes(), 12))
}
