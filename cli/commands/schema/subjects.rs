//! Listing, showing, deleting and configuring subjects.

use std::io::{self, Write};

use anyhow::Context;
use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use sakia_registry::documents::{Rules, SchemaDocument};
use sakia_registry::error::NO_SUBJECT;
use sakia_registry::{Client, ClientError, LEVELS, MODES, segment};

use crate::commands::consent::{Consent, counted};
use crate::output;

const PAGE: usize = 1000;

#[derive(Debug, Args)]
pub(super) struct List {
    /// List all versions of this subject
    subject: Option<String>,

    /// Only the subjects whose names begin with this
    #[arg(long, value_name = "TEXT", conflicts_with = "subject")]
    prefix: Option<String>,

    /// Soft-deleted versions too
    #[arg(long)]
    deleted: bool,

    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

impl List {
    pub(super) async fn run(self, registry: &Client) -> anyhow::Result<()> {
        let prefix = segment(self.subject.as_deref().or(self.prefix.as_deref()).unwrap_or_default());
        let query = format!("subjectPrefix={prefix}&deleted={}&latestOnly={}", self.deleted, self.subject.is_none());
        let mut all: Vec<SchemaDocument> = Vec::new();
        loop {
            let target = format!("/schemas?{query}&brief=true&offset={}&limit={PAGE}", all.len());
            let page: Vec<SchemaDocument> = registry.get(&target).await.context("cannot list schemas")?;
            let is_last = page.len() != PAGE;
            all.extend(page);
            if is_last {
                break;
            }
        }
        all.retain(|version| self.subject.is_none() || version.subject == self.subject);
        if let Some(subject) = self.subject.as_ref().filter(|_| all.is_empty()) {
            // For the registry's own word on why.
            registry.get::<Vec<i32>>(&format!("/subjects/{}/versions", segment(subject))).await?;
        }
        if self.json {
            return all.into_iter().try_for_each(|version| print_json(SchemaDocument { schema: None, ..version }));
        }
        let number = |number: Option<i32>| number.map(|it| it.to_string()).unwrap_or_default();
        let rows = all.into_iter().map(|it| {
            let state = if it.deleted == Some(true) { "deleted" } else { "live" };
            [it.subject.clone().unwrap_or_default(), number(it.version), number(it.id), it.kind().into(), state.into()]
        });
        output::table(["SUBJECT", "VERSION", "ID", "TYPE", "STATE"], rows)
    }
}

fn print_json(document: SchemaDocument) -> anyhow::Result<()> {
    output::line(&serde_json::to_string(&SchemaDocument { schema_type: Some(document.kind().into()), ..document })?)
}

#[derive(Debug, Args)]
pub(super) struct Show {
    /// The subject whose schema to print
    #[arg(required_unless_present = "id")]
    subject: Option<String>,

    /// A version's number, also of a soft-deleted one [default: the latest]
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(i32).range(1..))]
    version: Option<i32>,

    /// The schema with this id
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["subject", "version"])]
    id: Option<i32>,

    /// Print its id, type and references too, as JSON
    #[arg(long)]
    json: bool,
}

impl Show {
    pub(super) async fn run(self, registry: &Client) -> anyhow::Result<()> {
        let subject = self.subject.unwrap_or_default();
        let document = match (self.id, self.version) {
            (Some(id), _) => registry.get(&format!("/schemas/ids/{id}")).await,
            (None, Some(version)) => registry.version(&subject, version).await,
            (None, None) => registry.get(&format!("/subjects/{}/versions/latest", segment(&subject))).await,
        };
        let document: SchemaDocument = document.context("cannot get the schema")?;
        if self.json {
            return print_json(SchemaDocument { id: self.id.or(document.id), ..document });
        }
        // Tabs stay, so that the output is the same schema.
        let escape = |line: &str| line.split('\t').map(output::escape).collect::<Vec<_>>().join("\t");
        let text = document.schema.unwrap_or_default();
        output::unless_closed(text.lines().try_for_each(|line| writeln!(io::stdout(), "{}", escape(line))))
    }
}

#[derive(Debug, Args)]
pub(super) struct Delete {
    /// The subject to delete
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    subject: String,

    /// Only this version
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(i32).range(1..))]
    version: Option<i32>,

    /// Forget the schemas too, unless another subject has them. Their records can then no longer be decoded
    #[arg(long)]
    permanent: bool,

    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    pub(super) async fn run(self, registry: &Client) -> anyhow::Result<()> {
        let Delete { subject, version, permanent, consent } = self;
        let path = format!("/subjects/{}", segment(&subject));
        let deleting = async {
            let all: Vec<i32> = registry.get(&format!("{path}/versions?deleted={permanent}")).await?;
            let (what, target) = match version {
                Some(version) => {
                    registry.version(&subject, version).await?;
                    (format!("version {version} of subject {subject}"), format!("{path}/versions/{version}"))
                }
                None => (format!("subject {subject}, with {}", counted(all.len(), "version")), path.clone()),
            };
            if permanent {
                consent.ask(&format!("This deletes {what}, for good. Records of a schema that no other version has can then no longer be decoded."))?;
            }
            let is_soft_delete_due = !permanent || {
                let live: Vec<i32> =
                    registry.get_unless(&format!("{path}/versions"), &[NO_SUBJECT]).await?.unwrap_or_default();
                live.iter().any(|it| version.is_none_or(|version| version == *it))
            };
            if is_soft_delete_due {
                registry.delete::<serde_json::Value>(&target).await?;
            }
            if permanent {
                registry.delete::<serde_json::Value>(&format!("{target}?permanent=true")).await?;
            }
            output::line(&format!("{} {what}", if permanent { "deleted" } else { "soft-deleted" }))
        };
        deleting.await.with_context(|| format!("cannot delete from subject {subject:?}"))
    }
}

#[derive(Debug, Args)]
pub(super) struct Config {
    /// [default: the registry's, which subjects inherit]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    subject: Option<String>,

    /// What a new version must be compatible with
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = PossibleValuesParser::new(LEVELS))]
    compatibility: Option<String>,

    /// Whether schemas may be registered and deleted
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(MODES))]
    mode: Option<String>,
}

impl Config {
    pub(super) async fn run(self, registry: &Client) -> anyhow::Result<()> {
        let subject = self.subject.map(|subject| format!("/{}", segment(&subject))).unwrap_or_default();
        let mode = self.mode.map(|mode| mode.to_ascii_uppercase());
        let locks = mode.as_ref().is_some_and(|mode| mode.starts_with("READONLY"));
        let mut changes = [
            mode.map(|mode| ("mode", Rules { mode: Some(mode), ..Rules::default() })),
            self.compatibility
                .map(|level| ("config", Rules { compatibility: Some(level.to_ascii_uppercase()), ..Rules::default() })),
        ];
        // A read-only subject's level cannot be changed.
        if locks {
            changes.reverse();
        }
        for (route, rules) in changes.into_iter().flatten() {
            registry
                .send::<Rules>("PUT", &format!("/{route}{subject}"), &rules)
                .await
                .with_context(|| format!("cannot set the {route}"))?;
        }
        let get = async |route: &str| -> Result<Rules, ClientError> {
            registry.get(&format!("/{route}{subject}?defaultToGlobal=true")).await
        };
        output::line(&format!("compatibility: {}", get("config").await?.compatibility_level.unwrap_or_default()))?;
        output::line(&format!("mode: {}", get("mode").await?.mode.unwrap_or_default()))
    }
}
