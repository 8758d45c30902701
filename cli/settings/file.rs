//! Reads the TOML file as editors save it.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use sakia_state::settings::{Scope, cluster_names};
use toml::de::{DeTable, DeValue};

const FILE_MEBIBYTES_MAX: usize = 1;
const CLUSTER_SECTION: &str = "cluster";

pub(super) struct Entry<'a> {
    /// The setting's own name, however the key was spelled.
    pub name: &'a str,
    pub value: String,
    pub line: usize,
}

pub(super) fn read<'a>(path: &Path, names: &[&'a str]) -> anyhow::Result<Vec<Entry<'a>>> {
    let text = File::open(path).and_then(|file| sakia_text::read(file, FILE_MEBIBYTES_MAX));
    let text = text.context("cannot read the file that --config names")?.replace("\r\n", "\n").replace('\r', "\n");
    let line_at = |position: usize| text.bytes().take(position).filter(|&byte| byte == b'\n').count() + 1;

    let table = DeTable::parse(&text).map_err(|error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        let found = text.lines().nth(line - 1).unwrap_or_default();
        let subject = key_in(found).map_or("it".into(), |key| format!("the setting `{key}`"));
        let hint = if found.contains('\u{a0}') { " and with no no-break space" } else { "" };
        anyhow!(
            "line {line}: {subject} is not TOML: {}; write key = \"value\", in straight quotes{hint}",
            error.message()
        )
    })?;
    let mut leaves = Vec::new();
    collect_leaves(table.get_ref(), "", &mut leaves);
    leaves.sort_by_key(|(position, ..)| *position);

    let mut entries: Vec<Entry> = Vec::new();
    for (position, key, value) in leaves {
        let line = line_at(position);
        let name = recognise(&key, names).with_context(|| format!("line {line}"))?;
        let value = match value {
            DeValue::Array(items) if is_of_cluster(name) => {
                let words: Option<Vec<_>> = items.iter().map(|item| scalar(item.get_ref())).collect();
                words.map(|words| words.join(","))
            }
            other => scalar(other),
        };
        let value = value.with_context(|| format!("line {line}: {key:?} takes one value, in quotes"))?;
        if let Some(earlier) = entries.iter().find(|entry| entry.name == name) {
            bail!("line {line}: {name} is already set on line {}; remove one", earlier.line);
        }
        entries.push(Entry { name, value, line });
    }
    Ok(entries)
}

/// Kafka's names have dots, and a flag's has none.
pub(super) fn is_of_cluster(name: &str) -> bool {
    name.contains('.')
}

/// To TOML, each dot in a bare key begins a table. This gives each value its position and its whole key again.
fn collect_leaves<'a, 'text>(
    table: &'a DeTable<'text>,
    prefix: &str,
    leaves: &mut Vec<(usize, String, &'a DeValue<'text>)>,
) {
    for (key, value) in table {
        let whole = format!("{prefix}{}", key.get_ref());
        match value.get_ref() {
            DeValue::Table(inner) => collect_leaves(inner, &format!("{whole}."), leaves),
            leaf => leaves.push((key.span().start, whole, leaf)),
        }
    }
}

fn scalar(value: &DeValue) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.trim().to_owned(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok()?.to_string(),
        DeValue::Float(number) => number.as_str().trim_end_matches(".0").to_owned(),
        DeValue::Boolean(switch) => switch.to_string(),
        DeValue::Table(_) | DeValue::Array(_) | DeValue::Datetime(_) => return None,
    })
}

/// All of a bad line that may be shown, since the rest may be a secret. Padding after Base64 does not make it a key.
fn key_in(line: &str) -> Option<&str> {
    let key = line.trim_end_matches(['=', '"', '\'', ' ']).split_once('=')?.0.trim();
    let is_bare = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.'));
    (is_bare && (1..=80).contains(&key.len())).then_some(key)
}

/// Finds the setting that a key means, among `names` and the cluster's, whatever its letter case and word separators.
pub(super) fn recognise<'a>(key: &str, names: &[&'a str]) -> anyhow::Result<&'a str> {
    let fold = |name: &str| name.replace(['-', '_', ' ', '.'], "").to_lowercase();
    let (section, rest) = key.split_once('.').unwrap_or_default();
    let is_in_section = section.eq_ignore_ascii_case(CLUSTER_SECTION);
    let key = if is_in_section { rest } else { key };
    let names: Vec<&'a str> = names.iter().copied().chain(cluster_names().map(|name| -> &'a str { name })).collect();
    let find = |key: &str| names.iter().copied().find(|name| fold(name) == fold(key));
    match (find(key), find(rest)) {
        (Some(name), _) if is_in_section && !is_of_cluster(name) => {
            bail!("{name} is a setting of the broker; move it above [{CLUSTER_SECTION}]")
        }
        (Some(name), _) => return Ok(name),
        (None, Some(name)) => bail!("unknown key {key:?}; write {name}, as the only section is [{CLUSTER_SECTION}]"),
        (None, None) => {}
    }
    let folded = fold(key);
    let bare = folded.strip_prefix("sakia").unwrap_or(&folded);
    let likeness = |name: &str| strsim::jaro_winkler(bare, &fold(name)) + strsim::sorensen_dice(bare, &fold(name));
    let alike = names.iter().filter(|name| is_of_cluster(name) == (is_in_section || is_of_cluster(key)));
    let nearest = alike.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).copied();
    let default_for = Scope::Topic.find(key).and_then(|setting| setting.inherits.first().copied());
    bail!("unknown key {key:?}; the nearest known one is {:?}", default_for.or(nearest).unwrap_or_default())
}
