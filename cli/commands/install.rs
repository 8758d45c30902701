//! `sakia completions` and `sakia man`: what is installed beside the binary, made from the definitions of its flags.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::output;

/// Print a shell's completions for sakia
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia completions bash > ~/.local/share/bash-completion/completions/sakia
  sakia completions fish > ~/.config/fish/completions/sakia.fish")]
pub struct Completions {
    /// The shell to complete in
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut sakia: Command) -> anyhow::Result<()> {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut sakia, "sakia", &mut script);
        output::unless_closed(io::stdout().write_all(&script))
    }
}

/// Write a man page for each command
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  sakia man ~/.local/share/man/man1")]
pub struct Man {
    /// Made if it is missing; pages that are there are replaced
    directory: PathBuf,
}

impl Man {
    pub fn run(self, sakia: Command) -> anyhow::Result<()> {
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(sakia, &self.directory))
            .with_context(|| format!("cannot write man pages in {}", self.directory.display()))
    }
}
