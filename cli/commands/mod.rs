//! The commands other than `serve`, and the flags that they share.

mod access;
pub mod acl;
pub mod archive;
pub mod audit;
pub mod bench;
pub mod consume;
pub mod fleet;
pub mod group;
pub mod history;
pub mod init;
pub mod inspect;
pub mod install;
mod lines;
pub mod produce;
pub mod quota;
mod stored;
#[cfg(test)]
mod tests;
pub mod topic;
mod tree;
pub mod user;

use std::time::Duration;

use clap::Args;

use crate::address::Address;
use crate::client::{self, Cluster};
use crate::settings::values;

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

/// How to reach a cluster.
#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
struct Connect {
    /// Any broker of the cluster, or several with commas between them
    #[arg(short, long, global = true, value_name = "HOST:PORT", value_delimiter = ',', alias = "bootstrap-server")]
    #[arg(env = "SAKIA_BOOTSTRAP", default_value = DEFAULT_BOOTSTRAP)]
    bootstrap: Vec<Address>,

    /// How long to keep trying while the cluster makes no progress
    #[arg(long, global = true, value_name = "DURATION", default_value = "60s", value_parser = values::interval)]
    timeout: Duration,

    #[command(flatten)]
    access: access::AccessFlags,
}

impl Connect {
    async fn cluster(&self) -> Result<Cluster, client::Error> {
        self.cluster_at(&self.bootstrap).await
    }

    async fn cluster_at(&self, bootstrap: &[Address]) -> Result<Cluster, client::Error> {
        let access = self.access.load().map_err(|error| client::Error::Fatal(format!("{error:#}")))?;
        Cluster::connect(bootstrap, self.timeout, access).await
    }
}

/// A shell command that writes a record to the broker at `address` and reads it back.
pub fn suggestion(address: &Address) -> String {
    // After `cargo run` the binary is not on the PATH, so it is named as it was started.
    let program = quoted(&std::env::args_os().next().unwrap_or_else(|| "sakia".into()).to_string_lossy());
    let bootstrap = match address.to_string() {
        address if address == DEFAULT_BOOTSTRAP => String::new(),
        address => format!(" --bootstrap {}", quoted(&address)),
    };
    format!("echo hello | {program} produce greetings{bootstrap} && {program} consume greetings{bootstrap}")
}

fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "-_./:".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn group_name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("a group's name is not empty") } else { Ok(text.to_owned()) }
}

/// A tab is awkward to type in a shell, so `\t` stands for one.
fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains('\n') {
        return Err("a separator is one or more characters within a line");
    }
    Ok(text.replace(r"\t", "\t"))
}
