//! The reading half of Iceberg's REST catalog, with no HTTP: from a request's parts to a status and a body.

use serde_json::{Value, json};

use crate::status::Status;

const NAMESPACE: &str = "kafka";
const ENDPOINTS: [&str; 6] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];

pub struct Answer {
    pub status: u16,
    /// JSON.
    pub body: Vec<u8>,
}

impl Answer {
    fn of(body: &Value) -> Answer {
        Answer { status: 200, body: body.to_string().into() }
    }

    fn error(status: u16, kind: &str, message: &str) -> Answer {
        Answer { status, ..Answer::of(&json!({"error": {"code": status, "type": kind, "message": message}})) }
    }

    pub fn unauthorized() -> Answer {
        Answer::error(401, "NotAuthorizedException", "give the catalog's token as a bearer token")
    }
}

impl Status {
    /// Answers a request that has shown the token.
    pub fn catalog(&self, method: &str, path: &str, query: &str) -> Answer {
        match method {
            "GET" => self.get(path, query),
            "HEAD" => match self.get(path, query) {
                Answer { status: 200, .. } => Answer { status: 204, body: Vec::new() },
                error => error,
            },
            _ => {
                Answer::error(403, "ForbiddenException", "this catalog is read-only: only `sakia export` writes to it")
            }
        }
    }

    fn get(&self, path: &str, query: &str) -> Answer {
        let Some(tables) = &*self.tables.lock() else {
            return Answer::error(503, "ServiceUnavailableException", "the export is starting");
        };
        let no_namespace = || Answer::error(404, "NoSuchNamespaceException", "the only namespace is kafka");
        let parent = query.split('&').find_map(|pair| pair.strip_prefix("parent=")).unwrap_or_default();
        match path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>()[..] {
            ["v1", "config"] => Answer::of(&json!({"defaults": {}, "overrides": {}, "endpoints": ENDPOINTS})),
            ["v1", "namespaces"] => match parent {
                "" => Answer::of(&json!({"namespaces": [[NAMESPACE]]})),
                NAMESPACE => Answer::of(&json!({"namespaces": []})),
                _ => no_namespace(),
            },
            ["v1", "namespaces", NAMESPACE] => Answer::of(&json!({"namespace": [NAMESPACE], "properties": {}})),
            ["v1", "namespaces", NAMESPACE, "tables"] => {
                let names = tables.keys().map(|name| json!({"namespace": [NAMESPACE], "name": &**name}));
                Answer::of(&json!({"identifiers": names.collect::<Value>()}))
            }
            ["v1", "namespaces", namespace, "tables", name] => {
                match tables.get(name).filter(|_| namespace == NAMESPACE) {
                    Some((location, metadata)) => {
                        let start = format!(r#"{{"config":{{}},"metadata-location":{},"metadata":"#, json!(location));
                        Answer { status: 200, body: [start.as_bytes(), metadata, b"}"].concat() }
                    }
                    None => Answer::error(404, "NoSuchTableException", "the export has no such table, or not yet"),
                }
            }
            ["v1", "namespaces", _] | ["v1", "namespaces", _, "tables"] => no_namespace(),
            _ => {
                Answer::error(404, "NotFoundException", "the catalog has no such route; give clients its bare address")
            }
        }
    }
}
