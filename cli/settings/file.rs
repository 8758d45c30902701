//! Reads the TOML file as editors save it.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use toml::de::{DeTable, DeValue};

const FILE_MEBIBYTES_MAX: usize = 1;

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
    let mut pairs: Vec<_> = table.get_ref().iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);

    let mut entries: Vec<Entry> = Vec::new();
    for (key, value) in pairs {
        let line = line_at(key.span().start);
        let key = key.get_ref();
        let value = match value.get_ref() {
            DeValue::String(text) => text.trim().to_owned(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .with_context(|| format!("line {line}: {key}"))?
                .to_string(),
            DeValue::Float(number) => number.as_str().trim_end_matches(".0").to_owned(),
            DeValue::Boolean(switch) => switch.to_string(),
            DeValue::Table(_) => bail!("line {line}: {key:?} is a section; settings are top-level keys, with no dots"),
            DeValue::Array(_) | DeValue::Datetime(_) => bail!("line {line}: {key:?} takes one value, in quotes"),
        };
        let name = recognise(key, names).with_context(|| format!("line {line}"))?;
        if let Some(earlier) = entries.iter().find(|entry| entry.name == name) {
            bail!("line {line}: {name} is already set on line {}; remove one", earlier.line);
        }
        entries.push(Entry { name, value, line });
    }
    Ok(entries)
}

/// All of a bad line that may be shown, since the rest may be a secret. Padding after Base64 does not make it a key.
fn key_in(line: &str) -> Option<&str> {
    let key = line.trim_end_matches(['=', '"', '\'', ' ']).split_once('=')?.0.trim();
    let is_bare = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    (is_bare && (1..=80).contains(&key.len())).then_some(key)
}

/// Finds the setting that a key means, whatever its letter case and word separators.
fn recognise<'a>(key: &str, names: &[&'a str]) -> anyhow::Result<&'a str> {
    let fold = |name: &str| name.replace(['-', '_', ' '], "").to_lowercase();
    let folded = fold(key);
    if let Some(name) = names.iter().find(|name| fold(name) == folded) {
        return Ok(name);
    }
    let bare = folded.strip_prefix("sakia").unwrap_or(&folded);
    let likeness = |name: &str| strsim::jaro_winkler(bare, &fold(name)) + strsim::sorensen_dice(bare, &fold(name));
    let nearest = names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).copied().unwrap_or_default();
    bail!("unknown key {key:?}; the nearest known one is {nearest:?}")
}
