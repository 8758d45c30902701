use super::*;

impl Rig {
    /// Gives the member's epoch, and its assignment if it is told one.
    fn heartbeat_now(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<(i32, Option<Owned>), ResponseError> {
        let pending = self.consumer_heartbeat(request);
        self.step();
        pending.answer().map(|response| (response.member_epoch, assigned(&response)))
    }

    fn report(&mut self, id: &str, epoch: i32, owned: &[i32]) -> Result<(i32, Option<Owned>), ResponseError> {
        self.heartbeat_now(&heartbeat_request(id, epoch, &owned.iter().copied().collect()))
    }
}

fn told(epoch: i32, partitions: &[i32]) -> Result<(i32, Option<Owned>), ResponseError> {
    Ok((epoch, Some(partitions.iter().copied().collect())))
}

/// "a" has been told to give partition 1 to "b".
fn revoking() -> Rig {
    let mut rig = Rig::new(2);
    assert_eq!(rig.report("a", 0, &[]), told(1, &[0, 1]));
    assert_eq!(rig.report("b", 0, &[]), told(2, &[]));
    assert_eq!(rig.report("a", 1, &[0, 1]), told(1, &[0]));
    rig
}

#[test]
fn a_partition_moves_only_once_it_is_given_up() {
    let mut rig = revoking();
    assert_eq!(rig.report("a", 1, &[0, 1]), Ok((1, None)));
    assert_eq!(rig.report("b", 2, &[]), Ok((2, None)));
    assert_eq!(rig.report("a", 1, &[0]), told(2, &[0]));
    assert_eq!(rig.report("b", 2, &[]), told(2, &[1]));
}

#[test]
fn a_member_that_keeps_a_partition_too_long_is_dropped_by_the_next_coordinator_too() {
    let mut rig = revoking();
    rig.fail_over();
    rig.pass(REBALANCE_MS - 1);
    assert_eq!(rig.report("a", 1, &[0, 1]), told(1, &[0]));
    rig.pass(1);
    assert_eq!(rig.report("a", 1, &[0]), Err(ResponseError::UnknownMemberId));
    assert_eq!(rig.report("b", 2, &[]), told(3, &[0, 1]));
    rig.pass(45_000);
    assert!(rig.coordinator.is_idle());
}

#[test]
fn a_lost_answer_is_given_again_but_other_epochs_are_fenced() {
    let mut rig = revoking();
    for _ in 0..2 {
        assert_eq!(rig.report("a", 1, &[0]), told(2, &[0]));
    }
    assert_eq!(rig.report("a", 1, &[0, 1]), Err(ResponseError::FencedMemberEpoch));
    assert_eq!(rig.report("a", 3, &[0]), Err(ResponseError::FencedMemberEpoch));
    assert_eq!(rig.report("a", 0, &[]), told(2, &[0]));
}

#[test]
fn a_static_member_is_replaced_only_after_it_has_left() {
    let mut rig = Rig::new(2);
    let mut heartbeat =
        |id, epoch| rig.heartbeat_now(&heartbeat_request(id, epoch, &Owned::new()).with_instance_id(Some(text("i"))));
    assert_eq!(heartbeat("old", 0), told(1, &[0, 1]));
    assert_eq!(heartbeat("new", 0), Err(ResponseError::UnreleasedInstanceId));
    assert_eq!(heartbeat("old", -2), Ok((-2, None)));
    assert_eq!(heartbeat("new", 0), told(1, &[0, 1]));
    assert_eq!(heartbeat("old", 1), Err(ResponseError::FencedInstanceId));
}

#[test]
fn a_stable_member_is_answered_while_a_save_hangs() {
    let mut rig = revoking();
    rig.report("a", 1, &[0]).unwrap();
    let mut gains = rig.consumer_heartbeat(&heartbeat_request("b", 2, &Owned::new()));
    let _hanging = rig.begin_step();
    assert!(gains.poll().is_none());
    assert!(rig.consumer_heartbeat(&heartbeat_request("b", 2, &Owned::new())).poll().is_none());
    assert_eq!(rig.consumer_heartbeat(&heartbeat_request("a", 2, &[0].into())).answer().unwrap().member_epoch, 2);
}

#[test]
fn five_hundred_members_settle_in_five_saves() {
    let mut rig = Rig::new(1000);
    let mut members = vec![(0, Owned::new()); 500];
    for present in [1, 500, 500, 500, 500] {
        let heartbeat = |(id, (epoch, owned)): (usize, &(i32, Owned))| {
            rig.consumer_heartbeat(&heartbeat_request(&id.to_string(), *epoch, owned))
        };
        let heartbeats: Vec<_> = members.iter().take(present).enumerate().map(heartbeat).collect();
        rig.step();
        for (member, heartbeat) in members.iter_mut().zip(heartbeats) {
            let response = heartbeat.answer().unwrap();
            *member = (response.member_epoch, assigned(&response).unwrap_or(member.1.clone()));
        }
    }
    assert!(members.iter().all(|(epoch, owned)| (*epoch, owned.len()) == (2, 2)));
    assert_eq!(rig.saves, 5);
}

#[test]
fn an_upgrade_waits_for_what_a_cooperative_member_has_not_given_up_yet() {
    let mut rig = Rig::new(2);
    let join = rig.join(&join_request("", "t", &[0, 1].into()), 3);
    rig.pass(100);
    let old = join.answer().unwrap();
    rig.sync(&old, Vec::new());
    assert_eq!(rig.report("new", 0, &[]), told(2, &[]));
    rig.join(&join_request(&old.member_id, "t", &Owned::new()), 3);
    rig.step();
    assert_eq!(rig.report("new", 2, &[]), told(2, &[1]));
}
