//! The task that carries the supply's asks to the store.
//!
//! As with the timer, each runtime that has queued a call gets one, since any other runtime may be
//! idle or gone. Only one ask is out at a time. The task ends when the governor is closed or dropped.

use std::future::poll_fn;
use std::task::{Poll, ready};

use redis::RedisError;
use tokio::time::timeout;

use super::connection::Connection;
use super::options::{Outage, RedisOptions};
use super::stock::Stock;
use super::store::Store;
use super::wire::{Answer, Ask};
use crate::alarm::Alarm;
use crate::governor::supply::{Attendant, Demand};
use crate::limit::{Gate, Moment};

const TIMED_OUT: &str = "timed out";

struct Link {
    attendant: Attendant,
    store: Store,
    options: RedisOptions,
}

pub(super) fn run(
    attendant: Attendant,
    store: Store,
    options: RedisOptions,
) -> impl Future<Output = ()> {
    Link {
        attendant,
        store,
        options,
    }
    .run()
}

impl Link {
    /// `None` if the governor is closed or gone.
    async fn next_ask(&self) -> Option<Box<Ask>> {
        let (mut alarm, clock) = (Alarm::default(), &self.attendant.clock);
        let ask = |stock: &mut Stock, demand: Demand<'_>, now| match stock.is_asking() {
            true => Err(stock.is_overdue(now)),
            false => Ok((!stock.is_done()).then(|| Box::new(stock.ask(demand, now)))),
        };
        poll_fn(|cx| {
            loop {
                let Some(gate) = self.attendant.gate(cx.waker()) else {
                    return Poll::Ready(None);
                };
                if let Gate::At(due) = gate {
                    ready!(alarm.poll_until(due, clock, cx));
                    continue;
                }
                match self.attendant.update(ask) {
                    None => return Poll::Ready(None),
                    Some(Ok(ask)) => return Poll::Ready(ask),
                    // Another runtime's task sent it, and is not being run.
                    Some(Err(true)) => self.fail(None, TIMED_OUT),
                    Some(Err(false)) => {}
                }
            }
        })
        .await
    }

    /// Applies `change`. If that lost or regained the store, returns the number of members.
    fn change_contact(&self, change: impl FnOnce(&mut Stock, Moment)) -> Option<u32> {
        self.attendant.update(|stock: &mut Stock, _, now| {
            let was_lost = stock.is_lost();
            change(stock, now);
            (stock.is_lost() != was_lost).then(|| stock.members())
        })?
    }

    fn settle(&self, ask: &Ask, answer: &Answer) {
        if let Some(processes) = self.change_contact(|stock, now| stock.settle(ask, answer, now)) {
            let governor = self.store.name();
            tracing::info!(target: "tower_retry_after", governor, processes, "Redis is back");
        }
    }

    fn fail(&self, ask: Option<&Ask>, cause: &str) {
        if let Some(processes) = self.change_contact(|stock, now| stock.fail(ask, now)) {
            let meanwhile = match self.options.outage {
                Outage::TakeShare => "this process keeps to its share of the limits",
                Outage::Fail => "calls fail",
            };
            tracing::warn!(
                target: "tower_retry_after",
                governor = self.store.name(),
                processes,
                cause,
                meanwhile,
                "Redis is unavailable"
            );
        }
    }

    async fn run(self) {
        let connector = self.store.connector.clone();
        let connection = &mut Connection::new(connector, self.options.connect_timeout());
        while let Some(ask) = self.next_ask().await {
            match timeout(self.options.timeout, self.store.exchange(connection, &ask)).await {
                Ok(Ok(answer)) => self.settle(&ask, &answer),
                Ok(Err(error)) => self.fail(Some(&ask), &describe(&error)),
                Err(_) => self.fail(Some(&ask), TIMED_OUT),
            }
        }
        // If this fails, the lease runs out instead.
        let _ = timeout(self.options.timeout, self.store.leave(connection)).await;
        self.attendant
            .update(|stock: &mut Stock, _, _| stock.on_left());
    }
}

/// The kind of `error` alone, since a server's message can quote a command and its password.
fn describe(error: &RedisError) -> String {
    match (error.code(), error.is_connection_refusal()) {
        (Some(code), _) => format!("the server answered {code}"),
        (None, true) => "connection refused".to_owned(),
        (None, false) => error.category().to_owned(),
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // The connection can panic, as rustls does without a crypto provider.
        if std::thread::panicking() {
            self.fail(None, "the connection panicked");
        } else {
            self.attendant
                .update(|stock: &mut Stock, _, _| stock.unlink());
        }
    }
}
