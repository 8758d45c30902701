//! Which of a client's quotas applies.

/// How one part of a quota's entity fits a client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Named,
    Default,
    /// The entity has no such part, so clients that differ in it share the quota.
    Absent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QuotaLevel {
    pub user: Fit,
    pub client_id: Fit,
}

/// The first of Kafka's eight levels at which a quota is set for the client.
pub fn user_client_quota_precedence(is_set: impl Fn(QuotaLevel) -> bool) -> Option<QuotaLevel> {
    if let Some(level) = first_of_user(Fit::Named, &is_set) {
        return Some(level);
    }
    if let Some(level) = first_of_user(Fit::Default, &is_set) {
        return Some(level);
    }
    first_of_user(Fit::Absent, &is_set)
}

fn first_of_user(user: Fit, is_set: &impl Fn(QuotaLevel) -> bool) -> Option<QuotaLevel> {
    let level = |client_id| QuotaLevel { user, client_id };
    if is_set(level(Fit::Named)) {
        Some(level(Fit::Named))
    } else if is_set(level(Fit::Default)) {
        Some(level(Fit::Default))
    } else if !matches!(user, Fit::Absent) && is_set(level(Fit::Absent)) {
        Some(level(Fit::Absent))
    } else {
        None
    }
}
