//! The history window and its hold, as settings of the cluster-wide broker resource. `sakia history` uses them.

use sakia_protocol::{Failure, ResponseError};
use sakia_state::proto::setting_change::Operation;
use sakia_state::proto::{HoldHistory, SetHistory, SettingChange, command, tiering_command};
use sakia_state::{Now, State};

const WINDOW: &str = "sakia.history.ms";
/// Reads as the time that the hold has left. 0 is no hold.
const HOLD: &str = "sakia.history.hold.ms";
const START: &str = "sakia.history.start.ms";
const HOLD_UNTIL: &str = "sakia.history.hold.until.ms";

/// Each setting's name and value, and whether it is read-only.
pub(super) fn settings(state: &State, now: Now) -> [(&'static str, i64, bool); 4] {
    let now_ms = now.cluster_ms;
    let until_ms = state.history_hold(now_ms).map(|hold| hold.until_ms);
    [
        (WINDOW, state.history_ms(), false),
        (HOLD, until_ms.map_or(0, |until_ms| until_ms - now_ms), false),
        (START, state.history_start_wall_ms(now), true),
        (HOLD_UNTIL, until_ms.map_or(0, |until_ms| now.to_wall_ms(until_ms)), true),
    ]
}

pub(super) fn is_setting(name: &str) -> bool {
    name.starts_with("sakia.history.")
}

pub(super) fn moves_window(state: &State, change: &SettingChange) -> bool {
    change.name == WINDOW && change.value.trim().parse() != Ok(state.history_ms())
}

/// Takes only an explicit value, so that a tool which resets the settings that it does not know shortens nothing.
pub(super) fn command(changes: &[SettingChange], replace: bool) -> Result<command::Kind, Failure> {
    let invalid = |message: &str| Failure::new(ResponseError::InvalidConfig, message);
    let ([change], false) = (changes, replace) else {
        return Err(invalid("change one history setting at a time, with IncrementalAlterConfigs"));
    };
    let value = change.value.trim().parse().ok().filter(|_| change.operation() == Operation::Set);
    match (change.name.as_str(), value) {
        (WINDOW, Some(window_ms)) => Ok(command::Kind::SetHistory(SetHistory { window_ms, may_shorten: true })),
        (HOLD, Some(for_ms)) => Ok(tiering_command::Kind::Hold(HoldHistory { for_ms }).into()),
        (WINDOW | HOLD, None) => Err(invalid("a history setting can only be set, to a whole number of milliseconds")),
        _ => Err(invalid(&format!("only {WINDOW} and {HOLD} can be set"))),
    }
}
