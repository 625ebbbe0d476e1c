//! What a learner shows of its limits and attempts, and takes in from elsewhere.

use super::{Learner, Traffic};
use crate::limit::{Basis, Entry, Findings, Group, Moment, News, Number, Sender, Status, Traits};

impl Learner {
    /// Whether it has ever had a limit to show.
    #[inline]
    pub(crate) fn is_limited(&self) -> bool {
        self.learned.is_some() || !self.quotas.is_empty() || self.has_news()
    }

    pub(crate) fn statuses(&self, now: Moment) -> impl Iterator<Item = Status> {
        let beliefs = self.learned.iter().flat_map(|it| it.all());
        beliefs
            .map(move |it| it.status(now))
            .chain(self.quotas.statuses(now))
    }

    /// Those that cover one request.
    pub(crate) fn statuses_of<'a>(
        &'a self,
        traits: &'a Traits,
        now: Moment,
    ) -> impl Iterator<Item = Status> {
        let beliefs = self.beliefs(traits).map(move |it| it.status(now));
        beliefs.chain(self.quotas.statuses_of(traits, now))
    }

    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        !self.quotas.news.is_empty() || self.learned.as_ref().is_some_and(|it| !it.news.is_empty())
    }

    pub(crate) fn take_news(&mut self) -> Vec<News> {
        let mut news = std::mem::take(&mut self.quotas.news);
        news.extend(
            self.learned
                .iter_mut()
                .flat_map(|it| std::mem::take(&mut it.news)),
        );
        news
    }

    /// Puts into force a limit that an earlier run or another process has found.
    pub(crate) fn inherit(&mut self, status: &Status, traffic: &Traffic, now: Moment) {
        if status.basis() == Basis::Learned || self.quotas.covering(&status.sample).next().is_none()
        {
            (traffic.learned(&mut self.learned)).inherit(status, &self.log, traffic, now);
        }
    }

    /// Takes in what another process has found for a group. It replaces what was learned for that.
    pub(crate) fn replace(&mut self, found: &Findings, traffic: &Traffic, now: Moment) {
        if let Some(learned) = &mut self.learned {
            learned.keep_only(
                &found.sample,
                found.sample.group(found.breadth),
                &found.limits,
                now,
            );
        }
        found
            .limits
            .iter()
            .for_each(|it| self.inherit(it, traffic, now));
    }

    /// The attempts of an `account` after `cursor` whose fate is known, for other processes to learn from.
    pub(crate) fn export(
        &self,
        account: Group,
        cursor: &mut Number,
        traffic: &Traffic,
        now: Moment,
    ) -> Vec<Entry> {
        self.log
            .export(account, cursor, now - traffic.latency.patience(), now)
    }

    /// Whether there are more of those to come.
    pub(crate) fn has_sent_since(&self, account: Group, cursor: Number) -> bool {
        let mut later = self
            .log
            .entries
            .iter()
            .rev()
            .take_while(|it| it.number > cursor);
        later.any(|it| it.sender == Sender::Us && account.covers(&it.traits))
    }

    pub(crate) fn import(&mut self, attempts: impl Iterator<Item = Entry>, now: Moment) {
        let count = |it: &Entry| {
            if let Some(learned) = &mut self.learned {
                learned.on_peers_attempts(it);
            }
        };
        self.log.merge(attempts.inspect(count), now);
    }
}
