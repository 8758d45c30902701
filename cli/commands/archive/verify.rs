//! `sakia verify`: tests a store, and says by its exit code whether it is sound.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use sakia_archive::verify::{self, Damage, Lost, Report, Request, Tip, Verdict};
use sakia_archive::{Archive, ArchiveError, Progress};
use sakia_store::Location;
use uuid::Uuid;

use super::{Bar, COULD_NOT_TELL, DAMAGE, Source, open_to_read, with_exit_code};
use crate::commands::keys;
use crate::commands::tree::{Fields, Node, fields, print};
use crate::exit::Exit;
use crate::host::ThisHost;
use crate::output;

/// Read all that a store holds and test it; needs no broker. Exits 0 if sound, 1 on damage, 2 if it could not tell
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia verify --store s3://logs/prod
  sakia verify --store s3://logs/prod --quick --json
  sakia verify --store s3://vault/2026-12 --trust-key restore.pub")]
pub struct Verify {
    #[command(flatten)]
    source: Source,

    /// Read metadata only, and no record
    #[arg(long, help_heading = "Options")]
    quick: bool,

    /// Read only this topic's objects, besides the journal; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Options")]
    topic: Vec<String>,

    /// A tip that an earlier run printed; the journal must still lead through it
    #[arg(long, value_name = "TIP", value_parser = tip, help_heading = "Options")]
    expect_tip: Option<Tip>,

    /// An Ed25519 public key in PEM, which must have signed exactly the objects in the store
    #[arg(long, value_name = "FILE", help_heading = "Options")]
    trust_key: Option<PathBuf>,

    /// Print JSON, with sizes in bytes and times in milliseconds
    #[arg(long, help_heading = "Options")]
    json: bool,

    #[arg(skip)]
    cut: Option<String>,
}

/// Read every record of a cut and test it; needs no broker. Exits 0 if sound, 1 on damage, 2 if it could not tell
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  sakia cut verify nightly --store s3://logs/prod")]
pub struct VerifyCut {
    #[command(flatten)]
    source: Source,

    /// NAME alone is the newest of that name
    #[arg(value_name = "NAME[@EPOCH]", help_heading = "Arguments")]
    cut: String,

    /// Print JSON, with sizes in bytes and times in milliseconds
    #[arg(long, help_heading = "Options")]
    json: bool,
}

impl VerifyCut {
    pub async fn run(self) -> anyhow::Result<()> {
        let VerifyCut { source, cut, json } = self;
        Verify { source, quick: false, topic: Vec::new(), expect_tip: None, trust_key: None, json, cut: Some(cut) }
            .run()
            .await
    }
}

/// A script passes a tip as `"$(cat tip.txt)"`, with whatever byte-order mark that file has.
fn tip(text: &str) -> anyhow::Result<Tip> {
    sakia_text::decode(text.as_bytes())?.parse().map_err(anyhow::Error::msg)
}

impl Verify {
    pub async fn run(self) -> anyhow::Result<()> {
        let code = match self.report().await.map_err(with_exit_code)? {
            Verdict::Sound => return Ok(()),
            Verdict::Damaged => DAMAGE,
            Verdict::Unknown => COULD_NOT_TELL,
        };
        Err(Exit { code, error: None }.into())
    }

    async fn report(&self) -> anyhow::Result<Verdict> {
        let (location, wal) = self.source.start()?;
        let request = Request {
            quick: self.quick,
            topics: self.topic.iter().cloned().collect(),
            cut: self.cut.clone(),
            expected_tip: self.expect_tip,
            trusted_key: self.trust_key.as_deref().map(|path| keys::read_public("--trust-key", path)).transpose()?,
        };
        let bar = Arc::new(Bar::new());
        let opened = async {
            let opened = Archive::open_damaged(open_to_read(&location).await?, Arc::new(ThisHost)).await?;
            opened.0.bucket().find_wal(&wal).await?;
            Ok(opened)
        };
        let (mut report, failure) = match opened.await {
            Ok((archive, damage)) => {
                let progress: Arc<dyn Progress> = bar.clone();
                (verify::verify(&Arc::new(archive), &request, &progress).await, damage.map(Into::into))
            }
            Err(error) => (Report::default(), Some(error)),
        };
        failure.into_iter().for_each(|error: ArchiveError| report.failed(error));
        bar.clear();
        let verdict = report.verdict();
        print(self.fields(&location, report), self.json)?;
        if !self.json {
            output::line(&self.conclusion(verdict))?;
        }
        Ok(verdict)
    }

    fn fields(&self, location: &Location, report: Report) -> Fields {
        let verdict = match report.verdict() {
            Verdict::Sound => "sound",
            Verdict::Damaged => "damaged",
            Verdict::Unknown => "unknown",
        };
        let damage = |(key, damage): (String, Damage)| {
            fields! {
                key: key,
                parent: damage.parent,
                reason: damage.reason,
                lost: Node::table(damage.lost, range_fields),
                harmed_pins: damage.pins.into_iter().collect::<Node>(),
                more_may_be_lost: damage.hides_more,
            }
        };
        // A running cluster always has some, so their keys are only for scripts.
        let keys = self.json.then(|| fields! { first_keys: report.unreferenced_keys.into_iter().collect::<Node>() });
        let unreferenced =
            fields! { objects: report.unreferenced_objects, size_bytes: Node::Bytes(report.unreferenced_bytes) };
        fields! {
            store: location.to_string(),
            cluster_id: report.cluster_id.map(|id| Uuid::from_u128(id).to_string()),
            tip: report.tip.map(|(tip, _)| tip.to_string()),
            tip_time_ms: report.tip.map(|(_, time_ms)| Node::TimeMs(time_ms)),
            read: fields! {
                records: !self.quick,
                only_topics: self.topic.iter().map(String::as_str).collect::<Node>(),
                entries: report.entries,
                checkpoints: report.checkpoints,
            schemas: report.schemas,
                objects: report.objects,
                size_bytes: Node::Bytes(report.bytes),
            },
            unreferenced: unreferenced.into_iter().chain(keys.into_iter().flatten()).collect::<Fields>(),
            notes: report.notes.into_iter().collect::<Node>(),
            unread: report.unread.into_iter().collect::<Node>(),
            damage: report.damage.into_iter().map(damage).collect::<Node>(),
            verdict: verdict,
        }
    }

    fn conclusion(&self, verdict: Verdict) -> String {
        let others = if self.topic.is_empty() { "" } else { " Other topics' objects were not read." };
        match verdict {
            Verdict::Sound if self.cut.is_some() => "The cut is sound.".into(),
            Verdict::Sound if self.quick => format!("The metadata is sound. The records were not read.{others}"),
            Verdict::Sound if self.topic.is_empty() => "The store is sound.".into(),
            Verdict::Sound => format!("The journal and the chosen topics are sound.{others}"),
            Verdict::Damaged => "The store is damaged. Put the objects back from a backup, or copy what is left with \
                                 `sakia restore`, which finds old versions, and its --salvage."
                .into(),
            Verdict::Unknown => "No damage was found, but not everything could be read.".into(),
        }
    }
}

/// People name a range by its first and last offsets.
pub(super) fn range_fields(range: &Lost) -> Fields {
    fields! {
        topic: range.topic.as_str(),
        partition: range.partition,
        first_offset: range.offsets.base,
        last_offset: range.offsets.end - 1,
    }
}
