//! The settings of a group that take effect, within the bounds that the cluster sets.

use jiff::SpanRelativeTo;
use jiff::fmt::temporal::SpanParser;

use super::effective::Reader;
use super::scope::Scope;
use super::setting::{Overrides, invalid};
use crate::check_topic_name;
use crate::proto::Refusal;

pub const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
const FIRST_OFFSET: &str = "share.auto.offset.reset";

const SESSION: &str = "session.timeout.ms";
const HEARTBEAT: &str = "heartbeat.interval.ms";
const DELIVERIES: &str = "delivery.count.limit";
const LOCKS: &str = "partition.max.record.locks";
const LOCK_DURATION: &str = "record.lock.duration.ms";

/// Each bounded setting, as a protocol and the rest of its name.
const BOUNDED: [(&str, &str); 7] = [
    ("consumer", SESSION),
    ("consumer", HEARTBEAT),
    ("share", SESSION),
    ("share", HEARTBEAT),
    ("share", DELIVERIES),
    ("share", LOCKS),
    ("share", LOCK_DURATION),
];

/// A group's setting, and the cluster's settings that bound it.
fn names(protocol: &str, rest: &str) -> [String; 3] {
    [format!("{protocol}.{rest}"), format!("group.{protocol}.min.{rest}"), format!("group.{protocol}.max.{rest}")]
}

/// The cluster's bounds and defaults may have moved since the group's value was checked.
fn bounded(group: Reader<'_>, protocol: &str, rest: &str) -> i32 {
    let [name, min, max] = names(protocol, rest);
    let bounds = Reader::of_cluster(group.cluster);
    group.int(&name).min(bounds.int(&max)).max(bounds.int(&min))
}

/// For the members of consumer groups and share groups. Classic members bring their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GroupSettings {
    pub session_timeout_ms: i32,
    pub heartbeat_interval_ms: i32,
}

impl GroupSettings {
    pub(super) fn read(protocol: &str, own: &Overrides, cluster: &Overrides) -> Self {
        let group = Reader { scope: Scope::Group, own, cluster };
        let [session_timeout_ms, interval_ms] = [SESSION, HEARTBEAT].map(|rest| bounded(group, protocol, rest));
        let heartbeat_interval_ms = if interval_ms < session_timeout_ms { interval_ms } else { session_timeout_ms / 3 };
        GroupSettings { session_timeout_ms, heartbeat_interval_ms }
    }

    /// Refuses values beyond the cluster's bounds, and those of share groups that mean nothing.
    pub(super) fn check(own: &Overrides, cluster: &Overrides) -> Result<(), Refusal> {
        let group = Reader { scope: Scope::Group, own, cluster };
        let bounds = Reader::of_cluster(cluster);
        for [name, min, max] in BOUNDED.map(|(protocol, rest)| names(protocol, rest)) {
            let (value, low, high) = (group.int(&name), bounds.int(&min), bounds.int(&max));
            if !(low..=high).contains(&value) {
                return Err(invalid(format!("{name} is {value}, and must be from {low} ({min}) to {high} ({max})")));
            }
        }
        for protocol in ["consumer", "share"] {
            let [session, interval] = [SESSION, HEARTBEAT].map(|rest| format!("{protocol}.{rest}"));
            if group.int(&interval) >= group.int(&session) {
                return Err(invalid(format!("{interval} must be below {session}")));
            }
        }
        let first = group.text(FIRST_OFFSET);
        if FirstOffset::parse(&first).is_none() {
            let expected = "latest, earliest, or by_duration: and an ISO 8601 duration such as PT1H";
            return Err(invalid(format!("invalid value '{first:.100}' for {FIRST_OFFSET}: expected {expected}")));
        }
        match &*group.text(DEAD_LETTER_TOPIC) {
            "" => Ok(()),
            name if name.starts_with("__") => Err(invalid(format!("{DEAD_LETTER_TOPIC} must not begin with __"))),
            name => check_topic_name(name).map_err(|it| invalid(format!("{DEAD_LETTER_TOPIC}: {}", it.message))),
        }
    }

    /// Refuses a cluster's defaults for groups that contradict its bounds or each other.
    pub(super) fn check_defaults(cluster: &Overrides) -> Result<(), Refusal> {
        let read = Reader::of_cluster(cluster);
        for [name, min, max] in BOUNDED.map(|(protocol, rest)| names(protocol, rest)) {
            let name = format!("group.{name}");
            read.check_order(&min, &name).and(read.check_order(&name, &max))?;
        }
        Self::check(&Overrides::new(), cluster)
    }
}

/// Where a share group begins a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FirstOffset {
    Latest,
    Earliest,
    NewerThan { age_ms: i64 },
}

impl FirstOffset {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "latest" => Some(FirstOffset::Latest),
            "earliest" => Some(FirstOffset::Earliest),
            _ => {
                let span = SpanParser::new().parse_span(text.strip_prefix("by_duration:")?).ok()?;
                let age_ms = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_millis().try_into().ok()?;
                (age_ms >= 0).then_some(FirstOffset::NewerThan { age_ms })
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShareSettings {
    pub members: GroupSettings,
    pub members_max: usize,
    pub first_offset: FirstOffset,
    pub read_committed: bool,
    pub lock_ms: i32,
    pub locks_max: i64,
    pub delivery_limit: u16,
    pub may_renew: bool,
    pub dead_letter_topic: Option<String>,
    pub copies_dead_records: bool,
}

impl ShareSettings {
    pub(super) fn read(own: &Overrides, cluster: &Overrides) -> Self {
        let group = Reader { scope: Scope::Group, own, cluster };
        ShareSettings {
            members: GroupSettings::read("share", own, cluster),
            members_max: Reader::of_cluster(cluster).int("group.share.max.size") as usize,
            first_offset: FirstOffset::parse(&group.text(FIRST_OFFSET)).unwrap_or(FirstOffset::Latest),
            read_committed: group.text("share.isolation.level") == "read_committed",
            lock_ms: bounded(group, "share", LOCK_DURATION),
            locks_max: bounded(group, "share", LOCKS).into(),
            delivery_limit: bounded(group, "share", DELIVERIES) as u16,
            may_renew: group.is_on("share.renew.acknowledge.enable"),
            dead_letter_topic: Some(group.text(DEAD_LETTER_TOPIC).into_owned()).filter(|name| !name.is_empty()),
            copies_dead_records: group.is_on("errors.deadletterqueue.copy.record.enable"),
        }
    }
}
