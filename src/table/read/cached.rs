//! Keeps decoded columns in the cache, a stripe at a time.
//!
//! A scattered one percent of the rows touches every Parquet page, so picking rows from a decoded
//! column is many times faster than decoding them. A column is kept only when it is read a second
//! time: a single pass, such as an export or a one-shot query, then costs no memory and decodes no
//! more than it needs. From a bucket it is kept at once, since requests cost more than decoding.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;

use super::narrow::NarrowColumn;
use super::{SegmentReader, Stripe};
use crate::error::Result;

/// What the cache holds for one column of one stripe.
enum Entry {
    ReadOnce,
    Decoded(ArrayRef),
    Narrow(NarrowColumn),
}

impl SegmentReader {
    /// Some rows of the file's columns at `roots`, which ascend, in the file's own types.
    pub(super) async fn through_cache(
        &self,
        stripe: &Stripe,
        roots: &[usize],
        offsets: Option<&UInt32Array>,
    ) -> Result<Vec<ArrayRef>> {
        let cache = &self.table.cache;
        let key = |root: usize| self.fetcher.key("column", (stripe.rows.start.into(), root as u64));
        let pick = |whole: &ArrayRef| offsets.map_or(Ok(whole.clone()), |offsets| take(whole, offsets, None));
        let mut arrays = Vec::new();
        let mut first_reads = Vec::new();
        let mut second_reads = Vec::new();
        for &root in roots {
            match cache.get::<Entry>(&key(root)).as_deref() {
                Some(Entry::Decoded(whole)) => arrays.push((root, pick(whole)?)),
                Some(Entry::Narrow(whole)) => arrays.push((root, whole.read(offsets)?)),
                Some(Entry::ReadOnce) => second_reads.push(root),
                None if self.table.folder.is_remote() => second_reads.push(root),
                None => first_reads.push(root),
            }
        }
        if !second_reads.is_empty() {
            for (whole, root) in
                self.decode_roots(stripe, &second_reads, None).await?.into_iter().zip(second_reads)
            {
                arrays.push((root, pick(&whole)?));
                let (bytes, entry) = match NarrowColumn::of(&whole) {
                    Some(narrow) => (narrow.bytes(), Entry::Narrow(narrow)),
                    None => (whole.get_array_memory_size(), Entry::Decoded(whole)),
                };
                cache.insert(key(root), entry, bytes);
            }
        }
        if !first_reads.is_empty() {
            arrays.extend(
                first_reads.iter().copied().zip(self.decode_roots(stripe, &first_reads, offsets).await?),
            );
            first_reads.into_iter().for_each(|root| drop(cache.insert(key(root), Entry::ReadOnce, 0)));
        }
        arrays.sort_by_key(|(root, _)| *root);
        Ok(arrays.into_iter().map(|(_, array)| array).collect())
    }
}
