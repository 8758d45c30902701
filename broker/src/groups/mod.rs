//! Groups: both rebalance protocols, and offsets.
//!
//! | module | holds |
//! |---|---|
//! | `handlers` | one handler per API |
//! | `seats` | the groups that this broker coordinates, each with a task that keeps its time and saves its roster |
//! | `coordinator` | one group's protocols, as a state machine that is told the time |
//! | `assignors` | the assignors of the consumer protocol |
//! | `embedded` | the subscriptions and assignments inside the classic protocol |
//! | `survey`, `lag` | the round over all groups that adopts, expires and measures them |

mod assignors;
mod coordinator;
mod embedded;
mod handlers;
mod lag;
mod seats;
mod survey;

use kafka_protocol::messages::*;

pub(crate) use self::handlers::commit::serve_commits;
use self::handlers::{admin, commit, describe, fetch, find, membership};
pub use self::lag::{Progress, progress_by_topic};
pub(crate) use self::seats::Groups;
use crate::api::{Api, api};

pub(crate) const APIS: &[Api] = &[
    api!(FindCoordinatorRequest => find::find_coordinator, [Describe on Group, Describe on TransactionalId]),
    api!(JoinGroupRequest => membership::join_group, [Read on Group]),
    api!(SyncGroupRequest => membership::sync_group, [Read on Group]),
    api!(HeartbeatRequest => membership::heartbeat, [Read on Group]),
    api!(LeaveGroupRequest => membership::leave_group, [Read on Group]),
    api!(ConsumerGroupHeartbeatRequest => membership::consumer_group_heartbeat, [Read on Group, Describe on Topic]),
    api!(OffsetCommitRequest, [Read on Group, Read on Topic]),
    api!(TxnOffsetCommitRequest => commit::txn_offset_commit, [Write on TransactionalId, Read on Group, Read on Topic]),
    api!(OffsetFetchRequest => fetch::offset_fetch, [Describe on Group, Describe on Topic]),
    api!(OffsetDeleteRequest => admin::offset_delete, [Delete on Group, Read on Topic]),
    api!(DeleteGroupsRequest => admin::delete_groups, [Delete on Group]),
    api!(ListGroupsRequest => describe::list_groups, [Describe on Group, Describe on Cluster]),
    api!(DescribeGroupsRequest => describe::describe_groups, [Describe on Group]),
    api!(ConsumerGroupDescribeRequest => describe::consumer_group_describe, [Describe on Group, Describe on Topic]),
];
