//! Which keys a user means.

use zenoh::key_expr::{OwnedKeyExpr, keyexpr};

use crate::keys::{self, Class};

/// Key expressions, spelled in full.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selector(pub(crate) Vec<String>);

/// Whether some key matches both expressions.
pub(crate) fn overlap(one: &str, other: &str) -> bool {
    keyexpr::new(one).is_ok_and(|one| keyexpr::new(other).is_ok_and(|other| one.intersects(other)))
}

impl Selector {
    /// Takes a key expression with or without its base. It may also begin at the class, or be only a subject.
    pub fn new(base: &str, text: &str) -> Result<Selector, String> {
        let text = text.trim().trim_matches('/');
        let text = OwnedKeyExpr::autocanonize(text.to_owned()).map_err(|_| {
            format!(
                "{text:?} is no selector; write chunks with slashes between them, * for any one and ** for any number"
            )
        })?;
        let is_whole = |rest: &&str| rest.starts_with("v1/") || rest.starts_with('*');
        let rest = keys::strip_base(base, &text).filter(is_whole).unwrap_or(&text);
        let forms = match rest.split('/').next().and_then(Class::named) {
            Some(_) => vec![format!("v1/*/{rest}")],
            None if is_whole(&rest) => vec![rest.into()],
            None if rest.contains("/v1/") => {
                return Err(format!("{rest:?} has another base; name it with --zenoh-base"));
            }
            None => vec![format!("v1/*/*/*/{rest}"), format!("v1/*/@rpc/*/{rest}")],
        };
        Ok(Selector(forms.iter().map(|form| keys::under(base, form)).collect()))
    }

    /// All that is published under some bases.
    pub fn under(bases: &[&str]) -> Selector {
        Selector(bases.iter().map(|base| keys::under(base, "v1/**")).collect())
    }

    /// Where a router with an admin space describes itself.
    pub fn of_routers() -> Selector {
        Selector(vec!["@/*/router".into()])
    }

    /// The same, and the replies to every procedure.
    pub fn with_replies(mut self, base: &str) -> Selector {
        self.0.push(keys::under(base, "v1/*/@rpc/**"));
        self
    }

    pub(crate) fn matches(&self, key: &str) -> bool {
        self.0.iter().any(|expression| overlap(expression, key))
    }

    /// Those that reach no procedure, and nothing of Zenoh's own: a wildcard never matches a chunk that begins with `@`.
    pub(crate) fn of_data(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|expression| !expression.contains('@')).cloned()
    }
}
