//! Certificates and keys in files, as editors and secret stores save them.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const FILE_MEBIBYTES_MAX: usize = 4;

fn read_pem(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path).and_then(|file| sakia_text::read(file, FILE_MEBIBYTES_MAX)).map_err(|error| {
        let is_not_text = error.kind() == ErrorKind::InvalidData;
        let remedy = if is_not_text { ", or convert DER, PKCS#12 or a Java keystore to PEM" } else { "" };
        anyhow!("cannot read {}: {error}{remedy}", path.display())
    })?;
    // PEM that was pasted from YAML or an e-mail is indented.
    Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
}

fn certificates_in(pem: &str, path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.with_context(|| format!("{} holds no whole certificate in PEM (BEGIN CERTIFICATE)", path.display()))
}

/// At least one.
pub(super) fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    certificates_in(&read_pem(path)?, path)
}

/// At least one certificate, as PEM, for an HTTP client.
pub fn read_authorities(path: &Path) -> anyhow::Result<String> {
    let pem = read_pem(path)?;
    certificates_in(&pem, path).map(|_| pem)
}

pub(super) fn read_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let pem = read_pem(path)?;
    if pem.contains("BEGIN ENCRYPTED") || pem.contains(",ENCRYPTED") {
        bail!("the key in {} has a passphrase; remove it with `openssl pkey`", path.display());
    }
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| anyhow!("{} holds no whole private key in PEM (BEGIN PRIVATE KEY)", path.display()))
}
