//! What a fact says in the audit trail. Each field is picked by name, so no secret can come along unnoticed.

use std::collections::BTreeMap;

use crate::proto::{
    Acl, AuditEvent, GroupFact, PartitionName, Quota, QuotaName, ScramMechanism, SecurityFact, TieringFact, fact,
    group_fact, security_fact, tiering_fact,
};
use crate::{State, TopicId};

type Details = BTreeMap<String, String>;

const NONE: &str = "none";

fn change(action: &str, resource: &str, details: Details) -> Vec<AuditEvent> {
    vec![AuditEvent { action: action.into(), resource: resource.into(), details, ..AuditEvent::default() }]
}

fn details<const N: usize>(pairs: [(&str, &dyn ToString); N]) -> Details {
    pairs.into_iter().map(|(name, value)| (name.into(), value.to_string())).collect()
}

fn step(from: impl std::fmt::Display, to: impl std::fmt::Display) -> String {
    format!("{from} -> {to}")
}

/// The events of a fact, short of who and when. `before` is the state in which its command was decided.
pub(super) fn of(fact: &fact::Kind, before: &State, routine: bool) -> Vec<AuditEvent> {
    use fact::Kind;
    let topic = |id: u64| before.topic(TopicId(id));
    match fact {
        Kind::TopicCreated(record) => {
            let mut settings = record.settings.clone();
            settings.insert("partitions".into(), record.partitions.to_string());
            change("topic.create", &record.name, settings)
        }
        Kind::TopicDeleted(deleted) => change("topic.delete", topic_name(before, deleted.topic), Details::new()),
        Kind::TopicGrown(grown) => {
            let partitions = step(topic(grown.topic).map_or(0, |topic| topic.partitions), grown.partitions);
            change("topic.grow", topic_name(before, grown.topic), details([("partitions", &partitions)]))
        }
        Kind::TopicConfigured(configured) => {
            let old = topic(configured.topic).map(|topic| topic.overrides.clone()).unwrap_or_default();
            change("topic.configure", topic_name(before, configured.topic), differences(&old, &configured.settings))
        }
        Kind::Trimmed(trim) => {
            let PartitionName { topic, index } = trim.partition.unwrap_or_default();
            let start = step(before.log(trim.partition.into()).map_or(0, |log| log.start), trim.log_start);
            change("records.delete", topic_name(before, topic), details([("partition", &index), ("log_start", &start)]))
        }
        Kind::HistorySet(set) => {
            change("history.set", "cluster", details([("window_ms", &step(before.history_ms, set.window_ms))]))
        }
        Kind::Tiering(TieringFact { kind: Some(tiering_fact::Kind::Held(hold)) }) => match hold.until_ms {
            0 => change("history.release", "cluster", Details::new()),
            until_ms => change("history.hold", "cluster", details([("until_ms", &until_ms)])),
        },
        Kind::Group(fact) => of_group(fact, before, routine),
        Kind::Security(fact) => of_security(fact, before),
        Kind::QuotaSet(quota) => of_quota(quota),
        // No wildcard: whoever adds a fact must say whether it is administrative.
        Kind::TookOver(_)
        | Kind::Joined(_)
        | Kind::Draining(_)
        | Kind::Departed(_)
        | Kind::Settled(_)
        | Kind::ReaderRaised(_)
        | Kind::Appended(_)
        | Kind::ProducerRegistered(_)
        | Kind::ProducersExpired(_)
        | Kind::TransactionBound(_)
        | Kind::TransactionExtended(_)
        | Kind::TransactionEnded(_)
        | Kind::TransactionsExpired(_)
        | Kind::Tiering(_)
        | Kind::Compacted(_)
        | Kind::Audited(_)
        | Kind::AuditCopied(_) => Vec::new(),
    }
}

fn topic_name(state: &State, id: u64) -> &str {
    state.topic(TopicId(id)).map_or("", |topic| &topic.name)
}

fn differences(old: &Details, new: &Details) -> Details {
    let value = |settings: &Details, name| settings.get(name).cloned().unwrap_or_else(|| "default".into());
    let changed = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
    changed.map(|name| (name.clone(), step(value(old, name), value(new, name)))).collect()
}

