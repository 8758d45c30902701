//! Stored objects. The input is a kind (1 byte), a body's length (2), the body and a payload. They are sealed with good
//! checksums, so that the readers behind the checksums see them.
#![no_main]

#[path = "../../tiering/src/segment/index.rs"]
#[allow(dead_code)]
mod index;

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use prost::Message;
use sakia_records::crc32c;
use sakia_state::proto::{ExpireProducers, ExpireTransactions, Record, command};
use sakia_state::{Draft, Extent, Slot, Source, State};
use sakia_store::{MemoryStore, Store};
use sakia_wal::bucket::Bucket;
use sakia_wal::bucket::frame::{self, Kind};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::{Entry, Journal, View};
use sakia_wal::proto::{CheckpointBody, EntryBody, PartBody, SectionIndex, SegmentBody};
use tokio::runtime::{Builder, Runtime};

const CLUSTER_ID: u128 = 7;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

/// Any bytes as a message's encoding.
fn seal(kind: Kind, body: &[u8], payload: &[u8]) -> Bytes {
    frame::seal_encoded(payload.to_vec().into(), kind, CLUSTER_ID, 1, body.to_vec()).concat().into()
}

async fn journal_of(objects: impl IntoIterator<Item = (String, Bytes)>) -> Option<Journal> {
    let store = Arc::new(MemoryStore::default());
    for (key, object) in objects.into_iter().chain([(keys::CLUSTER.into(), seal(Kind::Cluster, &[], &[]))]) {
        store.create(&key, object).await.unwrap();
    }
    Some(Journal::new(Arc::new(Bucket::open(store).await.ok()??)))
}

fn restored(mut records: &[u8]) -> Option<State> {
    let mut state = State::default();
    while !records.is_empty() {
        state.restore(Record::decode_length_delimited(&mut records).ok()?).ok()?;
    }
    Some(state)
}

/// What a broker does with any state that it has accepted.
fn serve(state: &State) {
    let mut copy = State::default();
    let _ = state.records().try_for_each(|record| copy.restore(record));
    for (partition, log) in state.logs() {
        let _ = (log.visibility(log.start(), true), log.tiered_end(), state.steering(None).leader(partition));
        log.extents_from(log.start()).for_each(|extent| drop(log.aborted_in(extent.offsets)));
    }
    for (_, group) in state.groups() {
        state.has_expired(group, state.time_ms());
    }
    let _ = (state.history_start_ms(0), state.audited_below());
    let mut draft = Draft::new(state, i64::MAX / 2);
    let _ = (draft.decide(&command::Kind::ExpireTransactions(ExpireTransactions { ids: true, waits: None }).into()))
        .and_then(|_| draft.decide(&command::Kind::ExpireProducers(ExpireProducers {}).into()));
}

/// The payload stands for the checkpoint that the entry follows. The entry's links are made to fit.
fn entry(body: &[u8], payload: &[u8]) -> Option<()> {
    let view = View { state: Arc::new(restored(payload)?), ..View::default() };
    let mut entry = Entry::read(&frame::open(&seal(Kind::Entry, body, &[]), Kind::Entry).unwrap()).ok()?;
    let _ = view.extend(&entry);
    let EntryBody { time_ms, facts, .. } = std::mem::take(&mut entry.body);
    serve(&view.state.apply(time_ms, &facts).ok()?);
    Some(())
}

async fn checkpoint(body: &[u8], payload: &[u8], as_part: bool) -> Option<()> {
    let mut body = CheckpointBody::decode(body).ok()?;
    let mut objects = Vec::new();
    if as_part {
        let part = PartBody { name: Some(Default::default()), digest: frame::sha256(payload).to_vec().into() };
        objects.push((keys::checkpoint_part(part.name?), seal(Kind::CheckpointPart, &part.encode_to_vec(), payload)));
        body.parts.push(part);
    }
    let own_payload = if as_part { &[] } else { payload };
    objects.push((keys::checkpoint(Slot(body.slot)), seal(Kind::Checkpoint, &body.encode_to_vec(), own_payload)));
    let journal = journal_of(objects).await?;
    serve(&journal.catch_up_cold(journal.newest_checkpoint().await.ok()?).await.ok()?.state);
    Some(())
}

fn segment(body: &[u8], payload: &[u8]) -> Option<()> {
    let body: SegmentBody = frame::open(&seal(Kind::Segment, body, payload), Kind::Segment).unwrap().body().ok()?;
    for described in body.sections {
        let Extent { offsets, source: Source::Section(mut section), .. } = described.extent?.try_into().ok()? else {
            continue;
        };
        let range = index::section_range(&section);
        let mut bytes = payload.get(range.start as usize..range.end as usize)?.to_vec();
        let mut stored = SectionIndex::decode(bytes.get(section.batches_length as usize..)?).ok()?;
        bytes.truncate(section.batches_length as usize);
        let mut start = 0;
        for block in &mut stored.blocks {
            block.checksum = crc32c(bytes.get(start..block.end_position as usize).unwrap_or_default());
            start = block.end_position as usize;
        }
        let stored = stored.encode_to_vec();
        (section.index_length, section.index_checksum) = (stored.len() as u32, crc32c(&stored));
        bytes.extend(stored);
        let (index, _) = index::Index::read_whole(offsets, &section, &bytes.into()).ok()?;
        let _ = (index.block_at(offsets), index.offsets_at_time(offsets.base, described.log_start));
    }
    Some(())
}

async fn small(key: String, object: Bytes) -> Option<()> {
    let journal = journal_of([(key, object)]).await?;
    let _ = (journal.newest_checkpoint().await, journal.bucket().member_key(0).await);
    let _ = (journal.read_audit(Some(State::default().audit()), drop).await, journal.read_audit(None, drop).await);
    Some(())
}

async fn read(data: &[u8]) -> Option<()> {
    let (&[kind, high, low], rest) = data.split_first_chunk()?;
    let (body, payload) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
    match kind {
        1 => small(keys::CLUSTER.into(), seal(Kind::Cluster, body, payload)).await,
        2 => entry(body, payload),
        3 => small(keys::entry(Slot(1)), seal(Kind::Upload, body, payload)).await,
        4 | 5 => checkpoint(body, payload, kind == 5).await,
        6 => small(keys::floor(1), seal(Kind::Floor, body, payload)).await,
        7 => small(keys::member(0), seal(Kind::Member, body, payload)).await,
        8 => segment(body, payload),
        9 => small(keys::audit(1), seal(Kind::Audit, body, payload)).await,
        // Not sealed: the frame itself, and the bytes as a key.
        _ => {
            let object = Bytes::copy_from_slice(rest);
            let _ = frame::open(&object, Kind::Entry).and_then(|opened| opened.payload(&object));
            let key = std::str::from_utf8(rest).ok()?;
            assert_eq!(Key::parse(key)?.text(), key);
            Some(())
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    RUNTIME.block_on(read(data));
});
