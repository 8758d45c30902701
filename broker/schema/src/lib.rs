//! Avro, Protobuf and JSON Schema: parsing, compatibility, and the records of each. No I/O.
//!
//! | module | holds |
//! |---|---|
//! | `format`, `limits` | what a format does, and the limits that all share |
//! | `avro`, `protobuf`, `json` | one format each |
//! | `definition` | a stored schema with all that it refers to, and its parsing |
//! | `frame` | how a key or a value names its schema |
//! | `plain` | a client's JSON as a value |
//! | `text` | texts of JSON: schemas, and printed records |
//! | `typed` | a record as typed columns, and their limits |
//! | `decimal` | decimal numbers, without rounding |
//! | `fault` | an error, and the field that it is in |

mod avro;
mod decimal;
mod definition;
mod fault;
mod format;
mod frame;
mod json;
mod limits;
mod plain;
mod protobuf;
mod text;
mod typed;

pub use self::avro::twos_complement;
pub use self::definition::Definition;
use self::format::Format;
pub use self::format::Referenced;
pub use self::frame::{Frame, SchemaName, Side, framed};
use self::limits::BREAKS_MAX;
pub use self::limits::{BODY_BYTES_MAX, BODY_DEPTH_MAX, REFERENCES_MAX, SCHEMA_BYTES_MAX, SCHEMA_DEPTH_MAX};
pub use self::plain::plain_json;
pub use self::typed::{
    DAY_MICROS, Datum, FIELDS_DEPTH_MAX, FIELDS_MAX, Field, READABLE_DAYS, TYPED_BYTES_MAX, TYPED_VALUES_MAX, Type,
    Typed,
};

/// Names in a reason come from a client, and can be as long as a schema.
const REASON_BYTES_MAX: usize = 500;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Avro,
    Protobuf,
    Json,
}

/// A parsed schema. `format::Format` says what each method does.
pub struct Schema(Parsed);

enum Parsed {
    Avro(Box<avro::Avro>),
    Protobuf(Box<protobuf::Protobuf>),
    Json(Box<json::Json>),
}

macro_rules! each {
    ($schema:expr, |$it:ident| $body:expr) => {
        match &$schema.0 {
            Parsed::Avro($it) => $body,
            Parsed::Protobuf($it) => $body,
            Parsed::Json($it) => $body,
        }
    };
}

impl Kind {
    /// As a registry's `schemaType`.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Avro => "AVRO",
            Kind::Protobuf => "PROTOBUF",
            Kind::Json => "JSON",
        }
    }

    pub fn named(name: &str) -> Option<Kind> {
        [Kind::Avro, Kind::Protobuf, Kind::Json].into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }
}

impl Schema {
    pub fn parse(kind: Kind, text: &str, references: &[Referenced]) -> Result<Schema, String> {
        check_size(text, references)?;
        let parsed = match kind {
            Kind::Avro => Format::parse(text, references).map(Box::new).map(Parsed::Avro),
            Kind::Protobuf => Format::parse(text, references).map(Box::new).map(Parsed::Protobuf),
            Kind::Json => Format::parse(text, references).map(Box::new).map(Parsed::Json),
        };
        parsed.map(Schema).map_err(clip)
    }

    pub fn kind(&self) -> Kind {
        match self.0 {
            Parsed::Avro(_) => Kind::Avro,
            Parsed::Protobuf(_) => Kind::Protobuf,
            Parsed::Json(_) => Kind::Json,
        }
    }

    pub fn text(&self) -> &str {
        each!(self, |it| it.text())
    }

    /// What `format=serialized` asks for: a Protobuf file's descriptor in base64, and the text of any other.
    pub fn serialized(&self) -> String {
        match &self.0 {
            Parsed::Protobuf(file) => file.serialized(),
            _ => self.text().into(),
        }
    }

    pub fn canonical(&self) -> String {
        each!(self, |it| it.canonical())
    }

    pub fn normalized(&self) -> String {
        each!(self, |it| it.normalized())
    }

    pub fn weight(&self) -> usize {
        each!(self, |it| it.weight())
    }

    pub fn breaks(&self, writer: &Schema) -> Vec<String> {
        let reasons = match (&self.0, &writer.0) {
            (Parsed::Avro(reader), Parsed::Avro(writer)) => reader.breaks(writer),
            (Parsed::Protobuf(reader), Parsed::Protobuf(writer)) => reader.breaks(writer),
            (Parsed::Json(reader), Parsed::Json(writer)) => reader.breaks(writer),
            _ => vec![format!(
                "the reader's schema is {}, and the writer's {}",
                self.kind().name(),
                writer.kind().name()
            )],
        };
        reasons.into_iter().take(BREAKS_MAX).map(clip).collect()
    }

    pub fn record_name(&self, payload: &[u8]) -> Result<String, String> {
        // Protobuf may have to read the body to tell, and this much of it bounds the time.
        let payload = &payload[..payload.len().min(BODY_BYTES_MAX)];
        each!(self, |it| it.record_name(payload)).map_err(clip)
    }

    pub fn validate(&self, payload: &[u8]) -> Result<(), String> {
        check_body(payload)?;
        each!(self, |it| it.validate(payload)).map_err(clip)
    }

    pub fn decode(&self, payload: &[u8]) -> Result<String, String> {
        check_body(payload)?;
        each!(self, |it| it.decode(payload)).map_err(clip)
    }

    pub fn typed<'a>(&'a self, payload: &'a [u8]) -> Result<Typed<'a>, String> {
        check_body(payload)?;
        let typed = each!(self, |it| it.typed(payload)).map_err(clip)?;
        Ok(Typed { lacks: typed.lacks.map(clip), ..typed })
    }

    pub fn encode(&self, json: &str, message: Option<&str>) -> Result<Vec<u8>, String> {
        check_body(json.as_bytes())?;
        each!(self, |it| it.encode(json, message)).map_err(clip)
    }
}

/// Equal for an Avro schema with references, and for the same with those written in, as Java's generated classes have it.
pub fn flattened_avro(text: &str, references: &[Referenced]) -> Result<String, String> {
    check_size(text, references)?;
    avro::flatten(text, references).map_err(clip)
}

/// The limits that hold for any text, even one that is stored without being parsed.
pub fn check_size(text: &str, references: &[Referenced]) -> Result<(), String> {
    let bytes = text.len() + references.iter().map(|it| it.name.len() + it.text.len()).sum::<usize>();
    if references.len() > REFERENCES_MAX {
        return Err(format!("it refers to more than the limit of {REFERENCES_MAX} schemas"));
    }
    if bytes > SCHEMA_BYTES_MAX {
        return Err(format!("with its references it has {bytes} bytes, and the limit is {SCHEMA_BYTES_MAX}"));
    }
    Ok(())
}

fn check_body(body: &[u8]) -> Result<(), String> {
    match body.len() {
        ..=BODY_BYTES_MAX => Ok(()),
        bytes => Err(format!("it has {bytes} bytes, and the limit for decoding is {BODY_BYTES_MAX}")),
    }
}

fn clip(mut reason: String) -> String {
    if reason.len() > REASON_BYTES_MAX {
        reason.truncate(reason.floor_char_boundary(REASON_BYTES_MAX));
        reason.push_str("...");
    }
    reason
}
