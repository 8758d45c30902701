//! Certificates, keys and passwords in files, as editors and secret stores save them. No error repeats their content.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::settings::decode;

const FILE_BYTES_MAX: usize = 4 << 20;

pub(super) fn read_text(path: &Path) -> anyhow::Result<String> {
    File::open(path).map_err(Into::into).and_then(text_in).with_context(|| format!("cannot read {}", path.display()))
}

fn text_in(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= FILE_BYTES_MAX, "it is over 4 MiB");
    decode(&bytes).map_err(|_| anyhow!("it is not text; convert DER, PKCS#12 or a Java keystore to PEM"))
}

/// PEM that was pasted from YAML or an e-mail is indented.
fn read_pem(path: &Path) -> anyhow::Result<String> {
    Ok(read_text(path)?.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
}

/// At least one.
pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.with_context(|| format!("{} holds no whole certificate in PEM (BEGIN CERTIFICATE)", path.display()))
}

pub fn read_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let pem = read_pem(path)?;
    if pem.contains("BEGIN ENCRYPTED") || pem.contains(",ENCRYPTED") {
        bail!("the key in {} has a passphrase; remove it with `openssl pkey`", path.display());
    }
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| anyhow!("{} holds no whole private key in PEM (BEGIN PRIVATE KEY)", path.display()))
}

/// From the file that `flag` names, or else from a variable.
pub fn secret(flag: &'static str, file: Option<&Path>, variable: &'static str) -> anyhow::Result<Option<String>> {
    match (file, std::env::var_os(variable).filter(|value| !value.is_empty())) {
        (Some(path), _) => read_text(path).and_then(|text| one_line(&text)).map(Some).context(flag),
        (None, Some(value)) => value.to_str().context("it is not UTF-8").and_then(one_line).map(Some).context(variable),
        (None, None) => Ok(None),
    }
}

pub fn secret_in(source: impl Read) -> anyhow::Result<String> {
    one_line(&text_in(source)?)
}

/// Spaces belong to a password; the line's end does not.
fn one_line(text: &str) -> anyhow::Result<String> {
    let line = text.trim_end_matches(['\r', '\n']);
    ensure!(!line.is_empty(), "it is empty");
    ensure!(!line.contains(['\r', '\n']), "it has several lines, and a password or token is one");
    Ok(line.to_owned())
}
