//! The state as a run of records, for checkpoints. Equal states give equal records.

use std::sync::Arc;

use sakia_kernels::OffsetRange;
use sakia_kernels::producer::RememberedBatch;

use crate::producers::Producer;
use crate::proto::record::Kind;
use crate::proto::{
    ClusterRecord, Departed, ExtentRecord, LogRecord, Member, MemberRecord, Outcome, ProducerRecord, Record,
    RememberedRecord, WalSourceRecord, WindowRecord, extent_record, wal_source_record,
};
use crate::{ApplyError, Extent, Log, Membership, ObjectId, PartitionId, Slot, Source, State, WalSource, Window};

const EXTENTS_PER_RECORD_MAX: usize = 1024;

impl State {
    pub fn records(&self) -> impl Iterator<Item = Record> + Send {
        let producers = self.producers.by_id.iter().map(|(id, producer)| self.producer_record(*id, producer));
        std::iter::once(Kind::Cluster(self.cluster_record()))
            .chain(self.members().map(|member| Kind::Member(member_record(member))))
            .chain(self.members.departed.iter().map(|gone| Kind::Departed(Departed::clone(gone))))
            .chain(self.audit.records().map(Kind::Audit))
            .chain(self.quotas().map(Kind::Quota))
            .chain(self.topics().map(|topic| Kind::Topic(topic.record())))
            .chain(self.logs().flat_map(|(partition, log)| log_records(partition, log)).map(Kind::Log))
            .chain(producers.map(Kind::Producer))
            .chain(self.transaction_records())
            .chain(self.group_records().map(Kind::Group))
            .chain(self.tiering_records().map(Kind::Tiering))
            .chain(self.compaction.records().map(Kind::Compacted))
            .chain(self.security.records().map(Kind::Security))
            .map(|kind| Record { kind: Some(kind) })
    }

    /// Adds the next record of a checkpoint to a state that began empty.
    pub fn restore(&mut self, record: Record) -> Result<(), ApplyError> {
        match record.kind.ok_or_else(ApplyError::unknown_kind)? {
            Kind::Cluster(cluster) => self.restore_cluster(cluster),
            Kind::Member(member) => self.restore_member(member)?,
            Kind::Departed(gone) => self.members.departed.push_back(Arc::new(gone)),
            Kind::Audit(record) => self.audit.restore(record)?,
            Kind::Quota(quota) => self.quotas.set(&quota),
            Kind::Topic(topic) => self.topics.insert(&topic)?,
            Kind::Log(log) => self.restore_log(log)?,
            Kind::Producer(producer) => self.restore_producer(producer),
            Kind::Aborts(aborts) => self.restore_aborts(aborts),
            Kind::Transaction(transaction) => self.restore_transaction(&transaction),
            Kind::Group(record) => self.restore_group(record)?,
            Kind::Tiering(record) => self.restore_tiering(record)?,
            Kind::Compacted(compacted) => self.compaction.insert(compacted),
            Kind::Security(record) => self.security.restore(record)?,
        }
        Ok(())
    }

    fn cluster_record(&self) -> ClusterRecord {
        ClusterRecord {
            slot: self.slot.0,
            time_ms: self.time_ms,
            reader_version: self.reader_version,
            history_ms: self.history_ms,
            sequencer: self.sequencer.clone(),
            takeovers: self.takeovers().map(|slot| slot.0).collect(),
            leader_epoch: self.leader_epoch,
            last_node_id: self.members.last_node_id,
            last_topic_id: self.topics.last_id,
            next_producer_id: self.producers.next_id,
        }
    }

    fn restore_cluster(&mut self, cluster: ClusterRecord) {
        self.slot = Slot(cluster.slot);
        self.time_ms = cluster.time_ms;
        self.reader_version = cluster.reader_version;
        self.history_ms = cluster.history_ms;
        self.sequencer = cluster.sequencer;
        self.takeovers = cluster.takeovers.into_iter().map(Slot).collect();
        self.leader_epoch = cluster.leader_epoch;
        self.members.last_node_id = cluster.last_node_id;
        self.topics.last_id = cluster.last_topic_id;
        self.producers.next_id = cluster.next_producer_id;
    }

    fn restore_member(&mut self, record: MemberRecord) -> Result<(), ApplyError> {
        let membership = Membership {
            member: Arc::new(record.member.ok_or_else(ApplyError::unknown_kind)?),
            node_id: record.node_id,
            session: Slot(record.session),
            draining: record.draining,
            last_number: record.last_number,
            outcomes: record.outcomes.into_iter().map(|(number, outcome)| (number, Arc::new(outcome))).collect(),
        };
        self.members.live.insert(membership.member.nonce(), membership);
        Ok(())
    }

    fn restore_log(&mut self, record: LogRecord) -> Result<(), ApplyError> {
        let log = self.logs.log_mut(record.partition.into());
        (log.start, log.end) = (record.start, record.end);
        for extent in record.extents {
            self.logs.restore(record.partition.into(), extent.try_into()?);
        }
        Ok(())
    }

