//! A question, and how OPA's Kafka plugin spells it.

use std::hash::{Hash, Hasher};
use std::net::Ipv6Addr;

use ring::digest::{self, SHA256};
use sakia_state::proto::{AclOperation as Operation, ResourceType};
use sakia_state::security::USER_PREFIX;
use serde_json::{Value, json};

use crate::{Auth, Listener};

/// A digest of all that a question says, so that a long name takes no more of the cache than a short one.
pub(super) type Key = [u8; 32];

/// What a policy is told of a request's header. The plugin's correlation id and connection id are left out: no answer
/// that rested on them could be used twice.
#[derive(Hash)]
pub struct RequestHeader {
    pub client_id: String,
    pub api_key: i16,
    pub api_version: i16,
    pub header_version: i16,
    /// The name and version that the client gave in ApiVersions.
    pub software: Option<(String, String)>,
}

#[derive(Hash)]
struct Request {
    principal: String,
    host: String,
    listener: String,
    protocol: &'static str,
    header: RequestHeader,
}

/// What the questions of one request have in common.
pub(crate) struct Context {
    request: Request,
    hashed: Digest,
}

#[derive(Clone, Copy, Hash)]
pub(crate) struct Action<'a> {
    pub operation: Operation,
    pub resource_type: ResourceType,
    /// `None` for any resource of the type.
    pub name: Option<&'a str>,
}

#[derive(Clone)]
pub(super) struct Question {
    pub key: Key,
    operation: Operation,
    resource_type: ResourceType,
    name: Option<Box<str>>,
}

/// Lets `derive(Hash)` feed every field to SHA-256, so that none can be left out of a key.
#[derive(Clone)]
struct Digest(digest::Context);

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.clone().key().iter().fold(0, |all, byte| all << 8 | u64::from(*byte))
    }
}

impl Digest {
    fn of(value: &impl Hash) -> Digest {
        Digest(digest::Context::new(&SHA256)).and(value)
    }

    fn and(mut self, value: &impl Hash) -> Digest {
        value.hash(&mut self);
        self
    }

    fn key(self) -> Key {
        let mut key = Key::default();
        key.copy_from_slice(self.0.finish().as_ref());
        key
    }
}

impl Context {
    pub fn new(principal: &str, host: &str, listener: &Listener, header: RequestHeader) -> Context {
        let protocol = match (listener.auth, listener.tls().is_some()) {
            (Auth::Sasl, true) => "SASL_SSL",
            (Auth::Sasl, false) => "SASL_PLAINTEXT",
            (_, true) => "SSL",
            (_, false) => "PLAINTEXT",
        };
        // Kafka names a listener in capitals, and by default after its protocol.
        let listener = if listener.name.is_empty() { protocol } else { &listener.name }.to_ascii_uppercase();
        let request = Request { principal: principal.into(), host: host.into(), listener, protocol, header };
        Context { hashed: Digest::of(&request), request }
    }

    pub fn key_of(&self, action: Action<'_>) -> Key {
        self.hashed.clone().and(&action).key()
    }

    /// The same for all requests that can have a question in common.
    pub fn key(&self) -> Key {
        self.hashed.clone().key()
    }

    /// The same for all requests of one user from one address.
    pub fn client_key(&self) -> Key {
        Digest::of(&(&self.request.principal, &self.request.host)).key()
    }

    /// `input.requestContext`.
    pub fn to_json(&self) -> Value {
        let Request { principal, host, listener, protocol, header } = &self.request;
        let (name, version) =
            header.software.as_ref().map_or(("unknown", "unknown"), |(name, version)| (name, version));
        let data = json!({
            "clientId": header.client_id,
            "requestApiKey": header.api_key,
            "requestApiVersion": header.api_version,
        });
        json!({
            "clientAddress": as_java_prints(host),
            "clientInformation": { "softwareName": name, "softwareVersion": version },
            // The plugin sends `name`, and its manual shows `data`.
            "header": { "name": data, "data": data, "headerVersion": header.header_version },
            "listenerName": listener,
            "principal": { "principalType": "User", "name": principal.strip_prefix(USER_PREFIX) },
            "securityProtocol": protocol,
        })
    }
}

fn as_java_prints(host: &str) -> String {
    match host.parse::<Ipv6Addr>() {
        Ok(address) => format!("/{}", address.segments().map(|segment| format!("{segment:x}")).join(":")),
        Err(_) => format!("/{host}"),
    }
}

impl Question {
    pub fn new(key: Key, Action { operation, resource_type, name }: Action<'_>) -> Question {
        Question { key, operation, resource_type, name: name.map(Into::into) }
    }

    /// `input.action`.
    pub fn to_json(&self) -> Value {
        json!({
            "operation": self.operation.as_str_name().trim_start_matches("ACL_OPERATION_"),
            "resourcePattern": {
                "resourceType": self.resource_type.as_str_name().trim_start_matches("RESOURCE_TYPE_"),
                "name": self.name.as_deref().unwrap_or_default(),
                "patternType": if self.name.is_some() { "LITERAL" } else { "PREFIXED" },
                "unknown": false,
            },
            "resourceReferenceCount": u8::from(self.name.is_some()),
            "logIfAllowed": true,
            "logIfDenied": true,
        })
    }
}
