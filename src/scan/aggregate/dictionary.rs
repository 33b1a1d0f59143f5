//! Gives each distinct value a code, from 1 up, while many threads add values at once.
//!
//! Values are bytes. Each belongs to one of many shards by its hash, and a thread takes a whole batch
//! to one shard after another, so that it seldom waits for a lock. A large dictionary is far larger than
//! the processor's cache. Its hash tables are plain arrays so that the next lookups can be prefetched.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::RwLock;

use super::{Attempt, Code, NULL_CODE, Stop};
use crate::cpu::prefetch;

const SHARD_BITS: u32 = 6;
const SHARDS: usize = 1 << SHARD_BITS;

/// Values are looked up this many at a time, so that they are still in the processor's cache when they are compared.
const BATCH: usize = 16_384;

/// How many lookups ahead a record is prefetched. Its slot is prefetched twice as far ahead.
const LOOKAHEAD: usize = 8;

/// A record is a value's code and its length, and then its bytes.
const HEADER_BYTES: usize = 8;

const TOO_LARGE: Stop = Stop::GiveWay("a key has too many values");

pub struct Dictionary {
    /// No other dictionary of this process has it. Codes mean something only with their dictionary.
    pub id: u64,
    hasher: ahash::RandomState,
    shards: Vec<RwLock<Shard>>,
    /// Where the value of each code is, from code 1 on.
    places: RwLock<Vec<Address>>,
    shard_bytes: AtomicUsize,
}

#[derive(Clone, Copy)]
struct Address {
    shard: u32,
    record: u32,
}

#[derive(Default)]
struct Shard {
    /// Open addressing with linear probing. The length is a power of two, and at most half are taken.
    slots: Vec<Slot>,
    taken: usize,
    records: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The low bits of the value's hash, with the top one set. It is 0 in a free slot.
    tag: u32,
    /// Where its record starts.
    record: u32,
}

/// One value that is to be looked up.
#[derive(Clone, Copy, Default)]
struct Probe<'a> {
    value: &'a [u8],
    tag: u32,
    row: u32,
}

impl Dictionary {
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            hasher: ahash::RandomState::new(),
            shards: (0..SHARDS).map(|_| RwLock::default()).collect(),
            places: RwLock::default(),
            shard_bytes: AtomicUsize::new(0),
        }
    }

    pub fn bytes(&self) -> usize {
        self.shard_bytes.load(Relaxed) + self.places.read().capacity() * size_of::<Address>()
    }

    /// The codes of `count` values, of which `value_at` gives each, or `None` for NULL.
    pub fn encode<'a>(
        &self,
        count: usize,
        value_at: impl Fn(usize) -> Option<&'a [u8]>,
    ) -> Attempt<Vec<Code>> {
        let mut codes = vec![NULL_CODE; count];
        let mut by_shard: Vec<Vec<Probe>> = vec![Vec::new(); SHARDS];
        for start in (0..count).step_by(BATCH) {
            by_shard.iter_mut().for_each(Vec::clear);
            for row in start..count.min(start + BATCH) {
                let Some(value) = value_at(row) else { continue };
                let hash = self.hasher.hash_one(value);
                let lookup = Probe { value, tag: hash as u32 | 1 << 31, row: row as u32 };
                by_shard[(hash >> (u64::BITS - SHARD_BITS)) as usize].push(lookup);
            }
            let mut busy = Vec::new();
            for (number, lookups) in by_shard.iter().enumerate().filter(|(_, lookups)| !lookups.is_empty()) {
                match self.shards[number].try_write() {
                    Some(mut shard) => self.look_up(number, &mut shard, lookups, &mut codes)?,
                    None => busy.push(number),
                }
            }
            for number in busy {
                self.look_up(number, &mut self.shards[number].write(), &by_shard[number], &mut codes)?;
            }
        }
        Ok(codes)
    }

    fn look_up(
        &self,
        number: usize,
        shard: &mut Shard,
        lookups: &[Probe],
        codes: &mut [Code],
    ) -> Attempt<()> {
        // Nothing may fail between adding a record and giving it its code.
        let most_added: usize = lookups.iter().map(|lookup| HEADER_BYTES + lookup.value.len()).sum();
        if shard.records.len() + most_added > u32::MAX as usize
            || shard.taken + lookups.len() >= Code::MAX as usize / SHARDS
        {
            return Err(TOO_LARGE);
        }
        let bytes_before = shard.bytes();
        let mut added = Vec::new();
        let mut records = Vec::with_capacity(lookups.len());
        for (at, lookup) in lookups.iter().enumerate() {
            if (shard.taken + 1) * 2 > shard.slots.len() {
                shard.grow();
            }
            if let Some(far) = lookups.get(at + 2 * LOOKAHEAD) {
                prefetch(&shard.slots, shard.home_of(far.tag));

                let near = shard.slots[shard.home_of(lookups[at + LOOKAHEAD].tag)];
                prefetch(&shard.records, near.record as usize);
            }
            records.push(shard.find_or_add(lookup, &mut added));
        }

        if !added.is_empty() {
            let mut places = self.places.write();
            let first = places.len() as Code + 1;
            places.extend(added.iter().map(|record| Address { shard: number as u32, record: *record }));
            drop(places);
            for (code, record) in (first..).zip(added) {
                shard.records[record as usize..][..size_of::<Code>()].copy_from_slice(&code.to_ne_bytes());
            }
        }
        for (lookup, record) in lookups.iter().zip(records) {
            codes[lookup.row as usize] = shard.word(record as usize);
        }
        self.shard_bytes.fetch_add(shard.bytes() - bytes_before, Relaxed);
        Ok(())
    }

    /// Passes the value of each code to `take`, with `None` for NULL.
    pub fn decode(&self, codes: &[Code], mut take: impl FnMut(Option<&[u8]>)) {
        let places: Vec<Option<Address>> = {
            let places = self.places.read();
            codes.iter().map(|code| Some(places[code.checked_sub(1)? as usize])).collect()
        };
        // A writer holds one shard at a time, so taking them all cannot end in a deadlock.
        let shards: Vec<_> = self.shards.iter().map(RwLock::read).collect();
        for place in places {
            take(place.map(|place| shards[place.shard as usize].value(place.record)));
        }
    }
}

