//! Java's key stores and trust stores, in JKS or PKCS#12, read as Java reads them.

use anyhow::{Context, ensure};
use bytes::Buf;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use x509_parser::der_parser::parse_der;

const JKS_VERSION_2: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const JKS_KEY: u32 = 1;
/// The format has this phrase in its checksum.
const JKS_PHRASE: &[u8] = b"Mighty Aphrodite";
/// The integer 3 in DER. It follows the length of the sequence that is the whole file.
const PKCS12_VERSION: [u8; 3] = [2, 1, 3];

/// What a store is opened for.
#[derive(Clone, Copy)]
pub enum StoreUse<'a> {
    /// Its trusted certificates, and those of its keys.
    Trust,
    /// Its first key with that key's chain. In JKS a key may have a password other than the store's.
    Identity { key_password: Option<&'a str> },
}

/// In DER.
#[derive(Default)]
pub(crate) struct Entry {
    pub chain: Vec<Vec<u8>>,
    pub key: Option<Vec<u8>>,
}

pub(crate) fn is_store(bytes: &[u8]) -> bool {
    bytes.starts_with(&JKS_VERSION_2) || bytes.windows(3).take(6).any(|part| part == PKCS12_VERSION)
}

pub(crate) fn open(bytes: &[u8], password: Option<&str>, purpose: StoreUse<'_>) -> anyhow::Result<Entry> {
    let is_jks = bytes.starts_with(&JKS_VERSION_2);
    let entries = if is_jks { jks(bytes, password) } else { pkcs12(bytes, password.unwrap_or_default()) };
    let entries = entries.context("its password is wrong or missing, or it is damaged")?;
    let StoreUse::Identity { key_password } = purpose else {
        let chain: Vec<_> = entries.into_iter().filter_map(|entry| entry.chain.into_iter().next()).collect();
        ensure!(!chain.is_empty(), "it trusts no certificate; add one with keytool -importcert");
        return Ok(Entry { chain, key: None });
    };
    let mut entry = entries.into_iter().find(|entry| entry.key.is_some()).context("it holds no private key")?;
    if is_jks {
        let password = key_password.or(password).unwrap_or_default();
        let key = entry.key.and_then(|protected| jks_key(&protected, password));
        entry.key = Some(key.context("its key's password is wrong or missing")?);
    }
    Ok(entry)
}

fn pkcs12(bytes: &[u8], password: &str) -> Option<Vec<Entry>> {
    let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict).ok()?;
    let entries = store.entries().map(|(_, entry)| match entry {
        KeyStoreEntry::Certificate(trusted) => Entry { chain: vec![trusted.as_der().into()], key: None },
        KeyStoreEntry::PrivateKeyChain(own) => Entry {
            chain: own.certs().iter().map(|certificate| certificate.as_der().into()).collect(),
            key: Some(own.key().as_der().into()),
        },
        KeyStoreEntry::Secret(_) => Entry::default(),
    });
    Some(entries.collect())
}

/// Its keys stay protected. With no password its checksum goes untested, as in Java.
fn jks(bytes: &[u8], password: Option<&str>) -> Option<Vec<Entry>> {
    let (content, checksum) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    if password.is_some_and(|password| keyed_digest(password, &[JKS_PHRASE, content].concat()) != checksum) {
        return None;
    }
    let rest = &mut content.get(JKS_VERSION_2.len()..)?;
    let entries = (0..rest.try_get_u32().ok()?).map(|_| {
        let has_key = rest.try_get_u32().ok()? == JKS_KEY;
        let _alias = field(rest, size_of::<u16>())?;
        let _created_ms = rest.try_get_u64().ok()?;
        let key = if has_key { Some(field(rest, size_of::<u32>())?) } else { None };
        let chain = (0..if has_key { rest.try_get_u32().ok()? } else { 1 }).map(|_| {
            let _kind = field(rest, size_of::<u16>())?;
            field(rest, size_of::<u32>())
        });
        Some(Entry { chain: chain.collect::<Option<_>>()?, key })
    });
    entries.collect()
}

fn field(rest: &mut &[u8], length_bytes: usize) -> Option<Vec<u8>> {
    let length = rest.try_get_uint(length_bytes).ok()?;
    rest.split_off(..usize::try_from(length).ok()?).map(Into::into)
}

/// A key lies between a salt and a checksum, masked with a chain of digests that begins at the salt.
fn jks_key(protected: &[u8], password: &str) -> Option<Vec<u8>> {
    let (_, info) = parse_der(protected).ok()?;
    let (salt, rest) = info.as_sequence().ok()?.get(1)?.as_slice().ok()?.split_first_chunk::<SHA1_OUTPUT_LEN>()?;
    let (masked, checksum) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let mask = std::iter::successors(Some(salt.to_vec()), |before| Some(keyed_digest(password, before)));
    let key: Vec<u8> = masked.iter().zip(mask.skip(1).flatten()).map(|(byte, mask)| byte ^ mask).collect();
    (keyed_digest(password, &key) == checksum).then_some(key)
}

fn keyed_digest(password: &str, bytes: &[u8]) -> Vec<u8> {
    let input: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).chain(bytes.iter().copied()).collect();
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input).as_ref().into()
}
