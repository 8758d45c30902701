//! This process's commands, numbered, from when they are made until the journal holds their outcomes (R3).

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use sakia_state::proto::{ObjectName, Outcome, Submission, command};
use sakia_state::{Slot, State};

use crate::proto::Parcel;

/// A message to the sequencer stops growing here.
const MESSAGE_BYTES_MAX: usize = 8 << 20;

/// Gets the outcome and a state that holds it, or `None` if the membership ended first.
///
/// It runs under the outbox's and the replica's locks, so it must be quick and take neither.
pub(crate) type Delivery = Box<dyn FnOnce(Option<(&Outcome, &State)>) + Send>;

pub(crate) struct Outbox {
    nonce: u64,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    session: Option<Slot>,
    /// The number before that of the first pending command.
    confirmed: u64,
    pending: VecDeque<(Parcel, Delivery)>,
}

/// A command's place in this process's order: its session and number.
pub(crate) type Place = (u64, u64);

impl Parcel {
    pub(crate) fn place(&self) -> Place {
        self.submission.as_ref().map_or((0, 0), |submission| (submission.session, submission.number))
    }
}

impl Outbox {
    pub(crate) fn new(nonce: u64) -> Self {
        Outbox { nonce, queue: Mutex::default() }
    }

    /// Numbers a command. `make` runs under the lock, so no earlier command can fail between it and the numbering.
    pub(crate) fn push(&self, make: impl FnOnce() -> (command::Kind, Bytes, Delivery)) {
        let mut queue = self.queue.lock();
        let (command, payload, delivery) = make();
        let Some(session) = queue.session else {
            return delivery(None);
        };
        let submission = Submission {
            nonce: self.nonce,
            session: session.0,
            number: queue.confirmed + queue.pending.len() as u64 + 1,
            confirmed: queue.confirmed,
            command: Some(command.into()),
        };
        queue.pending.push_back((Parcel { submission: Some(submission), payload }, delivery));
    }

    /// Delivers the outcomes that a stored state holds.
    pub(crate) fn settle(&self, state: &State) {
        let mut queue = self.queue.lock();
        let member = state.member(self.nonce);
        let session = member.map(|member| member.session);
        if session != queue.session {
            // Whatever was pending can no longer be applied, but it may have been.
            let ended = std::mem::replace(&mut *queue, Queue { session, ..Queue::default() });
            ended.pending.into_iter().for_each(|(_, delivery)| delivery(None));
        }
        while let Some(outcome) = member.and_then(|member| member.outcome(queue.confirmed + 1))
            && let Some((_, delivery)) = queue.pending.pop_front()
        {
            queue.confirmed += 1;
            delivery(Some((outcome, state)));
        }
    }

    /// The next message's worth of pending commands after `sent`.
    pub(crate) fn after(&self, sent: Place) -> Vec<Parcel> {
        let queue = self.queue.lock();
        let first = queue.pending.partition_point(|(parcel, _)| parcel.place() <= sent);
        let mut bytes = 0;
        let fits = |parcel: &&Parcel| {
            let room = bytes < MESSAGE_BYTES_MAX;
            bytes += parcel.encoded_len();
            room
        };
        queue.pending.range(first..).map(|(parcel, _)| parcel).take_while(fits).cloned().collect()
    }

    /// Points a pending flush at an upload of the bytes that were to ride in an entry.
    pub(crate) fn move_to_upload(&self, place: Place, name: ObjectName) {
        let mut queue = self.queue.lock();
        if let Some((parcel, _)) = queue.pending.iter_mut().find(|(parcel, _)| parcel.place() == place)
            && let Some(command) = parcel.submission.as_mut().and_then(|submission| submission.command.as_mut())
            && let Some(command::Kind::Append(append)) = &mut command.kind
        {
            append.upload = Some(name);
            parcel.payload = Bytes::new();
        }
    }
}
