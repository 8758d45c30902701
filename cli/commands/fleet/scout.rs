//! `sakia fleet scout`, the one tool that sends multicast.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use clap::Args;
use sakia_fleet::judge::explore;
use sakia_fleet::report::Outcome;

use super::feed::{self, STOP_CHECK_INTERVAL, Source};
use super::flags::Fleet;
use super::show;
use crate::settings::{read_zenoh_config, values};

const HELLOS_MAX: usize = 1024;

#[derive(Debug, Args)]
pub(super) struct Scout {
    /// How long to wait for answers
    #[arg(long = "for", value_name = "DURATION", default_value = "3s", value_parser = values::interval)]
    length: Duration,
    #[command(flatten)]
    source: Source,
}

impl Scout {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        if let Some(path) = &self.source.from {
            feed::open(path)?;
            return show::report(&explore::scouted(Err("a recorder never scouts"), 0), fleet.json, show::hellos);
        }
        let config = read_zenoh_config(fleet.zenoh_config.as_deref())?;
        let (found, hellos) = mpsc::sync_channel(HELLOS_MAX);
        let _scouting = config.scout(move |hello| _ = found.send(hello))?;
        let began = Instant::now();
        let mut nodes = BTreeSet::new();
        let mut dropped = 0;
        while began.elapsed() < self.length && !fleet.stop.is_cancelled() {
            match hellos.recv_timeout(STOP_CHECK_INTERVAL) {
                Ok(hello) if nodes.len() < HELLOS_MAX => _ = nodes.insert(hello),
                Ok(hello) => dropped += u64::from(!nodes.contains(&hello)),
                Err(_) => {}
            }
        }
        // Scouting cannot stop while its thread waits for room in the channel.
        drop(hellos);
        show::report(&explore::scouted(Ok(nodes.into_iter().collect()), dropped), fleet.json, show::hellos)
    }
}
