//! Creating imported topics, and keeping their partitions and settings like the source's.

use std::collections::BTreeMap;

use futures::future::join_all;
use sakia_client::Error;
use sakia_groups::Pattern;
use sakia_protocol::config_source::SET_ON_TOPIC;
use sakia_protocol::messages::describe_configs_request::DescribeConfigsResource;
use sakia_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use sakia_protocol::messages::metadata_response::MetadataResponseTopic;
use sakia_protocol::messages::{DescribeConfigsRequest, MetadataResponse};
use sakia_protocol::text;
use sakia_state::proto::{Actor, BeginImport, CreateTopic, FollowTopic, import_command};
use sakia_state::settings::{Overrides, Scope};
use sakia_state::{REPLICATION_FACTOR_MAX, State, is_internal_topic};

use crate::importer::Importer;
use crate::survey::{Survey, about, check_topic, name, uuid};

/// The reply then fits the smallest broker's memory.
const TOPICS_PER_REQUEST: usize = 200;
const TOPIC_RESOURCE: i8 = 2;
/// Before Kafka 3.6 this one limit stood for both of the others.
const TIMESTAMP_DIFFERENCE: &str = "message.timestamp.difference.max.ms";
const TIMESTAMP_LIMITS: [&str; 2] = ["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"];

/// A topic's settings at the source.
#[derive(Debug, Default)]
pub(crate) struct Settings {
    /// What must be set here for the same values to be in force.
    pub overrides: Overrides,
    /// Those that are set on it there, and cannot be here.
    pub left_out: Vec<String>,
}

impl Settings {
    pub(crate) fn read(described: &[DescribeConfigsResourceResult], cluster: &Overrides) -> Settings {
        let values =
            described.iter().filter_map(|it| Some((it.name.as_str(), (it.value.as_deref()?, it.config_source))));
        let mut values: BTreeMap<&str, (&str, i8)> = values.collect();
        if let Some(difference) = values.remove(TIMESTAMP_DIFFERENCE) {
            for limit in TIMESTAMP_LIMITS {
                // Kafka 3.6 to 3.9 show all three, and go by the old one where a new one has no limit.
                let own = values.get(limit).copied().filter(|(value, _)| value.parse() != Ok(i64::MAX));
                values.insert(limit, own.unwrap_or(difference));
            }
        }
        let mut settings = Settings::default();
        // Throttles name the source's brokers.
        for (name, (value, source)) in values.into_iter().filter(|(name, _)| !name.ends_with(".throttled.replicas")) {
            let one = Overrides::from([(name.to_owned(), value.to_owned())]);
            let Some(setting) = Scope::Topic.find(name).filter(|_| Scope::Topic.check(&one).is_ok()) else {
                settings.left_out.extend((source == SET_ON_TOPIC).then(|| format!("{name:.100}")));
                continue;
            };
            let default = setting.value(&Overrides::new(), cluster).0.map(|default| setting.shown(&default));
            if source == SET_ON_TOPIC || (setting.is_listed && default != Some(setting.shown(value))) {
                settings.overrides.extend(one);
            }
        }
        settings
    }
}

pub(crate) fn compile(patterns: &[String]) -> Result<Vec<Pattern>, Error> {
    let compiled = patterns.iter().map(|pattern| Pattern::of_topics(pattern)).collect::<Result<_, _>>();
    compiled.map_err(|failure| Error::Fatal(failure.message.unwrap_or_default().to_string()))
}

pub(crate) fn is_internal(topic: &MetadataResponseTopic) -> bool {
    topic.is_internal || is_internal_topic(name(topic))
}

/// The source's topics that one of the patterns selects.
pub(crate) fn matching<'all>(all: &'all MetadataResponse, patterns: &[Pattern]) -> Vec<&'all MetadataResponseTopic> {
    let is_selected = |topic: &&MetadataResponseTopic| patterns.iter().any(|pattern| pattern.matches(name(topic)));
    all.topics.iter().filter(|topic| !is_internal(topic)).filter(is_selected).collect()
}

