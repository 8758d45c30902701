//! Fetch sessions (KIP-227). A connection has at most one, which ends with it.

use std::collections::BTreeMap;

use sakia_protocol::messages::{FetchRequest, TopicName};
use sakia_protocol::{ResponseError, text};
use sakia_state::Offset;
use uuid::Uuid;

use super::memory::{Loan, Memory};

/// No topic has a longer name, and a session that is asked for one ends.
const NAME_BYTES_MAX: usize = 249;
const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;

/// One partition that a consumer wants.
#[derive(Debug, Clone)]
pub(crate) struct Wanted {
    pub name: TopicName,
    pub id: Uuid,
    pub index: i32,
    pub offset: Offset,
    pub bytes_max: u64,
    /// The watermarks last sent in this session.
    pub sent: Option<[i64; 3]>,
}

impl Wanted {
    fn key(&self) -> (Uuid, TopicName, i32) {
        (self.id, self.name.clone(), self.index)
    }
}

/// What a connection remembers between fetches.
#[derive(Debug, Default)]
pub(crate) struct FetchSession {
    /// 0 for none.
    pub session_id: i32,
    next_epoch: i32,
    partitions: Vec<Wanted>,
    loan: Loan,
    /// The partition that the last reply had no room for. It goes first in the next, so that none starves.
    starved: Option<(Uuid, TopicName, i32)>,
}

impl FetchSession {
    /// The partitions of a fetch, and the index of the one to serve first. Give them back with [`FetchSession::keep`].
    pub(crate) fn begin(
        &mut self,
        request: &FetchRequest,
        new_id: i32,
        memory: &Memory,
    ) -> Result<(Vec<Wanted>, usize), ResponseError> {
        let incremental = !matches!(request.session_epoch, OPEN_EPOCH | CLOSE_EPOCH);
        if incremental && (request.session_id != self.session_id || self.session_id == 0) {
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        if incremental && request.session_epoch != self.next_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        let mut wanted = std::mem::take(&mut self.partitions);
        wanted.truncate(if incremental { wanted.len() } else { 0 });
        update(&mut wanted, request);
        self.next_epoch = request.session_epoch.checked_add(1).unwrap_or(1);
        // With no memory free for a session the fetch is served without one, as when Kafka's cache is full.
        self.loan = None;
        if request.session_epoch != CLOSE_EPOCH
            && request.topics.iter().all(|topic| topic.topic.len() <= NAME_BYTES_MAX)
        {
            self.loan = memory.try_borrow_for_session(wanted.len());
        }
        self.session_id = match request.session_epoch {
            _ if self.loan.is_none() => 0,
            OPEN_EPOCH => new_id,
            _ => self.session_id,
        };
        if incremental && self.session_id == 0 {
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        let first = self.starved.take().and_then(|key| wanted.iter().position(|wanted| wanted.key() == key));
        Ok((wanted, first.unwrap_or(0)))
    }

    pub(crate) fn keep(&mut self, wanted: Vec<Wanted>, starved: Option<usize>) {
        self.starved = starved.map(|index| wanted[index].key());
        if self.session_id != 0 {
            self.partitions = wanted;
        }
    }
}

fn update(wanted: &mut Vec<Wanted>, request: &FetchRequest) {
    if request.topics.is_empty() && request.forgotten_topics_data.is_empty() {
        return;
    }
    let mut places: BTreeMap<_, usize> = wanted.iter().map(Wanted::key).zip(0..).collect();
    for topic in &request.topics {
        // A copy, since a slice would keep the whole frame alive.
        let name = TopicName(text(&*topic.topic));
        let id = topic.topic_id;
        for partition in &topic.partitions {
            let index = partition.partition;
            let offset = Offset(partition.fetch_offset);
            let bytes_max = partition.partition_max_bytes.max(0) as u64;
            let place = *places.entry((id, name.clone(), index)).or_insert(wanted.len());
            match wanted.get_mut(place) {
                Some(known) => (known.offset, known.bytes_max) = (offset, bytes_max),
                None => wanted.push(Wanted { name: name.clone(), id, index, offset, bytes_max, sent: None }),
            }
        }
    }
    for topic in &request.forgotten_topics_data {
        for &index in &topic.partitions {
            places.remove(&(topic.topic_id, topic.topic.clone(), index));
        }
    }
    wanted.retain(|wanted| places.contains_key(&wanted.key()));
}
