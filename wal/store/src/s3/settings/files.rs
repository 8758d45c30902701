//! The AWS config and credentials files, read by the AWS CLI's rules.
//!
//! The SDK's own rules are narrower, and it takes a file that breaks them for an empty one, which would lose the
//! endpoint. So it is given these files written out again.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::path::Path;

const FILE_MEBIBYTES_MAX: usize = 16;
pub(super) const PROFILE: &str = "profile";
pub(super) const SERVICES: &str = "services";
const SSO_SESSION: &str = "sso-session";

/// A nested setting's key is its two names with a dot between them.
pub(super) type Section = BTreeMap<String, String>;

/// Sections by kind and name. One that the AWS CLI would pass over has no kind.
#[derive(Default)]
pub(super) struct Files(BTreeMap<(&'static str, String), Section>);

impl Files {
    pub(super) fn read(config: &Path, credentials: &Path) -> Result<Files, String> {
        let mut files = Files::default();
        for (header, section) in read(config)? {
            let words = shlex::split(&header).unwrap_or_default();
            let kind = [PROFILE, SERVICES, SSO_SESSION].into_iter().find(|kind| words.len() == 2 && words[0] == *kind);
            let key = match kind {
                Some(kind) => (kind, words[1].clone()),
                None if header == "default" => (PROFILE, header),
                None => ("", header),
            };
            files.0.entry(key).or_default().extend(section);
        }
        for (name, section) in read(credentials)? {
            let profile = files.0.entry((PROFILE, name)).or_default();
            // The AWS CLI prefers this file's keys to these two sources, and the SDK does not.
            if section.contains_key("aws_access_key_id") {
                profile.retain(|key, _| key != "credential_process" && key != "login_session");
            }
            profile.extend(section);
        }
        Ok(files)
    }

    pub(super) fn get(&self, kind: &'static str, name: &str) -> Option<&Section> {
        self.0.get(&(kind, name.to_owned()))
    }

    /// Sections that were probably meant as the profile `name`, but whose headers say otherwise.
    pub(super) fn misnamed<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, &'a Section)> {
        self.0.iter().filter_map(move |((kind, header), section)| {
            let bare = header.strip_prefix("profile ");
            let is_meant =
                if kind.is_empty() { bare.unwrap_or(header).eq_ignore_ascii_case(name) } else { bare == Some(name) };
            is_meant.then_some((header.as_str(), section))
        })
    }

    /// Makes a profile of the keys that `credential_source = Environment` stands for.
    pub(super) fn stand_in_for_environment(&mut self, keys: Section) {
        const NAME: &str = "@environment";
        for profile in self.0.values_mut() {
            if profile.get("credential_source").is_some_and(|source| source.eq_ignore_ascii_case("Environment")) {
                profile.remove("credential_source");
                profile.insert("source_profile".to_owned(), NAME.to_owned());
            }
        }
        self.0.insert((PROFILE, NAME.to_owned()), keys);
    }

    /// One config file, from which the SDK finds credentials. It has no endpoints.
    pub(super) fn for_sdk(&self) -> String {
        let mut text = String::new();
        for ((kind, name), section) in self.0.iter().filter(|((kind, _), _)| [PROFILE, SSO_SESSION].contains(kind)) {
            let _ = writeln!(text, "[{kind} {}]", sdk_name(name));
            for (key, value) in section.iter().filter(|(_, value)| !value.is_empty()) {
                let _ = match key.as_str() {
                    "endpoint_url" | "services" => continue,
                    // The AWS CLI lets a profile repeat what its session says.
                    "sso_start_url" | "sso_region" if section.contains_key("sso_session") => continue,
                    "source_profile" | "sso_session" => writeln!(text, "{key} = {}", sdk_name(value)),
                    "aws_security_token" => writeln!(text, "aws_session_token = {value}"),
                    _ => writeln!(text, "{} = {value}", sdk_name(key)),
                };
            }
        }
        text
    }
}

/// A name with only the characters that the SDK allows.
pub(super) fn sdk_name(name: &str) -> String {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-/.%@:+".contains(&byte);
    name.bytes().map(|byte| if is_allowed(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

/// A file that is not there is empty.
fn read(path: &Path) -> Result<Vec<(String, Section)>, String> {
    if !path.exists() || path.is_dir() {
        return Ok(Vec::new());
    }
    let text = File::open(path).and_then(|file| sakia_text::read(file, FILE_MEBIBYTES_MAX));
    parse(&text.map_err(|error| format!("cannot read {}: {error}", path.display()))?).map_err(|line| {
        format!("line {line} of {} is not a [section], a `key = value` under one, or a comment", path.display())
    })
}

/// An error is the number of a line, and not its text, which may be a secret.
fn parse(text: &str) -> Result<Vec<(String, Section)>, usize> {
    let mut sections: Vec<(String, Section)> = Vec::new();
    // The latest key, and its indentation. Lines that are indented further belong to it.
    let mut open: Option<(String, usize)> = None;
    for (line, number) in text.replace("\r\n", "\n").split(['\r', '\n']).zip(1_usize..) {
        let indentation = line.chars().take_while(|c| c.is_whitespace()).count();
        let line = without_comment(line).trim();
        if line.is_empty() {
            continue;
        }
        let parent = open.as_ref().filter(|(_, outer)| indentation > *outer).map(|(key, _)| key);
        if let (None, Some((header, _))) = (parent, line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']'))) {
            sections.push((header.trim().to_owned(), Section::new()));
            open = None;
            continue;
        }
        let (_, section) = sections.last_mut().ok_or(number)?;
        if let Some(value) = parent.and_then(|key| section.get_mut(key)).filter(|value| !value.is_empty()) {
            value.extend([" ", line]);
            continue;
        }
        let (key, value) = line.split_once(['=', ':']).filter(|(key, _)| !key.is_empty()).ok_or(number)?;
        let key = key.trim().to_lowercase();
        let path = parent.map_or_else(|| key.clone(), |parent| format!("{parent}.{key}"));
        section.insert(path, value.trim().to_owned());
        if parent.is_none() {
            open = Some((key, indentation));
        }
    }
    // Every section of a file inherits from its [DEFAULT].
    let inherited: Section =
        sections.iter().filter(|(header, _)| header == "DEFAULT").flat_map(|it| it.1.clone()).collect();
    Ok(sections.into_iter().map(|(header, own)| (header, inherited.clone().into_iter().chain(own).collect())).collect())
}

fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices(['#', ';']).map(|(at, _)| &line[..at]);
    marks.find(|before| before.chars().next_back().is_none_or(char::is_whitespace)).unwrap_or(line)
}
