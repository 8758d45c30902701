//! What each of the three formats does.

use crate::typed::Typed;

/// A schema that another refers to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Referenced {
    /// As the referring schema calls it: a type's full name, an import's path, or the URL of a `$ref`.
    pub name: String,
    pub text: String,
}

/// Every error is a sentence for the user. A payload is what follows the id in a key or a value.
pub(crate) trait Format: Sized + Send + Sync {
    /// Each of `references` comes after those that it refers to. Nothing else is read, from anywhere.
    fn parse(text: &str, references: &[Referenced]) -> Result<Self, String>;

    /// What the registry stores and serves.
    fn text(&self) -> &str;

    /// Equal for texts that a registry takes for the same schema without being asked to normalise.
    fn canonical(&self) -> String;

    /// A text of the same schema, with everything whose order and spelling mean nothing in one order and spelling.
    fn normalized(&self) -> String;

    /// About how many bytes of memory this holds.
    fn weight(&self) -> usize;

    /// Why a reader with this schema cannot read all that was written with `writer`. Each reason names its field.
    fn breaks(&self, writer: &Self) -> Vec<String>;

    /// What the strategies by record name call the record's type. Only Protobuf needs the payload to tell.
    fn record_name(&self, payload: &[u8]) -> Result<String, String>;

    /// Whether the payload is one whole record. The reason names the field, and never quotes the record's data.
    fn validate(&self, payload: &[u8]) -> Result<(), String>;

    /// The record as one line of JSON.
    fn decode(&self, payload: &[u8]) -> Result<String, String>;

    /// The record as typed columns. Nothing is lost silently: the datum holds all of it, or `lacks` says what not.
    fn typed<'a>(&'a self, payload: &'a [u8]) -> Result<Typed<'a>, String>;

    /// The payload for a record in JSON. `message` chooses among a Protobuf file's messages; the default is the first.
    fn encode(&self, json: &str, message: Option<&str>) -> Result<Vec<u8>, String>;
}
