//! `sakia fleet`: the tools that watch a fleet over Zenoh, or in a recording, and say what is wrong.

mod feed;
mod render;
mod tape;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use sakia_fleet::bus::{Bus, Endpoint};
use sakia_fleet::judge::{self, Expectation, Gate, Limits, Watchdog};
use sakia_fleet::model::Model;
use sakia_fleet::report::{Diagnosis, Outcome};
use tokio_util::sync::CancellationToken;

use self::feed::{Feed, Next};
use crate::exit::Exit;
use crate::host;
use crate::settings::{read_zenoh_config, values};

const DEFAULT_ENDPOINT: &str = "tcp/127.0.0.1:7447";

/// See whether the brokers are well, and if not, why
#[derive(Debug, Args)]
#[command(after_help = "Exit status: 0 clean, 1 a finding, 2 could not tell.

Examples:
  sakia fleet status
  sakia fleet doctor --zenoh-connect tcp/10.0.0.5:7447
  sakia fleet why group billing")]
pub struct Fleet {
    #[command(subcommand)]
    tool: Tool,

    /// Any broker or Zenoh router, or several with commas [default: SAKIA_ZENOH_ADVERTISE, or tcp/127.0.0.1:7447]
    #[arg(long, global = true, value_name = "ENDPOINT", value_delimiter = ',', env = "SAKIA_ZENOH_CONNECT")]
    zenoh_connect: Vec<Endpoint>,

    /// A Zenoh configuration, in JSON5 or YAML, for TLS
    #[arg(long, global = true, value_name = "FILE", env = "SAKIA_ZENOH_CONFIG")]
    zenoh_config: Option<PathBuf>,

    /// The prefix of the fleet's keys
    #[arg(long, global = true, value_name = "BASE", env = "SAKIA_ZENOH_BASE", value_parser = sakia_fleet::check_base)]
    zenoh_base: Option<String>,

    /// Print JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Tool {
    /// List the brokers that the cluster expects or the bus hears
    #[command(after_help = "Examples:\n  sakia fleet status\n  sakia fleet status --watch")]
    Status {
        /// Keep the table up to date until interrupted
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        source: Source,
    },

    /// Run every check, and give evidence and a remedy for each finding
    #[command(after_help = "Examples:\n  sakia fleet doctor\n  sakia fleet doctor --from incident.zrec --json")]
    Doctor(Examination),

    /// Walk through the steps that data takes, to find where it stops
    #[command(after_help = "Examples:\n  sakia fleet why topic orders\n  sakia fleet why broker 2")]
    Why {
        #[arg(ignore_case = true)]
        kind: Kind,
        /// The topic's or group's name, or the broker's node id, address or host name
        name: String,
        #[command(flatten)]
        examination: Examination,
    },

    /// Assert conditions throughout a window, as a gate for a deployment
    #[command(after_help = "Examples:
  sakia fleet expect --brokers 3 --max-lag 1000 --for 30s
  sakia fleet expect --healthy --within 2m --for 10s")]
    Expect(Expect),

    /// Run the doctor's checks until interrupted, and print only what changes
    #[command(after_help = "Example:\n  sakia fleet watchdog --json")]
    Watchdog {
        /// Stop after this long
        #[arg(long = "for", value_name = "DURATION", value_parser = values::interval)]
        length: Option<Duration>,
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        limits: LimitFlags,
    },

    /// Write the fleet's traffic to a .zrec file, which every other tool can read
    #[command(after_help = "Example:\n  sakia fleet record incident.zrec --for 5m")]
    Record(tape::Record),

