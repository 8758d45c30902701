//! `sakia audit`: lists the administrative changes and verifies their chain, from the bucket alone.

mod follow;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use clap::{Arg, Args};
use futures::TryFutureExt;
use sakia_state::proto::{Actor, AuditEvent, AuditTip};
use sakia_state::signing::PublicKey;
use sakia_wal::Host;
use sakia_wal::bucket::BucketError;
use sakia_wal::journal::{AuditDamage, AuditSigner, Journal, TipName};

use super::tree::{self, Fields, Node, fields};
use super::{inspect, keys, stored};
use crate::exit::Exit;
use crate::host::ThisHost;
use crate::settings::{AuditSettings, Flags, Settings, values};
use crate::{logging, output};

/// List who changed what and when, and verify the record; needs no broker
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia audit --store s3://logs/prod
  sakia audit --store s3://logs/prod --since 24h --json
  sakia audit --store s3://logs/prod --trust-key audit.pub
  sakia audit --store s3://logs/prod --follow

The exit status is 0 if the record is whole, 1 if it is damaged or not what --trust-key or --expect-tip demand,
and 2 if it could not be checked.")]
pub struct Audit {
    // It comes first, as it gives each argument before it a variable.
    #[command(flatten)]
    flags: Flags,

    /// List only the changes since a time (2026-01-31T09:00:00Z), or of the last while (24h); all are still verified
    #[arg(long, value_name = "TIME|DURATION", value_parser = since_ms)]
    since: Option<i64>,

    /// Demand that this Ed25519 public key, in PEM, has signed the chain; may be repeated, for any one of several
    #[arg(long, value_name = "FILE")]
    trust_key: Vec<PathBuf>,

    /// Demand that the chain still holds this tip, from an earlier run or a broker's log
    #[arg(long, value_name = "NUMBER:HASH")]
    expect_tip: Option<TipName>,

    /// Keep running, and print each new event as a line of JSON. With --since or --after, earlier ones come first
    #[arg(long, conflicts_with_all = ["trust_key", "expect_tip"])]
    follow: bool,

    /// With --follow, go on after the event of this number
    #[arg(long, value_name = "EVENT", requires = "follow")]
    after: Option<u64>,

    /// Print JSON, with times in milliseconds
    #[arg(long)]
    json: bool,
}

pub fn hide_unused(arg: Arg) -> Arg {
    let is_own = matches!(arg.get_long(), Some("since" | "trust-key" | "expect-tip" | "follow" | "after"));
    if is_own { arg } else { inspect::hide_unused(arg) }
}

fn since_ms(text: &str) -> Result<i64, &'static str> {
    values::check_duration_units(text)?;
    let ago = || values::duration(text).map(|ago| ThisHost.now_ms() - ago.as_millis() as i64);
    let time = text.parse::<jiff::Timestamp>().map(|time| time.as_millisecond());
    time.or_else(|_| ago()).map_err(|_| "write a time such as 2026-01-31T09:00:00Z, or a duration such as 24h")
}

/// What `sakia serve` signs with, if anything.
pub fn signer(settings: &AuditSettings) -> anyhow::Result<Option<AuditSigner>> {
    let AuditSettings { audit_sign_key, audit_trust_key, audit_accept_tip } = settings;
    let Some(path) = audit_sign_key else {
        let is_idle = audit_trust_key.is_none() && audit_accept_tip.is_none();
        ensure!(is_idle, "--audit-trust-key and --audit-accept-tip do nothing without --audit-sign-key");
        return Ok(None);
    };
    let key = Arc::new(keys::read_private("--audit-sign-key", path)?);
    let trusted = read_keys("--audit-trust-key", audit_trust_key.as_ref().map_or(&[], |list| &list.0))?;
    Ok(Some(AuditSigner { key, trusted, accepted: *audit_accept_tip, checked: None }))
}

fn read_keys(flag: &str, paths: &[PathBuf]) -> anyhow::Result<Vec<PublicKey>> {
    paths.iter().map(|path| keys::read_public(flag, path)).collect()
}

struct Listed {
    event: AuditEvent,
    chained: bool,
    /// Whether a trusted signature vouches for it. Absent when no key is trusted.
    signed: Option<bool>,
}

#[derive(Default)]
struct Trail {
    /// Oldest first.
    events: Vec<Listed>,
    damage: Vec<AuditDamage>,
    /// Where the chain is not what the trusted keys or the expected tip demand.
    doubts: Vec<AuditDamage>,
    /// The runs of events that no trusted signature vouches for, listed or not, oldest first.
    unsigned: Vec<RangeInclusive<u64>>,
    /// Absent when the journal cannot say where the chain ends.
    tip: Option<AuditTip>,
}

