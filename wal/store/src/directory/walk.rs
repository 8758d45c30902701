//! Lists a directory store a page at a time, so that memory does not grow with the number of objects.

use std::fs::{self, ReadDir};
use std::io;
use std::sync::Arc;

use super::root::{Root, explain, unless_missing};
use crate::{Listed, StoreError};

const PAGE_KEYS: usize = 1000;

pub(super) struct Walk {
    root: Arc<Root>,
    /// The folder to list, until the first page opens it.
    start: Option<String>,
    /// The folders being read, outermost first, each with the start of its keys.
    open: Vec<(String, ReadDir)>,
}

impl Walk {
    pub(super) fn new(root: Arc<Root>, folder: &str) -> Walk {
        Walk { root, start: Some(folder.trim_end_matches('/').to_owned()), open: Vec::new() }
    }

    /// The next objects; none at the end.
    pub(super) fn next_page(&mut self) -> Result<Vec<Listed>, StoreError> {
        if let Some(folder) = self.start.take() {
            // GC lists now and then, which makes this the place to tidy up after other processes.
            self.root.clear_staging();
            let (prefix, path) = match folder.as_str() {
                "" => (String::new(), self.root.path().to_owned()),
                folder => (format!("{folder}/"), self.root.path_of(folder)?),
            };
            let entries = unless_missing(fs::read_dir(&path)).map_err(|error| explain("list", &path, &error))?;
            self.open.extend(entries.map(|entries| (prefix, entries)));
        }
        let page = self.read();
        self.root.check_present()?;
        page.map_err(|error| explain("list", self.root.path(), &error))
    }

    fn read(&mut self) -> io::Result<Vec<Listed>> {
        let mut page = Vec::new();
        while page.len() < PAGE_KEYS
            && let Some((prefix, entries)) = self.open.last_mut()
        {
            let Some(entry) = entries.next().transpose()? else {
                self.open.pop();
                continue;
            };
            let name = entry.file_name();
            let Some(name) = name.to_str().filter(|name| !name.starts_with('.')) else { continue };
            let key = format!("{prefix}{name}");
            match unless_missing(fs::metadata(entry.path()))? {
                Some(found) if found.is_dir() => {
                    self.open.extend(unless_missing(fs::read_dir(entry.path()))?.map(|inner| (key + "/", inner)));
                }
                Some(found) => page.push(Listed { key, size: found.len() }),
                None => {}
            }
        }
        Ok(page)
    }
}