    /// Publish a recording again, under the base "replay" unless another is given
    #[command(after_help = "Example:\n  sakia fleet replay incident.zrec & sakia fleet watchdog --zenoh-base replay")]
    Replay(tape::Replay),
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Kind {
    Topic,
    Group,
    Broker,
}

#[derive(Debug, Args)]
struct Source {
    /// Judge a recording, and not the live bus
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

#[derive(Debug, Args)]
struct Examination {
    /// How long to listen [default: 3s, or the whole recording]
    #[arg(long = "for", value_name = "DURATION", value_parser = values::duration)]
    length: Option<Duration>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Debug, Default, PartialEq, Args)]
struct LimitFlags {
    /// The slowest that the median PUT or GET may be [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    max_store_latency: Option<Duration>,
    /// How long a transaction may stay open [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    max_transaction_age: Option<Duration>,
    /// How long a group's backlog may keep growing [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    max_lag_growth: Option<Duration>,
    /// How long a share group with a backlog may finish no record [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    max_queue_stall: Option<Duration>,
    /// Zones that must each have a broker, with commas between them
    #[arg(long, value_name = "ZONE", value_delimiter = ',', value_parser = values::zone)]
    zones: Vec<String>,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("conditions").required(true).multiple(true))]
struct Expect {
    /// At least this many brokers are ready
    #[arg(long, value_name = "COUNT", group = "conditions")]
    brokers: Option<usize>,
    /// No group is more than this many records behind
    #[arg(long, value_name = "RECORDS", group = "conditions")]
    max_lag: Option<u64>,
    /// Apply --max-lag to this group alone
    #[arg(long, value_name = "NAME", requires = "max_lag")]
    group: Option<String>,
    /// The doctor finds nothing
    #[arg(long, group = "conditions")]
    healthy: bool,
    /// How long the conditions must hold
    #[arg(long = "for", value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    hold: Duration,
    /// How long to wait for them to begin holding
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = values::duration)]
    within: Duration,
    /// Believe health that nothing proves, as through a router. Whoever can publish there can then pass the gate
    #[arg(long)]
    trust_bus: bool,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    limits: LimitFlags,
}

impl LimitFlags {
    fn limits(&self) -> Limits {
        let usual = Limits::default();
        Limits {
            store_latency: self.max_store_latency.unwrap_or(usual.store_latency),
            transaction_age: self.max_transaction_age.unwrap_or(usual.transaction_age),
            lag_growth: self.max_lag_growth.unwrap_or(usual.lag_growth),
            queue_stall: self.max_queue_stall.unwrap_or(usual.queue_stall),
            zones: self.zones.clone(),
        }
    }
}

/// A broker's certificate names the endpoint that it advertises, so a tool that shares its variables connects there.
fn local_broker() -> anyhow::Result<Endpoint> {
    let advertised = std::env::var("SAKIA_ZENOH_ADVERTISE").ok().and_then(|text| text.parse::<Endpoint>().ok());
    advertised.filter(|it| it.port != 0).map_or_else(|| DEFAULT_ENDPOINT.parse(), Ok).map_err(anyhow::Error::msg)
}

impl Fleet {
    pub async fn run(self) -> anyhow::Result<()> {
        let stop = host::stop_on_signal()?;
        // The bus blocks, and this is the main thread, which runs no other task.
        match tokio::task::block_in_place(|| self.run_tool(&stop)) {
            Ok(Outcome::Clean) => Ok(()),
            Ok(outcome) => Err(Exit { code: outcome.exit_code(), error: None }.into()),
            Err(error) => Err(Exit { code: Outcome::CouldNotTell.exit_code(), error: Some(error) }.into()),
        }
    }

    fn bus(&self, base: Option<&str>) -> anyhow::Result<Bus> {
        let config = read_zenoh_config(self.zenoh_config.as_deref())?;
        let base = self.zenoh_base.as_deref().or(base);
        let bus = Bus::new(config.clone(), base, &self.zenoh_connect)?;
        match bus.endpoints() {
            [] => Ok(Bus::new(config, base, &[local_broker()?])?),
            _ => Ok(bus),
        }
    }

    fn feed(&self, source: &Source, model: fn(&str) -> Model, stop: &CancellationToken) -> anyhow::Result<Feed> {
        match &source.from {
            Some(path) => Feed::recorded(path, model, stop),
            None => Ok(Feed::live(self.bus(None)?, model, stop)),
        }
    }

