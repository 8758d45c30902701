//! DescribeClientQuotas and AlterClientQuotas.

use futures::future::join_all;
use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::describe_client_quotas_request::ComponentData;
use sakia_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use sakia_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest, DescribeClientQuotasResponse,
    alter_client_quotas_request as asked, alter_client_quotas_response as answered,
};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::proto::{AlterQuota, Quota, QuotaEntity, QuotaName, command};

use super::items::{once, repeated, within_admin_limit};
use crate::call::{Call, Close};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
/// Kafka's tools ask for these too. There are none.
const ADDRESS: &str = "ip";
const PRODUCE_RATE: &str = "producer_byte_rate";
const FETCH_RATE: &str = "consumer_byte_rate";
/// Kafka has these as well. Storing one would promise a limit that nothing keeps.
const NOT_ENFORCED: [&str; 2] = ["request_percentage", "controller_mutation_rate"];
const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

fn invalid(message: impl ToString) -> Failure {
    Failure::new(ResponseError::InvalidRequest, message)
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
    let entries = state.quotas().map(entry).filter(|entry| {
        let fits = |wanted: &ComponentData| {
            let mut parts = entry.entity.iter().filter(|part| part.entity_type == wanted.entity_type);
            parts.any(|part| wanted.match_type == MATCH_ANY || part.entity_name == wanted._match)
        };
        request.components.iter().all(fits) && (!request.strict || entry.entity.len() == request.components.len())
    });
    Ok(response.with_error_message(None).with_entries(Some(entries.collect())))
}

fn check_filter(components: &[ComponentData]) -> Result<(), Failure> {
    for component in components {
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
    once(!repeated(components.iter().map(|component| &component.entity_type)).is_empty())
}

fn entry(Quota { entity, produce_rate, fetch_rate }: Quota) -> EntryData {
    let QuotaEntity { user, client_id } = entity.unwrap_or_default();
    let parts = [(USER, user), (CLIENT_ID, client_id)].into_iter().filter_map(|(kind, part)| {
        Some(EntityData::default().with_entity_type(kind.into()).with_entity_name(part?.name.map(text)))
    });
    let rates = [(PRODUCE_RATE, produce_rate), (FETCH_RATE, fetch_rate)].into_iter().filter(|(_, rate)| *rate > 0);
    let values = rates.map(|(key, rate)| ValueData::default().with_key(key.into()).with_value(rate as f64));
    EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}

pub(super) async fn alter(call: Call, request: AlterClientQuotasRequest) -> Result<AlterClientQuotasResponse, Close> {
    within_admin_limit(request.entries.len())?;
    let allowed = call.authorize(Operation::AlterConfigs, Resource::Cluster);
    let node = &call.services.node;
    let state = if request.validate_only && allowed.is_ok() { node.barrier().await? } else { node.state() };
    let key = |entry: &asked::EntryData| {
        let mut parts: Vec<_> =
            entry.entity.iter().map(|it| (it.entity_type.clone(), it.entity_name.clone())).collect();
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
            call.execute_unless(request.validate_only, state, command::Kind::AlterQuota(alteration(&entry)?)).await
        };
        let Failure { code, message } = Failure::of(altered.await);
        let parts = entry.entity.into_iter().map(|part| {
            answered::EntityData::default().with_entity_type(part.entity_type).with_entity_name(part.entity_name)
        });
        answered::EntryData::default().with_entity(parts.collect()).with_error_code(code).with_error_message(message)
    });
    Ok(AlterClientQuotasResponse::default().with_entries(join_all(entries).await))
}

fn alteration(entry: &asked::EntryData) -> Result<AlterQuota, Failure> {
    let mut entity = QuotaEntity::default();
    for part in &entry.entity {
        let place = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            ADDRESS => return Err(invalid("an address has no quotas; see --max-connections-per-address")),
            _ => return Err(invalid("a quota's entity is a user, a client-id, or both")),
        };
        once(place.replace(QuotaName { name: part.entity_name.as_deref().map(Into::into) }).is_some())?;
    }
    let mut alter = AlterQuota { entity: Some(entity), ..AlterQuota::default() };
    for op in &entry.ops {
        let place = match op.key.as_str() {
            PRODUCE_RATE => &mut alter.produce_rate,
            FETCH_RATE => &mut alter.fetch_rate,
            key if op.remove && NOT_ENFORCED.contains(&key) => continue,
            key => return Err(invalid(format_args!("the quotas are {PRODUCE_RATE} and {FETCH_RATE}, not {key:.100}"))),
        };
        let is_whole = (1.0..=i64::MAX as f64).contains(&op.value) && op.value.fract() == 0.0;
        if !op.remove && !is_whole {
            return Err(invalid(format_args!("{} is a whole number of bytes a second, above 0", op.key.as_str())));
        }
        once(place.replace(if op.remove { 0 } else { op.value as u64 }).is_some())?;
    }
    Ok(alter)
}
