//! A broker's commands are applied once and in its order, however often they are sent (R3).

/// Names one of a process's commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CommandId {
    /// The slot at which the process joined the cluster.
    pub session: u64,
    /// Counts from 1 in each session.
    pub number: u64,
}

/// Where a command stands in its broker's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Next,
    /// An earlier command has not arrived yet.
    Early,
    /// It has been decided, or its membership has ended.
    Past,
}

/// Decides whether a command is the one to apply now.
///
/// `last_applied` has number 0 in a new session, and is `None` if the process is not a member.
pub fn command_turn(last_applied: Option<CommandId>, command: CommandId) -> Turn {
    match last_applied {
        Some(last) if last.session == command.session && last.number < command.number => {
            if command.number - last.number > 1 { Turn::Early } else { Turn::Next }
        }
        _ => Turn::Past,
    }
}
