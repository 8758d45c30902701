//! A window that an explorer has listened to. If it was cut short, the report of it calls nothing fine.

use sakia_fleet::judge;
use sakia_fleet::model::{Arrival, Model};
use sakia_fleet::report::Outcome;
use sakia_fleet::report::explored::Explored;
use serde::Serialize;

use super::feed::{Feed, Window};
use super::flags::Fleet;
use super::show;

pub(super) struct Heard {
    pub feed: Feed,
    pub is_whole: bool,
}

impl Heard {
    pub fn during<const S: u64>(mut feed: Feed, window: &Window<S>) -> anyhow::Result<Heard> {
        Ok(Heard { is_whole: feed.listen(window)?, feed })
    }

    /// `each` gets every arrival, and says whether to go on.
    pub fn reading<const S: u64>(
        mut feed: Feed,
        window: &Window<S>,
        mut each: impl FnMut(&Feed, &Arrival) -> anyhow::Result<bool>,
    ) -> anyhow::Result<Heard> {
        feed.model.read();
        let mut drain = |feed: &mut Feed, has_ended| {
            while let Some(arrival) = feed.model.take(has_ended) {
                if !each(feed, &arrival)? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let is_whole = feed.follow(window, |feed, _| drain(feed, false))?;
        drain(&mut feed, true)?;
        Ok(Heard { feed, is_whole })
    }

    pub fn model(&self) -> &Model {
        &self.feed.model
    }

    pub fn judged<T>(&self, report: Explored<T>) -> Explored<T> {
        match self.is_whole {
            true => report,
            false => Explored { diagnosis: judge::cut_short(report.diagnosis, self.model().now()), ..report },
        }
    }

    pub fn print<T: Serialize>(
        &self,
        fleet: &Fleet,
        report: Explored<T>,
        text: impl FnOnce(&T) -> anyhow::Result<()>,
    ) -> anyhow::Result<Outcome> {
        show::report(&self.judged(report), fleet.json, text)
    }
}
