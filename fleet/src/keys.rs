//! How keys are spelled: `<base>/v1/<origin>/<class>/<producer>/<subject...>`.

use std::fmt::Write;

use ring::digest::{SHA256, digest};

const SALT: &str = "sakia-fleet-v1";
const PRODUCER: &str = "sakia-";
const NAME_BYTES_MAX: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Telemetry,
    State,
    Events,
    Rpc,
}

impl Class {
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
    pub fn producer(&self) -> String {
        format!("{PRODUCER}{}", self.node_id)
    }

    pub fn key(&self, base: &str, class: Class, subject: &str) -> String {
        under(base, &format!("v1/{}/{}/{}/{subject}", self.origin, class.chunk(), self.producer()))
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

pub(crate) fn parse<'key>(base: &str, key: &'key str) -> Parsed<'key> {
    let Some(rest) = strip_base(base, key).and_then(|key| key.strip_prefix("v1/")) else { return Parsed::Foreign };
    let &[origin, class, producer, subject] = rest.splitn(4, '/').collect::<Vec<_>>().as_slice() else {
        return Parsed::Malformed("a key is v1/<origin>/<class>/<producer>/<subject>");
    };
    let is_hex = |digits: &str| digits.len() == 12 && digits.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
    if !origin.strip_prefix("h-").is_some_and(is_hex) {
        return Parsed::Malformed("its origin is not h- and 12 hex digits");
    }
    let classes = [Class::Telemetry, Class::State, Class::Events, Class::Rpc];
    let Some(class) = classes.into_iter().find(|it| it.chunk() == class) else {
        return Parsed::Malformed("its class is none of telemetry, state and events");
    };
    if !is_chunk(producer) {
        return Parsed::Malformed("its producer is not a plain chunk");
    }
    let Some(number) = producer.strip_prefix(PRODUCER) else { return Parsed::Foreign };
    match number.parse::<i32>() {
        Ok(node_id) if node_id > 0 && !number.starts_with('0') => match subject.split('/').all(is_chunk) {
            true => Parsed::Ours { source: Source { origin: origin.into(), node_id }, class, subject },
            false => Parsed::Malformed("its subject has a chunk that is not escaped"),
        },
        _ => Parsed::Malformed("its producer is not sakia- and a positive number"),
    }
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
    let fits = base.len() <= NAME_BYTES_MAX && (base.is_empty() || base.split('/').all(is_chunk));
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
