//! The fleet's reports as text. What could not be observed is shown as such, and never as zero or as fine.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::Context;
use bytesize::ByteSize;
use jiff::{SignedDuration, Timestamp};
use sakia_fleet::report::documents::{Health, Role};
use sakia_fleet::report::{BrokerStatus, Check, Condition, Diagnosis, Status, TapeSummary, Transition, Verdict};
use serde::Serialize;

use crate::output;

pub(super) const UNKNOWN: &str = "?";
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub(super) fn json(report: &impl Serialize) -> anyhow::Result<()> {
    output::line(&serde_json::to_string(report)?)
}

/// Says whether anyone is still reading.
pub(super) fn stream(text: &str) -> anyhow::Result<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

pub(super) fn stream_line(text: &str) -> anyhow::Result<bool> {
    stream(&format!("{}\n", output::escape(text)))
}

pub(super) fn status(status: &Status, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return json(status);
    }
    if let Some(reason) = &status.unobservable {
        return output::line(&format!("could not tell: {reason}"));
    }
    let header =
        ["BROKER", "STATE", "ROLE", "ZONE", "ADDRESS", "VERSION", "SLOT", "LAG", "IN/S", "OUT/S", "PUT P50", "BUFFER"];
    output::table(header, status.brokers.iter().map(row))?;
    for broker in &status.brokers {
        for alert in &broker.alerts {
            output::line(&format!("broker {}: {}: {}", broker.node_id, alert.rule, alert.message))?;
        }
    }
    match status.dropped {
        0 => Ok(()),
        dropped => output::line(&format!("{dropped} samples were dropped unread")),
    }
}

pub(super) fn condition(condition: Condition) -> &'static str {
    match condition {
        Condition::Ready => "ready",
        Condition::NotReady => "NOT READY",
        Condition::Stale => "STALE",
        Condition::Missing => "MISSING",
        Condition::Joining => "joining",
        Condition::Unknown => "UNKNOWN",
    }
}

pub(super) fn role(role: Role) -> &'static str {
    match role {
        Role::Sequencer => "sequencer",
        Role::Follower => "follower",
        Role::Outsider => "outsider",
    }
}

fn row(broker: &BrokerStatus) -> [String; 12] {
    let known = |text: Option<String>| text.unwrap_or_else(|| UNKNOWN.into());
    let health = |part: fn(&Health) -> String| known(broker.health.as_ref().map(part));
    let rate = |bytes: Option<f64>| known(bytes.map(|bytes| ByteSize(bytes as u64).to_string()));
    [
        broker.node_id.to_string(),
        condition(broker.condition).into(),
        health(|health| role(health.role).into()),
        broker.zone.clone().unwrap_or_else(|| "-".into()),
        known(broker.address.clone()),
        health(|health| health.version.clone()),
        health(|health| health.journal.slot.to_string()),
        known(broker.lag_entries.map(|entries| entries.to_string())),
        rate(broker.traffic.as_ref().map(|traffic| traffic.produced_bytes_per_s)),
        rate(broker.traffic.as_ref().map(|traffic| traffic.fetched_bytes_per_s)),
        health(|health| health.store.put.map_or("-".into(), |put| format!("{:.0} ms", put.p50_ms))),
        health(|health| ByteSize(health.memory.buffer_bytes).to_string()),
    ]
}

/// One of a run of tables. Says whether anyone is still reading.
pub(super) fn frame(report: &Status, as_json: bool) -> anyhow::Result<bool> {
    if as_json {
        return stream_line(&serde_json::to_string(report)?);
    }
    let is_read = stream(if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" })?;
    status(report, false).map(|()| is_read)
}

fn label(check: &Check) -> (&'static str, Vec<&str>) {
    match &check.verdict {
        Verdict::Yes => ("FINDING", check.evidence.iter().map(String::as_str).collect()),
        Verdict::No => ("ok", check.evidence.iter().map(String::as_str).collect()),
        Verdict::NotAsked { reason } => ("not asked", vec![reason]),
        Verdict::Unobservable { reason } => ("UNOBSERVED", vec![reason]),
    }
}

pub(super) fn checks<'check>(checks: impl IntoIterator<Item = &'check Check>, is_walk: bool) -> anyhow::Result<()> {
    for (number, check) in (1..).zip(checks) {
        let (label, details) = label(check);
        let step = if is_walk { format!("{number:2}. ") } else { String::new() };
        let mut lead = format!("{step}{label:10}  {:20}  ", check.id);
        let remedy = check.remedy.map(|remedy| format!("remedy: {remedy}"));
        for line in details.iter().copied().chain(details.is_empty().then_some("")).chain(remedy.as_deref()) {
            output::line(format!("{lead}{line}").trim_end())?;
            lead = " ".repeat(lead.len());
        }
    }
    Ok(())
}

/// The time of day, if it is known when the watch or the recording began.
pub(super) fn time(began: Option<Timestamp>, t_ms: u64) -> String {
    let time = began.and_then(|began| began.checked_add(SignedDuration::from_millis(t_ms as i64)).ok());
    time.map_or_else(|| format!("+{t_ms} ms"), |time| format!("{time:.3}"))
}

pub(super) fn diagnosis(diagnosis: &Diagnosis, is_walk: bool, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return json(diagnosis);
    }
    checks(&diagnosis.checks, is_walk)?;
    let ids = |is: fn(&Verdict) -> bool| diagnosis.checks.iter().filter(|it| is(&it.verdict)).map(|it| it.id).collect();
    let found: Vec<_> = ids(|verdict| *verdict == Verdict::Yes);
    let hidden: Vec<_> = ids(|verdict| matches!(verdict, Verdict::Unobservable { .. }));
    let unseen = format!("{} of {} checks could not be made.", hidden.len(), diagnosis.checks.len());
    output::line("")?;
    output::line(&match (found.is_empty(), hidden.is_empty()) {
        (true, true) => "Nothing is wrong.".into(),
        (true, false) => format!("Could not tell: {unseen}"),
        (false, true) => format!("Found: {}.", found.join(", ")),
        (false, false) => format!("Found: {}. {unseen}", found.join(", ")),
    })
}

/// Says whether anyone is still reading.
pub(super) fn transition(transition: &Transition, began: Option<Timestamp>, as_json: bool) -> anyhow::Result<bool> {
    if as_json {
        return stream_line(&serde_json::to_string(transition)?);
    }
    let time = time(began, transition.t_ms);
    let (label, details) = label(&transition.check);
    stream_line(format!("{time}  {label:10}  {:20}  {}", transition.check.id, details.join("; ")).trim_end())
}

pub(super) fn tape(verb: &str, summary: &TapeSummary, as_json: bool) -> anyhow::Result<()> {
    let TapeSummary { base, samples, dropped, outages } = summary;
    match as_json {
        true => json(summary),
        false => output::line(&format!(
            "{verb} {samples} samples under the base {base:?}; dropped: {dropped}, gaps in the connection: {outages}"
        )),
    }
}
