//! The table of APIs. It drives dispatch and ApiVersions, so nothing is advertised that is not served.
//!
//! | part of a row | says |
//! |---|---|
//! | the request and its versions | what is served. It does not compile unless the guard has that request's shape |
//! | `others` | what the other versions get, if not a closed connection |
//! | `access` | every permission that the handler checks; `[]` for a login alone |
//! | `cost` | the memory for each element of the request, how the reply's is counted, and which quota is charged |
//! | `InTurn`, `Overlapping` or `Merged` | the handler, and its order among the requests of a connection |

use sakia_protocol::governance::GovernanceRequest;
use sakia_protocol::import::ImportRequest;
use sakia_protocol::later::{DescribeShareGroupOffsetsRequest, ShareAcknowledgeRequest, ShareFetchRequest};
use sakia_protocol::messages::*;
use sakia_protocol::registry::RegistryRequest;
use sakia_protocol::rewind::RewindRequest;
use sakia_state::Traffic;

use super::cost::ReplyCost::{BoundedByHandler, Foreseen, LikeRequest};
use super::cost::{self, COMMAND, COMMAND_PART, PLAIN, SECURITY_ENTRY};
use super::row::OtherVersions::{self, RefuseAll, RefuseOlder};
use super::row::{Access, Api, Handler, api};
use super::{
    acls, cluster, configs, features, fetch, governance, groups, import, log_dirs, metadata, offsets, produce,
    producers, quorum, quotas, registry, replicas, rewind, sasl, share, tokens, topics, transactions, users, versions,
};
use crate::call::Quota::{AutoCreations, Mutations, Replies, Requests, Unmetered};

pub(crate) fn find(key: i16) -> Option<&'static Api> {
    APIS.iter().find(|api| api.key == key)
}

