//! Clients of both protocols come and go while answers are lost and coordinators change.

use proptest::prelude::*;
use sakia_protocol::messages::leave_group_request::MemberIdentity;

use super::*;
use crate::embedded;

const PARTITIONS: i32 = 7;
const CLIENTS: usize = 6;

#[derive(Default)]
enum Call {
    #[default]
    None,
    Join(Pending<JoinGroupResponse>),
    Sync(Pending<SyncGroupResponse>),
    Heartbeat(Pending<ConsumerGroupHeartbeatResponse>),
}

#[derive(Default)]
struct Client {
    /// Of the consumer protocol, or else eager or cooperative.
    modern: bool,
    eager: bool,
    running: bool,
    id: String,
    epoch: i32,
    owned: Owned,
    /// Of a classic member that need not join again.
    joined: Option<JoinGroupResponse>,
    call: Call,
    /// Its last request failed, so the next says everything again.
    unsure: bool,
}

fn indexes(assignment: &[u8]) -> Owned {
    embedded::assignment(assignment).unwrap().assigned_partitions.into_iter().flat_map(|it| it.partitions).collect()
}

/// A cooperative leader's assignment: in turns, but holding back what another member still owns.
fn lead(joined: &JoinGroupResponse) -> Vec<(&str, Vec<u8>)> {
    let owns = |metadata: &[u8], index| {
        embedded::subscription(metadata).unwrap().owned_partitions[0].partitions.contains(&index)
    };
    let assignments = joined.members.iter().enumerate().map(|(rank, member)| {
        let free = |&index: &i32| joined.members.iter().all(|other| other == member || !owns(&other.metadata, index));
        let assigned = consumer_protocol_assignment::TopicPartition::default()
            .with_topic(text("t").into())
            .with_partitions((rank as i32..PARTITIONS).step_by(joined.members.len()).filter(free).collect());
        let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![assigned]);
        (member.member_id.as_str(), encoded(1, &assignment))
    });
    assignments.collect()
}

impl Client {
    /// Takes in an answer, or sends the next request.
    fn act(&mut self, rig: &mut Rig) {
        let failure = match std::mem::take(&mut self.call) {
            _ if !self.running => None,
            Call::None => self.send(rig).err(),
            Call::Join(mut pending) => match pending.poll() {
                None => return self.call = Call::Join(pending),
                Some(answer) => answer.map(|joined| self.take_join(rig, joined)).err(),
            },
            Call::Sync(mut pending) => match pending.poll() {
                None => return self.call = Call::Sync(pending),
                Some(answer) => answer.map(|synced| self.take_assignment(indexes(&synced.assignment))).err(),
            },
            Call::Heartbeat(mut pending) => match pending.poll() {
                None => return self.call = Call::Heartbeat(pending),
                Some(answer) => answer.map(|response| self.take_beat(&response)).err(),
            },
        };
        match failure {
            None => {}
            Some(ResponseError::RebalanceInProgress | ResponseError::NotCoordinator) => self.give_up(),
            // Only an id that was never saved may be unknown: no session ends, since time stands almost still.
            Some(ResponseError::UnknownMemberId) if !self.modern && self.epoch == 0 => self.id.clear(),
            Some(other) => panic!("{} got {other:?}", self.id),
        }
    }

    fn send(&mut self, rig: &mut Rig) -> Result<(), ResponseError> {
        if self.modern {
            let request = heartbeat_request(&self.id, self.epoch, &self.owned);
            self.call = Call::Heartbeat(rig.consumer_heartbeat(&if self.unsure {
                request.with_rebalance_timeout_ms(REBALANCE_MS)
            } else {
                request
            }));
        } else if let Some(joined) = &self.joined {
            rig.heartbeat(joined)?;
        } else {
            self.owned.retain(|_| !self.eager);
            self.call = Call::Join(rig.join(&join_request(&self.id, "t", &self.owned), 5));
            if self.id.is_empty() {
                self.act(rig);
            }
        }
        Ok(())
    }

    fn take_join(&mut self, rig: &mut Rig, joined: JoinGroupResponse) {
        self.id = joined.member_id.to_string();
        if joined.error_code == 0 {
            self.call = Call::Sync(rig.sync(&joined, lead(&joined)));
            self.epoch = joined.generation_id;
            self.joined = Some(joined);
        }
    }

    fn take_assignment(&mut self, assigned: Owned) {
        self.joined.take_if(|_| !self.owned.is_subset(&assigned));
        self.owned = assigned;
    }

    fn take_beat(&mut self, response: &ConsumerGroupHeartbeatResponse) {
        self.epoch = response.member_epoch;
        self.unsure = false;
        self.owned = assigned(response).unwrap_or(self.owned.clone());
    }

    fn give_up(&mut self) {
        self.call = Call::None;
        self.joined = None;
        self.unsure = true;
    }

    /// Leaves, or starts as a new member.
    fn toggle(&mut self, rig: &mut Rig) {
        let id = std::mem::take(&mut self.id);
        if self.running {
            // As an administrator would, and at once, so that no change of coordinator brings the member back.
            rig.coordinator.leave(&[MemberIdentity::default().with_member_id(text(id))], rig.at);
            rig.step();
        }
        let id = if self.modern { rig.caller(1).random.to_string() } else { String::new() };
        *self = Client { modern: self.modern, eager: self.eager, running: !self.running, id, ..Client::default() };
    }
}

fn assert_no_partition_has_two_owners(clients: &[Client]) -> usize {
    let owned: Vec<_> = clients.iter().flat_map(|client| &client.owned).collect();
    assert_eq!(owned.iter().collect::<BTreeSet<_>>().len(), owned.len(), "{owned:?}");
    owned.len()
}

proptest! {
    #[test]
    fn no_partition_ever_has_two_owners_and_the_group_settles(
        events in prop::collection::vec((0..40, 0..CLIENTS), 0..400),
    ) {
        let mut rig = Rig::new(PARTITIONS);
        let mut clients: [Client; CLIENTS] =
            std::array::from_fn(|number| Client { modern: number < 2, eager: number % 2 == 0, ..Client::default() });
        let mut saving: Option<Step> = None;
        for (event, number) in events {
            match (event, saving.take()) {
                (0, step) => {
                    // The last save may have landed, with nobody told.
                    step.filter(|_| number % 2 == 0).iter_mut().for_each(|step| rig.store(step));
                    rig.fail_over();
                }
                (1..=3, step) => {
                    step.into_iter().for_each(|step| rig.finish_step(step));
                    clients[number].toggle(&mut rig);
                }
                (4..=13, Some(step)) => rig.finish_step(step),
                (4..=13, None) => {
                    rig.at += millis(40);
                    saving = Some(rig.begin_step());
                }
                (_, step) => {
                    saving = step;
                    if event == 14 { clients[number].give_up() } else { clients[number].act(&mut rig) }
                }
            }
            assert_no_partition_has_two_owners(&clients);
        }
        saving.into_iter().for_each(|step| rig.finish_step(step));
        for _ in 0..40 {
            clients.iter_mut().for_each(|client| client.act(&mut rig));
            rig.pass(50);
            assert_no_partition_has_two_owners(&clients);
        }
        let loads: BTreeSet<_> = clients.iter().filter(|it| it.running).map(|it| it.owned.len()).collect();
        if let (Some(least), Some(most)) = (loads.first(), loads.last()) {
            prop_assert_eq!(assert_no_partition_has_two_owners(&clients), PARTITIONS as usize);
            prop_assert!(most - least <= 1);
        }
    }
}
