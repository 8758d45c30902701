//! A broker's settings for logins and ACLs.

use std::time::Duration;

use crate::delegation::DelegationConfig;
use crate::{DecoyKey, Mechanism, OauthConfig, OpaConfig};

#[derive(Debug, Clone, Default)]
pub struct SecurityConfig {
    /// ACLs or OPA decide. Otherwise everyone may do everything.
    pub authorizes: bool,
    /// It decides in place of the ACLs.
    pub opa: Option<OpaConfig>,
    /// Names, without `User:`.
    pub superusers: Vec<String>,
    pub mechanisms: Vec<Mechanism>,
    /// How long a SASL login holds at most.
    pub reauth_interval: Option<Duration>,
    /// A broker with a SASL listener must be given the cluster's.
    pub decoy_key: DecoyKey,
    pub oauth: Option<OauthConfig>,
    /// Without it, delegation tokens are off.
    pub delegation: Option<DelegationConfig>,
}
