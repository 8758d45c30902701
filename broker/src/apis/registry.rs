//! Registry, by which `sakia schema` reaches the schema registry on a Kafka port.

use sakia_protocol::registry::{RegistryRequest, RegistryResponse};
use sakia_registry::{Caller, response};

use crate::call::{Call, Close};

pub(super) async fn registry(call: Call, request: RegistryRequest) -> Result<RegistryResponse, Close> {
    let authorizer = &call.services.authorizer;
    let caller = Caller { authorizer, principal: call.principal(), holder: call.holder(), actor: call.actor() };
    let answer = call.services.registry.answer(&caller, &request).await;
    call.begin_acting()?;
    Ok(response(answer))
}
