//! ShareGroupHeartbeat. A share group's member is served as one of the consumer protocol that never holds anything, so
//! it has nothing to give up and gets its whole target at once.

use sakia_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, ShareGroupHeartbeatRequest,
};
use sakia_protocol::{Failure, ResponseError};
use sakia_state::proto::group_header::Kind;

use super::consumer::{JOIN_EPOCH, check};
use super::{Awaited, Caller, Coordinator, Now};

impl Coordinator {
    pub fn share_heartbeat(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
        caller: &Caller,
        now: Now<'_>,
    ) -> Result<Awaited<ConsumerGroupHeartbeatResponse>, Failure> {
        let joins = request.member_epoch == JOIN_EPOCH;
        let topics = request.subscribed_topic_names.clone().filter(|topics| !joins || !topics.is_empty());
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_member_id(request.member_id.clone())
            .with_member_epoch(request.member_epoch)
            .with_rack_id(request.rack_id.clone())
            .with_rebalance_timeout_ms(if joins || topics.is_some() { 0 } else { -1 })
            .with_subscribed_topic_names(topics)
            .with_topic_partitions(Some(Vec::new()));
        check(&request, caller.version)?;
        self.check_kind(true, now.state)?;
        let members_max = now.state.share_settings(&self.id).members_max;
        if joins && self.roster.member(&request.member_id).is_none() && self.roster.len() >= members_max {
            let limit = format_args!("a share group has at most {members_max} members (group.share.max.size)");
            return Err(Failure::new(ResponseError::GroupMaxSizeReached, limit));
        }
        self.serve_heartbeat(&request, caller, Kind::Share, now)
    }
}
