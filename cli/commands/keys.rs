//! The files that hold Ed25519 keys, as `openssl genpkey` and `openssl pkey -pubout` write them.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};
use sakia_state::signing::{PublicKey, SigningKey};

/// What precedes the 32 bytes of an Ed25519 key in its SubjectPublicKeyInfo (RFC 8410).
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

pub fn read_private(flag: &str, path: &Path) -> anyhow::Result<SigningKey> {
    let key = read::<PrivatePkcs8KeyDer>(path)
        .and_then(|der| SigningKey::from_pkcs8(der.secret_pkcs8_der()).context(OTHER_KIND));
    key.with_context(|| {
        format!("{flag} {} must be an Ed25519 private key from `openssl genpkey -algorithm ed25519`", path.display())
    })
}

pub fn read_public(flag: &str, path: &Path) -> anyhow::Result<PublicKey> {
    let key = read::<SubjectPublicKeyInfoDer>(path)
        .and_then(|der| der.strip_prefix(PUBLIC_PREFIX).and_then(|key| key.try_into().ok()).context(OTHER_KIND));
    key.with_context(|| format!("{flag} {} must be an Ed25519 public key from `openssl pkey -pubout`", path.display()))
}

const OTHER_KIND: &str = "it is a key of another algorithm";

fn read<T: PemObject>(path: &Path) -> anyhow::Result<T> {
    let text = sakia_text::decode(&std::fs::read(path)?)?;
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    let count = lines.iter().filter(|line| line.starts_with("-----BEGIN ")).count();
    ensure!(count <= 1, "it holds {count} keys or certificates; give each key a file of its own");
    match (
        T::from_pem_slice(lines.join("\n").as_bytes()),
        lines.iter().find_map(|line| line.strip_prefix("-----BEGIN ")),
    ) {
        (Ok(der), _) => Ok(der),
        (Err(rustls::pki_types::pem::Error::NoItemsFound), Some(label)) => {
            bail!("it is labelled {}", label.trim_end_matches('-'))
        }
        (Err(_), _) => bail!("it is not whole PEM"),
    }
}
