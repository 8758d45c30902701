//! Reading damaged objects again, so that one that was repaired or deleted is no longer reported.

use std::collections::BTreeSet;
use std::time::Duration;

use sakia_state::{Extent, Log, OffsetRange, State};
use sakia_wal::bucket::keys;
use tokio::time::Instant;

use crate::read::{ReadRequest, Tiers};
use crate::trouble::{ReadError, within};

const TOPICS_NAMED_MAX: usize = 16;
const RECHECK_BYTES: u64 = 1 << 20;
const RECHECK_TIMEOUT: Duration = Duration::from_secs(30);
const LOGS_PER_YIELD: usize = 128;

impl Tiers {
    /// Forgets each damaged object that no log refers to any more, or whose records can all be read again.
    pub async fn recheck_damage(&self) {
        let objects: Vec<_> = self.troubles.damaged.lock().keys().copied().collect();
        for object in objects {
            let state = self.node.state();
            let mut topics = BTreeSet::new();
            let mut is_sound = true;
            for (seen, (partition, log)) in state.logs().enumerate() {
                let is_inside = |extent: &Extent| extent.stored().is_some_and(|it| it.0 == object);
                let birth = object.name().map_or(0, |name| name.birth);
                let may_be =
                    |it: &Extent| is_inside(it) || it.page().is_some_and(|it| it.may_refer_to(&(birth..=birth)));
                let mut walk = self.pages.walk(log.extents().iter().filter(|extent| may_be(extent)));
                while let Some(found) = within(Instant::now() + RECHECK_TIMEOUT, walk.next(may_be)).await.transpose() {
                    match found {
                        Ok(extent) => is_sound = is_sound && self.reads_whole(&state, log, extent.offsets).await,
                        Err(ReadError::Damaged { key, .. }) if key != keys::object(object) => continue,
                        Err(_) => is_sound = false,
                    }
                    topics.extend(state.topic_of(partition).map(|topic| topic.name.to_string()));
                }
                if seen % LOGS_PER_YIELD == 0 {
                    tokio::task::yield_now().await;
                }
            }
            for page in state.dropped_pages().filter(|page| page.stored().is_some_and(|it| it.0 == object)) {
                is_sound =
                    is_sound && within(Instant::now() + RECHECK_TIMEOUT, self.pages.contents(page)).await.is_ok();
            }
            let mut damaged = self.troubles.damaged.lock();
            if is_sound {
                damaged.remove(&object);
            } else if let Some(damage) = damaged.get_mut(&object).filter(|_| topics.len() <= TOPICS_NAMED_MAX) {
                damage.topics = topics.into_iter().collect();
            }
        }
    }

    async fn reads_whole(&self, state: &State, log: &Log, mut offsets: OffsetRange) -> bool {
        offsets.base = offsets.base.max(log.start());
        while offsets.base < offsets.end {
            let request = ReadRequest { offsets, bytes_max: RECHECK_BYTES, must_progress: true };
            match self.read_within(state, log, request, RECHECK_BYTES, Instant::now() + RECHECK_TIMEOUT).await {
                Err(_) => return false,
                // Compaction has left nothing more here.
                Ok(read) if read.end_offset <= offsets.base => break,
                Ok(read) => offsets.base = read.end_offset,
            }
        }
        true
    }
}