    fn producer_record(&self, producer_id: i64, producer: &Producer) -> ProducerRecord {
        let window_record = |(partition, window): (PartitionId, &Window)| WindowRecord {
            partition: Some(partition.into()),
            epoch: window.batches.epoch.into(),
            written_ms: window.written_ms,
            batches: (window.batches.older.into_iter().rev().flatten().chain([window.batches.newest]))
                .map(|RememberedBatch { last_sequence, last_offset_delta, base_offset }| RememberedRecord {
                    last_sequence,
                    last_offset_delta,
                    base_offset,
                })
                .collect(),
        };
        let windows = self.producers.windows_of(producer_id).map(window_record).collect();
        ProducerRecord {
            producer_id,
            active_ms: producer.active_ms,
            history_complete: producer.history_complete,
            windows,
        }
    }

    fn restore_producer(&mut self, record: ProducerRecord) {
        let ProducerRecord { producer_id, active_ms, history_complete, windows } = record;
        self.producers.by_id.insert(producer_id, Producer { active_ms, history_complete });
        for record in windows {
            let mut window = None;
            for RememberedRecord { last_sequence, last_offset_delta, base_offset } in record.batches {
                let batch = RememberedBatch { last_sequence, last_offset_delta, base_offset };
                window = Some(Window::push(window, record.epoch, batch, record.written_ms));
            }
            self.producers
                .windows
                .extend(window.map(|window| ((producer_id, record.partition.into()), Arc::new(window))));
        }
    }
}

fn member_record(member: &Membership) -> MemberRecord {
    MemberRecord {
        member: Some(Member::clone(&member.member)),
        node_id: member.node_id,
        session: member.session.0,
        draining: member.draining,
        last_number: member.last_number,
        outcomes: member.outcomes.iter().map(|(number, outcome)| (*number, Outcome::clone(outcome))).collect(),
    }
}

/// Records end where their extents say, and only the last has the watermarks. So an append or a trim leaves most of a
/// long log's records as they were, and the parts that hold them can be reused.
fn log_records(partition: PartitionId, log: &Log) -> impl Iterator<Item = LogRecord> {
    // One extent in 256.
    let ends_record =
        |extent: &Extent| extent.offsets.end.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56 == 0;
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let first = next?;
        let limit = log.extents.len().min(first + EXTENTS_PER_RECORD_MAX);
        let end = (first..limit).find(|index| ends_record(&log.extents[*index])).map_or(limit, |last| last + 1);
        next = Some(end).filter(|end| *end < log.extents.len());
        let extents = (first..end).map(|index| log.extents[index].as_ref().into()).collect();
        let (start, end) = if next.is_none() { (log.start, log.end) } else { (0, 0) };
        Some(LogRecord { partition: Some(partition.into()), start, end, extents })
    })
}

impl From<&Extent> for ExtentRecord {
    fn from(extent: &Extent) -> Self {
        let source = match extent.source {
            Source::Marker(marker) => extent_record::Source::Marker(marker),
            Source::Section(ref section) => extent_record::Source::Section(**section),
            Source::Wal(WalSource { object, position, length, checksum, append_time }) => {
                let object = Some(match object {
                    ObjectId::Entry(slot) => wal_source_record::Object::Entry(slot.0),
                    ObjectId::Upload(name) | ObjectId::Segment(name) => wal_source_record::Object::Upload(name),
                });
                extent_record::Source::Wal(WalSourceRecord { object, position, length, checksum, append_time })
            }
        };
        ExtentRecord {
            base_offset: extent.offsets.base,
            count: extent.offsets.end - extent.offsets.base,
            leader_epoch: extent.leader_epoch,
            max_timestamp: extent.max_timestamp,
            committed_ms: extent.committed_ms,
            source: Some(source),
        }
    }
}

impl TryFrom<ExtentRecord> for Extent {
    type Error = ApplyError;

    fn try_from(record: ExtentRecord) -> Result<Self, ApplyError> {
        let source = match record.source.ok_or_else(ApplyError::unknown_kind)? {
            extent_record::Source::Marker(marker) => Source::Marker(marker),
            extent_record::Source::Section(section) => Source::Section(Box::new(section)),
            extent_record::Source::Wal(WalSourceRecord { object, position, length, checksum, append_time }) => {
                let object = match object.ok_or_else(ApplyError::unknown_kind)? {
                    wal_source_record::Object::Entry(slot) => ObjectId::Entry(Slot(slot)),
                    wal_source_record::Object::Upload(name) => ObjectId::Upload(name),
                };
                Source::Wal(WalSource { object, position, length, checksum, append_time })
            }
        };
        Ok(Extent {
            offsets: OffsetRange { base: record.base_offset, end: record.base_offset.saturating_add(record.count) },
            leader_epoch: record.leader_epoch,
            max_timestamp: record.max_timestamp,
            committed_ms: record.committed_ms,
            source,
        })
    }
}
