//! Help that lists subcommands by purpose, which clap cannot do itself.

use std::fmt::Write;

use clap::{Command, Subcommand};

/// A template with a heading for each group. A test sees that no subcommand is left out.
pub fn grouped<Commands: Subcommand>(groups: &[(&str, &[&str])]) -> String {
    let commands = Commands::augment_subcommands(Command::new(""));
    let heading = commands.get_styles().get_header();
    let literal = commands.get_styles().get_literal();
    let width = commands.get_subcommands().map(|it| it.get_name().len()).max().unwrap_or_default();
    let mut text = String::from("{about-with-newline}\n{usage-heading} {usage}\n");
    for (title, names) in groups {
        let _ = writeln!(text, "\n{heading}{title}:{heading:#}");
        for (name, about) in names.iter().filter_map(|name| Some((name, commands.find_subcommand(name)?.get_about()?)))
        {
            let _ = writeln!(text, "  {literal}{name:width$}{literal:#}  {about}");
        }
    }
    format!("{text}\n{heading}Options:{heading:#}\n{{options}}{{after-help}}")
}
