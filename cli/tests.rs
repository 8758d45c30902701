use std::io::Write;

use clap::{CommandFactory, Parser};

use crate::Cli;
use crate::logging::OneLine;

/// The calls of `sakia` among a help's examples, without the variables and the other programs around them.
fn examples(help: &str) -> Vec<Vec<String>> {
    let lines = help.lines().skip_while(|line| !matches!(*line, "Example:" | "Examples:")).skip(1);
    let mut calls = Vec::new();
    for line in lines.take_while(|line| !line.is_empty()) {
        for call in shlex::split(line).unwrap().split(|word| matches!(word.as_str(), "|" | "&" | ">")) {
            calls.extend(call.iter().position(|word| word == "sakia").map(|start| call[start..].to_vec()));
        }
    }
    calls
}

#[test]
fn every_help_has_an_example_of_its_command_and_every_example_parses() {
    Cli::command().debug_assert();
    let mut commands = vec![(Vec::new(), Cli::command())];
    while let Some((mut path, mut command)) = commands.pop() {
        path.push(command.get_name().to_owned());
        commands.extend(command.get_subcommands().map(|inner| (path.clone(), inner.clone())));
        let help = command.render_long_help().to_string();
        for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set() && inner.get_name() != "help") {
            assert!(
                help.contains(&format!("\n  {} ", inner.get_name())),
                "{path:?} does not list {}",
                inner.get_name()
            );
        }
        let examples = examples(&help);
        assert!(examples.iter().any(|call| call.starts_with(&path)), "{path:?} has no example");
        for call in examples {
            Cli::try_parse_from(&call).unwrap_or_else(|error| panic!("{call:?}: {error}"));
        }
    }
}

#[test]
fn a_log_event_stays_one_line_of_plain_text() {
    let mut log = OneLine(Vec::new());
    log.write_all("client=a\nERROR forged\u{1b}[2J\u{9b}\u{202e}é\n".as_bytes()).unwrap();
    assert_eq!(String::from_utf8(log.0).unwrap(), "client=a\\nERROR forged\\u001b[2J\\u009b\\u202eé\n");
}