impl Audit {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.report().await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Exit { code: 1, error: None }.into()),
            Err(error) => {
                let is_damage = matches!(error.downcast_ref(), Some(BucketError::Damaged { .. }));
                Err(Exit { code: if is_damage { 1 } else { 2 }, error: Some(error) }.into())
            }
        }
    }

    /// Gives whether the record is whole.
    async fn report(self) -> anyhow::Result<bool> {
        let settings = self.flags.resolve()?;
        logging::start(settings.log_format, settings.log_level)?;
        let failed = || format!("cannot audit {}", settings.store);
        if self.follow {
            return follow::run(&settings, self.after, self.since).await.with_context(failed).map(|()| true);
        }
        let trusted = read_keys("--trust-key", &self.trust_key)?;
        let Trail { events, damage, doubts, unsigned, tip } =
            self.read(&settings, &trusted).await.with_context(failed)?;
        let is_whole = damage.is_empty() && doubts.is_empty();
        let name = tip.as_ref().filter(|tip| tip.objects > 0).map(|tip| TipName::from(tip).to_string());
        if self.json {
            let damaged = damage.iter().chain(&doubts).map(|it| -> Fields {
                fields! { key: &*it.key, reason: &*it.reason }
            });
            let chain = tip.map(|tip| -> Fields {
                fields! { objects: tip.objects, events: tip.events, hash: hex::encode(&tip.hash), tip: name.clone() }
            });
            let events = Node::table(events, |it| {
                event_fields(&it.event, it.chained).into_iter().chain(fields! { signed: it.signed }).collect()
            });
            tree::print(fields! { events: events, chain: chain, damage: damaged.collect::<Node>() }, true)?;
        } else {
            let header = ["EVENT", "TIME", "WHO", "FROM", "ACTION", "RESOURCE", "DETAILS"];
            output::table(header, events.into_iter().map(|listed| row(listed.event)))?;
            if !trusted.is_empty() {
                output::line(&coverage(&unsigned))?;
            }
        }
        for AuditDamage { key, reason } in &damage {
            logging::report_fatal(&BucketError::damaged(key, reason).into());
        }
        for AuditDamage { key, reason } in &doubts {
            logging::report_fatal(&anyhow!("object {key} cannot be trusted: {reason}"));
        }
        if is_whole && !self.json {
            output::line("the audit chain is whole")?;
        }
        if let Some(name) = name.filter(|_| !self.json) {
            let unchecked = if trusted.is_empty() { "; without --trust-key, no signer was checked" } else { "" };
            output::note(&format!("the chain's tip is {name}{unchecked}"));
        }
        Ok(is_whole)
    }

    async fn read(&self, settings: &Settings, trusted: &[PublicKey]) -> anyhow::Result<Trail> {
        let wal = settings.wal_access_to_read();
        let journal = Journal::new(Arc::new(stored::open_main(&settings.store, &wal.options).await?));
        let mut trail = Trail::default();
        let audit = match journal.bucket().find_wal(&wal).and_then(|_| stored::replay(&journal)).await {
            Ok(view) => Some(view.state.audit().clone()),
            Err(BucketError::Damaged { key, reason }) => {
                let reason = format!("{reason}, so the newest changes may be missing");
                trail.damage.push(AuditDamage { key, reason });
                None
            }
            Err(BucketError::WalMissing { key, store, found }) => {
                let reason = format!("there is {found} in {store}, so the newest changes may be missing");
                trail.damage.push(AuditDamage { key, reason });
                None
            }
            Err(error) => return Err(error.into()),
        };
        // It is called for the newest event first.
        let mut seen = |event: AuditEvent, chained, signed: bool| {
            match trail.unsigned.last_mut() {
                _ if signed => {}
                Some(run) if *run.start() - 1 == event.sequence => *run = event.sequence..=*run.end(),
                _ => trail.unsigned.push(event.sequence..=event.sequence),
            }
            if self.since.is_none_or(|since_ms| event.time_ms >= since_ms) {
                trail.events.push(Listed { event, chained, signed: (!trusted.is_empty()).then_some(signed) });
            }
        };
        let waiting: Vec<_> = audit.iter().flat_map(|audit| audit.waiting()).collect();
        waiting.into_iter().rev().for_each(|event| seen(event.clone(), false, false));
        let chained = |event, signed| seen(event, true, signed);
        let (damage, doubts) = journal.check_audit(audit.as_ref(), trusted, self.expect_tip, chained).await?;
        trail.damage.extend(damage);
        trail.events.reverse();
        trail.unsigned.reverse();
        Ok(Trail { doubts, tip: audit.map(|audit| audit.tip().clone()), ..trail })
    }
}

fn coverage(unsigned: &[RangeInclusive<u64>]) -> String {
    let run = |run: &RangeInclusive<u64>| match (run.start(), run.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first} to {last}"),
    };
    match unsigned.iter().map(run).collect::<Vec<_>>().join(", ") {
        runs if runs.is_empty() => "a trusted signature vouches for every event listed".into(),
        runs => format!("no trusted signature vouches for these events: {runs}"),
    }
}

fn event_fields(event: &AuditEvent, chained: bool) -> Fields {
    let Actor { principal, host, client_id, token } = event.actor.clone().unwrap_or_default();
    let details = event.details.iter().map(|(name, value)| (name.clone().into(), value.as_str().into()));
    fields! {
        sequence: event.sequence,
        time_ms: event.time_ms,
        slot: event.slot,
        principal: principal,
        host: host,
        client_id: client_id,
        token: Some(token).filter(|id| !id.is_empty()),
        action: &*event.action,
        resource: &*event.resource,
        details: Node::Map(details.collect()),
        chained: chained,
    }
}

fn row(event: AuditEvent) -> [String; 7] {
    let time = output::time(event.time_ms);
    let Actor { principal, host, token, .. } = event.actor.unwrap_or_default();
    let principal = if token.is_empty() { principal } else { format!("{principal} (token {token})") };
    let details: Vec<_> = event.details.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
    [event.sequence.to_string(), time, principal, host, event.action, event.resource, details.join(" ")]
}
