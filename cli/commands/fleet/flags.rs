//! What every tool takes: where the fleet is, and the form of the output.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use sakia_fleet::bus::{Bus, Endpoint, Interest};
use sakia_fleet::model::Model;
use sakia_store::Location;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::feed::{Feed, Source};
use super::locate;
use crate::settings::read_zenoh_config;

const DEFAULT_ENDPOINT: &str = "tcp/127.0.0.1:7447";

#[derive(Debug, Args)]
pub(super) struct Fleet {
    /// Any broker or Zenoh router, or several with commas [default: SAKIA_ZENOH_ADVERTISE, or tcp/127.0.0.1:7447]
    #[arg(long, global = true, value_name = "ENDPOINT", value_delimiter = ',', env = "SAKIA_ZENOH_CONNECT")]
    pub zenoh_connect: Vec<Endpoint>,

    /// Find the brokers and their base through their store, in place of --zenoh-connect
    #[arg(long, global = true)]
    pub store: Option<Location>,

    /// A Zenoh configuration, in JSON5 or YAML, for TLS
    #[arg(long, global = true, value_name = "FILE", env = "SAKIA_ZENOH_CONFIG")]
    pub zenoh_config: Option<PathBuf>,

    /// The prefix of the fleet's keys
    #[arg(long, global = true, value_name = "BASE", env = "SAKIA_ZENOH_BASE", value_parser = sakia_fleet::check_base)]
    pub zenoh_base: Option<String>,

    /// Print JSON, one object a line
    #[arg(long, global = true)]
    pub json: bool,

    #[arg(skip)]
    pub stop: CancellationToken,
}

/// A broker's certificate names the endpoint that it advertises, so a tool that shares its variables connects there.
fn local_broker() -> anyhow::Result<Endpoint> {
    let advertised = std::env::var("SAKIA_ZENOH_ADVERTISE").ok().and_then(|text| text.parse::<Endpoint>().ok());
    advertised.filter(|it| it.port != 0).map_or_else(|| DEFAULT_ENDPOINT.parse(), Ok).map_err(anyhow::Error::msg)
}

impl Fleet {
    /// `base` is the default of a tool that publishes.
    pub fn bus(&self, base: Option<&str>) -> anyhow::Result<Bus> {
        let config = read_zenoh_config(self.zenoh_config.as_deref())?;
        let is_listening = base.is_none();
        let base = self.zenoh_base.as_deref().or(base);
        if let Some(store) = &self.store {
            let is_inherited = std::env::var_os("SAKIA_ZENOH_CONNECT").is_some();
            ensure!(self.zenoh_connect.is_empty() || is_inherited, "give one of --store and --zenoh-connect");
            let found = Handle::current().block_on(self.stop.run_until_cancelled(locate::brokers(store)));
            let (cluster, endpoints) = found.context("interrupted")?.with_context(|| store.to_string())?;
            let bus = Bus::new(config.clone(), base, &endpoints)?;
            return match is_listening {
                true => Ok(Bus::new(config, Some(&locate::base(bus, &cluster, base, &self.stop)?), &endpoints)?),
                false => Ok(bus),
            };
        }
        let bus = Bus::new(config.clone(), base, &self.zenoh_connect)?;
        match bus.endpoints() {
            [] => Ok(Bus::new(config, base, &[local_broker()?])?),
            _ => Ok(bus),
        }
    }

    /// `plan` is given the base, which for a recording is its own.
    pub fn feed(
        &self,
        source: &Source,
        plan: impl FnOnce(&str) -> anyhow::Result<(Model, Interest)>,
    ) -> anyhow::Result<Feed> {
        if let Some(path) = &source.from {
            ensure!(self.store.is_none(), "--store finds a live fleet, and does not go with a recording");
            return Feed::recorded(path, |base| Ok(plan(base)?.0), &self.stop);
        }
        let bus = self.bus(None)?;
        let (model, interest) = plan(bus.base())?;
        Ok(Feed::live(bus, model, interest, &self.stop))
    }
}