impl Shard {
    fn bytes(&self) -> usize {
        self.slots.capacity() * size_of::<Slot>() + self.records.capacity()
    }

    fn home_of(&self, tag: u32) -> usize {
        tag as usize & (self.slots.len() - 1)
    }

    fn word(&self, at: usize) -> u32 {
        self.records[at..].first_chunk().copied().map_or(0, u32::from_ne_bytes)
    }

    fn value(&self, record: u32) -> &[u8] {
        let length = self.word(record as usize + size_of::<Code>());
        &self.records[record as usize + HEADER_BYTES..][..length as usize]
    }

    /// Where the value's record starts. A new one has no code yet, and is noted in `added`.
    fn find_or_add(&mut self, lookup: &Probe, added: &mut Vec<u32>) -> u32 {
        let mut at = self.home_of(lookup.tag);
        while self.slots[at].tag != 0 {
            let Slot { tag, record } = self.slots[at];
            if tag == lookup.tag && self.value(record) == lookup.value {
                return record;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
        let record = self.records.len() as u32;
        self.records.extend_from_slice(&NULL_CODE.to_ne_bytes());
        self.records.extend_from_slice(&(lookup.value.len() as u32).to_ne_bytes());
        self.records.extend_from_slice(lookup.value);
        self.slots[at] = Slot { tag: lookup.tag, record };
        self.taken += 1;
        added.push(record);
        record
    }

    fn grow(&mut self) {
        let larger = vec![Slot::default(); (self.slots.len() * 2).max(8)];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| slot.tag != 0) {
            let mut at = self.home_of(slot.tag);
            while self.slots[at].tag != 0 {
                at = (at + 1) & (self.slots.len() - 1);
            }
            self.slots[at] = slot;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::run_on_threads;

    #[test]
    fn threads_that_add_the_same_values_get_the_same_codes() {
        let values: Vec<Option<String>> =
            (0..20_000).map(|n| (n % 7 != 0).then(|| "x".repeat(n % 3) + &(n % 5000).to_string())).collect();
        let dictionary = Dictionary::new();
        let encode =
            || Ok(dictionary.encode(values.len(), |row| values[row].as_deref().map(str::as_bytes)).unwrap());
        let codes = run_on_threads(4, encode).unwrap();
        assert!(codes.iter().all(|each| *each == codes[0]));

        let mut decoded = Vec::new();
        dictionary
            .decode(&codes[0], |value| decoded.push(value.map(|it| String::from_utf8(it.to_vec()).unwrap())));
        assert_eq!(decoded, values);
        let distinct: std::collections::HashSet<_> = values.iter().flatten().collect();
        assert_eq!(*codes[0].iter().max().unwrap() as usize, distinct.len());
    }
}
