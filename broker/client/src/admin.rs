//! Creating and deleting topics, and reading settings.

use sakia_protocol::ResponseError;
use sakia_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use sakia_protocol::messages::describe_configs_request::DescribeConfigsResource;
use sakia_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use sakia_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use sakia_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
};
use sakia_protocol::protocol::StrBytes;

use crate::cluster::{Cluster, topic_name};
use crate::error::{Error, check, only};

/// As a number of partitions or of replicas, it leaves the choice to the broker.
const BROKER_DEFAULT: i16 = -1;

/// Something that has settings.
#[derive(Debug, Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    AllBrokers,
}

impl Resource<'_> {
    /// Kafka's number for the type of resource, and the resource's name.
    fn type_and_name(self) -> (i8, StrBytes) {
        match self {
            Resource::Topic(name) => (2, name.to_owned().into()),
            Resource::AllBrokers => (4, StrBytes::default()),
        }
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
        let (resource_type, name) = resource.type_and_name();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name)
            .with_configuration_keys(None);
        self.ask(&DescribeConfigsRequest::default().with_resources(vec![resource]), |reply| {
            let answer = only(reply.results)?;
            check(answer.error_code, answer.error_message.as_deref()).map(|()| answer.configs)
        })
        .await
    }

    /// Changes one setting of a resource, and leaves the others as they are.
    pub async fn change_setting(&mut self, resource: Resource<'_>, key: &str, value: String) -> Result<(), Error> {
        let (resource_type, name) = resource.type_and_name();
        let setting = AlterableConfig::default().with_name(key.to_owned().into()).with_value(Some(value.into()));
        let resource = AlterConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name)
            .with_configs(vec![setting]);
        self.ask(&IncrementalAlterConfigsRequest::default().with_resources(vec![resource]), |reply| {
            let answer = only(reply.responses)?;
            check(answer.error_code, answer.error_message.as_deref())
        })
        .await
    }
}
