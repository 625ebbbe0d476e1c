/// Which waiting calls go first. Limits and pauses hold for all alike.
///
/// A lower call is not passed over for ever: after ten seconds of that, it gets one turn in ten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// For work that can wait, such as a backfill. It is the first to be shed from a full queue.
    Low,
    /// The default.
    #[default]
    Normal,
    /// For a call that a person is waiting on.
    High,
}

impl Priority {
    /// The priorities below this one, lowest first.
    pub(crate) fn lower(self) -> impl Iterator<Item = Self> {
        [Self::Low, Self::Normal].into_iter().take(self as usize)
    }
}

/// A count of calls for each priority.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Census([u32; 3]);

impl Census {
    /// Returns how many of that priority there now are.
    pub(crate) fn add(&mut self, priority: Priority) -> u32 {
        self.0[priority as usize] = self.of(priority).wrapping_add(1);
        self.0[priority as usize]
    }

    /// Returns how many of that priority are left.
    pub(crate) fn remove(&mut self, priority: Priority) -> u32 {
        self.0[priority as usize] -= 1;
        self.0[priority as usize]
    }

    pub(crate) fn of(self, priority: Priority) -> u32 {
        self.0[priority as usize]
    }

    pub(crate) fn at_least(self, priority: Priority) -> u32 {
        self.0[priority as usize..].iter().sum()
    }

    pub(crate) fn total(self) -> u32 {
        self.at_least(Priority::Low)
    }
}
