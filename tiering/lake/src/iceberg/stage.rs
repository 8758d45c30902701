//! One stage of a round: reading the logs into data files, up to the goal or for about a minute.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use sakia_archive::{ArchiveError, Part, Progress, Span};
use sakia_state::Log;
use sakia_tiering::aborts::Aborts;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::commit::{Change, Contents};
use super::goal::Goal;
use super::position::Position;
use super::table::Table;
use super::writer::Writer;
use crate::columns::{Typist, table_timestamp};
use crate::parquet::is_outsize;
use crate::source::{Source, records_of};

/// This is all the work that a crash can cost.
const STAGE_TIME: Duration = Duration::from_secs(60);
/// Their entries are in memory until they are committed.
const STAGE_FILES_MAX: usize = 2048;

pub(super) struct Stage {
    /// For each table, up to the one in which it ended.
    pub changes: Vec<Change>,
    /// `Some` if it ended before the goal, with an error if it cannot go on.
    pub cut_short: Option<Result<(), ArchiveError>>,
}

pub(super) fn spans(source: &Source, tables: &[Table], goal: &Goal) -> Result<Vec<Span>, ArchiveError> {
    let state = source.state();
    let mut spans = Vec::new();
    for ((exported, table), goals) in source.topics.iter().zip(tables).zip(&goal.positions) {
        for (index, goal) in (0..).zip(goals) {
            let log = exported.log(&state, index)?;
            let ranges = table.position(index).ranges_to(goal).into_iter().filter(|it| it.base < it.end);
            spans.extend(ranges.flat_map(|range| Span::of(exported.partition(index), log, range)));
        }
    }
    Ok(spans)
}

pub(super) async fn read(
    source: &Source,
    tables: &[Table],
    goal: &Goal,
    progress: &dyn Progress,
    stop: &CancellationToken,
) -> Result<Stage, ArchiveError> {
    let state = source.state();
    let deadline = Instant::now() + STAGE_TIME;
    // One scan for all, as topics share objects.
    let mut parts = pin!(source.archive.scan(spans(source, tables, goal)?).peekable());
    let mut stage = Stage { changes: Vec::new(), cut_short: None };
    let mut files = 0;
    for ((exported, table), goals) in source.topics.iter().zip(tables).zip(&goal.positions) {
        let mut writer = Writer::new(&source.archive, table);
        let mut typist = Typist::new(table.target.formats, table.columns.clone(), state.schemas());
        let mut reached = BTreeMap::new();
        let is_own = |read: &Result<Part, _>| !matches!(read, Ok(part) if part.span.partition.topic != exported.id);
        stage.cut_short = loop {
            let Some(next) = stop.run_until_cancelled(parts.as_mut().next_if(is_own)).await else { break Some(Ok(())) };
            let part = match next.map(|read| read.and_then(|part| Ok(part.whole()?))) {
                Some(Ok(part)) => part,
                // What was read may be gone by the next round, and without it a run could be overtaken for ever.
                Some(Err(error)) => break Some(Err(error)),
                None => break None,
            };
            let index = part.span.partition.index;
            let way = [table.position(index), &goals[index as usize]];
            let log = exported.log(&state, index)?;
            let files_max = STAGE_FILES_MAX.saturating_sub(files);
            let end = read_part(&part, log, way, files_max, &mut typist, &mut writer).await?;
            reached.insert(index, end);
            progress.advance(part.span.bytes());
            if Instant::now() >= deadline || end < part.span.offsets.end.0 {
                break Some(Ok(()));
            }
        };
        writer.flush().await?;
        files += writer.entries.len();

        let mut positions = Vec::new();
        let mut missed = Vec::new();
        for (index, goal) in (0..).zip(goals) {
            let from = table.position(index);
            let reached = if stage.cut_short.is_none() { goal.end } else { reached.get(&index).copied().unwrap_or(0) };
            let position = from.toward(goal, reached);
            missed.extend(from.missed(&position, index, exported.log(&state, index)?.start()));
            positions.push(position);
        }
        let Writer { attempt, entries, added, .. } = writer;
        let contents = Contents { kept: Vec::new(), entries };
        stage.changes.push(Change { attempt, contents, added, columns: typist.columns().clone(), positions, missed });
        if stage.cut_short.is_some() {
            break;
        }
    }
    Ok(stage)
}

/// Adds the records that the second position has, and the first does not, until there are files enough. Gives the
/// offset that it has reached.
async fn read_part(
    part: &Part,
    log: &Log,
    [from, to]: [&Position; 2],
    files_max: usize,
    typist: &mut Typist<'_>,
    writer: &mut Writer<'_>,
) -> Result<i64, ArchiveError> {
    let aborts = Aborts::new(&part.aborted(log));
    let period = typist.layout().formats.partition_by;
    for (header, batch) in part.batches().filter(|(header, _)| !header.is_control() && aborts.of(header).is_none()) {
        let producer_id = header.is_transactional().then_some(header.producer_id);
        let wanted = from.end_of(producer_id).max(log.start().0)..to.end_of(producer_id);
        if header.end_offset() <= wanted.start || wanted.end <= header.base_offset {
            continue;
        }
        for record in records_of(part, &header, &batch) {
            let record = record?;
            if !wanted.contains(&record.offset) {
                continue;
            }
            if writer.files() >= files_max {
                return Ok(record.offset);
            }
            let is_outsize = is_outsize(&record);
            if is_outsize {
                writer.flush().await?;
            }
            let partition = table_timestamp(record.timestamp).map(|timestamp_ms| period.of(timestamp_ms));
            loop {
                let rows = writer.rows(partition, || typist.layout());
                let Err(columns) = typist.push(rows, part.span.partition.index, &record) else { break };
                writer.flush().await?;
                typist.adopt(*columns);
            }
            drop(record);
            writer.settle(partition, is_outsize).await?;
        }
    }
    Ok(part.span.offsets.end.0)
}
