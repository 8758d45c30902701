//! Certificates and keys in PEM, as editors and secret stores save them.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::provider::provider;
use crate::remedy::{REISSUE, VERSION_1, is_version_1};
use crate::stores::{self, Entry, StoreUse};

const FILE_MEBIBYTES_MAX: usize = 4;

/// Text that should hold certificates or a key. It is displayed as the setting and the file that it came from.
#[derive(Clone, PartialEq, Eq)]
pub struct Pem {
    origin: String,
    text: String,
}

impl fmt::Display for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)
    }
}

impl Pem {
    pub fn read(setting: &str, path: &Path) -> anyhow::Result<Pem> {
        Pem::decode(setting, path, File::open(path))
    }

    /// As [`Pem::read`], for a file that may also be one of Java's stores.
    pub fn read_store(setting: &str, path: &Path, password: Option<&str>, purpose: StoreUse) -> anyhow::Result<Pem> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take((FILE_MEBIBYTES_MAX as u64 + 1) << 20).read_to_end(&mut bytes));
        if !stores::is_store(&bytes) {
            return Pem::decode(setting, path, read.map(|_| &bytes[..]));
        }
        let origin = format!("{setting} ({})", path.display());
        let Entry { chain, key } = stores::open(&bytes, password, purpose).with_context(|| origin.clone())?;
        let blocks = chain.iter().map(|der| block("CERTIFICATE", der)).chain(key.map(|der| block("PRIVATE KEY", &der)));
        Ok(Pem { origin, text: blocks.collect() })
    }

    /// With its key decrypted, if that is an `ENCRYPTED PRIVATE KEY`.
    pub fn unlocked(&self, password: &str) -> anyhow::Result<Pem> {
        let Some((_, rest)) = self.text.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
            return Ok(self.clone());
        };
        let encoded = rest.split('-').next().unwrap_or_default().replace('\n', "");
        let der = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        let key =
            EncryptedPrivateKeyInfoRef::try_from(&der[..]).and_then(|key| key.decrypt(password)).map_err(|_| {
                anyhow!("the key in {self} has another password, or a cipher other than AES; see `openssl pkey`")
            })?;
        Ok(Pem { origin: self.origin.clone(), text: block("PRIVATE KEY", key.as_bytes()) })
    }

    fn decode(setting: &str, path: &Path, file: io::Result<impl Read>) -> anyhow::Result<Pem> {
        let text = file.and_then(|file| sakia_text::read(file, FILE_MEBIBYTES_MAX)).map_err(|error| {
            let is_not_text = error.kind() == ErrorKind::InvalidData;
            let remedy = if is_not_text { ", or convert DER, PKCS#12 or a Java keystore to PEM" } else { "" };
            anyhow!("{setting}: cannot read {}: {error}{remedy}", path.display())
        })?;
        Ok(Pem::inline(&format!("{setting} ({})", path.display()), &text))
    }

    pub fn inline(setting: &str, text: &str) -> Pem {
        // PEM that was pasted from YAML or an e-mail is indented.
        let text = text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect();
        Pem { origin: setting.to_owned(), text }
    }

    /// At least one.
    pub(crate) fn certificates(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.text.as_bytes()).collect();
        let found = found.ok().filter(|found| !found.is_empty());
        found.with_context(|| format!("{self} holds no whole certificate in PEM (BEGIN CERTIFICATE)"))
    }

    /// When the first of its certificates expires, in seconds since 1970.
    pub fn expiry(&self) -> Option<i64> {
        let end = |der: &CertificateDer<'_>| Some(X509Certificate::from_der(der).ok()?.1.validity().not_after);
        self.certificates().ok()?.iter().filter_map(end).map(|end| end.timestamp()).min()
    }

    /// Refuses an authority's certificate, for a library that would not take it as a host's even if it is trusted.
    pub fn refuse_authority(&self) -> anyhow::Result<()> {
        let chain = self.certificates()?;
        if chain.first().is_some_and(|der| X509Certificate::from_der(der).is_ok_and(|(_, first)| first.is_ca())) {
            bail!("{self} is an authority's certificate (CA:TRUE), which cannot be shown here; {REISSUE}");
        }
        Ok(())
    }

    fn key(&self) -> anyhow::Result<Arc<dyn SigningKey>> {
        if self.text.contains("BEGIN ENCRYPTED") || self.text.contains(",ENCRYPTED") {
            bail!("the key in {self} has a passphrase; remove it with `openssl pkey`");
        }
        let key = PrivateKeyDer::from_pem_slice(self.text.as_bytes())
            .map_err(|_| anyhow!("{self} holds no whole private key in PEM (BEGIN PRIVATE KEY)"))?;
        provider().key_provider.load_private_key(key).map_err(|_| {
            anyhow!(
                "the key in {self} is not RSA of 2048 to 4096 bits, ECDSA on the named curve P-256, P-384 or P-521, or \
                 Ed25519; make a new key and certificate, as `openssl req -newkey rsa:2048` does"
            )
        })
    }
}

fn block(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

/// A certificate with its chain, and its key. One file may hold both.
pub fn identity(certificate: &Pem, key: &Pem) -> anyhow::Result<CertifiedKey> {
    let identity = CertifiedKey::new(certificate.certificates()?, key.key()?);
    match identity.keys_match() {
        Ok(()) => Ok(identity),
        Err(rustls::Error::InconsistentKeys(_)) => {
            bail!("{key} is not the key of the first certificate in {certificate}")
        }
        Err(error) if is_version_1(&error) => bail!("cannot use {certificate}: {VERSION_1}; {REISSUE}"),
        Err(error) => bail!("cannot use {certificate}: {error}; {REISSUE}"),
    }
}
