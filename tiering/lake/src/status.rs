//! What a running export shows to its metrics and its catalog, which answer while it works.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::exported::Report;

/// By topic: a metadata file's location, and its JSON.
type Versions = BTreeMap<Arc<str>, (String, Bytes)>;

#[derive(Default)]
pub struct Status {
    pub(crate) reports: Mutex<Vec<Report>>,
    /// As one round left them. `None` until the target is read.
    pub(crate) tables: Mutex<Option<Versions>>,
}

impl Status {
    pub fn reports(&self) -> Vec<Report> {
        self.reports.lock().clone()
    }
}
