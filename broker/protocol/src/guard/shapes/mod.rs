//! The shape of every request that a client may send, by subject. Field names follow Kafka's message definitions.

mod admin;
mod data;
mod groups;
mod replies;
mod security;
mod shares;
mod transactions;

use super::shape::{Api, Field, api, bytes, int32, string, structs};
use crate::governance::GovernanceRequest;
use crate::import::ImportRequest;
use crate::registry::RegistryRequest;
use crate::rewind::RewindRequest;

pub(super) use groups::{ASSIGNMENT, SUBSCRIPTION};
pub(super) use replies::REPLIES;

/// The request header after its API key and version.
pub(super) const HEADER: &[Field] = &[int32("correlation_id"), string("client_id")];

/// Topics by name, each with a list of partitions.
const TOPIC_PARTITIONS: Field = structs("topics", &[string("name"), int32("partitions").array()]);

/// Every API with a shape, the busiest first.
pub(super) const BY_SUBJECT: &[&[Api]] =
    &[data::APIS, groups::APIS, shares::APIS, transactions::APIS, admin::APIS, security::APIS, OWN];

const OWN: &[Api] = &[
    api::<ImportRequest>(&[bytes("body")]),
    api::<RegistryRequest>(&[bytes("body")]),
    api::<RewindRequest>(&[bytes("body")]),
    api::<GovernanceRequest>(&[bytes("body")]),
];

pub(super) fn apis() -> impl Iterator<Item = &'static Api> {
    BY_SUBJECT.iter().copied().flatten()
}