fn of_group(fact: &GroupFact, before: &State, routine: bool) -> Vec<AuditEvent> {
    let id = fact.group_id.as_str();
    let old = |partition: PartitionName| Some(before.group(id)?.offsets.get(partition.into())?.offset);
    let (action, mut moves): (_, Vec<(PartitionName, Option<i64>)>) = match &fact.kind {
        Some(group_fact::Kind::GroupDeleted(_)) => return change("group.delete", id, Details::new()),
        Some(group_fact::Kind::OffsetsDeleted(deleted)) => {
            ("offsets.delete", deleted.partitions.iter().map(|&partition| (partition, None)).collect())
        }
        Some(group_fact::Kind::OffsetsCommitted(committed)) => {
            let offsets = committed.offsets.iter().map(|it| (it.partition.unwrap_or_default(), Some(it.offset)));
            ("offsets.set", offsets.collect())
        }
        Some(group_fact::Kind::RosterChanged(_)) | None => return Vec::new(),
    };
    moves.retain(|&(partition, new)| new.is_none() || new != old(partition));
    if moves.iter().all(|&(partition, new)| routine && new >= old(partition)) {
        return Vec::new();
    }
    let mut by_topic = Details::new();
    for (partition, new) in moves {
        let [old, new] = [old(partition), new].map(|offset| offset.map_or(NONE.into(), |offset| offset.to_string()));
        let text = by_topic.entry(topic_name(before, partition.topic).into()).or_default();
        let separator = if text.is_empty() { "" } else { ", " };
        text.push_str(&format!("{separator}{}: {}", partition.index, step(old, new)));
    }
    change(action, id, by_topic)
}

fn of_quota(quota: &Quota) -> Vec<AuditEvent> {
    let entity = quota.entity.clone().unwrap_or_default();
    // In quotes, so that no name can pass for a default or for a second part.
    let part = |(kind, part): (&str, Option<QuotaName>)| {
        Some(part?.name.map_or_else(|| format!("default {kind}"), |name| format!("{kind} {name:?}")))
    };
    let parts: Vec<_> = [("user", entity.user), ("client-id", entity.client_id)].into_iter().filter_map(part).collect();
    let [produce, fetch] =
        [quota.produce_rate, quota.fetch_rate].map(|rate| if rate == 0 { NONE.into() } else { rate.to_string() });
    change("quota.set", &parts.join(", "), details([("producer_byte_rate", &produce), ("consumer_byte_rate", &fetch)]))
}

fn of_security(fact: &SecurityFact, before: &State) -> Vec<AuditEvent> {
    use security_fact::Kind;
    let each = |action, acls: &[Acl]| acls.iter().flat_map(|acl| of_acl(action, acl)).collect();
    match &fact.kind {
        Some(Kind::AclsCreated(list)) => each("acl.create", &list.acls),
        Some(Kind::AclsDeleted(list)) => each("acl.delete", &list.acls),
        Some(Kind::UserChanged(user)) => {
            let name = |mechanism| if mechanism == ScramMechanism::Sha256 { "SCRAM-SHA-256" } else { "SCRAM-SHA-512" };
            let stored = user.stored.iter().map(|it| (it.mechanism(), format!("set, {} iterations", it.iterations)));
            let deleted = user.deleted().map(|mechanism| (mechanism, "deleted".into()));
            let action = match before.verifiers(&user.name).len() {
                0 => "user.create",
                all if all == user.deleted.len() => "user.delete",
                _ => "user.change",
            };
            change(action, &user.name, stored.chain(deleted).map(|(it, what)| (name(it).into(), what)).collect())
        }
        None => Vec::new(),
    }
}

fn of_acl(action: &str, acl: &Acl) -> Vec<AuditEvent> {
    fn word(name: &str, prefix: &str) -> String {
        name.trim_start_matches(prefix).to_ascii_lowercase().replace('_', "-")
    }
    let grant = details([
        ("principal", &acl.principal),
        ("host", &acl.host),
        ("permission", &word(acl.permission().as_str_name(), "PERMISSION_")),
        ("operation", &word(acl.operation().as_str_name(), "ACL_OPERATION_")),
        ("resource_type", &word(acl.resource_type().as_str_name(), "RESOURCE_TYPE_")),
        ("pattern", &word(acl.pattern_type().as_str_name(), "PATTERN_TYPE_")),
    ]);
    change(action, &acl.resource_name, grant)
}
