//! A schema in a file, as `sakia schema register` and `check` take it.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use sakia_registry::documents::{Compatibility, Reference, Registered, SchemaDocument};
use sakia_registry::error::NO_SUBJECT;
use sakia_registry::{Client, segment};
use sakia_schema::Kind;

use crate::output;

/// Room for the largest schema in UTF-16.
const FILE_MEBIBYTES_MAX: usize = 3;

#[derive(Debug, Args)]
pub(super) struct SchemaFile {
    /// Such as orders-value, for the values of the topic orders
    subject: String,

    /// The schema; - is standard input
    file: PathBuf,

    /// avro, protobuf or json [default: by the file's name: .avsc, .proto or .json]
    #[arg(short = 't', long = "type", value_name = "TYPE", value_parser = kind)]
    kind: Option<Kind>,

    /// A schema that this one refers to by NAME; with no version, the subject's latest. May be repeated
    #[arg(short, long, value_name = "NAME=SUBJECT:VERSION", value_parser = reference)]
    reference: Vec<Reference>,

    /// Take schemas that differ only in order or spelling for the same
    #[arg(long)]
    normalize: bool,
}

fn kind(text: &str) -> Result<Kind, &'static str> {
    Kind::named(text).ok_or("write avro, protobuf or json")
}

fn reference(text: &str) -> Result<Reference, &'static str> {
    let (name, place) = text.rsplit_once('=').ok_or("write NAME=SUBJECT:VERSION, as in common.proto=common:1")?;
    let numbered = place.rsplit_once(':').and_then(|(subject, version)| Some((subject, version.parse().ok()?)));
    let (subject, version) = numbered.unwrap_or((place.trim_end_matches(":latest"), -1));
    Ok(Reference { name: name.into(), subject: subject.into(), version })
}

impl SchemaFile {
    fn read(&self) -> anyhow::Result<SchemaDocument> {
        let path = self.file.display();
        let by_name = match self.file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("avsc") => Some(Kind::Avro),
            Some("proto") => Some(Kind::Protobuf),
            Some("json") => Some(Kind::Json),
            _ => None,
        };
        let text = match self.file.as_os_str() == "-" {
            true => sakia_text::read(io::stdin(), FILE_MEBIBYTES_MAX),
            false => File::open(&self.file).and_then(|file| sakia_text::read(file, FILE_MEBIBYTES_MAX)),
        };
        let text = text.with_context(|| format!("cannot read {path}"))?;
        let kind = self.kind.or(by_name).with_context(|| format!("cannot tell the type of {path}; give --type"))?;
        Ok(SchemaDocument {
            schema_type: Some(kind.name().into()),
            references: Some(self.reference.clone()),
            schema: Some(text.replace("\r\n", "\n")),
            ..SchemaDocument::default()
        })
    }

    fn failure(&self, action: &str, document: &SchemaDocument) -> String {
        let how = if self.kind.is_none() && document.kind() == Kind::Json.name() { " Schema (see --type)" } else { "" };
        format!("cannot {action} {} as {}{how} under subject {:?}", self.file.display(), document.kind(), self.subject)
    }

    pub(super) async fn register(&self, registry: &Client) -> anyhow::Result<()> {
        let document = self.read()?;
        let target = format!("/subjects/{}/versions?normalize={}", segment(&self.subject), self.normalize);
        let sent = registry.send("POST", &target, &document).await;
        let Registered { id, version, .. } = sent.with_context(|| self.failure("register", &document))?;
        let version = version.map_or("a version".into(), |version| format!("version {version}"));
        output::line(&format!("schema {id} is {version} of subject {}", self.subject))
    }

    pub(super) async fn check(&self, registry: &Client) -> anyhow::Result<()> {
        let document = self.read()?;
        let SchemaFile { subject, normalize, .. } = self;
        let target =
            format!("/compatibility/subjects/{}/versions?verbose=true&normalize={normalize}", segment(subject));
        let sent = registry.send("POST", &target, &document).await;
        let Compatibility { is_compatible, messages } = sent.with_context(|| self.failure("check", &document))?;
        if is_compatible {
            // A mistyped subject must not read like a passed check.
            let versions = registry
                .get_unless::<Vec<i32>>(&format!("/subjects/{}/versions", segment(subject)), &[NO_SUBJECT])
                .await?;
            return output::line(&match versions {
                Some(_) => format!("the schema is compatible with subject {subject}"),
                None => format!("the schema is valid, but was compared with nothing: there is no subject {subject}"),
            });
        }
        messages.iter().flatten().try_for_each(|reason| output::line(reason))?;
        bail!("subject {subject:?} would refuse the schema")
    }
}