#[rustfmt::skip]
pub(super) static APIS: &[Api] = &[
    // Records
    api!(ProduceRequest 3..=13, others: RefuseOlder(produce::refuse_old),
        access: [Write on Topic, Write on TransactionalId],
        cost: (PLAIN, BoundedByHandler, Requests(Traffic::Produce)), Overlapping: produce::produce),
    api!(FetchRequest 4..=18, access: [Read on Topic],
        cost: (PLAIN, BoundedByHandler, Replies(Traffic::Fetch)), InTurn: fetch::fetch),
    api!(ListOffsetsRequest 1..=10, access: [Describe on Topic],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: offsets::list_offsets),
    api!(OffsetForLeaderEpochRequest 2..=4, access: [Describe on Topic, ClusterAction on Cluster],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: offsets::offset_for_leader_epoch),
    api!(DeleteRecordsRequest 0..=2, access: [Delete on Topic],
        cost: (COMMAND, LikeRequest, Unmetered), InTurn: offsets::delete_records),
    // Cluster
    api!(ApiVersionsRequest 0..=4, others: RefuseAll(|call, _| versions::refuse(call, APIS)),
        access: [before_login as ApiVersions],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: |call, request| versions::api_versions(call, request, APIS)),
    api!(MetadataRequest 0..=13, access: [Describe on Topic, Create on Topic, Create on Cluster],
        cost: (PLAIN, Foreseen(cost::metadata), AutoCreations), InTurn: metadata::metadata),
    api!(DescribeClusterRequest 0..=2, access: [],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: cluster::describe_cluster),
    api!(FindCoordinatorRequest 0..=6, access: [Describe on Group, Describe on TransactionalId],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: groups::find::find_coordinator),
    api!(UpdateFeaturesRequest 0..=2, access: [Alter on Cluster],
        cost: (COMMAND_PART, LikeRequest, Unmetered), InTurn: features::update_features),
    // Topics
    api!(CreateTopicsRequest 2..=7, access: [Create on Topic, Create on Cluster, DescribeConfigs on Topic],
        cost: (COMMAND, Foreseen(cost::created_topics), Mutations { strict_from: 6 }), InTurn: topics::create_topics),
    api!(DeleteTopicsRequest 1..=6, access: [Delete on Topic, Describe on Topic, Delete on Cluster],
        cost: (COMMAND, LikeRequest, Mutations { strict_from: 5 }), InTurn: topics::delete_topics),
    api!(CreatePartitionsRequest 0..=3, access: [Alter on Topic],
        cost: (COMMAND, LikeRequest, Mutations { strict_from: 3 }), InTurn: topics::create_partitions),
    api!(DescribeTopicPartitionsRequest 0..=0, access: [Describe on Topic],
        cost: (PLAIN, Foreseen(cost::topic_partitions), Unmetered), InTurn: cluster::describe_topic_partitions),
    api!(DescribeLogDirsRequest 1..=4, access: [Describe on Cluster],
        cost: (PLAIN, Foreseen(cost::log_dirs), Unmetered), InTurn: log_dirs::describe_log_dirs),
    // Replicas
    api!(AlterReplicaLogDirsRequest 1..=2, access: [Alter on Cluster],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: log_dirs::alter_log_dirs),
    api!(AlterPartitionReassignmentsRequest 0..=1, access: [Alter on Cluster],
        cost: (PLAIN, Foreseen(cost::reassignments), Unmetered), InTurn: replicas::alter_reassignments),
    api!(ListPartitionReassignmentsRequest 0..=0, access: [Describe on Cluster],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: replicas::list_reassignments),
    api!(ElectLeadersRequest 0..=2, access: [Alter on Cluster],
        cost: (PLAIN, Foreseen(cost::elections), Unmetered), InTurn: replicas::elect_leaders),
    api!(DescribeQuorumRequest 0..=2, access: [Describe on Cluster],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: quorum::describe_quorum),
    // Settings
    api!(DescribeConfigsRequest 1..=4,
        access: [DescribeConfigs on Topic, DescribeConfigs on Cluster, DescribeConfigs on Group],
        cost: (PLAIN, Foreseen(cost::configs), Unmetered), InTurn: configs::describe_configs),
    api!(AlterConfigsRequest 0..=2,
        access: [AlterConfigs on Topic, AlterConfigs on Cluster, AlterConfigs on Group, Write on Topic, Create on Topic,
            Create on Cluster],
        cost: (COMMAND_PART, LikeRequest, Unmetered), InTurn: configs::alter_configs),
    api!(IncrementalAlterConfigsRequest 0..=1,
        access: [AlterConfigs on Topic, AlterConfigs on Cluster, AlterConfigs on Group, Write on Topic, Create on Topic,
            Create on Cluster],
        cost: (COMMAND_PART, LikeRequest, Unmetered), InTurn: configs::incremental_alter_configs),
    api!(ListConfigResourcesRequest 0..=1, access: [DescribeConfigs on Cluster],
        cost: (PLAIN, Foreseen(cost::config_resources), Unmetered), InTurn: configs::list_config_resources),
    // Classic groups
    api!(JoinGroupRequest 0..=9, access: [Read on Group],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: groups::membership::join_group),
    api!(SyncGroupRequest 0..=5, access: [Read on Group],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: groups::membership::sync_group),
    api!(HeartbeatRequest 0..=4, access: [Read on Group],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: groups::membership::heartbeat),
    api!(LeaveGroupRequest 0..=5, access: [Read on Group],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: groups::membership::leave_group),
    api!(DescribeGroupsRequest 0..=6, access: [Describe on Group],
        cost: (PLAIN, Foreseen(cost::classic_groups), Unmetered), InTurn: groups::describe::describe_groups),
    // KIP-848 groups
    api!(ConsumerGroupHeartbeatRequest 0..=1, access: [Read on Group, Describe on Topic],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: groups::membership::consumer_group_heartbeat),
    api!(ConsumerGroupDescribeRequest 0..=1, access: [Describe on Group, Describe on Topic],
        cost: (PLAIN, Foreseen(cost::consumer_groups), Unmetered), InTurn: groups::describe::consumer_group_describe),
    // Share groups
    api!(ShareGroupHeartbeatRequest 1..=1, access: [Read on Group, Describe on Topic],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: groups::membership::share_group_heartbeat),
    api!(ShareGroupDescribeRequest 1..=1, access: [Describe on Group, Describe on Topic],
        cost: (PLAIN, Foreseen(cost::share_groups), Unmetered), InTurn: groups::describe::share_group_describe),
    api!(ShareFetchRequest 1..=2, access: [Read on Group, Read on Topic],
        cost: (PLAIN, BoundedByHandler, Replies(Traffic::Fetch)), InTurn: share::fetch::share_fetch),
    api!(ShareAcknowledgeRequest 1..=2, access: [Read on Group, Read on Topic],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: share::fetch::share_acknowledge),
    api!(DescribeShareGroupOffsetsRequest 0..=1, access: [Describe on Group, Describe on Topic],
        cost: (PLAIN, Foreseen(cost::share_offsets), Unmetered), InTurn: share::offsets::describe),
    api!(AlterShareGroupOffsetsRequest 0..=0, access: [Read on Group, Read on Topic],
        cost: (COMMAND_PART, LikeRequest, Unmetered), InTurn: share::offsets::alter),
    api!(DeleteShareGroupOffsetsRequest 0..=0, access: [Delete on Group, Read on Topic],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: share::offsets::delete),
    // All groups
    api!(OffsetCommitRequest 2..=9, access: [Read on Group, Read on Topic],
        cost: (PLAIN, LikeRequest, Unmetered), Merged: groups::commit::offset_commits),
    api!(OffsetFetchRequest 1..=9, access: [Describe on Group, Describe on Topic],
        cost: (PLAIN, Foreseen(cost::offsets), Unmetered), InTurn: groups::fetch::offset_fetch),
    api!(OffsetDeleteRequest 0..=0, access: [Delete on Group, Read on Topic],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: groups::admin::offset_delete),
    api!(ListGroupsRequest 0..=5, access: [Describe on Group, Describe on Cluster],
        cost: (PLAIN, Foreseen(cost::all_groups), Unmetered), InTurn: groups::describe::list_groups),
    api!(DeleteGroupsRequest 0..=2, access: [Delete on Group],
        cost: (COMMAND, LikeRequest, Unmetered), InTurn: groups::admin::delete_groups),
    // Producers
    api!(InitProducerIdRequest 0..=5, access: [Write on TransactionalId, Write on Topic, IdempotentWrite on Cluster],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: producers::init_producer_id),
    api!(DescribeProducersRequest 0..=0, access: [Read on Topic],
        cost: (PLAIN, Foreseen(cost::all_producers), Unmetered), InTurn: producers::describe_producers),
    // Transactions
    api!(AddPartitionsToTxnRequest 0..=5, access: [Write on TransactionalId, Write on Topic, ClusterAction on Cluster],
        cost: (COMMAND_PART, LikeRequest, Unmetered), InTurn: transactions::add_partitions),
    api!(AddOffsetsToTxnRequest 0..=4, access: [Write on TransactionalId, Read on Group],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: transactions::add_offsets),
    api!(TxnOffsetCommitRequest 0..=5, access: [Write on TransactionalId, Read on Group, Read on Topic],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: groups::commit::txn_offset_commit),
    api!(EndTxnRequest 0..=5, access: [Write on TransactionalId],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: transactions::end_transaction),
    api!(DescribeTransactionsRequest 0..=0, access: [Describe on TransactionalId, Describe on Topic],
        cost: (PLAIN, Foreseen(cost::transactions), Unmetered), InTurn: transactions::describe_transactions),
    api!(ListTransactionsRequest 0..=2, access: [Describe on TransactionalId],
        cost: (PLAIN, Foreseen(cost::all_transactions), Unmetered), InTurn: transactions::list_transactions),
    // Logins
    api!(SaslHandshakeRequest 0..=1, access: [before_login as SaslHandshake],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: sasl::handshake),
    api!(SaslAuthenticateRequest 0..=2, access: [before_login as SaslAuthenticate],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: sasl::authenticate),
    api!(DescribeUserScramCredentialsRequest 0..=0, access: [Describe on Cluster],
        cost: (PLAIN, Foreseen(cost::all_users), Unmetered), InTurn: users::describe_users),
    api!(AlterUserScramCredentialsRequest 0..=0, access: [Alter on Cluster],
        cost: (SECURITY_ENTRY, LikeRequest, Unmetered), InTurn: users::alter_users),
    // Delegation tokens
    api!(CreateDelegationTokenRequest 1..=3, access: [CreateTokens on User],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: tokens::create),
    api!(RenewDelegationTokenRequest 1..=2, access: [],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: tokens::renew),
    api!(ExpireDelegationTokenRequest 1..=2, access: [],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: tokens::expire),
    api!(DescribeDelegationTokenRequest 1..=3, access: [Describe on DelegationToken, DescribeTokens on User],
        cost: (PLAIN, Foreseen(cost::all_tokens), Unmetered), InTurn: tokens::describe),
    // ACLs
    api!(DescribeAclsRequest 1..=3, access: [Describe on Cluster],
        cost: (PLAIN, Foreseen(cost::all_acls), Unmetered), InTurn: acls::describe_acls),
    api!(CreateAclsRequest 1..=3, access: [Alter on Cluster],
        cost: (SECURITY_ENTRY, LikeRequest, Unmetered), InTurn: acls::create_acls),
    api!(DeleteAclsRequest 1..=3, access: [Alter on Cluster],
        cost: (SECURITY_ENTRY, Foreseen(cost::all_acls), Unmetered), InTurn: acls::delete_acls),
    // Quotas
    api!(DescribeClientQuotasRequest 0..=1, access: [DescribeConfigs on Cluster],
        cost: (PLAIN, Foreseen(cost::all_quotas), Unmetered), InTurn: quotas::describe),
    api!(AlterClientQuotasRequest 0..=1, access: [AlterConfigs on Cluster],
        cost: (COMMAND_PART, LikeRequest, Unmetered), InTurn: quotas::alter),
    // Our own
    api!(ImportRequest 0..=0, access: [Describe on Cluster, Alter on Cluster],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: import::import),
    api!(RegistryRequest 0..=0,
        access: [Describe on Topic, Write on Topic, Delete on Topic, AlterConfigs on Topic, Alter on Cluster,
            AlterConfigs on Cluster],
        cost: (PLAIN, LikeRequest, Unmetered), InTurn: registry::registry),
    api!(RewindRequest 0..=0, access: [Describe on Topic, Describe on Cluster, Alter on Cluster],
        cost: (PLAIN, Foreseen(cost::cuts), Unmetered), InTurn: rewind::rewind),
    api!(GovernanceRequest 0..=0, access: [Describe on Cluster, Alter on Cluster],
        cost: (PLAIN, Foreseen(cost::governance), Unmetered), InTurn: governance::governance),
];
