//! A signed list of every object in a restored copy, so that any change to the copy shows.

use std::collections::BTreeMap;
use std::fmt::Write;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use ring::digest::{Context, SHA256};
use sakia_kernels::worm::{Signature, worm_signature_decision};
use sakia_state::signing::{PublicKey, SigningKey, halves, is_signed};
use sakia_store::{Part, StoreError};
use sakia_wal::bucket::frame::Kind;
use sakia_wal::bucket::{Bucket, BucketError, keys};
use sakia_wal::proto::ManifestBody;

use crate::error::MISSING;
use crate::progress::Progress;
use crate::reader::PIECE_BYTES;

const DOMAIN: &[u8] = b"sakia manifest 1\n";
const OBJECTS_AT_ONCE: usize = 16;

/// Each object's size and SHA-256, by key.
pub(crate) type Digests = BTreeMap<String, (u64, [u8; 32])>;

/// The manifest of all that the bucket holds and of `known`, which is believed and need not be stored yet.
pub(crate) async fn sign(
    bucket: &Bucket,
    key: &SigningKey,
    mut known: Digests,
    progress: &dyn Progress,
) -> Result<Bytes, BucketError> {
    let mut rest = sizes(bucket).await?;
    rest.retain(|key, _| !known.contains_key(key));
    progress.begin("signing", rest.values().sum());
    known.extend(digests(bucket, rest, progress).await?);
    let mut lines = String::new();
    for (key, (size, digest)) in known {
        let _ = writeln!(lines, "{} {size} {key}", hex::encode(digest));
    }
    let signature = key.sign(DOMAIN, lines.as_bytes()).into();
    let body = ManifestBody { public_key: Bytes::copy_from_slice(&key.public()), signature };
    Ok(bucket.seal(lines.into_bytes(), Kind::Manifest, &body))
}

/// What the manifest lists, if `trusted` signed it.
pub(crate) async fn read(bucket: &Bucket, trusted: &PublicKey) -> Result<Digests, BucketError> {
    let manifest = bucket.read::<ManifestBody>(keys::MANIFEST, Kind::Manifest).await?;
    let signer = manifest.as_ref().map(|(body, lines)| {
        let holds = is_signed(&body.public_key, DOMAIN, lines, &body.signature);
        (halves(&body.public_key.as_ref().try_into().unwrap_or_default()), holds)
    });
    let reason = match worm_signature_decision(signer, halves(trusted)) {
        Signature::Trusted => match manifest.and_then(|(_, lines)| parse(&lines)) {
            Some(listed) => return Ok(listed),
            None => "its list does not parse".into(),
        },
        Signature::Unsigned => format!("{MISSING}, so nothing here is signed"),
        Signature::Forged => "its signature does not match its list".into(),
        Signature::Stranger => "it is signed with another key than the trusted one".into(),
    };
    Err(BucketError::damaged(keys::MANIFEST, reason))
}

fn parse(lines: &[u8]) -> Option<Digests> {
    let line = |line: &str| {
        let (digest, rest) = line.split_once(' ')?;
        let (size, key) = rest.split_once(' ')?;
        Some((key.to_owned(), (size.parse().ok()?, hex::decode(digest).ok()?.try_into().ok()?)))
    };
    std::str::from_utf8(lines).ok()?.lines().map(line).collect()
}

/// Of every object but the manifest.
pub(crate) async fn sizes(bucket: &Bucket) -> Result<BTreeMap<String, u64>, StoreError> {
    let mut sizes: BTreeMap<String, u64> = bucket.walk("").map_ok(|it| (it.key, it.size)).try_collect().await?;
    sizes.remove(keys::MANIFEST);
    Ok(sizes)
}

/// An object that has gone is left out.
pub(crate) async fn digests(
    bucket: &Bucket,
    sizes: BTreeMap<String, u64>,
    progress: &dyn Progress,
) -> Result<Digests, StoreError> {
    let reads = stream::iter(sizes).map(|(key, size)| digest(bucket, key, size, progress));
    reads.buffer_unordered(OBJECTS_AT_ONCE).try_filter_map(|found| std::future::ready(Ok(found))).try_collect().await
}

async fn digest(
    bucket: &Bucket,
    key: String,
    size: u64,
    progress: &dyn Progress,
) -> Result<Option<(String, (u64, [u8; 32]))>, StoreError> {
    let mut context = Context::new(&SHA256);
    for start in (0..size).step_by(PIECE_BYTES as usize) {
        let Some(bytes) = bucket.get(&key, Part::Range(start..start + PIECE_BYTES)).await? else { return Ok(None) };
        context.update(&bytes);
        progress.advance(bytes.len() as u64);
    }
    Ok(Some((key, (size, context.finish().as_ref().try_into().unwrap_or_default()))))
}
