//! Confluent's REST API, on the cluster's state.
//!
//! | module | holds |
//! |---|---|
//! | `asked` | one request: who asks, of which state, and the subjects and versions that it names |
//! | `query`, `access` | its parameters and body; what the ACLs allow it |
//! | `read`, `register`, `delete`, `rules` | the handlers |
//! | `candidate` | a schema that a request brings, and what it is compatible with |

mod access;
mod asked;
mod candidate;
mod delete;
mod query;
mod read;
mod register;
mod rules;

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sakia_protocol::registry::{RegistryRequest, RegistryResponse};
use sakia_wal::Node;
use tokio::time::timeout;

use self::asked::{Answer, Asked, Stop, json};
pub use self::asked::{Caller, LEVELS, MODES};
use crate::error::{ApiError, BAD_REQUEST, NO_ROUTE, NOT_PERMITTED, TOO_LARGE, UNAVAILABLE, WRONG_METHOD};
use crate::turns::{Turns, Worker};

const BARRIER_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than clients' own, so that they hear of it from us.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(25);
/// So many requests hold parsed schemas at once, one of each holder.
const PARSING_MAX: usize = 4;
const TARGET_BYTES_MAX: usize = 8 << 10;

pub struct Registry {
    node: Arc<Node>,
    worker: Worker,
    parsing: Turns,
    /// Topics validate against another registry, whose ids mean other schemas.
    is_idle: bool,
}

/// An answer as it is sent and counted.
pub fn response(answer: Result<Vec<u8>, ApiError>) -> RegistryResponse {
    let (status, body) = match answer {
        Ok(body) => (200, body),
        Err(error) => (error.status(), serde_json::to_vec(&error).unwrap_or_default()),
    };
    metrics::counter!("sakia_registry_requests_total", "status" => status.to_string()).increment(1);
    RegistryResponse { status, body }
}

impl Registry {
    pub fn new(node: &Arc<Node>, is_idle: bool) -> Registry {
        Registry {
            node: Arc::clone(node),
            worker: Worker::new(node.host(), 1),
            parsing: Turns::new(PARSING_MAX, 1),
            is_idle,
        }
    }

    pub async fn answer(&self, caller: &Caller<'_>, request: &RegistryRequest) -> Result<Vec<u8>, ApiError> {
        let too_slow = |_| ApiError::new(UNAVAILABLE, "The request took too long, and may yet take effect; try again");
        timeout(ANSWER_TIMEOUT, self.answer_afresh(caller, request)).await.map_err(too_slow)?
    }

    async fn answer_afresh(&self, caller: &Caller<'_>, request: &RegistryRequest) -> Result<Vec<u8>, ApiError> {
        if request.target.len() > TARGET_BYTES_MAX {
            return Err(ApiError::new(TOO_LARGE, format_args!("A URL has at most {TARGET_BYTES_MAX} bytes")));
        }
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let path = path.trim_matches('/').split('/').map(|segment| percent_decode_str(segment).decode_utf8());
        let path =
            path.collect::<Result<Vec<_>, _>>().map_err(|_| ApiError::new(BAD_REQUEST, "The path is not UTF-8"))?;
        let path: Vec<&str> = path.iter().map(|segment| &**segment).collect();
        let Registry { node, worker, parsing, is_idle } = self;
        let mut asked = Asked { node, worker, parsing, caller, state: node.state(), query, body: &request.body };
        let is_for_records = match path[..] {
            ["subjects", _, "versions"] => request.method == "POST" && !asked.flag("import"),
            ["subjects", _, "versions", "latest"] | ["schemas", "ids" | "guids", _] => true,
            _ => false,
        };
        if *is_idle && is_for_records {
            let reason =
                "This cluster validates against another registry, whose ids differ; name it with --registry-url";
            return Err(ApiError::new(NOT_PERMITTED, reason));
        }
        // An id never changes its schema, so only a "no" needs a barrier (R6). Consumers then outlast an outage.
        let mut is_fresh_enough = matches!(path[..], ["schemas", "ids" | "guids", _] | ["schemas", "ids", _, "schema"]);
        loop {
            if !is_fresh_enough {
                let passed = timeout(BARRIER_TIMEOUT, node.barrier()).await;
                asked.state = passed.ok().and_then(Result::ok).ok_or_else(ApiError::store_away)?;
            }
            match route(&asked, &request.method, &path).await {
                Ok(body) => return Ok(body),
                Err(Stop::Failed(error)) if !is_fresh_enough => return Err(error),
                Err(_) => is_fresh_enough = false,
            }
        }
    }
}

