//! A coordinator over a real state, with the time in the test's hands.

mod classic;
mod consumer;
mod model;

use sakia_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use sakia_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use sakia_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use sakia_protocol::messages::*;
use sakia_protocol::protocol::Encodable;
use sakia_protocol::text;
use sakia_state::Draft;
use sakia_state::proto::{
    CreateTopic, Endpoint, GroupCommand, Member, Process, SaveRoster, command, group_command, outcome,
};
use uuid::Uuid;

use super::*;

const TOPIC: Uuid = Uuid::from_u128(7);
const SESSION_MS: i32 = 10_000;
const REBALANCE_MS: i32 = 30_000;

type Owned = BTreeSet<i32>;

/// One broker with a topic "t", coordinating the group "g".
struct Rig {
    state: State,
    at: Instant,
    coordinator: Coordinator,
    requests: u128,
    saves: usize,
}

/// A request's answer, which may not have come yet.
struct Pending<T>(Result<Awaited<T>, Failure>);

impl<T> Pending<T> {
    fn poll(&mut self) -> Option<Result<T, ResponseError>> {
        let error = |failure: &Failure| ResponseError::try_from_code(failure.code).unwrap();
        match self.0.as_mut().map(Awaited::try_recv) {
            Err(failure) => Some(Err(error(failure))),
            Ok(Ok(answer)) => Some(answer.map_err(|failure| error(&failure))),
            Ok(Err(oneshot::error::TryRecvError::Empty)) => None,
            Ok(Err(oneshot::error::TryRecvError::Closed)) => Some(Err(ResponseError::NotCoordinator)),
        }
    }

    fn answer(mut self) -> Result<T, ResponseError> {
        self.poll().expect("no answer yet")
    }
}

fn run(state: &mut State, command: command::Kind) -> outcome::Kind {
    let mut draft = Draft::new(state, 0);
    let outcome = draft.decide(&command.into()).unwrap().into_result().unwrap();
    *state = draft.finish().0;
    outcome
}

impl Rig {
    fn new(partitions: i32) -> Rig {
        let mut state = State::default();
        let at = Instant::now();
        let process = Some(Process::default());
        let endpoints = vec![Endpoint::default()];
        run(&mut state, command::Kind::Join(Member { process, endpoints, reader_version: 1, ..Member::default() }));
        let topic = CreateTopic { name: "t".into(), uuid: TOPIC.into(), partitions, ..CreateTopic::default() };
        run(&mut state, command::Kind::CreateTopic(topic).by(Default::default()));
        let coordinator = Coordinator::load("g", Now { at, state: &state });
        Rig { state, at, coordinator, requests: 0, saves: 0 }
    }

    /// Another broker takes over from the state.
    fn fail_over(&mut self) {
        self.coordinator = Coordinator::load("g", Now { at: self.at, state: &self.state });
    }

    fn begin_step(&mut self) -> Step {
        self.coordinator.poll(Now { at: self.at, state: &self.state })
    }

    fn store(&mut self, step: &mut Step) {
        if let Some(change) = step.change.take() {
            let save =
                SaveRoster { coordinator: 0, revision: self.coordinator.revision(), change: Some(change), holder: 0 };
            run(&mut self.state, GroupCommand::of("g", group_command::Kind::SaveRoster(save)));
            self.saves += 1;
        }
        assert_eq!(self.roster(), step.roster, "the state differs from the coordinator's copy");
    }

    fn finish_step(&mut self, mut step: Step) {
        self.store(&mut step);
        self.coordinator.saved(step, self.state.group("g").map_or(0, |group| group.revision), self.at);
        assert!(self.roster().is_empty() || self.coordinator.next_deadline().is_some());
    }

    fn step(&mut self) {
        let step = self.begin_step();
        self.finish_step(step);
    }

    fn pass(&mut self, ms: i32) {
        self.at += millis(ms);
        self.step();
    }

    fn roster(&self) -> Roster {
        self.state.group("g").map(|group| group.roster.clone()).unwrap_or_default()
    }

    fn caller(&mut self, version: i16) -> Caller {
        self.requests += 1;
        Caller {
            client_id: "client".into(),
            client_host: "host".into(),
            restricted_as: String::new(),
            matched: None,
            version,
            random: self.requests,
        }
    }

    fn join(&mut self, request: &JoinGroupRequest, version: i16) -> Pending<JoinGroupResponse> {
        let caller = self.caller(version);
        Pending(self.coordinator.join(request, &caller, Now { at: self.at, state: &self.state }))
    }

    fn sync(&mut self, joined: &JoinGroupResponse, assignments: Vec<(&str, Vec<u8>)>) -> Pending<SyncGroupResponse> {
        let assignments = assignments.into_iter().map(|(id, assigned)| {
            SyncGroupRequestAssignment::default().with_member_id(text(id)).with_assignment(assigned.into())
        });
        let request = SyncGroupRequest::default()
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id)
            .with_assignments(assignments.collect());
        Pending(self.coordinator.sync(&request, Now { at: self.at, state: &self.state }))
    }

    fn heartbeat(&mut self, joined: &JoinGroupResponse) -> Result<(), ResponseError> {
        let request = HeartbeatRequest::default()
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id);
        Pending(self.coordinator.heartbeat(&request, Now { at: self.at, state: &self.state }).map(answered)).answer()
    }

    fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Pending<ConsumerGroupHeartbeatResponse> {
        let caller = self.caller(1);
        Pending(self.coordinator.consumer_heartbeat(request, &caller, Now { at: self.at, state: &self.state }))
    }
}

fn encoded(version: i16, message: &impl Encodable) -> Vec<u8> {
    let mut bytes = version.to_be_bytes().to_vec();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

fn join_request(member_id: &str, topic: &str, owned: &Owned) -> JoinGroupRequest {
    let owned = consumer_protocol_subscription::TopicPartition::default()
        .with_topic(text(topic).into())
        .with_partitions(owned.iter().copied().collect());
    let subscription =
        ConsumerProtocolSubscription::default().with_topics(vec![text(topic)]).with_owned_partitions(vec![owned]);
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
    JoinGroupRequest::default()
        .with_member_id(text(member_id))
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol.with_metadata(encoded(1, &subscription).into())])
}

/// At epoch 0 the member joins, and subscribes to "t".
fn heartbeat_request(member_id: &str, epoch: i32, owned: &Owned) -> ConsumerGroupHeartbeatRequest {
    let owned = TopicPartitions::default().with_topic_id(TOPIC).with_partitions(owned.iter().copied().collect());
    let request = ConsumerGroupHeartbeatRequest::default().with_member_id(text(member_id)).with_member_epoch(epoch);
    match epoch {
        0 => request
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_subscribed_topic_names(Some(vec![text("t").into()]))
            .with_topic_partitions(Some(Vec::new())),
        _ => request.with_topic_partitions(Some(vec![owned])),
    }
}

fn assigned(response: &ConsumerGroupHeartbeatResponse) -> Option<Owned> {
    Some(response.assignment.as_ref()?.topic_partitions.iter().flat_map(|it| it.partitions.clone()).collect())
}
