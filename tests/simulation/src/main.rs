//! Runs many seeds, or replays one.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use sakia_simulation::{Plan, simulate};

/// Runs Sakia's brokers under simulated faults. Exits with 1 if any seed breaks a guarantee.
#[derive(Parser)]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run [default: 1000, or no limit with --minutes]
    #[arg(long)]
    seeds: Option<u64>,
    /// Start no seed after this many minutes
    #[arg(long)]
    minutes: Option<u32>,
    /// Run this one seed, and print every event
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "seeds", "minutes"])]
    replay: Option<u64>,
}

#[expect(clippy::disallowed_methods, reason = "--minutes is real time")]
fn main() -> std::io::Result<ExitCode> {
    let Arguments { from, seeds, minutes, replay } = Arguments::parse();
    let seeds = replay.map(|_| 1).or(seeds).unwrap_or(if minutes.is_some() { u64::MAX } else { 1000 });
    let from = replay.unwrap_or(from);
    let started = Instant::now();
    let limit = minutes.map_or(Duration::MAX, |minutes| Duration::from_secs(60) * minutes);
    let (mut ran, mut failed, mut counts) = (0_u64, 0_u64, BTreeMap::<_, u64>::new());
    for seed in (from..=u64::MAX).take(seeds as usize).take_while(|_| started.elapsed() < limit) {
        let report = simulate(Plan::new(seed), replay.is_some())?;
        report.violations.iter().for_each(|violation| println!("seed {seed}: {violation}"));
        report.counts.iter().for_each(|(what, count)| *counts.entry(*what).or_default() += count);
        (ran, failed) = (ran + 1, failed + u64::from(!report.violations.is_empty()));
        if ran.is_multiple_of(500) {
            eprintln!("{ran} seeds, {failed} failed");
        }
    }
    counts.iter().for_each(|(what, count)| println!("{count:>10} {what}"));
    println!("{ran} seeds from {from} in {} s: {failed} failed", started.elapsed().as_secs());
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
