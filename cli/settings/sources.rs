//! Merges flags, variables and the file. All three go through the parser of the flags, so they accept the same text.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use sakia_state::settings::{Overrides, check_cluster};
use sakia_store::Location;

use super::{Settings, file};

const CONFIG: &str = "config";
const CLUSTER_SETTING: &str = "cluster-setting";

/// The settings that were given on the command line, and `--config`.
#[derive(Debug, Clone)]
pub struct Flags(ArgMatches);

type Resolved = (Settings, BTreeMap<String, String>);

impl Flags {
    /// Takes each setting from its flag, or else its variable, or else the file, or else its default.
    pub fn resolve(&self) -> anyhow::Result<Settings> {
        Ok(self.resolve_and_share()?.0)
    }

    /// Also gives each setting that has a value, as a bundle may show it.
    pub fn resolve_and_share(&self) -> anyhow::Result<Resolved> {
        self.resolve_in(|name| std::env::var_os(name))
    }

    pub(super) fn resolve_in(&self, environment: impl Fn(&str) -> Option<OsString>) -> anyhow::Result<Resolved> {
        // Templates of deployments leave a variable empty to mean "not set".
        let environment = |name: &str| environment(&variable(name)).filter(|value| !value.is_empty());
        let parser = Settings::augment_args(Command::new("sakia").no_binary_name(true).args_override_self(true));
        let names: Vec<_> = parser.get_arguments().filter_map(Arg::get_long).collect();

        // From weakest to strongest, as the last of a repeated flag wins.
        let mut words = Vec::new();
        let mut cluster = BTreeMap::new();
        if let Some(path) = self.given(CONFIG).or_else(|| environment(CONFIG)).map(PathBuf::from) {
            for entry in file::read(&path, &names).with_context(|| path.display().to_string())? {
                let origin = || format!("{}: line {}: {}", path.display(), entry.line, entry.name);
                if file::is_of_cluster(entry.name) {
                    cluster.insert(entry.name, (entry.value, format!("{}: line {}", path.display(), entry.line)));
                } else {
                    words.push(checked(&parser, entry.name, entry.value.as_ref()).with_context(origin)?);
                }
            }
        }
        for name in names {
            if let Some(value) = self.given(name) {
                words.push(word(name, &value));
            } else if let Some(value) = environment(name) {
                // An environment file with CRLF line ends leaves a CR on each value.
                let value = value.to_str().map_or(value.as_os_str(), |text| text.trim().as_ref());
                words.push(checked(&parser, name, value).with_context(|| variable(name))?);
            }
        }
        let flag = format!("--{CLUSTER_SETTING}");
        for pair in self.0.get_many::<String>(CLUSTER_SETTING).into_iter().flatten() {
            let (key, value) = pair.split_once('=').with_context(|| format!("{flag}: write KEY=VALUE"))?;
            let name = file::recognise(&format!("cluster.{key}"), &[]).context(flag.clone())?;
            cluster.insert(name, (value.trim().to_owned(), flag.clone()));
        }
        let matches = parser.clone().try_get_matches_from(words)?;
        let settings = Settings::from_arg_matches(&matches)?;
        let mut shared = shareable(&parser, &matches);
        let kind = match settings.store {
            Location::Directory(_) => "a directory",
            Location::S3 { .. } => "a bucket",
            Location::Memory => "memory",
        };
        shared.insert("store".into(), kind.into());
        Ok((Settings { cluster: checked_together(&cluster)?, ..settings }, shared))
    }

    fn given(&self, name: &str) -> Option<OsString> {
        let id = name.replace('-', "_");
        let value = self.0.get_raw(&id)?.next_back()?;
        (self.0.value_source(&id) == Some(ValueSource::CommandLine)).then(|| value.to_owned())
    }
}

pub(super) fn variable(name: &str) -> String {
    format!("SAKIA_{}", name.replace('-', "_").to_ascii_uppercase())
}

/// A value is shown only if its kind is listed, so a new setting gives nothing away. Paths, URLs and keys are not.
fn shareable(parser: &Command, matches: &ArgMatches) -> BTreeMap<String, String> {
    const KINDS: [&str; 9] =
        ["COUNT", "COUNT|unlimited", "DURATION", "FORMAT", "LEVEL", "SIZE", "ZONE", "none|sasl|mtls", "true|false"];
    let shown = |arg: &Arg| {
        let value = matches.get_raw(arg.get_id().as_str())?.next_back()?.to_string_lossy();
        let is_plain = arg.get_value_names().is_some_and(|names| names.iter().all(|it| KINDS.contains(&it.as_str())));
        Some((arg.get_long()?.to_owned(), if is_plain { value.into() } else { "set".into() }))
    };
    parser.get_arguments().filter_map(shown).collect()
}

fn word(name: &str, value: &OsStr) -> OsString {
    [format!("--{name}=").as_ref(), value].into_iter().collect()
}

/// Parses one value by itself, so that an error can say where it came from.
fn checked(parser: &Command, name: &str, value: &OsStr) -> anyhow::Result<OsString> {
    let word = word(name, value);
    let Err(error) = parser.clone().try_get_matches_from([&word]) else { return Ok(word) };
    let reason = match (error.source(), error.get(clap::error::ContextKind::ValidValue).map(ToString::to_string)) {
        (Some(reason), _) => reason.to_string(),
        (None, Some(choices)) if !choices.is_empty() => format!("write one of {choices}"),
        (None, _) => error.kind().to_string(),
    };
    Err(anyhow!("invalid value {value:?}: {reason}"))
}

/// Takes each of the cluster's settings with its value and where that came from.
fn checked_together(given: &BTreeMap<&str, (String, String)>) -> anyhow::Result<Overrides> {
    let settings = given.iter().map(|(name, (value, _))| ((*name).to_owned(), value.clone())).collect();
    let Err(refusal) = check_cluster(&settings) else { return Ok(settings) };
    let named = given.iter().find(|(name, _)| refusal.message.contains(**name));
    Err(anyhow!("{}: {}", named.map_or("the cluster's settings", |(_, (_, origin))| origin), refusal.message))
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new(CONFIG)
            .long(CONFIG)
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf))
            .help("A TOML file whose keys are these flags' names; flags and variables override it");
        let cluster_setting =
            Arg::new(CLUSTER_SETTING).long(CLUSTER_SETTING).value_name("KEY=VALUE").action(ArgAction::Append).help(
                "A setting for a new cluster, such as log.retention.hours=8760; may be repeated, or be in --config",
            );
        let command = Settings::augment_args(command.arg(config)).args_override_self(true).mut_args(|arg| {
            let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
            let variable = variable(arg.get_long().unwrap_or_default());
            arg.help(format!("{help} [env: {variable}]"))
        });
        command.arg(cluster_setting)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Flags(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}
