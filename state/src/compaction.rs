//! Each compacted log's progress, so that any broker goes on where another stopped, and a clean log is left alone.

use imbl::OrdMap;

use crate::draft::{DONE, Decision};
use crate::proto::{Compacted, fact};
use crate::topics::unknown_topic;
use crate::{Draft, PartitionId, State, TopicId};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Compaction(OrdMap<PartitionId, Compacted>);

impl Compaction {
    pub(crate) fn insert(&mut self, compacted: Compacted) {
        self.0.insert(compacted.partition.into(), compacted);
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Compacted> {
        self.0.values().copied()
    }

    pub(crate) fn forget_topic(&mut self, topic: TopicId) {
        let partitions: Vec<PartitionId> = self.0.range(PartitionId::all_of(topic)).map(|(id, _)| *id).collect();
        for partition in partitions {
            self.0.remove(&partition);
        }
    }
}

impl State {
    /// How the last pass over a log ended; all zero if there has been none.
    pub fn compacted(&self, partition: PartitionId) -> Compacted {
        self.compaction.0.get(&partition).copied().unwrap_or_default()
    }
}

impl Draft {
    pub(crate) fn compacted(&mut self, compacted: &Compacted) -> Decision {
        let partition = compacted.partition.into();
        let log = self.state.log(partition).ok_or_else(unknown_topic)?;
        let before = self.state.compacted(partition);
        // A pass that another has overtaken knows nothing of the horizons beyond its own end.
        if (before.clean_end..=log.end()).contains(&compacted.clean_end) && *compacted != before {
            self.record(fact::Kind::Compacted(*compacted))?;
        }
        DONE
    }
}
