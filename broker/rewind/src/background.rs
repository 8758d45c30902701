//! Starting the tasks that a broker runs beside its requests.

use std::sync::Arc;

use crate::rewinder::Rewinder;
use crate::{cuts, detach, pins, undelete};

impl Rewinder {
    pub fn start(self: &Arc<Self>) {
        self.node.spawn_until_stopped(cuts::take_when_due(Arc::clone(self)));
        self.node.spawn_until_stopped(pins::keep(Arc::clone(self)));
        self.node.spawn_until_stopped(undelete::run(Arc::clone(self)));
        self.node.spawn_until_stopped(detach::run(Arc::clone(self)));
    }
}
