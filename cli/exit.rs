//! The exit code of a command.

/// Ends a command with an exit code of its choice. With no `error`, the command has said all that it has to.
#[derive(Debug)]
pub struct Exit {
    pub code: u8,
    pub error: Option<anyhow::Error>,
}

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "exit code {}", self.code)
    }
}

impl std::error::Error for Exit {}
