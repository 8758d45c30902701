//! Checkpoints: the state after one entry, so that a start need not replay from the first.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use sakia_records::crc32c;
use sakia_state::format::Format;
use sakia_state::proto::{ObjectName, Record, Refusal};
use sakia_state::{Slot, State};

use super::{Journal, View};
use crate::bucket::frame::{Kind, sha256};
use crate::bucket::keys::{self, Key};
use crate::bucket::{BucketError, PutOutcome};
use crate::proto::{CheckpointBody, PartBody};

/// Parts end where their content says, so a change in one record leaves the other parts as they were.
const PART_BYTES_MIN: usize = 1 << 20;
const PART_BYTES_SPREAD: usize = 2 << 20;
const PARTS_READ_AT_ONCE: usize = 8;
/// Fewer extents are not worth parts of their own.
const EXTENTS_APART_MIN: u64 = 2048;
/// After so many checkpoints of changes, the logs are written whole again.
const CHANGES_MAX: usize = 64;
const CHANGES_FORMAT: u32 = 2;
const PUT_TIMEOUT: Duration = Duration::from_secs(60);

/// The parts of the checkpoint written last.
///
/// Garbage collection keeps an old part only if the floor's checkpoint lists it, so a part may be handed only to the
/// very next checkpoint: within one epoch, and not past an attempt that failed and may have been stored all the same.
#[derive(Debug, Default)]
pub struct Parts(Mutex<Written>);

#[derive(Debug, Default)]
struct Written {
    by_digest: BTreeMap<Bytes, ObjectName>,
    logs: Option<LogParts>,
}

/// The parts that hold the logs of a large state and nothing else: all of them, and then each checkpoint's changes.
#[derive(Debug, Default)]
struct LogParts {
    state: Arc<State>,
    parts: Vec<PartBody>,
    whole_bytes: usize,
    changed_bytes: usize,
    changes: usize,
}

/// Cuts records into parts, and stores those that the last checkpoint did not have.
struct PartWriter<'job, F> {
    journal: &'job Journal,
    state: &'job State,
    previous: BTreeMap<Bytes, ObjectName>,
    new_name: F,
    parts: Vec<PartBody>,
    payload: Vec<u8>,
}

