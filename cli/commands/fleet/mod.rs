//! `sakia fleet`: the tools that watch a fleet over Zenoh, or in a recording, and say what is wrong.
//!
//! | module | holds |
//! |---|---|
//! | `flags`, `locate` | what every tool takes; finding a fleet by its store |
//! | `feed`, `heard` | observations from a bus or a file; a window of them |
//! | `health`, `explore`, `scout`, `bundle`, `tape`, `generate` | the tools' own flags, and running them |
//! | `render`, `show`, `dot` | verdicts as text; what the explorers found as text; a topology as a graph |

mod bundle;
mod dot;
mod explore;
mod feed;
mod flags;
mod generate;
mod health;
mod heard;
mod locate;
mod render;
mod scout;
mod show;
mod tape;

use clap::{Args, Subcommand};
use sakia_fleet::report::Outcome;

use self::flags::Fleet;
use crate::exit::Exit;
use crate::{help, host};

const GROUPS: &[(&str, &[&str])] = &[
    ("Every day", &["status", "doctor", "why", "expect", "watchdog"]),
    ("See what is there", &["tree", "echo", "get", "schema"]),
    ("Find drift", &["field", "diff"]),
    ("Confirm a migration", &["cutover", "retired"]),
    ("Find the fleet", &["bases", "scout", "topology"]),
    ("Find the slow broker, and ask for help", &["bench", "bundle"]),
    ("Record and rehearse", &["record", "replay", "generate"]),
];

/// See whether the brokers are well, and if not, why
#[derive(Debug, Args)]
#[command(help_template = help::grouped::<Tool>(GROUPS))]
#[command(after_help = "Exit status: 0 clean, 1 a finding, 2 could not tell.

Examples:
  sakia fleet status
  sakia fleet doctor --zenoh-connect tcp/10.0.0.5:7447
  sakia fleet why group billing")]
pub struct Command {
    #[command(subcommand)]
    tool: Tool,
    #[command(flatten)]
    fleet: Fleet,
}

#[derive(Debug, Subcommand)]
enum Tool {
    /// List the brokers that the cluster expects or the bus hears
    #[command(after_help = "Examples:\n  sakia fleet status\n  sakia fleet status --watch")]
    Status(health::Status),

    /// Run every check, and give evidence and a remedy for each finding
    #[command(after_help = "Examples:\n  sakia fleet doctor\n  sakia fleet doctor --from incident.zrec --json")]
    Doctor(health::Examination),

    /// Walk through the steps that data takes, to find where it stops
    #[command(after_help = "Examples:\n  sakia fleet why topic orders\n  sakia fleet why broker 2")]
    Why(health::Why),

    /// Assert conditions throughout a window, as a gate for a deployment
    #[command(after_help = "Examples:
  sakia fleet expect --brokers 3 --max-lag 1000 --for 30s
  sakia fleet expect --healthy --within 2m --for 10s")]
    Expect(health::Expect),

    /// Run the doctor's checks until interrupted, and print only what changes
    #[command(after_help = "Example:\n  sakia fleet watchdog --json")]
    Watchdog(health::Watch),

    /// Show the keys on the bus, with those that are silent or undeclared
    #[command(after_help = "Examples:\n  sakia fleet tree\n  sakia fleet tree --depth 4\n  sakia fleet tree 'topic/*'")]
    Tree(explore::Tree),

    /// Print samples as they come, checked against their producers' schemas
    #[command(after_help = "Examples:\n  sakia fleet echo 'alert/*'\n  sakia fleet echo state/sakia-2/health --diff")]
    Echo(explore::Echo),

    /// Ask for the values of keys, or call read-only procedures
    #[command(after_help = "Examples:\n  sakia fleet get health\n  sakia fleet get @rpc/sakia-1/introspect")]
    Get(explore::Get),

    /// List the types that producers serve, or print one's schema
    #[command(after_help = "Examples:\n  sakia fleet schema\n  sakia fleet schema Health")]
    Schema(explore::Schema),

    /// Follow each field of some payloads, to find those that vanish, stick or are new
    #[command(after_help = "Examples:\n  sakia fleet field health\n  sakia fleet field inventory --for 30s")]
    Field(explore::Field),

