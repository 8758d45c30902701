//! A file's imports.

use std::collections::BTreeSet;

use prost_reflect::prost_types::FileDescriptorProto;

/// As in a descriptor: `public` and `weak` are indexes into `paths`.
#[derive(Default)]
pub(super) struct Imports {
    pub(super) paths: Vec<String>,
    pub(super) public: Vec<i32>,
    pub(super) weak: Vec<i32>,
}

impl Imports {
    pub(super) fn of(file: &FileDescriptorProto) -> Result<Imports, String> {
        let mut seen = BTreeSet::new();
        if let Some(path) = file.dependency.iter().find(|it| !seen.insert(*it)) {
            return Err(format!("it imports {path:?} twice"));
        }
        let set = |indexes: &[i32]| BTreeSet::from_iter(indexes.iter().copied()).into_iter().collect();
        Ok(Imports {
            paths: file.dependency.clone(),
            public: set(&file.public_dependency),
            weak: set(&file.weak_dependency),
        })
    }

    /// Each path, with what stands before it in source.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.paths.iter().zip(0..).map(|(path, index)| match index {
            _ if self.public.binary_search(&index).is_ok() => (path.as_str(), "public "),
            _ if self.weak.binary_search(&index).is_ok() => (path.as_str(), "weak "),
            _ => (path.as_str(), ""),
        })
    }
}
