//! Authentication, credentials, delegation tokens, ACLs and quotas.

use kafka_protocol::messages::*;

use crate::guard::shape::*;

/// An ACL, or a filter over ACLs.
const ACL: &[Field] = &[
    int8("resource_type"),
    string("resource_name"),
    int8("pattern_type"),
    string("principal"),
    string("host"),
    int8("operation"),
    int8("permission_type"),
];

const PRINCIPAL: &[Field] = &[string("principal_type"), string("principal_name")];

pub(super) const APIS: &[Api] = &[
    api::<SaslHandshakeRequest>(&[string("mechanism")]),
    api::<SaslAuthenticateRequest>(&[bytes("auth_bytes")]),
    api::<DescribeUserScramCredentialsRequest>(&[structs("users", &[string("name")])]),
    api::<AlterUserScramCredentialsRequest>(&[
        structs("deletions", &[string("name"), int8("mechanism")]),
        structs(
            "upsertions",
            &[string("name"), int8("mechanism"), int32("iterations"), bytes("salt"), bytes("salted_password")],
        ),
    ]),
    api::<CreateDelegationTokenRequest>(&[
        string("owner_principal_type").since(3),
        string("owner_principal_name").since(3),
        structs("renewers", PRINCIPAL),
        int64("max_lifetime_ms"),
    ]),
    api::<RenewDelegationTokenRequest>(&[bytes("hmac"), int64("renew_period_ms")]),
    api::<ExpireDelegationTokenRequest>(&[bytes("hmac"), int64("expiry_time_period_ms")]),
    api::<DescribeDelegationTokenRequest>(&[structs("owners", PRINCIPAL)]),
    api::<DescribeAclsRequest>(ACL),
    api::<CreateAclsRequest>(&[structs("creations", ACL)]),
    api::<DeleteAclsRequest>(&[structs("filters", ACL)]),
    api::<DescribeClientQuotasRequest>(&[
        structs("components", &[string("entity_type"), int8("match_type"), string("match")]),
        boolean("strict"),
    ]),
    api::<AlterClientQuotasRequest>(&[
        structs(
            "entries",
            &[
                structs("entity", &[string("entity_type"), string("entity_name")]),
                structs("ops", &[string("key"), float64("value"), boolean("remove")]),
            ],
        ),
        boolean("validate_only"),
    ]),
];