async fn route(asked: &Asked<'_>, method: &str, path: &[&str]) -> Answer {
    match (method, path) {
        ("GET" | "POST", [""]) => json(&serde_json::Map::new()),
        ("GET", ["contexts"]) => json(&["."]),
        ("GET", ["schemas"]) => read::schemas(asked),
        ("GET", ["schemas", "types"]) => json(&["JSON", "PROTOBUF", "AVRO"]),
        ("GET", ["schemas", "ids", id, part @ ..]) => match (asked.by_id(id), part) {
            (found, []) => json(&read::document(asked, found?).await?),
            (found, ["schema"]) => read::text(asked, found?).await,
            (found, ["subjects"]) => read::subjects_of(asked, found?),
            (found, ["versions"]) => read::versions_of(asked, found?),
            _ => Err(no_route(method, path)),
        },
        ("GET", ["schemas", "guids", guid]) => json(&read::document(asked, asked.by_guid(guid)?[0]).await?),
        ("GET", ["schemas", "guids", guid, "ids"]) => read::ids_of(&asked.by_guid(guid)?),
        ("GET", ["subjects"]) => read::subjects(asked),
        ("POST", ["subjects", subject]) => register::look_up(asked, subject).await,
        ("DELETE", ["subjects", subject]) => delete::subject(asked, subject).await,
        ("GET", ["subjects", subject, "metadata"]) => read::latest_with_metadata(asked, subject).await,
        ("GET", ["subjects", subject, "versions"]) => read::versions(asked, subject),
        ("POST", ["subjects", subject, "versions"]) => register::register(asked, subject).await,
        ("GET", ["subjects", subject, "versions", version]) => {
            read::version(asked, asked.readable(subject, version)?).await
        }
        ("GET", ["subjects", subject, "versions", version, "schema"]) => {
            read::text(asked, asked.schema_of(asked.readable(subject, version)?)?).await
        }
        ("GET", ["subjects", subject, "versions", version, "referencedby"]) => {
            read::referrers(asked, asked.readable(subject, version)?)
        }
        ("DELETE", ["subjects", subject, "versions", version]) => delete::version(asked, subject, version).await,
        ("POST", ["compatibility", "subjects", subject, "versions", version @ ..]) if version.len() <= 1 => {
            register::check(asked, subject, version.first().copied()).await
        }
        ("GET" | "PUT" | "DELETE", [part @ ("config" | "mode"), subject @ ..]) if subject.len() <= 1 => {
            let part = if *part == "mode" { rules::Part::Mode } else { rules::Part::Config };
            let subject = subject.first().copied().unwrap_or_default();
            match method {
                "GET" => rules::get(asked, part, subject),
                "PUT" => rules::put(asked, part, subject).await,
                _ => rules::delete(asked, part, subject).await,
            }
        }
        _ => Err(no_route(method, path)),
    }
}

fn no_route(method: &str, path: &[&str]) -> Stop {
    let has_other_methods = matches!(
        path,
        ["" | "config" | "mode" | "schemas" | "subjects"]
            | ["config" | "mode" | "subjects", _]
            | ["subjects", _, "versions"]
            | ["subjects", _, "versions", _]
    );
    let code = if has_other_methods { WRONG_METHOD } else { NO_ROUTE };
    ApiError::new(code, format_args!("This registry has no {method:.10} /{:.200}", path.join("/"))).into()
}
