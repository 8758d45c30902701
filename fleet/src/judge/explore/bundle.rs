//! Whether a bundle is whole, and the broker's own.

use serde_json::value::RawValue;

use super::producer_called;
use crate::keys::{self, Class, clip};
use crate::model::Model;
use crate::registry::BUNDLE;
use crate::report::documents::{Bundle, BundleContent};
use crate::report::explored::BundleSummary;

/// The key on which to ask one broker for its bundle.
pub fn bundle_key(model: &Model, broker: &str) -> Result<String, String> {
    let id = producer_called(model, broker)?;
    let registry = model.table.producers.get(id).and_then(|producer| producer.registry.given.as_ref());
    match registry.map(|it| it.type_of(Class::Rpc, BUNDLE)) {
        _ if id.node_id().is_none() => Err(format!("{id} is no broker")),
        Some(None) => Err(format!("{id} is of a release that serves no bundle")),
        _ => Ok(id.key(Class::Rpc, BUNDLE)),
    }
}

/// `None` while no answer has come on that key, or only one that is not signed by a broker whose health is.
pub fn bundle(model: &Model, key: &str) -> Option<Result<(Vec<u8>, BundleSummary), String>> {
    let row = model.table.rows.get(key).filter(|row| !(row.is_unproven && model.hears_proof()));
    if let Some(bytes) = row.and_then(|row| row.value.as_deref()) {
        return Some(check_bundle(bytes).map(|summary| (bytes.to_vec(), summary)));
    }
    let error = model.table.unanswered.get(key)?;
    Some(Err(error.as_ref().map_or("it did not answer".into(), |error| format!("it refused: {error}"))))
}

pub fn check_bundle(bytes: &[u8]) -> Result<BundleSummary, String> {
    let unreadable = |error: serde_json::Error| format!("this is no whole bundle: {}", clip(&error.to_string()));
    let Bundle::<Box<RawValue>> { sha256, content } = serde_json::from_slice(bytes).map_err(unreadable)?;
    if sha256 != keys::hash(content.get().as_bytes(), 64) {
        return Err("its content does not match its hash, so it was damaged, edited or reformatted".into());
    }
    let content: BundleContent = serde_json::from_str(content.get()).map_err(unreadable)?;
    Ok(BundleSummary {
        node_id: content.health.node_id,
        sha256,
        settings: content.settings.len(),
        metrics: content.metrics.len(),
        metrics_dropped: content.metrics_dropped,
        findings: content.findings.len(),
    })
}
