//! Where each response says how long its client must hold back.

use kafka_protocol::messages::*;

use crate::governance::GovernanceResponse;
use crate::import::ImportResponse;
use crate::later::Later;
use crate::registry::RegistryResponse;
use crate::rewind::RewindResponse;

/// A response cannot be sent without it, so none leaves its client to guess why the connection is not read.
pub trait Throttled {
    /// Raises `throttle_time_ms` to this, in the versions that have the field.
    fn throttle(&mut self, time_ms: i32);
}

impl<M: Throttled> Throttled for Later<M> {
    fn throttle(&mut self, time_ms: i32) {
        self.message.throttle(time_ms);
    }
}

macro_rules! throttled {
    (with_field: $($with:ident)*; without: $($without:ident)*) => {
        $(impl Throttled for $with {
            fn throttle(&mut self, time_ms: i32) {
                self.throttle_time_ms = self.throttle_time_ms.max(time_ms);
            }
        })*
        $(impl Throttled for $without {
            fn throttle(&mut self, _: i32) {}
        })*
    };
}

throttled! {
    with_field:
    AddOffsetsToTxnResponse AddPartitionsToTxnResponse AlterClientQuotasResponse AlterConfigsResponse
    AlterPartitionReassignmentsResponse AlterReplicaLogDirsResponse AlterUserScramCredentialsResponse
    ApiVersionsResponse ConsumerGroupDescribeResponse ConsumerGroupHeartbeatResponse CreateAclsResponse
    CreatePartitionsResponse CreateTopicsResponse DeleteAclsResponse DeleteGroupsResponse DeleteRecordsResponse
    DeleteTopicsResponse DescribeAclsResponse DescribeClientQuotasResponse DescribeClusterResponse
    DescribeConfigsResponse DescribeGroupsResponse DescribeLogDirsResponse DescribeProducersResponse
    DescribeTopicPartitionsResponse DescribeTransactionsResponse DescribeUserScramCredentialsResponse
    ElectLeadersResponse EndTxnResponse FetchResponse FindCoordinatorResponse HeartbeatResponse
    IncrementalAlterConfigsResponse InitProducerIdResponse JoinGroupResponse LeaveGroupResponse
    ListConfigResourcesResponse ListGroupsResponse ListOffsetsResponse ListPartitionReassignmentsResponse
    ListTransactionsResponse MetadataResponse OffsetCommitResponse OffsetDeleteResponse OffsetFetchResponse
    OffsetForLeaderEpochResponse ProduceResponse SyncGroupResponse TxnOffsetCommitResponse UpdateFeaturesResponse
    AlterShareGroupOffsetsResponse DeleteShareGroupOffsetsResponse DescribeShareGroupOffsetsResponse
    CreateDelegationTokenResponse DescribeDelegationTokenResponse ExpireDelegationTokenResponse
    RenewDelegationTokenResponse
    ShareAcknowledgeResponse ShareFetchResponse ShareGroupDescribeResponse ShareGroupHeartbeatResponse;
    without:
    DescribeQuorumResponse ImportResponse RegistryResponse RewindResponse SaslAuthenticateResponse SaslHandshakeResponse
    GovernanceResponse
}
