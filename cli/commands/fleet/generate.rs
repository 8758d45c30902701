//! `sakia fleet generate`.

use std::collections::BTreeSet;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use jiff::Timestamp;
use sakia_fleet::bus::Interest;
use sakia_fleet::generate::{BASE, Mock, Wanted, fault_names};
use sakia_fleet::judge;
use sakia_fleet::model::Model;
use sakia_fleet::report::explored::Plan;
use sakia_fleet::report::{Outcome, TapeSummary};
use sakia_fleet::tape::{Header, Replayer, Writer};

use super::feed::{Source, Window};
use super::flags::Fleet;
use super::{render, tape};
use crate::output;
use crate::settings::values;

const LIVE_LENGTH: Duration = Duration::from_secs(60);
const FILE_LENGTH: Duration = Duration::from_secs(10);
/// A file's fleet begins at a fixed time, so that a seed decides every byte.
const FILE_START: Timestamp = Timestamp::constant(1_767_225_600, 0);

#[derive(Debug, Args)]
pub(super) struct Generate {
    /// How many brokers, up to 2000; they are spread over three zones
    #[arg(long, value_name = "COUNT", required_unless_present = "from")]
    brokers: Option<usize>,
    /// The name of any check of the doctor's, or a way to spoil a sample
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(fault_names()))]
    fault: Option<String>,
    /// Decides the hosts, the load, and which broker has the fault
    #[arg(long, value_name = "NUMBER", default_value = "0")]
    seed: u64,
    /// Write a recording, at once, and publish nothing
    #[arg(long, value_name = "FILE")]
    into: Option<PathBuf>,
    /// How long the fleet runs [default: 1m, or 10s in a file]
    #[arg(long = "for", value_name = "DURATION", value_parser = values::interval)]
    length: Option<Duration>,
    /// Take the zones and the number of brokers from a recording
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Replace the file, or publish under a base that is in use or does not begin with "synthetic"
    #[arg(long)]
    force: bool,
}

impl Generate {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let (brokers, zones) = self.shape(fleet)?;
        let is_live = self.into.is_none();
        let length = self.length.unwrap_or(if is_live { LIVE_LENGTH } else { FILE_LENGTH });
        let start = if is_live { Timestamp::now() } else { FILE_START };
        let base = fleet.zenoh_base.as_deref().unwrap_or(BASE);
        let mock = Mock::new(&Wanted {
            base: base.into(),
            brokers,
            zones,
            fault: self.fault.clone(),
            seed: self.seed,
            seconds: length.as_secs_f64().ceil() as u64,
            start_ms: start.as_millisecond(),
            is_live,
        });
        let mock = mock.map_err(Error::msg)?;
        let Some(path) = &self.into else {
            let is_marked = base.split('/').next() == Some(BASE);
            let objection =
                (!is_marked).then_some("does not begin with \"synthetic\", so the fleet would pass for a real one");
            let replayer = Replayer::start(&fleet.bus(Some(BASE))?, base, objection, self.force)?;
            print(&mock.plan, fleet.json)?;
            return tape::publish(fleet, "generated", replayer, mock.observations().map(Ok), 1.0);
        };
        let mut file = BufWriter::new(tape::create(path, self.force)?);
        print(&mock.plan, fleet.json)?;
        let unwritten = || format!("cannot write {}", path.display());
        let header = Header::new(Interest::in_all(&[base]).selectors().to_vec(), base, start.to_string());
        let mut writer = Writer::new(&mut file, &header).with_context(unwritten)?;
        let mut summary = TapeSummary { base: base.into(), ..TapeSummary::default() };
        for observation in mock.observations() {
            ensure!(!fleet.stop.is_cancelled(), "interrupted after {} samples", summary.samples);
            summary.count(&observation);
            writer.write(&observation).with_context(unwritten)?;
        }
        file.flush().with_context(unwritten)?;
        render::tape("generated", &summary, fleet.json).map(|()| Outcome::Clean)
    }

    fn shape(&self, fleet: &Fleet) -> anyhow::Result<(usize, Vec<String>)> {
        if self.from.is_none() {
            return Ok((self.brokers.unwrap_or_default(), ["a", "b", "c"].map(String::from).into()));
        }
        let source = Source { from: self.from.clone() };
        let mut feed = fleet.feed(&source, |base| Ok((Model::for_window(base), Interest::in_brokers(base))))?;
        feed.listen(&Window::<0>::default())?;
        let status = judge::status(&feed.model);
        ensure!(
            !status.brokers.is_empty(),
            "the recording shows no fleet: {}",
            status.unobservable.unwrap_or_default()
        );
        let zones: BTreeSet<_> =
            status.brokers.iter().filter_map(|it| it.zone.as_deref().map(sakia_fleet::clip)).collect();
        Ok((self.brokers.unwrap_or(status.brokers.len()), zones.into_iter().collect()))
    }
}

fn print(plan: &Plan, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return render::json(plan);
    }
    let Plan { base, brokers, zones, seed, seconds, .. } = plan;
    output::line(&format!("plan: brokers: {brokers}, zones: {zones:?}, base: {base:?}, seed: {seed}, for {seconds}s"))?;
    output::line(&match (plan.fault, plan.node_id, plan.check) {
        (Some(fault), Some(node_id), Some(check)) => {
            format!("fault: {fault}, on broker {node_id}; the check {check} shows it")
        }
        _ => "fault: none".into(),
    })
}
