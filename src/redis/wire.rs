//! One round trip: the arguments of the script and its reply, both in its order.

use std::time::Duration;

use redis::{Cmd, ErrorKind, RedisResult, Value};

use super::clock::{StoreTime, micros};
use super::pauses::Tag;
use crate::limit::{Moment, Shape};
use crate::{Basis, Rate, Unit};

#[derive(Debug)]
pub(crate) struct Ask {
    pub(super) sent: Moment,
    pub(super) lease: Duration,
    /// How long the last round trips took.
    pub(super) round_trip: Duration,
    /// How late the last answer was, by which a grant must be put off to be of use.
    pub(super) lateness: Duration,
    pub(super) recovery: Option<Recovery>,
    pub(super) permits: PermitAsk,
    pub(super) tokens: TokenAsk,
    pub(super) pauses: PauseAsk,
    /// Whether this process has calls.
    pub(super) is_busy: bool,
    pub(super) accounts: AccountsAsk,
}

/// After an outage, the members that are not back yet are still spending their shares.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recovery {
    pub(super) expected: u32,
    /// A member is back if it was heard within this long.
    pub(super) heard_within: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PermitAsk {
    pub(super) cap: Option<usize>,
    pub(super) in_flight: usize,
    /// The most that may be in flight before the answer comes.
    pub(super) keep: usize,
    pub(super) want: usize,
    /// Whether to go to the back of the line for a permit.
    pub(super) had_turn: bool,
}

#[derive(Debug, Default)]
pub(super) struct TokenAsk {
    /// The most attempts to grant.
    pub(super) attempts: usize,
    /// The attempts that wait. If more wait than are granted, the process keeps a place in line.
    pub(super) waiting: usize,
    pub(super) lines: Vec<LineAsk>,
}

#[derive(Debug)]
pub(super) struct LineAsk {
    pub(super) field: String,
    pub(super) unit: Unit,
    pub(super) rate: Rate,
    /// The cost of the first attempt, and of each one after it.
    pub(super) first: u32,
    pub(super) next: u32,
    /// Tokens to charge, or if negative to refund.
    pub(super) correction: i64,
    /// The time until the bucket is full as we know it, for a store that has missed something.
    pub(super) owed: Duration,
    /// The unused ends of grants, latest first: where each ends, and its length.
    pub(super) returned: Vec<(StoreTime, Duration)>,
}

#[derive(Debug, Default)]
pub(super) struct PauseAsk {
    /// The last change that we have heard of.
    pub(super) cursor: StoreTime,
    /// How long the store keeps a pause, however long it is.
    pub(super) kept_for: Duration,
    pub(super) lift_all: bool,
    /// The end of each pause, or `None` to lift it.
    pub(super) changes: Vec<(Tag, Option<StoreTime>)>,
}

#[derive(Debug)]
pub(super) struct AccountsAsk {
    /// Of findings, and of attempts.
    pub(super) boards: [BoardAsk; 2],
    pub(super) orders: Vec<Order>,
}

#[derive(Debug)]
pub(super) struct BoardAsk {
    /// The last note that we have read.
    pub(super) cursor: StoreTime,
    pub(super) kept_for: Duration,
    /// Each replaces any note of the same name.
    pub(super) notes: Vec<(String, String)>,
}

/// For `count` tickets of `amount` each.
#[derive(Debug)]
pub(super) struct Order {
    /// The end of its key's name.
    pub(super) meter: String,
    pub(super) shape: Shape,
    /// The time that one unit takes, and how many can go at once.
    pub(super) interval: Duration,
    pub(super) size: u32,
    /// As this process knows it: the time until all is free again, and how much is not.
    pub(super) owed: Duration,
    pub(super) spent: u32,
    pub(super) basis: Basis,
    /// What was spent with no ticket, or if negative is refunded.
    pub(super) correction: i64,
    pub(super) amount: u32,
    pub(super) count: u32,
    /// None is sold if the first would be further ahead.
    pub(super) horizon: Duration,
}

impl AccountsAsk {
    fn write(&self, command: &mut Cmd) {
        for board in &self.boards {
            command.arg(board.cursor.0).arg(micros(board.kept_for));
            command.arg(board.notes.len()).arg(&board.notes);
        }
        command.arg(self.orders.len());
        for order in &self.orders {
            command.arg(match order.shape {
                Shape::Bucket(_) => "bucket",
                Shape::Fixed(_) => "fixed",
                _ => "sliding",
            });
            command
                .arg(order.interval.as_secs_f64() * 1e6)
                .arg(order.size);
            command
                .arg(micros(order.owed))
                .arg(order.spent)
                .arg(order.basis.label());
            command
                .arg(order.correction)
                .arg(&[order.amount, order.count]);
            command.arg(micros(order.horizon));
        }
    }
}

