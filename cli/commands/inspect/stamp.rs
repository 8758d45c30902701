//! A record's stamp as a tree.

use sakia_archive::{RecordName, Stamp, Transaction};

use crate::commands::tree::{Fields, Node, fields};

pub fn report(name: &RecordName, stamp: Stamp) -> Fields {
    fields! {
        topic: name.topic.as_str(),
        partition: name.partition,
        offset: name.offset,
        entry: stamp.entry.map(|slot| slot.0),
        time_ms: stamp.time_ms.map(Node::TimeMs),
        appended_entry: stamp.appended_entry.map(|slot| slot.0),
        transaction: stamp.transaction.map(|transaction| match transaction {
            Transaction::Open => "open",
            Transaction::Committed => "committed",
            Transaction::Aborted => "aborted",
        }),
    }
}
