//! Membership of a share group. A task sends the heartbeats, so that a slow caller does not lose it.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::RemoteHandle;
use sakia_protocol::ResponseError::{FencedMemberEpoch, UnknownMemberId};
use sakia_protocol::messages::ShareGroupHeartbeatRequest;
use tokio::sync::Mutex;
use tokio::time::sleep;
use uuid::Uuid;

use crate::cluster::{Cluster, Topic, topic_name};
use crate::error::{Error, check};
use crate::groups::group_id;
use crate::task::spawn;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// The pause between heartbeats until there is an assignment, which Kafka does not give in its first reply.
const JOIN_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Membership {
    cluster: Cluster,
    request: ShareGroupHeartbeatRequest,
    assigned: Arc<Mutex<Vec<i32>>>,
    /// It ends with its error.
    heartbeats: RemoteHandle<Error>,
}

impl Membership {
    pub(super) fn start(cluster: Cluster, topic: &Topic, group: &str, member: &str) -> Membership {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(group_id(group))
            .with_member_id(member.to_owned().into());
        let join = request.clone().with_subscribed_topic_names(Some(vec![topic_name(&topic.name)]));
        let assigned = Arc::default();
        let heartbeats = send_heartbeats(cluster.unconnected_copy(), join, topic.id, Arc::clone(&assigned));
        Membership { heartbeats: spawn(cluster.host.as_ref(), heartbeats), cluster, request, assigned }
    }

    /// It must not be called again after an error.
    pub(super) async fn partitions(&mut self) -> Result<Vec<i32>, Error> {
        match (&mut self.heartbeats).now_or_never() {
            Some(error) => Err(error),
            None => Ok(self.assigned.lock().await.clone()),
        }
    }

    pub(super) async fn leave(mut self) {
        drop(self.heartbeats);
        let request = self.request.with_member_epoch(LEAVE_EPOCH);
        _ = self.cluster.group(&request.group_id).ask(&request, Ok).await;
    }
}

async fn send_heartbeats(
    mut cluster: Cluster,
    mut request: ShareGroupHeartbeatRequest,
    topic: Uuid,
    assigned: Arc<Mutex<Vec<i32>>>,
) -> Error {
    loop {
        let mut group = cluster.group(&request.group_id);
        match group.ask(&request, |reply| check(reply.error_code, reply.error_message.as_deref()).map(|()| reply)).await
        {
            Ok(reply) => {
                request.member_epoch = reply.member_epoch;
                let own =
                    reply.assignment.and_then(|it| it.topic_partitions.into_iter().find(|it| it.topic_id == topic));
                // Nothing is ever revoked, so the last partitions serve until there are others. If the topic has
                // gone, it is a fetch of them that finds out.
                if let Some(own) = own.filter(|own| !own.partitions.is_empty()) {
                    *assigned.lock().await = own.partitions;
                }
                let interval = Duration::from_millis(reply.heartbeat_interval_ms.unsigned_abs().into());
                let is_joining = assigned.lock().await.is_empty();
                sleep(if is_joining { interval.min(JOIN_PAUSE) } else { interval }).await;
            }
            Err(Error::Answered(FencedMemberEpoch | UnknownMemberId, _)) if request.member_epoch != JOIN_EPOCH => {
                request.member_epoch = JOIN_EPOCH;
            }
            Err(error) => return error,
        }
    }
}