pub(crate) fn leader_epoch(topic: &MetadataResponseTopic) -> i32 {
    topic.partitions.iter().map(|partition| partition.leader_epoch).fold(0, i32::max)
}

impl Importer {
    /// For each topic, in their order.
    pub(crate) async fn settings(
        &self,
        topics: &[&MetadataResponseTopic],
    ) -> Result<Vec<Result<Settings, Error>>, Error> {
        let mut all = Vec::new();
        for some in topics.chunks(TOPICS_PER_REQUEST) {
            let wanted = some.iter().map(|topic| {
                let resource = DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE);
                resource.with_resource_name(text(name(topic))).with_configuration_keys(None)
            });
            let reply =
                self.source.call_any(&DescribeConfigsRequest::default().with_resources(wanted.collect())).await?;
            let state = self.node.state();
            all.extend(some.iter().map(|topic| {
                let result = reply.results.iter().find(|result| result.resource_name.as_str() == name(topic));
                let result = result.ok_or_else(|| Error::Unavailable("the source gives no settings".into()));
                let result = result.and_then(|result| check_topic(result.error_code).map(|()| result));
                result
                    .map(|it| Settings::read(&it.configs, state.cluster_overrides()))
                    .map_err(|it| about(name(topic), it))
            }));
        }
        Ok(all)
    }

    /// Creates the topics here, as imports. All are tried. Gives notes on their settings, or the first failure.
    pub(crate) async fn begin(
        &self,
        source: &str,
        topics: &[&MetadataResponseTopic],
        actor: &Actor,
    ) -> Result<Vec<String>, Error> {
        let begin = async |(topic, settings): (&&MetadataResponseTopic, Result<Settings, Error>)| {
            let Settings { overrides, left_out } = settings?;
            let factor = topic.partitions.first().map_or(0, |partition| partition.replica_nodes.len());
            let create = CreateTopic {
                name: name(topic).into(),
                // Its top bit is clear, as in every topic's id.
                uuid: (self.node.host().random_u128() >> 1).to_be_bytes().into(),
                partitions: topic.partitions.len() as i32,
                settings: overrides,
                holder: 0,
                replication_factor: factor.min(REPLICATION_FACTOR_MAX as usize) as i32,
            };
            let begin = BeginImport { create: Some(create), source: source.into(), source_uuid: uuid(topic) };
            let begun = self.execute(import_command::Kind::Begin(begin), actor).await;
            let is_imported = |state: &State| state.topic_named(name(topic)).is_some_and(|it| state.is_imported(it.id));
            // Another broker may have been quicker.
            begun.or_else(
                |error| if is_imported(&self.node.state()) { Ok(()) } else { Err(about(name(topic), error)) },
            )?;
            let note =
                || format!("{} does not get these settings, which Sakia lacks: {}", name(topic), left_out.join(", "));
            Ok((!left_out.is_empty()).then(note))
        };
        let begun = join_all(topics.iter().zip(self.settings(topics).await?).map(begin)).await;
        begun.into_iter().filter_map(Result::transpose).collect()
    }

    /// All are tried, and the first failure is given.
    pub(crate) async fn follow_topics(&self, survey: &Survey) -> Result<(), Error> {
        let actor = &self.actor();
        let settings = self.settings(&survey.topics.values().collect::<Vec<_>>()).await?;
        let followed = survey.topics.iter().zip(settings).map(async |((id, topic), settings)| {
            let follow = FollowTopic {
                topic: id.0,
                partitions: topic.partitions.len() as i32,
                settings: settings?.overrides,
                leader_epoch: leader_epoch(topic),
            };
            self.execute(import_command::Kind::Follow(follow), actor).await.map_err(|error| about(name(topic), error))
        });
        join_all(followed).await.into_iter().collect()
    }
}
