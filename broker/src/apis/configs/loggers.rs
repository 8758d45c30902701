//! A broker's log levels. They are no part of the cluster's state, so only that broker can answer for them.

use sakia_protocol::{Failure, ResponseError};
use sakia_state::State;
use sakia_state::proto::SettingChange;
use sakia_state::proto::setting_change::Operation;

use super::invalid_request;
use crate::call::Call;
use crate::{LogLevel, Loggers, ROOT_LOGGER};

pub(super) fn of_this_broker<'a>(call: &'a Call, state: &State, node_id: &str) -> Result<&'a dyn Loggers, Failure> {
    let own = state.member(call.services.node.nonce());
    if !own.into_iter().flat_map(|member| state.node_ids().of(member)).any(|id| node_id.parse() == Ok(id)) {
        let message =
            format_args!("this broker's node id is not '{node_id:.100}'; ask each broker for its own loggers");
        return Err(invalid_request(message));
    }
    call.services.config.loggers.as_deref().ok_or_else(|| invalid_request("this broker has no log"))
}

/// Makes all of the changes, or none.
pub(super) fn alter(
    call: &Call,
    state: &State,
    node_id: &str,
    changes: &[SettingChange],
    validate_only: bool,
) -> Result<(), Failure> {
    let loggers = of_this_broker(call, state, node_id)?;
    let names: Vec<_> = loggers.levels().into_iter().map(|(name, _)| name).collect();
    let checked: Vec<_> = changes.iter().map(|change| check(&names, change)).collect::<Result<_, _>>()?;
    if !validate_only {
        checked.into_iter().for_each(|(logger, level)| loggers.set(logger, level, &call.actor()));
    }
    Ok(())
}

fn check(names: &[&'static str], change: &SettingChange) -> Result<(&'static str, Option<LogLevel>), Failure> {
    let SettingChange { name, value, .. } = change;
    let invalid = |message| Failure::new(ResponseError::InvalidConfig, message);
    let logger = names.iter().copied().find(|known| known == name);
    let logger =
        logger.ok_or_else(|| invalid(format!("there is no logger {name:.100}; the loggers are {}", names.join(", "))));
    match change.operation() {
        Operation::Set => {
            let levels = LogLevel::ALL.map(LogLevel::name).join(", ");
            let unknown = || invalid(format!("'{value:.100}' is no level for {name:.100}; the levels are {levels}"));
            Ok((logger?, Some(LogLevel::named(value).ok_or_else(unknown)?)))
        }
        Operation::Delete if name == ROOT_LOGGER => Err(invalid_request("the root logger's level cannot be deleted")),
        Operation::Delete => Ok((logger?, None)),
        _ => Err(invalid_request(format_args!("the level of {name:.100} can only be set or deleted"))),
    }
}
