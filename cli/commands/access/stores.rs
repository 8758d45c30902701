//! Java's key stores, which are not read: this tells how to turn one into PEM.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
/// The integer 3 in DER. It follows the length of the sequence that is the whole file.
const PKCS12_VERSION: [u8; 3] = [2, 1, 3];

/// What to do about the file at `path`, if it is in JKS or PKCS#12.
pub(super) fn conversion(path: &Path, is_trust_store: bool) -> Option<String> {
    let mut start = [0; 8];
    // A pipe can be read only once.
    File::open(path.is_file().then_some(path)?).and_then(|mut file| file.read_exact(&mut start)).ok()?;
    let file = shlex::try_quote(path.to_str()?).ok()?;
    let is_jks = start.starts_with(&JKS_MAGIC);
    let is_pkcs12 = start.windows(3).any(|bytes| bytes == PKCS12_VERSION);
    let command = match (is_jks, is_pkcs12, is_trust_store) {
        (true, _, true) => format!("keytool -list -rfc -keystore {file} > ca.pem"),
        (true, _, false) => format!(
            "keytool -importkeystore -srckeystore {file} -destkeystore client.p12 -deststoretype PKCS12 && \
             openssl pkcs12 -in client.p12 -nodes -out client.pem"
        ),
        (_, true, true) => format!("openssl pkcs12 -in {file} -nokeys -out ca.pem"),
        (_, true, false) => format!("openssl pkcs12 -in {file} -nodes -out client.pem"),
        (false, false, _) => return None,
    };
    let kind = if is_jks { "JKS" } else { "PKCS#12" };
    let flag = if is_trust_store { "--tls-ca ca.pem" } else { "--client-cert client.pem" };
    Some(format!("is a {kind} store, and only PEM is read; add {flag} after running: {command}"))
}
