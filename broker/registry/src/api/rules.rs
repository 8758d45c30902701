//! `/config` and `/mode`, of a subject or, with the empty subject, of the registry.

use std::collections::BTreeMap;

use sakia_auth::Operation;
use sakia_state::proto::{SubjectRules, schema_command};
use serde_json::value::RawValue;

use super::asked::{Answer, Asked, IMPORT, LEVELS, MODES, Stop, fail, json};
use crate::documents::Rules;
use crate::error::{BAD_LEVEL, BAD_MODE, NO_CONFIG, NO_MODE, NO_SUBJECT, NOT_PERMITTED, UNPROCESSABLE};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Config,
    Mode,
}

impl Part {
    fn is_set(self, rules: &SubjectRules) -> bool {
        match self {
            Part::Config => rules.compatibility.is_some() || rules.normalize.is_some(),
            Part::Mode => rules.mode.is_some(),
        }
    }

    fn of(self, rules: SubjectRules) -> Rules {
        match self {
            Part::Config => {
                Rules { compatibility_level: rules.compatibility, normalize: rules.normalize, ..Rules::default() }
            }
            Part::Mode => Rules { mode: rules.mode, ..Rules::default() },
        }
    }
}

pub(super) fn get(asked: &Asked<'_>, part: Part, subject: &str) -> Answer {
    if !subject.is_empty() {
        asked.authorize(Operation::Describe, subject)?;
        if !part.is_set(&asked.schemas().rules(subject)) && !asked.flag("defaultToGlobal") {
            let (code, what) = if part == Part::Mode { (NO_MODE, "mode") } else { (NO_CONFIG, "compatibility") };
            return fail(code, format_args!("Subject '{subject}' has no {what} of its own"));
        }
    }
    json(&part.of(asked.rules_in_force(subject)))
}

pub(super) async fn put(asked: &Asked<'_>, part: Part, subject: &str) -> Answer {
    authorize_change(asked, part, subject)?;
    let given: Rules = asked.read_body()?;
    let mut rules = asked.schemas().rules(subject);
    let reply = match part {
        Part::Config => {
            refuse_others(asked)?;
            let level = given.compatibility.or(given.compatibility_level);
            let level = (level.is_some() || given.normalize.is_none())
                .then(|| one_of(&LEVELS, level, BAD_LEVEL, "compatibility level"));
            let compatibility = level.transpose()?;
            rules.compatibility = compatibility.clone().or(rules.compatibility);
            rules.normalize = given.normalize.or(rules.normalize);
            Rules { compatibility, normalize: given.normalize, ..Rules::default() }
        }
        Part::Mode => {
            let mode = one_of(&MODES, given.mode, BAD_MODE, "mode")?;
            let is_used = |subject: &str| asked.live(subject).next().is_some();
            let has_schemas =
                if subject.is_empty() { asked.schemas().subjects().any(is_used) } else { is_used(subject) };
            if mode == IMPORT && has_schemas && !asked.flag("force") && asked.rules_in_force(subject).mode() != IMPORT {
                return fail(NOT_PERMITTED, "There are schemas here already; give force=true to import beside them");
            }
            rules.mode = Some(mode);
            part.of(rules.clone())
        }
    };
    asked.change(subject, schema_command::Kind::Configure(rules)).await?;
    json(&reply)
}

pub(super) async fn delete(asked: &Asked<'_>, part: Part, subject: &str) -> Answer {
    authorize_change(asked, part, subject)?;
    let present = asked.schemas().rules(subject);
    if !subject.is_empty() && !part.is_set(&present) {
        return fail(NO_SUBJECT, format_args!("Subject '{subject}' not found."));
    }
    let rules = match part {
        Part::Config => SubjectRules { compatibility: None, normalize: None, ..present },
        Part::Mode => SubjectRules { mode: None, ..present },
    };
    asked.change(subject, schema_command::Kind::Configure(rules)).await?;
    json(&part.of(asked.rules_in_force(subject)))
}

fn authorize_change(asked: &Asked<'_>, part: Part, subject: &str) -> Result<(), Stop> {
    let allowed = match subject {
        "" => asked.authorize_on_cluster(Operation::AlterConfigs),
        _ => asked.authorize(Operation::AlterConfigs, subject),
    };
    allowed.inspect_err(asked.refused("schema.configure", subject))?;
    if part == Part::Mode || asked.is_import()? { Ok(()) } else { asked.check_writable(subject) }
}

fn one_of(choices: &[&str], given: Option<String>, code: u32, what: &str) -> Result<String, Stop> {
    match given.map(|word| word.to_ascii_uppercase()) {
        Some(word) if choices.contains(&&*word) => Ok(word),
        _ => fail(code, format_args!("Invalid {what}. Valid values are {}", choices.join(", "))),
    }
}

/// To ignore a default rule, say, would leave a field in the clear that its owner believes to be encrypted.
fn refuse_others(asked: &Asked<'_>) -> Result<(), Stop> {
    let given: BTreeMap<String, Box<RawValue>> = asked.read_body()?;
    match given.iter().find(|(key, value)| Rules::lacks(key, value.get())) {
        Some((key, _)) => fail(UNPROCESSABLE, format_args!("This registry's config has no {key:.100}")),
        None => Ok(()),
    }
}
