//! A bucket for each client, in bounded memory. It is told the time.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use foldhash::fast::RandomState;

use super::key::ClientId;
use crate::Rate;
use crate::limit::{Bucket, Moment};

/// Enough locks that the threads of a large machine seldom meet.
const MAX_SHARDS: usize = 64;

/// Shards of this size fill evenly, to within a tenth.
const MIN_SHARD_KEYS: usize = 1024;

/// A sweep visits every key of a shard. Resting this long for each one keeps a flood from
/// turning every request into a sweep.
const REST_PER_SWEPT_KEY: Duration = Duration::from_micros(10);

pub(super) struct Table {
    /// A power of two of them.
    shards: Box<[Mutex<Shard>]>,
    hasher: RandomState,
}

/// Aligned so that two locks never share a cache line.
#[repr(align(64))]
struct Shard {
    buckets: HashMap<ClientId, Bucket, RandomState>,
    capacity: usize,
    /// Shared by the clients for which there is no room. A client that gets room starts from a
    /// copy, since the debt may be its own, so none ever exceeds the rate.
    overflow: Bucket,
    next_sweep: Moment,
}

impl Table {
    pub(super) fn new(rate: Rate, max_keys: usize) -> Self {
        let count = 1 << (max_keys / MIN_SHARD_KEYS).clamp(1, MAX_SHARDS).ilog2();
        let shard = |_| {
            Mutex::new(Shard {
                buckets: HashMap::default(),
                capacity: max_keys / count,
                overflow: Bucket::new(rate),
                next_sweep: Moment::START,
            })
        };
        Self {
            shards: (0..count).map(shard).collect(),
            hasher: RandomState::default(),
        }
    }

    /// Runs `action` on the client's bucket, under a lock.
    #[inline]
    pub(super) fn with_bucket<T>(
        &self,
        client: ClientId,
        now: Moment,
        action: impl FnOnce(&mut Bucket) -> T,
    ) -> T {
        let index = self.hasher.hash_one(client) as usize & (self.shards.len() - 1);
        let mut shard = self.shards[index]
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let bucket = match shard.buckets.get_mut(&client) {
            Some(bucket) => bucket,
            None => shard.bucket_for_new(client, now),
        };
        action(bucket)
    }
}

impl Shard {
    fn bucket_for_new(&mut self, client: ClientId, now: Moment) -> &mut Bucket {
        if self.buckets.len() >= self.capacity && now >= self.next_sweep {
            let swept = u32::try_from(self.capacity).unwrap_or(u32::MAX);
            self.next_sweep = now + REST_PER_SWEPT_KEY * swept;
            // A full bucket is the same as a new one, so forgetting it gives nothing away.
            self.buckets.retain(|_, bucket| bucket.full_at() > now);
        }
        if self.buckets.len() < self.capacity {
            self.buckets.entry(client).or_insert(self.overflow)
        } else {
            &mut self.overflow
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_flood_leaves_no_more_than_the_allowed_keys() {
        let table = Table::new(Rate::per_second(1), 5000);
        for n in 0..100_000 {
            let client = ClientId::from_address(Ipv4Addr::from_bits(n).into());
            let now = Moment::START + Duration::from_micros(50) * n;
            table.with_bucket(client, now, |bucket| bucket.take(1, now));
        }
        let sizes = table
            .shards
            .iter()
            .map(|shard| shard.lock().unwrap().buckets.len());
        assert!((1..=5000).contains(&sizes.sum::<usize>()));
    }
}
