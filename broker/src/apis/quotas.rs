//! DescribeClientQuotas and AlterClientQuotas.

use futures::future::join_all;
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::describe_client_quotas_request::ComponentData;
use sakia_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use sakia_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest, DescribeClientQuotasResponse,
    alter_client_quotas_request as asked, alter_client_quotas_response as answered,
};
use sakia_protocol::protocol::StrBytes;
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::format::Format;
use sakia_state::proto::{AlterQuota, Quota, QuotaEntity, QuotaName, command};
use sakia_state::{FORMAT_VERSION, State, Traffic};

use super::items::{once, repeated, within_admin_limit};
use crate::call::{Call, Close};

const USER: &str = QuotaEntity::KINDS[0];
const CLIENT_ID: &str = QuotaEntity::KINDS[1];
const ADDRESS: &str = QuotaEntity::KINDS[2];
/// Kafka takes a rate for a whole number if it is no further above one.
const FRACTION_MAX: f64 = 1e-6;
const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

fn invalid(message: impl ToString) -> Failure {
    Failure::new(ResponseError::InvalidRequest, message)
}

/// A name as it is stored. An address has many spellings.
fn stored_name(kind: &str, name: &Option<StrBytes>) -> Option<StrBytes> {
    let address = name.as_ref().filter(|_| kind == ADDRESS).and_then(|name| QuotaEntity::canonical_address(name));
    address.map(text).or_else(|| name.clone())
}

pub(super) async fn describe(
    call: Call,
    request: DescribeClientQuotasRequest,
) -> Result<DescribeClientQuotasResponse, Close> {
    let allowed = call.authorize(Operation::DescribeConfigs, Resource::Cluster);
    let response = DescribeClientQuotasResponse::default();
    if let Err(Failure { code, message }) = allowed.and_then(|()| check_filter(&request.components)) {
        return Ok(response.with_error_code(code).with_error_message(message).with_entries(None));
    }
    let state = call.services.node.barrier().await?;
    let entries = state.quotas().map(entry).filter_map(|mut entry| {
        for wanted in &request.components {
            let part = entry.entity.iter_mut().find(|part| part.entity_type == wanted.entity_type)?;
            if wanted.match_type != MATCH_ANY {
                if part.entity_name != stored_name(&wanted.entity_type, &wanted._match) {
                    return None;
                }
                // A tool looks for the spelling that it asked with.
                part.entity_name = wanted._match.clone();
            }
        }
        (!request.strict || entry.entity.len() == request.components.len()).then_some(entry)
    });
    Ok(response.with_error_message(None).with_entries(Some(entries.collect())))
}

fn check_filter(components: &[ComponentData]) -> Result<(), Failure> {
    for component in components {
        if component.entity_type.is_empty() {
            return Err(invalid("a filter's entity type is empty"));
        }
        if ![USER, CLIENT_ID, ADDRESS].contains(&component.entity_type.as_str()) {
            return Err(Failure::new(ResponseError::UnsupportedVersion, "an entity's type is user, client-id or ip"));
        }
        if !matches!(
            (component.match_type, &component._match),
            (MATCH_EXACT, Some(_)) | (MATCH_DEFAULT | MATCH_ANY, None)
        ) {
            return Err(invalid("a filter has a name exactly if its match type is 0, and the other types are 1 and 2"));
        }
    }
    once(!repeated(components.iter().map(|component| &component.entity_type)).is_empty())?;
    if components.len() > 1 && components.iter().any(|component| component.entity_type.as_str() == ADDRESS) {
        return Err(invalid("a filter for an ip cannot name a user or a client-id too"));
    }
    Ok(())
}

fn entry(mut quota: Quota) -> EntryData {
    let QuotaEntity { user, client_id, address } = quota.entity.take().unwrap_or_default();
    let parts = [(USER, user), (CLIENT_ID, client_id), (ADDRESS, address)].into_iter().filter_map(|(kind, part)| {
        Some(EntityData::default().with_entity_type(kind.into()).with_entity_name(part?.name.map(text)))
    });
    let values = quota.rates().map(|(it, rate)| ValueData::default().with_key(it.key().into()).with_value(rate));
    EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}

