//! The requests that this client sends, and their versions.

use std::ops::RangeInclusive;

use sakia_protocol::governance::GovernanceRequest;
use sakia_protocol::import::ImportRequest;
use sakia_protocol::protocol::Request;
use sakia_protocol::registry::RegistryRequest;
use sakia_protocol::rewind::RewindRequest;
use sakia_protocol::{later, messages};

/// A request that this client can fill in.
pub trait Api: Request {
    /// The versions in which the fields that the client sets mean what it expects.
    const SUPPORTED: RangeInclusive<i16>;
    /// Otherwise ApiVersions does not list it, and the caller must know that the broker serves it.
    const IS_ADVERTISED: bool = true;

    /// What to send instead, if the request has a field that this version lacks and can do without.
    fn lowered_to(&self, _version: i16) -> Option<Self> {
        None
    }
}

impl Api for messages::FetchRequest {
    const SUPPORTED: RangeInclusive<i16> = 4..=12;

    fn lowered_to(&self, version: i16) -> Option<Self> {
        let mut request = (version < 12).then(|| self.clone())?;
        request.topics.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(|it| it.last_fetched_epoch = -1);
        Some(request)
    }
}

impl Api for GovernanceRequest {
    const SUPPORTED: RangeInclusive<i16> = 0..=0;
    const IS_ADVERTISED: bool = false;
}

impl Api for ImportRequest {
    const SUPPORTED: RangeInclusive<i16> = 0..=0;
    const IS_ADVERTISED: bool = false;
}

impl Api for RegistryRequest {
    const SUPPORTED: RangeInclusive<i16> = 0..=0;
    const IS_ADVERTISED: bool = false;
}

impl Api for RewindRequest {
    const SUPPORTED: RangeInclusive<i16> = 0..=0;
    const IS_ADVERTISED: bool = false;
}

impl Api for later::DescribeShareGroupOffsetsRequest {
    const SUPPORTED: RangeInclusive<i16> = 0..=1;
}

impl Api for later::ShareAcknowledgeRequest {
    const SUPPORTED: RangeInclusive<i16> = 1..=2;
}

impl Api for later::ShareFetchRequest {
    const SUPPORTED: RangeInclusive<i16> = 1..=2;
}

macro_rules! supported {
    ($($request:ident $versions:expr,)*) => {
        $(impl Api for messages::$request { const SUPPORTED: RangeInclusive<i16> = $versions; })*
    };
}

// Later versions name topics, groups or members differently.
supported! {
    AlterClientQuotasRequest 0..=1,
    AlterShareGroupOffsetsRequest 0..=0,
    AlterUserScramCredentialsRequest 0..=0,
    ApiVersionsRequest 3..=4,
    ConsumerGroupDescribeRequest 0..=1,
    CreateAclsRequest 1..=3,
    CreateDelegationTokenRequest 1..=3,
    CreateTopicsRequest 4..=7,
    DeleteAclsRequest 1..=3,
    DeleteGroupsRequest 0..=2,
    DeleteTopicsRequest 1..=5,
    DescribeAclsRequest 1..=3,
    DescribeClientQuotasRequest 0..=1,
    DescribeConfigsRequest 1..=4,
    DescribeDelegationTokenRequest 1..=3,
    DescribeGroupsRequest 0..=5,
    DescribeUserScramCredentialsRequest 0..=0,
    ExpireDelegationTokenRequest 1..=2,
    FindCoordinatorRequest 1..=3,
    HeartbeatRequest 0..=4,
    IncrementalAlterConfigsRequest 0..=1,
    InitProducerIdRequest 0..=4,
    JoinGroupRequest 2..=6,
    LeaveGroupRequest 0..=2,
    ListGroupsRequest 0..=5,
    ListOffsetsRequest 2..=7,
    MetadataRequest 4..=12,
    OffsetCommitRequest 2..=8,
    OffsetFetchRequest 7..=7,
    ProduceRequest 3..=12,
    RenewDelegationTokenRequest 1..=2,
    SaslAuthenticateRequest 0..=2,
    SaslHandshakeRequest 1..=1,
    ShareGroupDescribeRequest 1..=1,
    ShareGroupHeartbeatRequest 1..=1,
    SyncGroupRequest 0..=4,
    UpdateFeaturesRequest 1..=2,
}