impl<F: FnMut() -> ObjectName> PartWriter<'_, F> {
    /// Gives how many bytes they took.
    async fn write(
        &mut self,
        records: impl Iterator<Item = Record>,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<usize, BucketError> {
        let mut bytes = 0;
        for record in records {
            tokio::task::consume_budget().await;
            if !is_wanted(&record) {
                continue;
            }
            let too_new =
                |refusal: Refusal| BucketError::damaged(&keys::checkpoint(self.state.slot()), refusal.message);
            record.needs().check(self.state.format()).map_err(too_new)?;
            let record = record.encode_length_delimited_to_vec();
            bytes += record.len();
            self.payload.extend_from_slice(&record);
            if self.payload.len() >= PART_BYTES_MIN && crc32c(&record) as usize % PART_BYTES_SPREAD < record.len() {
                self.end_part().await?;
            }
        }
        Ok(bytes)
    }

    async fn end_part(&mut self) -> Result<(), BucketError> {
        let payload = std::mem::take(&mut self.payload);
        let digest = Bytes::copy_from_slice(&sha256(&payload));
        let reused = self.previous.get(&digest).copied();
        let name = reused.unwrap_or_else(&mut self.new_name);
        let part = PartBody { name: Some(name), digest };
        if reused.is_none() {
            let object = self.journal.bucket.seal(payload, Kind::CheckpointPart, &part);
            self.journal.put_new(&keys::checkpoint_part(name), object).await?;
        }
        self.parts.push(part);
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Writes only what has changed since `earlier`, for as long as a start is not much slower for it.
    async fn write_logs(&mut self, state: &Arc<State>, earlier: Option<LogParts>) -> Result<LogParts, BucketError> {
        let mut logs = LogParts::default();
        match earlier.filter(|it| it.changes < CHANGES_MAX && it.changed_bytes < it.whole_bytes) {
            Some(earlier) => {
                logs = earlier;
                self.parts.append(&mut logs.parts);
                logs.changed_bytes += self.write(state.log_changes(&logs.state), |_| true).await?;
                logs.changes += 1;
            }
            None => logs.whole_bytes = self.write(state.records(), Record::is_log).await?,
        }
        if !self.payload.is_empty() {
            self.end_part().await?;
        }
        Ok(LogParts { state: Arc::clone(state), parts: self.parts.clone(), ..logs })
    }
}

impl Journal {
    /// Stores a checkpoint of `view`, reusing those of `previous` parts that have not changed. It empties `previous`.
    pub async fn write_checkpoint(
        &self,
        view: &View,
        previous: &Parts,
        new_name: impl FnMut() -> ObjectName,
    ) -> Result<Parts, BucketError> {
        self.write_state(None, view, previous, new_name).await
    }

    /// Stores `view` for a pin of `slot`. Until the pin stands, it is kept only while no floor has passed that slot.
    ///
    /// It cannot be an ordinary checkpoint: as a floor it would not list the parts that the sequencer's next one reuses.
    pub async fn write_snapshot(&self, view: &View, slot: Slot, nonce: u64) -> Result<ObjectName, BucketError> {
        let name = ObjectName { birth: slot.next().0, nonce, counter: 0 };
        self.write_state(Some(name), view, &Parts::default(), part_names(slot, nonce)).await.map(|_| name)
    }

    async fn write_state(
        &self,
        name: Option<ObjectName>,
        view: &View,
        previous: &Parts,
        new_name: impl FnMut() -> ObjectName,
    ) -> Result<Parts, BucketError> {
        let Written { by_digest: previous, logs: earlier } = std::mem::take(&mut *previous.0.lock());
        let state = &view.state;
        let mut writer =
            PartWriter { journal: self, state, previous, new_name, parts: Vec::new(), payload: Vec::new() };
        let mut logs = None;
        if state.remote_extents() >= EXTENTS_APART_MIN && state.format() >= CHANGES_FORMAT {
            logs = Some(writer.write_logs(state, earlier).await?);
        }
        writer.write(state.records(), |record| logs.is_none() || !record.is_log()).await?;
        let PartWriter { parts, payload, .. } = writer;
        let key = name.map_or(Key::Checkpoint(state.slot()), Key::Snapshot).text();
        let hash = Bytes::copy_from_slice(&view.hash);
        let body =
            CheckpointBody { slot: state.slot().0, writer: view.writer, hash, parts, time_ms: state.time_ms(), name };
        let object = match name {
            // A state from before the format that brought pins can be pinned too.
            Some(_) if body.needs().format > state.format() => self.bucket.seal(payload, Kind::Checkpoint, &body),
            _ => self.bucket.seal_state(state, payload, Kind::Checkpoint, &body).map_err(|flaw| flaw.at(&key))?,
        };
        self.put_new(&key, object).await?;
        let by_digest = body.parts.into_iter().filter_map(|part| Some((part.digest, part.name?))).collect();
        Ok(Parts(Mutex::new(Written { by_digest, logs })))
    }

    pub(super) async fn put_new(&self, key: &str, object: Bytes) -> Result<(), BucketError> {
        match self.bucket.put_within(key, &[object], PUT_TIMEOUT).await? {
            PutOutcome::Ours => Ok(()),
            PutOutcome::Foreign => Err(BucketError::damaged(key, "it exists already, with other bytes")),
        }
    }

    /// The slots that have a checkpoint, in no order, from the newest floor that this process has read.
    pub async fn list_checkpoints(&self) -> Result<Vec<Slot>, BucketError> {
        self.list_checkpoints_from(self.known_floor().checkpoint).await
    }

    pub async fn list_checkpoints_from(&self, first: Slot) -> Result<Vec<Slot>, BucketError> {
        let listed = self.bucket.pages(keys::checkpoints_from(first)).try_concat().await?;
        Ok(listed.iter().filter_map(|object| keys::slot_in(&object.key, keys::checkpoint)).collect())
    }

    /// A checkpoint's time and parts, without its state.
    pub async fn describe_checkpoint(&self, slot: Slot) -> Result<CheckpointBody, BucketError> {
        let key = keys::checkpoint(slot);
        self.bucket.read_body(&key, Kind::Checkpoint).await?.ok_or_else(|| BucketError::damaged(&key, "it is missing"))
    }

    pub async fn read_checkpoint(&self, slot: Slot) -> Result<View, BucketError> {
        Ok(self.read_state(Key::Checkpoint(slot)).await?.0)
    }

    /// Reads a checkpoint or a pin's snapshot, and also gives the names of its parts.
    pub async fn read_state(&self, named: Key) -> Result<(View, Vec<ObjectName>), BucketError> {
        let key = named.text();
        let read = self.bucket.read::<CheckpointBody>(&key, Kind::Checkpoint).await?;
        let (body, last_payload) = read.ok_or_else(|| BucketError::damaged(&key, "it is missing"))?;
        let is_named = named == body.name.map_or(Key::Checkpoint(Slot(body.slot)), Key::Snapshot);
        let parts = body.parts.iter().filter_map(|part| part.name).collect();
        let mut state = State::default();
        let mut payloads = stream::iter(body.parts).map(|part| self.read_part(part)).buffered(PARTS_READ_AT_ONCE);
        while let Some(payload) = payloads.try_next().await? {
            restore(&mut state, payload, &key)?;
            tokio::task::yield_now().await;
        }
        restore(&mut state, last_payload, &key)?;
        match body.hash.as_ref().try_into() {
            Ok(hash) if is_named && state.slot().0 == body.slot => {
                Ok((View { state: Arc::new(state), writer: body.writer, hash }, parts))
            }
            _ => Err(BucketError::damaged(&key, "it is not the checkpoint that its name says")),
        }
    }

    async fn read_part(&self, part: PartBody) -> Result<Bytes, BucketError> {
        let key = keys::checkpoint_part(part.name.unwrap_or_default());
        match self.bucket.read::<PartBody>(&key, Kind::CheckpointPart).await? {
            Some((body, payload)) if body == part && part.digest == sha256(&payload)[..] => Ok(payload),
            Some(_) => Err(BucketError::damaged(&key, "it is not the part that its checkpoint lists")),
            None => Err(BucketError::damaged(&key, "it is missing")),
        }
    }
}

/// For the parts of a state at `slot` that a process other than the sequencer writes.
pub(super) fn part_names(slot: Slot, nonce: u64) -> impl FnMut() -> ObjectName {
    let mut counter = 0;
    move || {
        counter += 1;
        ObjectName { birth: slot.next().0, nonce, counter }
    }
}

fn restore(state: &mut State, mut payload: Bytes, key: &str) -> Result<(), BucketError> {
    while !payload.is_empty() {
        let record = Record::decode_length_delimited(&mut payload).map_err(|error| BucketError::damaged(key, error))?;
        state.restore(record).map_err(|error| BucketError::damaged(key, error))?;
    }
    Ok(())
}
