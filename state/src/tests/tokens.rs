use super::*;
use crate::Founding;
use crate::limits::Cap;
use crate::proto::{
    ChangeToken, CreateToken, DelegationToken, SweepTokens, UserChange, Verifier, security_command, token_command,
};

const HOUR_MS: i64 = 60 * MINUTE_MS;

fn founded() -> Cluster {
    Cluster::newest_with_topic().0
}

/// It has the renewer `User:renewer`, and its id is its digest.
fn creation(id: &str, owner: &str, requester: &str) -> CreateToken {
    let token = DelegationToken {
        id: id.into(),
        digest: id.into(),
        owner: format!("User:{owner}"),
        requester: format!("User:{requester}"),
        renewers: vec!["User:renewer".into()],
        ..DelegationToken::default()
    };
    let lifetime_max_ms = 7 * DAY_MS as u64;
    CreateToken { token: Some(token), lifetime_max_ms, period_max_ms: DAY_MS as u64, ..CreateToken::default() }
}

impl Cluster {
    /// Gives the token's expiry.
    fn token_command(&mut self, kind: token_command::Kind) -> Result<i64, Code> {
        match self.run(kind.into())? {
            outcome::Kind::Token(token) => Ok(token.expiry_ms),
            other => panic!("{other:?}"),
        }
    }

    fn create_token(&mut self, create: CreateToken) -> Result<i64, Code> {
        self.token_command(token_command::Kind::Create(create))
    }

    fn change_token(&mut self, id: &str, user: &str, renews: bool, period_ms: i64) -> Result<i64, Code> {
        let principal = format!("User:{user}");
        let change = ChangeToken { digest: id.into(), principal, renews, period_ms, period_max_ms: DAY_MS as u64 };
        self.token_command(token_command::Kind::Change(change))
    }

    /// Says whether it needed an entry.
    fn sweep_tokens_at(&mut self, now_ms: i64) -> bool {
        self.now_ms = now_ms;
        self.run(token_command::Kind::Sweep(SweepTokens {}).into()).unwrap();
        !self.facts.is_empty()
    }

    fn token_ids(&self) -> Vec<&str> {
        self.state.tokens().map(|token| token.id.as_str()).collect()
    }

    fn alter_user(&mut self, name: &str, stored: &[i32], deleted: &[i32]) {
        let verifier = |&mechanism| {
            let stored_key = vec![0; 32 * mechanism as usize];
            Verifier { mechanism, iterations: 4096, salt: vec![1], stored_key, ..Verifier::default() }
        };
        let change =
            UserChange { name: name.into(), stored: stored.iter().map(verifier).collect(), deleted: deleted.into() };
        self.run(security_command::Kind::ChangeUser(change).into()).unwrap();
    }
}

#[test]
fn a_token_is_renewed_by_the_day_for_a_week_and_then_stays_expired() {
    let mut cluster = founded();
    assert_eq!(cluster.create_token(creation("a", "alice", "maker")), Ok(DAY_MS));
    assert_eq!(cluster.create_token(creation("a", "mallory", "mallory")), Err(Code::DuplicateResource));
    assert_eq!(cluster.change_token("a", "maker", true, -1), Err(Code::DelegationTokenOwnerMismatch));
    for half_days in 1..14 {
        cluster.now_ms = half_days * DAY_MS / 2;
        let expected = (cluster.now_ms + DAY_MS).min(7 * DAY_MS);
        assert_eq!(cluster.change_token("a", "renewer", true, i64::MAX), Ok(expected));
    }
    assert!(cluster.facts.is_empty(), "a renewal that changes nothing writes nothing");
    cluster.now_ms = 7 * DAY_MS;
    for renews in [true, false] {
        assert_eq!(cluster.change_token("a", "alice", renews, 1), Err(Code::DelegationTokenExpired));
    }
    assert_eq!(cluster.change_token("a", "alice", false, -1), Ok(7 * DAY_MS));
    assert_eq!(cluster.change_token("a", "alice", false, -1), Err(Code::DelegationTokenNotFound));
}

#[test]
fn an_expiry_gets_one_entry_and_its_token_is_forgotten_an_hour_later() {
    let mut cluster = founded();
    cluster.create_token(creation("a", "alice", "alice")).unwrap();
    let moments = [DAY_MS - 1, DAY_MS, DAY_MS + 1, DAY_MS + HOUR_MS - 1];
    assert_eq!(moments.map(|now_ms| cluster.sweep_tokens_at(now_ms)), [false, true, false, false]);
    assert_eq!(cluster.token_ids(), ["a"]);
    assert!(cluster.sweep_tokens_at(DAY_MS + HOUR_MS) && cluster.token_ids().is_empty());
}

#[test]
fn at_the_limit_expired_tokens_go_and_only_the_creator_of_the_most_is_refused() {
    let tokens = Cap { name: "delegation-tokens", limit: 4, reserve: 2 };
    let mut cluster = Cluster { caps: Some(Caps { tokens, ..Caps::FULL }), ..founded() };
    cluster.create_token(CreateToken { lifetime_ms: 10, ..creation("a", "alice", "greedy") }).unwrap();
    for id in ["b", "c", "d"] {
        cluster.create_token(creation(id, "alice", "greedy")).unwrap();
    }
    assert_eq!(cluster.create_token(creation("e", "bob", "greedy")), Err(Code::PolicyViolation));
    cluster.now_ms = 10;
    let usage = cluster.state.usage(Caps::FULL, 10);
    assert_eq!(usage.iter().find(|it| it.name == tokens.name).unwrap().used, 3);
    cluster.create_token(creation("e", "bob", "greedy")).unwrap();
    cluster.create_token(creation("f", "alice", "alice")).unwrap();
    assert_eq!(cluster.token_ids(), ["b", "c", "d", "e", "f"]);
}

#[test]
fn deleting_a_user_ends_the_tokens_that_it_owns_or_made_and_any_that_is_on_its_way() {
    let mut cluster = founded();
    cluster.alter_user("al", &[1, 2], &[]);
    cluster.alter_user("renewer", &[1], &[]);
    let own = |id| CreateToken { needs_user: true, ..creation(id, "al", "al") };
    for create in [own("a"), creation("b", "al", "x"), creation("c", "x", "al"), creation("d", "alice", "alice")] {
        cluster.create_token(create).unwrap();
    }
    cluster.alter_user("al", &[], &[1]);
    cluster.alter_user("renewer", &[], &[1]);
    assert_eq!(cluster.token_ids(), ["a", "b", "c", "d"]);
    cluster.alter_user("al", &[], &[2]);
    assert_eq!(cluster.token_ids(), ["d"]);
    assert_eq!(cluster.create_token(own("e")), Err(Code::DelegationTokenAuthorizationFailed));
}

#[test]
fn neither_format_1_nor_a_copy_has_tokens() {
    assert_eq!(Cluster::default().create_token(creation("a", "alice", "alice")), Err(Code::UnsupportedVersion));
    let mut cluster = founded();
    cluster.create_token(creation("a", "alice", "alice")).unwrap();
    assert_eq!(cluster.state.refounded(Founding::default()).unwrap().tokens().count(), 0);
}