    fn run_tool(&self, stop: &CancellationToken) -> anyhow::Result<Outcome> {
        let examine = |examination: &Examination, judge: &dyn Fn(&Model, &Limits) -> Diagnosis| {
            let mut feed = self.feed(&examination.source, Model::for_window, stop)?;
            let is_whole = feed.listen(examination.length, feed::WINDOW)?;
            let diagnosis = judge(&feed.model, &examination.limits.limits());
            anyhow::Ok(if is_whole { diagnosis } else { judge::cut_short(diagnosis, feed.model.now()) })
        };
        let diagnosis = match &self.tool {
            Tool::Status { watch: false, source } => {
                let mut feed = self.feed(source, Model::for_window, stop)?;
                feed.listen(None, Duration::ZERO)?;
                let status = judge::status(&feed.model);
                return render::status(&status, self.json).map(|()| status.outcome);
            }
            Tool::Status { watch: true, source } => {
                return self.watch(self.feed(source, Model::for_following, stop)?);
            }
            Tool::Watchdog { length, source, limits } => {
                return self.watchdog(self.feed(source, Model::for_following, stop)?, limits.limits(), *length);
            }
            Tool::Record(record) => return record.run(self, stop),
            Tool::Replay(replay) => return replay.run(self, stop),
            Tool::Doctor(examination) => examine(examination, &judge::doctor)?,
            Tool::Why { kind, name, examination } => {
                let subject = match kind {
                    Kind::Topic => judge::Subject::Topic,
                    Kind::Group => judge::Subject::Group,
                    Kind::Broker => judge::Subject::Broker,
                };
                examine(examination, &|model, limits| judge::why(model, subject, name, limits))?
            }
            Tool::Expect(expect) => {
                let model = if expect.trust_bus { Model::for_following } else { Model::for_gate };
                expect.run(self.feed(&expect.source, model, stop)?)?
            }
        };
        render::diagnosis(&diagnosis, matches!(self.tool, Tool::Why { .. }), self.json)?;
        Ok(diagnosis.outcome)
    }

    /// Prints every second, and at once when a broker's condition changes.
    fn watch(&self, mut feed: Feed) -> anyhow::Result<Outcome> {
        let mut shown = None;
        while let Some(next) = feed.next()? {
            if next == Next::Step && (feed.model.open_for().is_some() || feed.model.never_heard()) {
                let status = judge::status(&feed.model);
                let conditions: Vec<_> = status.brokers.iter().map(|it| (it.node_id, it.condition)).collect();
                let present = Some((feed.model.now().as_secs(), conditions));
                if std::mem::replace(&mut shown, present) != shown && !render::frame(&status, self.json)? {
                    break;
                }
            }
        }
        Ok(judge::status(&feed.model).outcome)
    }

    fn watchdog(&self, mut feed: Feed, limits: Limits, length: Option<Duration>) -> anyhow::Result<Outcome> {
        let mut watchdog = Watchdog::new(limits);
        while let Some(next) = feed.next()?.filter(|_| length.is_none_or(|length| feed.model.now() <= length)) {
            for transition in if next == Next::Step { watchdog.step(&feed.model) } else { Vec::new() } {
                if !render::transition(&transition, feed.began, self.json)? {
                    return Ok(watchdog.outcome());
                }
            }
        }
        for transition in watchdog.finish(&feed.model) {
            render::transition(&transition, feed.began, self.json)?;
        }
        let outcome = watchdog.outcome();
        let seen = feed.model.now();
        let is_whole = length.is_none_or(|length| seen >= length);
        ensure!(is_whole || outcome == Outcome::Finding, "only {seen:.1?} of the window was observed");
        Ok(outcome)
    }
}

impl Expect {
    fn run(&self, mut feed: Feed) -> anyhow::Result<Diagnosis> {
        ensure!(
            self.healthy || self.limits == LimitFlags::default(),
            "--zones, --max-store-latency, --max-transaction-age and --max-lag-growth need --healthy"
        );
        let mut gate = Gate::new(Expectation {
            brokers: self.brokers,
            max_lag: self.max_lag,
            group: self.group.clone(),
            healthy: self.healthy.then(|| self.limits.limits()),
            hold: self.hold,
            within: self.within,
        });
        while let Some(next) = feed.next()? {
            if let Some(diagnosis) = (next == Next::Step).then(|| gate.step(&feed.model)).flatten() {
                return Ok(diagnosis);
            }
        }
        Ok(gate.cut_short(&feed.model))
    }
}