pub(super) async fn alter(call: Call, request: AlterClientQuotasRequest) -> Result<AlterClientQuotasResponse, Close> {
    within_admin_limit(request.entries.len())?;
    let allowed =
        call.authorize(Operation::AlterConfigs, Resource::Cluster).inspect_err(call.refused("quota.set", "cluster"));
    let node = &call.services.node;
    // What a removal means depends on the format, which may just have risen (R6).
    let needs_barrier = request.validate_only || node.state().format() < FORMAT_VERSION;
    let state = if needs_barrier && allowed.is_ok() { node.barrier().await? } else { node.state() };
    let key = |entry: &asked::EntryData| {
        let mut parts: Vec<_> = entry
            .entity
            .iter()
            .map(|it| (it.entity_type.clone(), stored_name(&it.entity_type, &it.entity_name)))
            .collect();
        parts.sort();
        parts
    };
    let repeats = repeated(request.entries.iter().map(key));
    let call = &call;
    let state = &state;
    let repeats = &repeats;
    let allowed = &allowed;
    let entries = request.entries.into_iter().map(|entry| async move {
        let altered = async {
            allowed.clone()?;
            once(repeats.contains(&key(&entry)))?;
            let alter = command::Kind::AlterQuota(alteration(&entry, state)?);
            call.execute_unless(request.validate_only, state, alter).await
        };
        let Failure { code, message } = Failure::of(altered.await);
        let parts = entry.entity.into_iter().map(|part| {
            answered::EntityData::default().with_entity_type(part.entity_type).with_entity_name(part.entity_name)
        });
        answered::EntryData::default().with_entity(parts.collect()).with_error_code(code).with_error_message(message)
    });
    Ok(AlterClientQuotasResponse::default().with_entries(join_all(entries).await))
}

fn alteration(entry: &asked::EntryData, state: &State) -> Result<AlterQuota, Failure> {
    let mut entity = QuotaEntity::default();
    for part in &entry.entity {
        let place = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            ADDRESS => &mut entity.address,
            kind => return Err(invalid(format_args!("an entity's type is user, client-id or ip, not {kind:.100}"))),
        };
        once(place.replace(QuotaName { name: part.entity_name.as_deref().map(Into::into) }).is_some())?;
    }
    once(!repeated(entry.ops.iter().map(|op| &op.key)).is_empty())?;
    let mut alter = AlterQuota { entity: Some(entity), ..AlterQuota::default() };
    for op in &entry.ops {
        let key = op.key.as_str();
        match (Traffic::ALL.into_iter().find(|traffic| traffic.key() == key), op.remove) {
            (Some(traffic), false) => alter.set(traffic, checked_rate(traffic, op.value)?),
            (Some(traffic), true) if can_hold(state, traffic) => alter.set(traffic, 0.0),
            // As on Kafka, to remove what cannot be set does nothing.
            (_, true) => {}
            (None, false) => {
                let keys = Traffic::ALL.map(Traffic::key).join(", ");
                return Err(invalid(format_args!("there is no quota {key:.100}; there are {keys}")));
            }
        }
    }
    Ok(alter)
}

/// Whether the cluster's format has this kind of quota.
fn can_hold(state: &State, traffic: Traffic) -> bool {
    let mut alter = AlterQuota::default();
    alter.set(traffic, 1.0);
    alter.needs().format <= state.format()
}

fn checked_rate(traffic: Traffic, rate: f64) -> Result<f64, Failure> {
    let is_whole_up_to = |most: f64| (1.0..=most).contains(&rate) && rate.fract() <= FRACTION_MAX;
    let is_positive = rate > 0.0 && rate.is_finite();
    let (is_valid, rule) = match traffic {
        Traffic::Produce | Traffic::Fetch => (is_whole_up_to(i64::MAX as f64), "a whole number of bytes a second"),
        Traffic::Request => (is_positive, "a percentage of one thread's time"),
        Traffic::Mutation => (is_positive, "a number of partitions a second"),
        Traffic::Connection => (is_whole_up_to(i32::MAX.into()), "a whole number of connections a second below 2^31"),
    };
    if is_valid { Ok(rate) } else { Err(invalid(format_args!("{} is {rule}, above 0", traffic.key()))) }
}
