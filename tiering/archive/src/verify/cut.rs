//! Testing that one cut can be restored, by reading all its records.

use std::sync::Arc;

use futures::StreamExt;
use sakia_state::proto::CutDefinition;
use sakia_state::{OffsetRange, Slot, TopicId};
use sakia_wal::bucket::keys;

use super::{Report, lost};
use crate::error::ArchiveError;
use crate::progress::Progress;
use crate::reader::{Archive, AtCut, Span};

pub(super) async fn check(
    archive: &Arc<Archive>,
    reference: &str,
    progress: &dyn Progress,
    report: &mut Report,
) -> Result<(), ArchiveError> {
    let AtCut { cut, view, .. } = archive.at_cut(reference).await?;
    let state = &view.state;
    report.notes.push(format!("this is the cut {}, of entry {}", cut.full_name(), cut.slot));
    report.schemas = state.schemas().count();
    let topics = cut.topics.iter().map(|topic| topic.name.clone()).collect();
    if state.as_cut(&CutDefinition { topics, ..CutDefinition::default() }).topics != cut.topics {
        report.damaged(&keys::entry(Slot(cut.slot)), "the state after it does not have the cut's offsets");
    }
    let chosen: std::collections::BTreeSet<TopicId> = cut.topics.iter().map(|topic| TopicId(topic.topic)).collect();
    let logs = state.logs().filter(|(partition, _)| chosen.contains(&partition.topic));
    let spans: Vec<Span> =
        logs.flat_map(|(at, log)| Span::of(at, log, OffsetRange { base: log.start(), end: log.end() })).collect();
    progress.begin("reading records", spans.iter().map(Span::bytes).sum());
    let mut objects = std::collections::BTreeSet::new();
    let mut parts = archive.scan(spans);
    while let Some(part) = parts.next().await.transpose()? {
        progress.advance(part.span.bytes());
        report.bytes += part.bytes();
        objects.extend(part.span.object());
        report.objects = objects.len() as u64;
        let key = part.span.object().map(keys::object).unwrap_or_default();
        for loss in &part.lost {
            report.damaged(&key, &loss.reason).lose(vec![lost(state, part.span.partition, loss.offsets)]);
        }
    }
    Ok(())
}
