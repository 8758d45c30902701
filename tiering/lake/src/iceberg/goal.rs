//! What one round is to leave in the tables: all that was committed at one journal entry.

use std::collections::BTreeMap;

use sakia_archive::ArchiveError;
use sakia_state::proto::CutDefinition;
use sakia_state::{Offset, OffsetRange, PartitionId};

use super::held::{Held, Partition, Pending};
use super::position::Position;
use super::table::Table;
use crate::cut::Bounds;
use crate::source::Source;

pub(super) struct Goal {
    pub entry: u64,
    /// `NAME@EPOCH`.
    pub cut: Option<String>,
    /// By table and partition.
    pub positions: Vec<Vec<Position>>,
}

impl Goal {
    /// A live source must have been read after the tables, which another export may be writing.
    pub(super) async fn of(
        source: &mut Source,
        tables: &[Table],
        pending: &mut BTreeMap<PartitionId, Pending>,
    ) -> Result<Goal, ArchiveError> {
        let state = source.state();
        let archive = source.archive.clone();
        let names = source.topics.iter().map(|it| it.topic(&state).map(|topic| topic.name.to_string()));
        let all = CutDefinition { topics: names.collect::<Result<_, _>>()?, ..CutDefinition::default() };
        let cut = source.cut.clone().unwrap_or_else(|| state.as_cut(&all));
        let mut held = Held::new();
        let mut positions = Vec::new();
        let mut partitions = Vec::new();
        for (topic, table) in tables.iter().enumerate() {
            let listed = cut.topics.iter().find(|listed| listed.topic == source.topics[topic].id.0);
            let bounds = Bounds::of(&cut, &listed.cloned().unwrap_or_default());
            let mut own = Vec::new();
            for index in 0..source.topics[topic].topic(&state)?.partitions {
                let from = table.position(index);
                let end = bounds.end(index);
                let due_end = end.min(source.due_end(topic, index, Offset(from.end)).await?);
                let goal = Position::at(&bounds, index, due_end);
                let exported = &source.topics[topic];
                let log = exported.log(&state, index)?;
                if !from.is_within(&goal) {
                    return Err(match &exported.bounds {
                        Some(bounds) => bounds.passed(&exported.report.name, index),
                        None => exported.ahead_of(log, index, Offset(from.end)),
                    });
                }
                let partition = Partition { archive: &archive, id: exported.partition(index), log };
                if due_end < end {
                    let not_due = OffsetRange { base: due_end, end };
                    partition.hold(pending.entry(partition.id).or_default(), not_due, &mut held).await?;
                }
                own.push(goal);
                partitions.push((topic, partition, end));
            }
            if let Some(later) = table.positions.iter().skip(own.len()).position(|it| it.end > 0) {
                return Err(bounds.passed(&source.topics[topic].report.name, (own.len() + later) as i32));
            }
            source.topics[topic].report.unstable_offsets = 0;
            positions.push(own);
        }
        for (topic, partition, end) in partitions {
            let goal = &mut positions[topic][partition.id.index as usize];
            partition.leave_out(&held, tables[topic].position(partition.id.index), goal, end).await?;
            source.topics[topic].report.unstable_offsets += end.abs_diff(goal.oldest());
        }
        Ok(Goal { entry: cut.slot, cut: source.cut.as_ref().map(|cut| cut.full_name()), positions })
    }

    /// Whether the current snapshot of a table has it all, if from another entry.
    pub(super) fn is_met_by(&self, topic: usize, table: &Table) -> bool {
        let is_tagged = self.cut.as_ref().is_none_or(|cut| table.metadata.refs.contains_key(cut));
        let mut positions = (0..).zip(&self.positions[topic]);
        is_tagged && table.is_whole() && positions.all(|(index, goal)| table.position(index) == goal)
    }
}
