//! Creating and deleting topics, and reading and changing settings.

use sakia_protocol::ResponseError;
use sakia_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use sakia_protocol::messages::describe_configs_request::DescribeConfigsResource;
use sakia_protocol::messages::describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult};
use sakia_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use sakia_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
};
use sakia_protocol::protocol::StrBytes;

use crate::cluster::{Cluster, topic_name};
use crate::error::{Error, check, only};

/// As a number of partitions or of replicas, it leaves the choice to the broker.
const BROKER_DEFAULT: i16 = -1;
/// Kafka's numbers for two ways to change a setting.
const SET: i8 = 0;
const DELETE: i8 = 1;

/// Something that has settings.
#[derive(Debug, Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    AllBrokers,
    Broker(i32),
    /// The log levels of the broker with this id.
    Loggers(i32),
}

impl Resource<'_> {
    /// Kafka's number for the type of resource, and the resource's name.
    fn type_and_name(self) -> (i8, StrBytes) {
        match self {
            Resource::Topic(name) => (2, name.to_owned().into()),
            Resource::AllBrokers => (4, StrBytes::default()),
            Resource::Broker(id) => (4, id.to_string().into()),
            Resource::Loggers(id) => (8, id.to_string().into()),
            Resource::Group(name) => (32, name.to_owned().into()),
        }
    }

    /// The one broker that can answer for it.
    fn broker(self) -> Option<i32> {
        match self {
            Resource::Broker(id) | Resource::Loggers(id) => Some(id),
            Resource::Topic(_) | Resource::Group(_) | Resource::AllBrokers => None,
        }
    }

    fn wanted(self, keys: Option<&[&'static str]>) -> DescribeConfigsResource {
        let (resource_type, name) = self.type_and_name();
        DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name)
            .with_configuration_keys(keys.map(|keys| keys.iter().map(|key| StrBytes::from_static_str(key)).collect()))
    }
}

impl Cluster {
    pub async fn create_topic(
        &mut self,
        name: &str,
        partitions: Option<u32>,
        replication_factor: Option<i16>,
        settings: Vec<(String, String)>,
    ) -> Result<(), Error> {
        let setting = |(key, value): (String, String)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        };
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions.map_or(BROKER_DEFAULT.into(), u32::cast_signed))
            .with_replication_factor(replication_factor.unwrap_or(BROKER_DEFAULT))
            .with_configs(settings.into_iter().map(setting).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(self.broker_timeout_ms());
        self.ask(&request, |reply| {
            let answer = only(reply.topics)?;
            check(answer.error_code, answer.error_message.as_deref())
        })
        .await
    }

    /// Returns whether there was such a topic.
    pub async fn delete_topic(&mut self, name: &str) -> Result<bool, Error> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.broker_timeout_ms());
        self.ask(&request, |reply| {
            let answer = only(reply.responses)?;
            match check(answer.error_code, answer.error_message.as_deref()) {
                Err(Error::Answered(ResponseError::UnknownTopicOrPartition, _)) => Ok(false),
                other => other.map(|()| true),
            }
        })
        .await
    }

    /// Every setting of a resource, including those that have their defaults.
    pub async fn settings(&mut self, resource: Resource<'_>) -> Result<Vec<DescribeConfigsResourceResult>, Error> {
        let request = DescribeConfigsRequest::default().with_resources(vec![resource.wanted(None)]);
        self.ask_at(resource.broker(), &request.with_include_synonyms(true), |reply| {
            let answer = only(reply.results)?;
            check(answer.error_code, answer.error_message.as_deref()).map(|()| answer.configs)
        })
        .await
    }

    /// Some settings of several topics. Each result has an error code of its own.
    pub async fn topic_settings(
        &mut self,
        topics: &[String],
        keys: &[&'static str],
    ) -> Result<Vec<DescribeConfigsResult>, Error> {
        let wanted = topics.iter().map(|name| Resource::Topic(name).wanted(Some(keys)));
        self.ask(&DescribeConfigsRequest::default().with_resources(wanted.collect()), |reply| Ok(reply.results)).await
    }

    /// Changes one setting of a resource, and leaves the others as they are.
    pub async fn change_setting(&mut self, resource: Resource<'_>, key: &str, value: String) -> Result<(), Error> {
        self.change_settings(resource, &[(key.to_owned(), Some(value))], false).await
    }

    /// Sets the settings that have a value and deletes the others, all or none.
    pub async fn change_settings(
        &mut self,
        resource: Resource<'_>,
        changes: &[(String, Option<String>)],
        validate_only: bool,
    ) -> Result<(), Error> {
        let (resource_type, name) = resource.type_and_name();
        let change = |(key, value): &(String, Option<String>)| {
            AlterableConfig::default()
                .with_name(key.clone().into())
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.clone().map(Into::into))
        };
        let altered = AlterConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name)
            .with_configs(changes.iter().map(change).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![altered]);
        self.ask_at(resource.broker(), &request.with_validate_only(validate_only), |reply| {
            let answer = only(reply.responses)?;
            check(answer.error_code, answer.error_message.as_deref())
        })
        .await
    }
}
