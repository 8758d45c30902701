//! Generates the manual's table of settings and the chart's schema for them, and fails if either is out of date.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{Arg, Args, Command};
use sakia_state::settings::{Scope, Setting, SettingKind};

use super::Settings;
use super::sources::variable;

fn parser() -> Command {
    Settings::augment_args(Command::new("sakia").no_binary_name(true))
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Compares what a file has between the last of `starts`, each found after the one before, and `end`.
fn check_or_update(path: &str, starts: &[&str], end: &str, generated: &str) {
    let mut text = fs::read_to_string(in_repository(path)).unwrap();
    let from = starts.iter().fold(0, |at, start| at + text[at..].find(start).unwrap() + start.len());
    let range = from..from + text[from..].find(end).unwrap();
    if std::env::var_os("REGENERATE").is_some() {
        text.replace_range(range, generated);
        fs::write(in_repository(path), text).unwrap();
    } else {
        assert!(
            text[range] == *generated,
            "{path} is out of date; run: REGENERATE=1 cargo test -p sakia settings::reference"
        );
    }
}

fn value_name(setting: &Arg) -> String {
    setting.get_value_names().unwrap()[0].to_string()
}

fn choices(setting: &Arg) -> Vec<String> {
    setting.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect()
}

/// Puts the flags and variables that a help text names in code style.
fn markdown(help: &str) -> String {
    let styled = help.split(' ').map(|word| {
        let bare = word.trim_end_matches([',', ';']);
        let is_code = ["--", "SAKIA_", "/"].iter().any(|start| bare.starts_with(start)) || bare.contains("://");
        if is_code { word.replacen(bare, &format!("`{bare}`"), 1) } else { word.to_owned() }
    });
    styled.collect::<Vec<_>>().join(" ")
}

fn row(setting: &Arg) -> String {
    let help = setting.get_help().unwrap().to_string();
    let (meaning, default) = match (help.split_once(" [default: "), setting.get_default_values()) {
        (Some((meaning, default)), []) => (meaning, markdown(default.trim_end_matches(']'))),
        (None, [default]) => (help.as_str(), format!("`{}`", default.display())),
        (None, []) => (help.as_str(), "none".to_owned()),
        _ => panic!("{setting} has two defaults"),
    };
    let value = match choices(setting).as_slice() {
        [] => value_name(setting),
        choices => choices.join("|"),
    };
    let value = value.replace('|', "`, `");
    format!("| `{}` | `{value}` | {default} | {} |", setting.get_long().unwrap(), markdown(meaning))
}

#[test]
fn the_manual_has_each_setting_as_it_is_declared() {
    let rows: Vec<_> = parser().get_arguments().map(row).collect();
    let head = "| setting | value | default | meaning |\n|---|---|---|---|\n";
    check_or_update("docs/configuration.md", &[head], "\n\n", &rows.join("\n"));
}

/// The largest count that a setting's parser takes, found a bit at a time.
fn count_max(name: &str) -> u32 {
    let takes = |count: u32| parser().try_get_matches_from([format!("--{name}={count}")]).is_ok();
    (0..u32::BITS).rev().fold(0, |count, bit| if takes(count | 1 << bit) { count | 1 << bit } else { count })
}

fn schema(setting: &Arg) -> String {
    let defined = |name: &str| format!(r##"{{"$ref": "#/definitions/{name}"}}"##);
    match value_name(setting).as_str() {
        "true|false" => r#"{"type": "boolean"}"#.to_owned(),
        _ if !choices(setting).is_empty() => format!(r#"{{"enum": {:?}}}"#, choices(setting)),
        "COUNT" => match count_max(setting.get_long().unwrap()) {
            u32::MAX => defined("positive"),
            maximum => format!(r#"{{"type": "integer", "minimum": 1, "maximum": {maximum}}}"#),
        },
        "COUNT|unlimited" => defined("budget"),
        "DURATION" => defined("duration"),
        "SIZE" => defined("size"),
        "BASE" | "CLAIM" | "DIRECTORY" | "ENDPOINT" | "FILE" | "HOST:PORT" | "KEY" | "LIST" | "NAME" | "TEXT"
        | "URL" => defined("text"),
        other => panic!("{setting} takes a {other}; say here which type that is in the chart"),
    }
}

fn cluster_entry(setting: &Setting) -> String {
    let schema = match setting.kind {
        SettingKind::Boolean => r#"{"type": "boolean"}"#.to_owned(),
        SettingKind::Int(min, max) => format!(r#"{{"type": "integer", "minimum": {min}, "maximum": {max}}}"#),
        // Helm reads a number as a float, so the largest need quotes.
        SettingKind::Long(_) => r##"{"$ref": "#/definitions/long"}"##.to_owned(),
        SettingKind::Ratio => r#"{"type": ["number", "string"], "minimum": 0, "maximum": 1}"#.to_owned(),
        SettingKind::Word([]) | SettingKind::List(_) => r#"{"type": "string"}"#.to_owned(),
        SettingKind::Word(choices) => format!(r#"{{"enum": {choices:?}}}"#),
    };
    format!("        \"{}\": {schema}", setting.name)
}

#[test]
fn the_chart_takes_each_setting_that_it_does_not_set_itself() {
    let template = |name| fs::read_to_string(in_repository("infra/chart/templates").join(name)).unwrap();
    let templates = template("brokers.yaml") + &template("_helpers.tpl");
    let entry = |setting: &Arg| {
        let name = setting.get_long().unwrap();
        let has_variable = templates.split([' ', ',', '"']).any(|word| word == variable(name));
        // `tls` follows from `tls-cert`.
        let is_set = templates.contains(&format!("--{name}=")) || has_variable || name == "tls";
        // The chart sets this one only when it has TLS, and then refuses it.
        (!is_set || name == "zenoh-config").then(|| format!("        \"{name}\": {}", schema(setting)))
    };
    let mut entries: Vec<_> = parser().get_arguments().filter_map(entry).collect();
    entries.extend(Scope::Cluster.settings().iter().map(cluster_entry));
    let starts = ["\n    \"settings\": {", "\"properties\": {\n"];
    check_or_update("infra/chart/values.schema.json", &starts, "\n      }", &entries.join(",\n"));

    let parser = parser();
    let memory = parser.get_arguments().find(|setting| setting.get_long() == Some("memory")).unwrap();
    let assumed = format!("$v.settings.memory | default {:?}", memory.get_default_values()[0]);
    assert!(template("_checks.tpl").contains(&assumed), "_checks.tpl must say: {assumed}");
}
