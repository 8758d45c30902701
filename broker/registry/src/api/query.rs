//! A request's query and body.

use sakia_state::proto::SchemaVersion;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::asked::{Asked, Stop, fail};
use crate::error::{BAD_REQUEST, UNPROCESSABLE};

impl Asked<'_> {
    pub fn parameters(&self, name: &str) -> impl Iterator<Item = String> {
        form_urlencoded::parse(self.query.as_bytes()).filter(move |it| it.0 == name).map(|it| it.1.into_owned())
    }

    pub fn parameter(&self, name: &str) -> String {
        self.parameters(name).next().unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name).eq_ignore_ascii_case("true")
    }

    /// The part of a list that `offset` and `limit` ask for.
    pub fn page<T>(&self, all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        let limit = self.parameter("limit").parse().ok().filter(|limit| *limit > 0);
        all.skip(self.parameter("offset").parse().unwrap_or(0)).take(limit.unwrap_or(usize::MAX))
    }

    /// Confluent's Python client has a spelling of its own.
    pub fn wants_only_deleted(&self) -> bool {
        self.flag("deletedOnly") || self.flag("deleted_only")
    }

    /// Whether a list has this version, by `deleted` and `deletedOnly`.
    pub fn lists(&self) -> impl Fn(&&SchemaVersion) -> bool + use<> {
        let deleted_only = self.wants_only_deleted();
        let deleted_too = self.flag("deleted");
        move |version| if deleted_only { version.deleted } else { deleted_too || !version.deleted }
    }

    pub fn read_body<T: DeserializeOwned>(&self) -> Result<T, Stop> {
        serde_json::from_slice(self.body).or_else(|error| {
            let code = if error.is_data() || self.body.is_empty() { UNPROCESSABLE } else { BAD_REQUEST };
            fail(code, format_args!("The body is not the JSON that this route takes: {:.500}", error.to_string()))
        })
    }
}
