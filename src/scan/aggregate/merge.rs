//! Merges the groups of all threads, on all threads.
//!
//! Groups are dealt into buckets by the low bits of one key's code, and each bucket is merged alone.
//! Meanwhile the codes go without those bits, so that the bucket's array need not have room for the others.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::compute::take;
use datafusion::common::runtime::SpawnedTask;
use futures::future::try_join_all;

use super::plan::Aggregation;
use super::table::{Finished, GroupTable, Partial};
use super::{Attempt, Code, NULL_CODE};
use crate::error::Error;

/// Fewer groups than this are merged by one thread sooner than they are shared out.
const FEW_GROUPS: usize = 32_768;

/// Runs each piece of work as a task of its own, unless there is only one. Gives their results in order.
pub async fn in_parallel<T: Send + 'static, F: Future<Output = Attempt<T>> + Send + 'static>(
    work: impl IntoIterator<Item = F>,
) -> Attempt<Vec<T>> {
    let mut work: Vec<F> = work.into_iter().collect();
    if work.len() == 1 {
        return Ok(vec![work.remove(0).await?]);
    }
    let tasks: Vec<_> = work.into_iter().map(SpawnedTask::spawn).collect();
    try_join_all(tasks.into_iter().map(|task| async { task.join().await.map_err(Error::from)? })).await
}

pub async fn into_partials(tables: Vec<GroupTable>) -> Attempt<Vec<Partial>> {
    if tables.iter().map(GroupTable::len).sum::<usize>() < FEW_GROUPS {
        return tables.into_iter().map(GroupTable::into_partial).collect();
    }
    in_parallel(tables.into_iter().map(|table| async move { table.into_partial() })).await
}

/// From the threads' sets of keys and operand, the states of the distinct count at `call`.
pub async fn count_distinct(
    aggregation: &Arc<Aggregation>,
    call: usize,
    sets: Vec<GroupTable>,
) -> Attempt<Vec<Partial>> {
    let key_count = aggregation.key_count;
    let count = |bucket: Bucket| {
        let aggregation = aggregation.clone();
        async move {
            let (set, share) = bucket.merge(GroupTable::new(&aggregation, key_count + 1, &[])?)?;
            let Partial { len, mut codes, .. } = set.into_partial()?;
            share.restore(&mut codes);
            let operands = codes.pop().unwrap_or_default();
            let ones: Int64Array =
                operands.iter().map(|code| i64::from(*code != NULL_CODE)).collect::<Vec<_>>().into();
            let mut counts = GroupTable::new(&aggregation, key_count, &[call])?;
            counts.add_partial(&Partial { len, codes, states: vec![(call, vec![Arc::new(ones)])] })?;
            counts.into_partial()
        }
    };
    let buckets = deal(into_partials(sets).await?, aggregation.threads).await?;
    in_parallel(buckets.into_iter().map(count)).await
}

/// The results. The partials of the distinct counts must come last.
pub async fn finish(aggregation: &Arc<Aggregation>, partials: Vec<Partial>) -> Attempt<Vec<Finished>> {
    let finish = |bucket: Bucket| {
        let aggregation = aggregation.clone();
        async move {
            let calls = Vec::from_iter(0..aggregation.calls.len());
            let (table, share) =
                bucket.merge(GroupTable::new(&aggregation, aggregation.key_count, &calls)?)?;
            let mut finished = table.finish()?;
            share.restore(&mut finished.codes);
            finished.without_losers(&aggregation)
        }
    };
    in_parallel(deal(partials, aggregation.threads).await?.into_iter().map(finish)).await
}

struct Bucket {
    share: Share,
    partials: Vec<Partial>,
}

/// A bucket holds the groups whose code for `key` has `low` as its lowest `bits` bits.
#[derive(Clone, Copy)]
struct Share {
    key: usize,
    bits: u32,
    low: Code,
}

impl Bucket {
    fn merge(self, mut table: GroupTable) -> Attempt<(GroupTable, Share)> {
        for partial in self.partials {
            table.add_partial(&partial)?;
        }
        Ok((table, self.share))
    }
}

impl Share {
    fn restore(self, codes: &mut [Vec<Code>]) {
        if self.bits > 0 {
            codes[self.key].iter_mut().for_each(|code| *code = *code << self.bits | self.low);
        }
    }
}

async fn deal(partials: Vec<Partial>, threads: usize) -> Attempt<Vec<Bucket>> {
    let is_many = partials.iter().map(|partial| partial.len).sum::<usize>() >= FEW_GROUPS;
    let largest = partials.iter().max_by_key(|partial| partial.len).filter(|_| is_many && threads > 1);
    let Some(key) = largest.and_then(most_varied_key) else {
        return Ok(vec![Bucket { share: Share { key: 0, bits: 0, low: 0 }, partials }]);
    };
    let bits = threads.next_power_of_two().ilog2();
    let mut buckets: Vec<Bucket> =
        (0..1 << bits).map(|low| Bucket { share: Share { key, bits, low }, partials: Vec::new() }).collect();
    let pieces = in_parallel(partials.into_iter().map(|partial| async move { split(&partial, key, bits) }));
    for pieces in pieces.await? {
        buckets.iter_mut().zip(pieces).for_each(|(bucket, piece)| bucket.partials.push(piece));
    }
    Ok(buckets)
}

/// The key with the greatest code, which probably has the most values.
fn most_varied_key(partial: &Partial) -> Option<usize> {
    let greatest = |key: &usize| partial.codes[*key].iter().rev().take(FEW_GROUPS).max();
    (0..partial.codes.len()).max_by_key(greatest)
}

fn split(partial: &Partial, key: usize, bits: u32) -> Attempt<Vec<Partial>> {
    let mut rows = vec![Vec::new(); 1 << bits];
    for (row, code) in (0u32..).zip(&partial.codes[key]) {
        rows[*code as usize % (1 << bits)].push(row);
    }
    let piece = |rows: Vec<u32>| {
        let pick = |(at, codes): (usize, &Vec<Code>)| {
            let shift = if at == key { bits } else { 0 };
            rows.iter().map(|row| codes[*row as usize] >> shift).collect()
        };
        let codes = partial.codes.iter().enumerate().map(pick).collect();
        let rows = UInt32Array::from(rows);
        let mut states = Vec::new();
        for (call, fields) in &partial.states {
            let fields = fields.iter().map(|field| take(field, &rows, None));
            states.push((*call, fields.collect::<Result<Vec<ArrayRef>, _>>()?));
        }
        Ok(Partial { len: rows.len(), codes, states })
    };
    rows.into_iter().map(piece).collect()
}
