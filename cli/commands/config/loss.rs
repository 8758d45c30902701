//! Rule R17: what a change of settings would delete, in whole sentences.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use sakia_client::{Cluster, Error};
use sakia_protocol::config_source::{SET_ON_CLUSTER, SET_ON_TOPIC};
use sakia_protocol::messages::MetadataRequest;
use sakia_state::settings::{ClusterSettings, DESTRUCTIVE, Overrides, TopicSettings};
use sakia_wal::Host;

use super::{Change, Setting};
use crate::commands::consent::counted;
use crate::commands::tally::{self, Among};
use crate::host::ThisHost;

const TOPICS_PER_REQUEST: usize = 1000;
const TOPICS_NAMED_MAX: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    OlderThanMs(i64),
    BeyondBytes(i64),
    Compaction,
    Schedule,
}

/// The ways in which `after` keeps less than `before`.
fn losses(before: TopicSettings, after: TopicSettings) -> impl Iterator<Item = Loss> {
    let lowered = |limit: fn(TopicSettings) -> Option<i64>| {
        let [old, new] = [before, after].map(|settings| limit(settings).filter(|_| settings.delete));
        new.filter(|new| old.is_none_or(|old| *new < old))
    };
    let by_age = lowered(|it| it.retention_ms).map(Loss::OlderThanMs);
    let by_size = lowered(|it| it.retention_bytes).map(Loss::BeyondBytes);
    let spared =
        |it: TopicSettings| [it.segment_ms, it.segment_bytes, it.min_compaction_lag_ms, it.max_compaction_lag_ms];
    let spares_less = !before.compact || spared(after).iter().zip(spared(before)).any(|(new, old)| *new < old);
    let by_compaction = (after.compact && spares_less).then_some(Loss::Compaction);
    [by_age, by_size, by_compaction, (before.scheduled && !after.scheduled).then_some(Loss::Schedule)]
        .into_iter()
        .flatten()
}

fn set_at(source: i8, settings: &[Setting]) -> Overrides {
    let set = settings.iter().filter(|setting| setting.config_source == source);
    set.filter_map(|setting| Some((setting.name.to_string(), setting.value.as_ref()?.to_string()))).collect()
}

fn changed(settings: &Overrides, changes: &[Change]) -> Overrides {
    let mut settings = settings.clone();
    for (key, value) in changes {
        match value {
            Some(value) => settings.insert(key.clone(), value.clone()),
            None => settings.remove(key),
        };
    }
    settings
}

pub(super) async fn of_topic(cluster: &Cluster, name: &str, settings: &[Setting], changes: &[Change]) -> Vec<String> {
    // The synonyms show the cluster's defaults to a user who may describe only the topic.
    let synonyms = settings.iter().flat_map(|setting| &setting.synonyms).filter(|it| it.source == SET_ON_CLUSTER);
    let defaults: Overrides =
        synonyms.filter_map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string()))).collect();
    let own = set_at(SET_ON_TOPIC, settings);
    let lost = losses(TopicSettings::read(&own, &defaults), TopicSettings::read(&changed(&own, changes), &defaults));
    sentences(cluster, lost.map(|loss| (loss, vec![name.to_owned()])).collect()).await
}

pub(super) async fn of_cluster(
    cluster: &mut Cluster,
    settings: &[Setting],
    changes: &[Change],
) -> Result<Vec<String>, Error> {
    let before = set_at(SET_ON_CLUSTER, settings);
    let after = changed(&before, changes);
    let read = |own: &Overrides| (TopicSettings::read(own, &before), TopicSettings::read(own, &after));
    let mut lost = BTreeMap::<_, Vec<_>>::new();
    let (old_defaults, new_defaults) = read(&Overrides::new());
    if old_defaults != new_defaults {
        let listed = cluster.ask(&MetadataRequest::default().with_topics(None), Ok).await?.topics;
        let mut names: Vec<_> = listed.iter().filter_map(|topic| Some(topic.name.as_ref()?.to_string())).collect();
        names.sort();
        for names in names.chunks(TOPICS_PER_REQUEST) {
            // A topic whose settings are withheld counts as having none of its own.
            for topic in cluster.topic_settings(names, &DESTRUCTIVE).await? {
                let (old, new) = read(&set_at(SET_ON_TOPIC, &topic.configs));
                losses(old, new).for_each(|loss| lost.entry(loss).or_default().push(topic.resource_name.to_string()));
            }
        }
    }
    let mut said = sentences(cluster, lost).await;
    if losses(old_defaults, new_defaults).next().is_some() {
        said.push(
            "Every topic with no setting of its own keeps less from now on, also those that you may not see.".into(),
        );
    }
    let [old_ms, new_ms] = [&before, &after].map(|settings| ClusterSettings::read(settings).offsets_retention_ms);
    if new_ms < old_ms {
        let (old, new) = (duration(old_ms), duration(new_ms));
        said.push(format!("This deletes the committed offsets of groups that are idle for {new}, in place of {old}."));
    }
    Ok(said)
}

async fn sentences(cluster: &Cluster, lost: BTreeMap<Loss, Vec<String>>) -> Vec<String> {
    let mut said = Vec::new();
    for (loss, names) in lost {
        let among = match loss {
            Loss::OlderThanMs(ms) => Among::BeforeMs(ThisHost.now_ms().saturating_sub(ms)),
            Loss::BeyondBytes(_) => Among::Due,
            Loss::Compaction => Among::All,
            Loss::Schedule => Among::Pending,
        };
        let records = tally::records(cluster, &names, among).await;
        let topics = match names.as_slice() {
            [name] => format!("topic {name}"),
            _ => {
                let more = if names.len() > TOPICS_NAMED_MAX { " and others" } else { "" };
                let first = names[..names.len().min(TOPICS_NAMED_MAX)].join(", ");
                format!("{} ({first}{more})", counted(names.len(), "topic"))
            }
        };
        said.push(match loss {
            Loss::OlderThanMs(ms) => {
                format!("This deletes what is older than {} from {topics}: {records} now.", duration(ms))
            }
            Loss::BeyondBytes(bytes) => {
                let size = ByteSize(bytes.unsigned_abs());
                format!("This keeps only the newest {size} of each partition in {topics}, out of {records}.")
            }
            Loss::Compaction => {
                format!("This lets compaction take all but each key's newest record from {topics}, out of {records}.")
            }
            Loss::Schedule => format!("This delivers at once what is not yet due in {topics}: {records} now."),
        });
    }
    said
}

/// In whole days if it can be, since months and years are not of one length.
fn duration(ms: i64) -> String {
    const DAY_MS: i64 = 86_400_000;
    match ms > 0 && ms % DAY_MS == 0 {
        true => format!("{}d", ms / DAY_MS),
        false => humantime::format_duration(Duration::from_millis(ms.unsigned_abs())).to_string(),
    }
}
