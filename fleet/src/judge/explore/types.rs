//! The schemas that producers serve, and who serves each.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::explored;
use crate::judge::Findings;
use crate::judge::schemas::{self, Scope};
use crate::keys::clip;
use crate::model::Model;
use crate::report::explored::{Explored, ServedType, Types};

/// So many of a type's producers are named, and then counted.
const PRODUCERS_NAMED_MAX: usize = 64;

/// All types, or those called `wanted`.
pub fn types(model: &Model, wanted: Option<&str>) -> Explored<Types> {
    let mut types = BTreeMap::new();
    for (schemas, producers) in schemas::by_schemas(model, Scope::Everyone) {
        let registries = producers.iter().filter_map(|(_, producer)| producer.registry.given.as_ref());
        let registries: BTreeMap<_, _> = registries.map(|registry| (Arc::as_ptr(registry), registry)).collect();
        for (name, shape) in
            schemas.types.iter().filter(|(name, _)| wanted.is_none_or(|it| it.eq_ignore_ascii_case(name)))
        {
            let served = types.entry((&schemas.app, name, &shape.digest)).or_insert_with(|| ServedType {
                app: schemas.app.clone(),
                name: name.clone(),
                digest: shape.digest.clone(),
                producers: Vec::new(),
                producer_count: 0,
                used_by: Default::default(),
                schema: RawValue::from_string(shape.text.clone()).unwrap_or_default(),
            });
            served.producer_count += producers.len();
            let room = PRODUCERS_NAMED_MAX - served.producers.len();
            served.producers.extend(producers.iter().take(room).map(|(id, _)| id.to_string()));
            for registry in registries.values() {
                let subjects = registry.subject.iter().filter(|it| it.type_name == *name);
                served.used_by.extend(subjects.map(|it| format!("{}/{}", it.class, it.path)));
                let procedures =
                    registry.procedure.iter().filter(|it| it.reply == *name || it.request.as_ref() == Some(name));
                served.used_by.extend(procedures.map(|it| format!("@rpc/{}", it.path)));
            }
        }
    }
    let mut totality = schemas::totality(model, Scope::Everyone);
    if types.is_empty() {
        let named = wanted.map(|name| format!(" called {:?}", clip(name))).unwrap_or_default();
        totality = [Findings::gap(format!("no schema{named} was heard")), totality].into_iter().collect();
    }
    let checks = [(schemas::DRIFT, schemas::drift(model, Scope::Everyone)), (schemas::TOTALITY, totality)];
    explored(model, checks, Types { types: types.into_values().collect() })
}