impl Ask {
    pub(super) fn write(&self, command: &mut Cmd) {
        let Self {
            permits,
            tokens,
            pauses,
            ..
        } = self;
        let (expected, heard_within) = self.recovery.map_or((0, self.lease), |recovery| {
            (recovery.expected, recovery.heard_within)
        });
        let times = [self.lease, self.round_trip, self.lateness, heard_within];
        command
            .arg(&times.map(micros))
            .arg(expected)
            .arg(self.is_busy);

        let cap = permits.cap.unwrap_or(0).min(u32::MAX as usize);
        command.arg(&[cap, permits.in_flight, permits.keep, permits.want]);
        command.arg(permits.had_turn);

        command.arg(&[tokens.attempts, tokens.waiting, tokens.lines.len()]);
        for line in &tokens.lines {
            command.arg(&line.field);
            command.arg(line.rate.interval().as_secs_f64() * 1e6);
            command.arg(&[line.rate.burst_size(), line.first, line.next]);
            command.arg(line.correction).arg(micros(line.owed));
            command.arg(line.returned.len());
            for (end, length) in &line.returned {
                command.arg(end.0).arg(micros(*length));
            }
        }

        command.arg(pauses.cursor.0).arg(micros(pauses.kept_for));
        command.arg(pauses.lift_all).arg(pauses.changes.len());
        for (tag, until) in &pauses.changes {
            command.arg(tag.to_string());
            command.arg(until.unwrap_or_default().0);
        }
        self.accounts.write(command);
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(super) now: StoreTime,
    pub(super) roll: Roll,
    pub(super) permits: PermitAnswer,
    pub(super) tokens: TokenAnswer,
    pub(super) news: Vec<PauseNews>,
    /// Whether `news` and the boards reach to the present.
    pub(super) caught_up: bool,
    pub(super) accounts: AccountsAnswer,
}

#[derive(Debug)]
pub(super) struct AccountsAnswer {
    pub(super) busy_peers: u32,
    pub(super) boards: [BoardAnswer; 2],
    /// One for each order.
    pub(super) sales: Vec<Sale>,
}

#[derive(Debug)]
pub(super) struct BoardAnswer {
    /// Each with when it was written.
    pub(super) notes: Vec<(StoreTime, String)>,
}

#[derive(Debug)]
pub(super) struct Sale {
    /// The last ticket that was sold before these, and when the meter next had room.
    pub(super) follows: StoreTime,
    pub(super) opens: StoreTime,
    pub(super) times: Vec<StoreTime>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Roll {
    /// Whether the store remembered this process.
    pub(super) known: bool,
    pub(super) members: u32,
    /// The members that were heard within [`Recovery::heard_within`].
    pub(super) present: u32,
    /// This process's place among the members, from zero.
    pub(super) rank: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PermitAnswer {
    /// The permits that are leased to this process.
    pub(super) held: usize,
    /// Its fair part of the cap, which it gets as others give permits back.
    pub(super) entitled: usize,
    /// Whether others may soon need the permits that it does not use.
    pub(super) scarce: bool,
}

#[derive(Debug)]
pub(super) struct TokenAnswer {
    pub(super) attempts: usize,
    /// If the process has a place in line, when its turn should come.
    pub(super) turn_at: Option<StoreTime>,
    pub(super) lines: Vec<LineAnswer>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LineAnswer {
    pub(super) from: StoreTime,
    pub(super) to: StoreTime,
    pub(super) full_at: StoreTime,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PauseNews {
    pub(super) tag: Tag,
    pub(super) written: StoreTime,
    /// `None` if it was lifted.
    pub(super) until: Option<StoreTime>,
}

type Reply = (
    u64,
    (bool, u32, u32, u32),
    (usize, usize, bool),
    (usize, u64, Vec<(u64, u64, u64)>),
    (bool, Vec<(String, u64, u64)>),
    (u32, Notes, Notes, Vec<(u64, u64, Vec<u64>)>),
);

type Notes = (bool, Vec<(u64, String)>);

impl Answer {
    pub(super) fn read(reply: Value, ask: &Ask) -> RedisResult<Self> {
        let (now, roll, permits, tokens, pauses, accounts): Reply = redis::from_redis_value(reply)?;
        let (known, members, present, rank) = roll;
        let (held, entitled, scarce) = permits;
        let (attempts, turn_at, lines) = tokens;
        let (caught_up, news) = pauses;
        let (busy_peers, findings, sent, sales) = accounts;
        if members == 0
            || lines.len() != ask.tokens.lines.len()
            || sales.len() != ask.accounts.orders.len()
        {
            return Err((ErrorKind::Parse, "the reply does not fit the ask").into());
        }
        let line = |(from, to, full_at)| LineAnswer {
            from: StoreTime(from),
            to: StoreTime(to),
            full_at: StoreTime(full_at),
        };
        let news_item = |(tag, written, until): (String, u64, u64)| {
            Some(PauseNews {
                tag: Tag::parse(&tag)?,
                written: StoreTime(written),
                until: (until > written).then_some(StoreTime(until)),
            })
        };
        let board = |(_, notes): Notes| BoardAnswer {
            notes: notes
                .into_iter()
                .map(|(at, note)| (StoreTime(at), note))
                .collect(),
        };
        let sale = |(follows, opens, times): (u64, u64, Vec<u64>)| Sale {
            follows: StoreTime(follows),
            opens: StoreTime(opens),
            times: times.into_iter().map(StoreTime).collect(),
        };
        Ok(Self {
            now: StoreTime(now),
            roll: Roll {
                known,
                members,
                present,
                rank,
            },
            permits: PermitAnswer {
                held,
                entitled,
                scarce,
            },
            tokens: TokenAnswer {
                attempts,
                turn_at: (turn_at > 0).then_some(StoreTime(turn_at)),
                lines: lines.into_iter().map(line).collect(),
            },
            news: news.into_iter().filter_map(news_item).collect(),
            caught_up: caught_up && findings.0 && sent.0,
            accounts: AccountsAnswer {
                busy_peers,
                boards: [findings, sent].map(board),
                sales: sales.into_iter().map(sale).collect(),
            },
        })
    }
}
