//! Passwords and tokens, from a file, a pipe or a variable. No error repeats one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use sakia_broker::server::http::Token;

const FILE_MEBIBYTES_MAX: usize = 4;

/// From the file that `flag` names, or else from a variable.
pub fn secret(flag: &'static str, file: Option<&Path>, variable: &'static str) -> anyhow::Result<Option<String>> {
    match (file, std::env::var_os(variable).filter(|value| !value.is_empty())) {
        (Some(path), _) => {
            let read = File::open(path).map_err(Into::into).and_then(secret_in);
            read.map(Some).with_context(|| format!("{flag}: cannot read {}", path.display()))
        }
        (None, Some(value)) => value.to_str().context("it is not UTF-8").and_then(one_line).map(Some).context(variable),
        (None, None) => Ok(None),
    }
}

/// A token that an HTTP port requires, if one is given.
pub fn token(flag: &'static str, file: Option<&Path>, variable: &'static str) -> anyhow::Result<Option<Token>> {
    let token = secret(flag, file, variable)?.map(|token| Token::new(token.trim().as_bytes()));
    token.transpose().context(if file.is_some() { flag } else { variable })
}

/// That of `/metrics` and the status page.
pub fn http_token(file: Option<&Path>) -> anyhow::Result<Option<Token>> {
    const VARIABLE: &str = "SAKIA_HTTP_TOKEN";
    // A secret that failed to reach the variable must not leave the port open.
    let is_blank = file.is_none() && std::env::var_os(VARIABLE).is_some_and(|value| value.is_empty());
    ensure!(!is_blank, "{VARIABLE} is empty; give it a token, or unset it to require none");
    token("--http-token-file", file, VARIABLE)
}

pub fn secret_in(source: impl Read) -> anyhow::Result<String> {
    one_line(&sakia_text::read(source, FILE_MEBIBYTES_MAX)?)
}

/// Spaces belong to a password; the line's end does not.
fn one_line(text: &str) -> anyhow::Result<String> {
    let line = text.trim_end_matches(['\r', '\n']);
    ensure!(!line.is_empty(), "it is empty");
    ensure!(!line.contains(['\r', '\n']), "it has several lines, and a password or token is one");
    Ok(line.to_owned())
}

#[cfg(test)]
mod tests {
    use super::secret_in;

    #[test]
    fn a_password_file_works_as_editors_save_it() {
        let utf16: Vec<u8> = "\u{feff}pä ss \r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in ["pä ss ".as_bytes(), "pä ss \n".as_bytes(), "\u{feff}pä ss \r\n\r\n".as_bytes(), &utf16] {
            assert_eq!(secret_in(saved).unwrap(), "pä ss ");
        }
        assert!(secret_in(&b"\n"[..]).unwrap_err().to_string().contains("empty"));
        assert!(secret_in(&b"a\nb"[..]).unwrap_err().to_string().contains("several lines"));
    }

    #[test]
    fn a_password_is_never_guessed_from_utf16_without_a_mark() {
        for password in ["secret", "пароль"] {
            let saved: Vec<u8> = password.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let error = secret_in(saved.as_slice()).unwrap_err().to_string();
            assert!(error.contains("UTF-16 without a byte-order mark"), "{error}");
        }
    }
}
