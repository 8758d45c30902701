//! The `sakia` binary: flags, settings and output. It wires the other crates together and renders what they say.
//!
//! | module | holds |
//! |---|---|
//! | `serve` | `sakia serve`: from settings to open ports and a running broker |
//! | `commands` | the other commands, which talk to a store, a broker or the fleet's bus |
//! | `settings`, `secrets` | flags, variables and the TOML file; passwords and tokens |
//! | `output`, `help`, `logging`, `exit` | what is printed, what is logged, and the exit code |
//! | `host`, `bind`, `process`, `allocator` | the real clock, randomness, signals and ports, and what the process uses |

#![allow(clippy::disallowed_methods, reason = "this is where real time, randomness and tasks are handed in")]

mod allocator;
mod bind;
mod commands;
mod exit;
mod help;
mod host;
mod logging;
mod output;
mod process;
mod secrets;
mod serve;
mod settings;
#[cfg(test)]
mod tests;
mod wal;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use sakia_state::FORMAT_VERSION;

use crate::commands::{acl, archive, consume, group, history, init, inspect, install, produce, topic, user};
use crate::exit::Exit;
use crate::settings::Flags;

/// A Kafka-compatible broker whose only durable state is a bucket
#[derive(Debug, Parser)]
#[command(
    name = "sakia",
    version = version(),
    after_help = "Examples:
  sakia serve
  echo hello | sakia produce greetings
  sakia consume greetings"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a broker
    #[command(after_help = "Examples:
  sakia serve
  sakia serve --store s3://logs/prod --listen 0.0.0.0:9092 --advertise kafka.example.com:9092
  sakia serve --config sakia.toml")]
    Serve(Flags),

    /// Create a missing bucket or directory, and check that it is fit to hold a cluster
    #[command(
        mut_args(init::hide_unused),
        after_help = "Examples:
  sakia init --store s3://logs/prod
  sakia init --store s3://logs/prod --wal-store s3://wal--use1-az4--x-s3/prod
  AWS_ENDPOINT_URL=http://127.0.0.1:9000 sakia init --store s3://logs"
    )]
    Init(Flags),

    Cluster(commands::cluster::Command),
    Topic(topic::Topic),
    Group(group::Group),
    Cut(commands::cut::Command),
    Freeze(commands::governance::Freeze),
    Approval(Box<commands::governance::Approval>),
    User(user::User),
    Token(commands::token::Token),
    Acl(acl::Acl),
    Quota(commands::quota::Quota),
    Feature(commands::feature::Feature),
    Import(commands::import::Import),
    Schema(commands::schema::Schema),
    Produce(produce::Produce),
    Consume(consume::Consume),
    #[command(mut_args(inspect::hide_unused))]
    Inspect(inspect::Inspect),
    History(history::Command),
    Wal(commands::wal::Wal),
    Grace(commands::grace::Grace),
    Fleet(Box<commands::fleet::Command>),
    #[command(mut_args(commands::audit::hide_unused))]
    Audit(commands::audit::Audit),
    #[command(mut_args(archive::hide_unused))]
    Verify(archive::verify::Verify),
    #[command(mut_args(archive::hide_unused))]
    Restore(archive::restore::Restore),
    #[command(mut_args(archive::hide_unused))]
    Fork(Box<archive::fork::Fork>),
    Pin(archive::pin::Pin),
    #[command(mut_args(commands::bench::keep_local))]
    Bench(Box<commands::bench::Bench>),
    #[command(mut_args(archive::hide_unused))]
    Export(archive::export::Export),
    Completions(install::Completions),
    Man(install::Man),
}

fn version() -> String {
    let commit = Some(env!("GIT_COMMIT")).filter(|commit| !commit.is_empty()).unwrap_or("unknown");
    format!("{} (commit {commit}, bucket format {FORMAT_VERSION})", env!("CARGO_PKG_VERSION"))
}

fn main() -> ExitCode {
    process::note_start();
    let Err(error) = run(Cli::parse().command) else { return ExitCode::SUCCESS };
    let Exit { code, error } = error.downcast().unwrap_or_else(|error| Exit { code: 1, error: Some(error) });
    error.iter().for_each(logging::report_fatal);
    code.into()
}

fn run(command: Command) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(flags) => serve::run(flags).await,
            Command::Init(flags) => init::run(flags).await,
            Command::Cluster(cluster) => cluster.run().await,
            Command::Topic(topic) => topic.run().await,
            Command::Group(group) => group.run().await,
            Command::Cut(cut) => cut.run().await,
            Command::Freeze(freeze) => freeze.run().await,
            Command::Approval(approval) => approval.run().await,
            Command::User(user) => user.run().await,
            Command::Token(token) => token.run().await,
            Command::Acl(acl) => acl.run().await,
            Command::Quota(quota) => quota.run().await,
            Command::Feature(feature) => feature.run().await,
            Command::Import(import) => import.run().await,
            Command::Schema(schema) => schema.run().await,
            Command::Produce(produce) => produce.run().await,
            Command::Consume(consume) => consume.run().await,
            Command::Inspect(inspect) => inspect.run().await,
            Command::Grace(grace) => grace.run().await,
            Command::History(history) => history.run().await,
            Command::Wal(wal) => wal.run().await,
            Command::Fleet(fleet) => fleet.run().await,
            Command::Audit(audit) => audit.run().await,
            Command::Verify(verify) => verify.run().await,
            Command::Restore(restore) => restore.run().await,
            Command::Fork(fork) => fork.run().await,
            Command::Pin(pin) => pin.run().await,
            Command::Bench(bench) => bench.run().await,
            Command::Export(export) => export.run().await,
            Command::Completions(completions) => completions.run(Cli::command()),
            Command::Man(man) => man.run(Cli::command()),
        }
    });
    // A blocked name lookup or file call must not hold up the exit.
    runtime.shutdown_background();
    result
}