    /// Compare two brokers, or two recordings
    #[command(after_help = "Examples:
  sakia fleet diff 1 2 describe
  sakia fleet diff 1 2 health --field settings
  sakia fleet diff before.zrec after.zrec")]
    Diff(explore::Diff),

    /// Confirm that traffic has left an old base or topic for a new one
    #[command(after_help = "Examples:
  sakia fleet cutover --old-base '' --zenoh-base acme/prod
  sakia fleet cutover --old-topic orders --new-topic orders-v2 --for 5m")]
    Cutover(explore::Cutover),

    /// Confirm that the subjects which registries call deprecated are gone
    #[command(after_help = "Example:\n  sakia fleet retired --for 1m")]
    Retired(explore::Retired),

    /// List the bases that have producers
    #[command(after_help = "Example:\n  sakia fleet bases")]
    Bases(explore::Bases),

    /// Ask the local network, by multicast, for Zenoh routers and peers
    #[command(after_help = "Example:\n  sakia fleet scout")]
    Scout(scout::Scout),

    /// Show the zones, the sequencer, who hears whom, and the routers
    #[command(after_help = "Examples:\n  sakia fleet topology\n  sakia fleet topology --dot | dot -Tsvg > fleet.svg")]
    Topology(explore::Topology),

    /// Measure how long each producer takes to answer a query
    #[command(after_help = "Example:\n  sakia fleet bench --for 10s")]
    Bench(explore::Bench),

    /// Save a broker's settings, metrics and recent findings, with no record or secret
    #[command(after_help = "Examples:\n  sakia fleet bundle 2\n  sakia fleet bundle --check sakia-2.bundle.json")]
    Bundle(bundle::Bundle),

    /// Write the bus's traffic to a .zrec file, which every other tool can read
    #[command(after_help = "Example:\n  sakia fleet record incident.zrec --for 5m")]
    Record(tape::Record),

    /// Publish a recording again, under the base "replay" unless another is given
    #[command(after_help = "Example:\n  sakia fleet replay incident.zrec & sakia fleet watchdog --zenoh-base replay")]
    Replay(tape::Replay),

    /// Make up a fleet, with a fault if asked, under the base "synthetic" or in a file
    #[command(after_help = "Examples:
  sakia fleet generate --brokers 3 --fault store-slow & sakia fleet watchdog --zenoh-base synthetic
  sakia fleet generate --brokers 1000 --seed 7 --into large.zrec")]
    Generate(generate::Generate),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let fleet = Fleet { stop: host::stop_on_signal()?, ..self.fleet };
        // The bus blocks, and this is the main thread, which runs no other task.
        match tokio::task::block_in_place(|| self.tool.run(&fleet)) {
            Ok(Outcome::Clean) => Ok(()),
            Ok(outcome) => Err(Exit { code: outcome.exit_code(), error: None }.into()),
            Err(error) => Err(Exit { code: Outcome::CouldNotTell.exit_code(), error: Some(error) }.into()),
        }
    }
}

impl Tool {
    fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        match self {
            Tool::Status(tool) => tool.run(fleet),
            Tool::Doctor(tool) => tool.run(fleet),
            Tool::Why(tool) => tool.run(fleet),
            Tool::Expect(tool) => tool.run(fleet),
            Tool::Watchdog(tool) => tool.run(fleet),
            Tool::Tree(tool) => tool.run(fleet),
            Tool::Echo(tool) => tool.run(fleet),
            Tool::Get(tool) => tool.run(fleet),
            Tool::Schema(tool) => tool.run(fleet),
            Tool::Field(tool) => tool.run(fleet),
            Tool::Diff(tool) => tool.run(fleet),
            Tool::Cutover(tool) => tool.run(fleet),
            Tool::Retired(tool) => tool.run(fleet),
            Tool::Bases(tool) => tool.run(fleet),
            Tool::Scout(tool) => tool.run(fleet),
            Tool::Topology(tool) => tool.run(fleet),
            Tool::Bench(tool) => tool.run(fleet),
            Tool::Bundle(tool) => tool.run(fleet),
            Tool::Record(tool) => tool.run(fleet),
            Tool::Replay(tool) => tool.run(fleet),
            Tool::Generate(tool) => tool.run(fleet),
        }
    }
}
