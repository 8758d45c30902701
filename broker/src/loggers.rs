//! The process's log, as far as a broker can change it. Whoever starts the broker owns the log, and hands this in (R13).

use std::fmt::Debug;

use sakia_state::proto::Actor;

/// The logger whose level the others have, unless they were given their own.
pub const ROOT_LOGGER: &str = "root";

/// Kafka's levels, from the quietest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    Fatal,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl LogLevel {
    pub const ALL: [LogLevel; 6] = [Self::Fatal, Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace];

    pub fn name(self) -> &'static str {
        ["FATAL", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"][self as usize]
    }

    pub fn named(name: &str) -> Option<LogLevel> {
        Self::ALL.into_iter().find(|level| level.name() == name)
    }
}

pub trait Loggers: Debug + Send + Sync {
    /// Every logger, with the level at which it logs.
    fn levels(&self) -> Vec<(&'static str, LogLevel)>;

    /// Changes one of those loggers, and logs who did. With no level it follows the root again.
    fn set(&self, logger: &'static str, level: Option<LogLevel>, by: &Actor);
}
