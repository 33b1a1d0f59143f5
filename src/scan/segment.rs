//! Scans one segment: picks rows by bitmap, then tests and reads them a stripe at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array, UInt64Array};
use arrow::compute::FilterBuilder;
use arrow::datatypes::{SchemaRef, UInt32Type};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::ScanOptions;
use super::filter::Filter;
use crate::error::{Result, damaged};
use crate::job::Job;
use crate::table::{Columns, RowId, RowSet, STRIPE_ROWS, Segment, SegmentReader, Stripe, Table};

/// What the segments of one scan share.
#[derive(Debug)]
pub struct Scan {
    pub table: Table,
    pub columns: Arc<Columns>,
    pub projection: Vec<usize>,
    pub schema: SchemaRef,
    pub filter: Filter,
    pub limit: Option<usize>,
    pub options: ScanOptions,
    pub job: Job,
    pub counters: Counters,
    pub narrowed: Arc<RowSet>,
}

#[derive(Debug, Default)]
pub struct Counters {
    pub segments_opened: AtomicU64,
    pub segments_indexed: AtomicU64,
    /// Rows left after the bitmaps and deletion vectors.
    pub rows_selected: AtomicU64,
    pub rows_returned: AtomicU64,
}

/// The rows of a segment that may pass, and the conditions that they must still be tested for.
#[derive(Debug)]
struct Selection {
    /// `None` is every row.
    rows: Option<RoaringBitmap>,
    open: Vec<usize>,
}

#[derive(Debug)]
pub struct SegmentScan {
    scan: Arc<Scan>,
    /// Its position among the table's segments.
    number: usize,
    pub segment: Arc<Segment>,
    /// The conditions that the log's statistics did not settle.
    pub open: Vec<usize>,
    selection: OnceCell<Selection>,
    reader: OnceCell<SegmentReader>,
}

impl SegmentScan {
    /// `None` if the segment is pruned.
    pub fn new(scan: &Arc<Scan>, number: usize, segment: &Arc<Segment>) -> Option<Self> {
        if scan.narrowed.0.get(&number).is_some_and(RoaringBitmap::is_empty) {
            return None;
        }
        let open = scan.filter.open_conditions(segment, &scan.columns)?;
        Some(Self {
            scan: scan.clone(),
            number,
            segment: segment.clone(),
            open,
            selection: OnceCell::new(),
            reader: OnceCell::new(),
        })
    }

    /// Into how many parts the work is cut, so that all cores can share it: about one for each
    /// stripe, without opening the file.
    pub fn parts(&self) -> usize {
        let by_size = self.segment.size() / (4 << 20);
        self.segment
            .physical_rows()
            .map_or(by_size, |rows| rows.div_ceil(STRIPE_ROWS as u64))
            .clamp(1, 32_768) as usize
    }

    /// The matching rows of one of the [`Self::parts`]. Most parts are read whole at once.
    /// Of one with wide rows, the later stripes are read as they are taken.
    pub async fn read_part(self: Arc<Self>, part: usize) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let selection = self.selection().await?;
        let count = selection.rows.as_ref().map(RoaringBitmap::len).or(self.segment.physical_rows());
        let needs_no_column = self.scan.projection.is_empty() && selection.open.is_empty();
        if let Some(count) = count.filter(|count| *count == 0 || needs_no_column) {
            let rows = (part == 0 && count > 0).then(|| self.batch(Vec::new(), count as usize));
            return Ok(stream::iter(rows).boxed());
        }
        let stripes = self.reader().await?.stripes();
        let boundary = |part: usize| (stripes.len() * part).div_ceil(self.parts());
        let own = stream::iter(stripes[boundary(part)..boundary(part + 1)].to_vec());
        let max_bytes_ahead = self.scan.job.budget.stripe_bytes / 2;
        let read = move |stripe: Stripe| {
            let segment = self.clone();
            async move { segment.read_stripe(&stripe).await.transpose() }
        };

        let mut rest = own.filter_map(read).fuse().boxed();
        let mut ahead = Vec::new();
        let mut bytes_ahead = 0;
        while bytes_ahead < max_bytes_ahead
            && let Some(batch) = rest.try_next().await?
        {
            bytes_ahead += batch.get_array_memory_size();
            ahead.push(Ok(batch));
        }
        Ok(stream::iter(ahead).chain(rest).boxed())
    }

    async fn selection(&self) -> Result<&Selection> {
        self.selection.get_or_try_init(|| self.select()).await
    }

    async fn reader(&self) -> Result<&SegmentReader> {
        let open = || async {
            let reader = SegmentReader::open(&self.scan.table, &self.scan.columns, &self.segment).await?;
            Ok(reader.using_cache(self.scan.options.use_cache))
        };
        self.reader.get_or_try_init(open).await
    }

    async fn select(&self) -> Result<Selection> {
        let (scan, segment) = (&self.scan, &self.segment);
        let whole = || Selection { rows: None, open: self.open.clone() };
        let mut selection = self
            .select_by_index()
            .await
            .unwrap_or_else(|cause| {
                scan.table.forget_index(segment);
                let id = segment.id.in_table(&scan.table.name);
                scan.job.warn(format!(
                    "the index of the segment {id} cannot be used, so it was scanned: {cause}"
                ));
                None
            })
            .unwrap_or_else(whole);
        let physical_rows = async || match segment.physical_rows() {
            Some(rows) => Ok(rows),
            None => self.reader().await.map(|reader| reader.rows().into()),
        };
        if segment.add.deletion_vector.is_some() {
            let mut rows = RoaringBitmap::new();
            rows.insert_range(0..physical_rows().await? as u32);
            selection.rows =
                Some(selection.rows.unwrap_or(rows) - scan.table.deleted_rows(segment).await?.as_ref());
        }
        if let Some(only) = scan.narrowed.0.get(&self.number) {
            selection.rows = Some(selection.rows.map_or_else(|| only.clone(), |rows| rows & only));
        }
        let selected = match &selection.rows {
            Some(rows) => rows.len(),
            None => physical_rows().await?,
        };
        scan.counters.segments_opened.fetch_add(1, Relaxed);
        scan.counters.rows_selected.fetch_add(selected, Relaxed);
        Ok(selection)
    }

    async fn select_by_index(&self) -> Result<Option<Selection>> {
        let scan = &self.scan;
        let test = |at: usize| scan.filter.conditions[at].on_bitmaps.as_ref();
        if !scan.options.use_index || self.open.iter().all(|at| test(*at).is_none()) {
            return Ok(None);
        }
        let Some(index) = scan.table.index(&self.segment).await? else {
            return if self.segment.expects_index() { Err(damaged!("it is missing")) } else { Ok(None) };
        };
        let mut selection = Selection { rows: None, open: Vec::new() };
        for &at in &self.open {
            let picked = match test(at) {
                _ if selection.rows.as_ref().is_some_and(RoaringBitmap::is_empty) => break,
                Some(test) => test.pick(&index, &scan.columns).await?,
                None => None,
            };
            if !picked.as_ref().is_some_and(|picked| picked.is_exact) {
                selection.open.push(at);
            }
            selection.rows =
                selection.rows.into_iter().chain(picked.map(|picked| picked.rows)).reduce(|a, b| a & b);
        }
        scan.counters.segments_indexed.fetch_add(selection.rows.is_some().into(), Relaxed);
        Ok(Some(selection))
    }

    async fn read_stripe(&self, stripe: &Stripe) -> Result<Option<RecordBatch>> {
        let scan = &self.scan;
        let reader = self.reader().await?;
        let selection = self.selection().await?;
        let Some(open) =
            scan.filter.narrow(selection.open.iter().copied(), &|column| reader.bounds(stripe, column))
        else {
            return Ok(None);
        };
        let offsets = selection.rows.as_ref().and_then(|rows| stripe.offsets(rows));
        let mut rows = StripeRows { reader, stripe, offsets, held: Vec::new() };
        // Each condition sees only the rows that passed those before it, and the other columns are
        // read only for the rows that pass them all.
        for (done, at) in open.iter().enumerate() {
            if rows.len() == 0 {
                break;
            }
            let predicate = &scan.filter.conditions[*at].on_rows;
            let passed = predicate.evaluate(rows.columns(&predicate.columns).await?, rows.len())?;
            let later = open[done + 1..].iter().flat_map(|at| &scan.filter.conditions[*at].on_rows.columns);
            rows.held
                .retain(|(column, _)| later.clone().chain(&scan.projection).any(|needed| needed == column));
            rows.keep(&passed)?;
        }
        if let Some(limit) = scan.limit.filter(|limit| *limit < rows.len()) {
            rows.keep(&Vec::from_iter((0..rows.len()).map(|row| row < limit)).into())?;
        }
        if rows.len() == 0 {
            return Ok(None);
        }
        let id_column = scan.columns.schema.fields().len();
        let stored: Vec<usize> =
            scan.projection.iter().copied().filter(|column| *column != id_column).collect();
        let mut arrays = rows.columns(&stored).await?;
        if let Some(at) = scan.projection.iter().position(|column| *column == id_column) {
            let first = RowId::new(self.number, stripe.rows.start).0;
            let offset =
                |row: usize| rows.offsets.as_ref().map_or(row as u64, |offsets| offsets.value(row).into());
            arrays.insert(
                at,
                Arc::new(UInt64Array::from_iter_values((0..rows.len()).map(|row| first + offset(row)))),
            );
        }
        self.batch(arrays, rows.len()).map(Some)
    }

    fn batch(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new_with_options(
            self.scan.schema.clone(),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}

/// The rows of a stripe that are still in question, and the columns read for them so far.
struct StripeRows<'a> {
    reader: &'a SegmentReader,
    stripe: &'a Stripe,
    /// `None` is every row.
    offsets: Option<UInt32Array>,
    held: Vec<(usize, ArrayRef)>,
}

impl StripeRows<'_> {
    fn len(&self) -> usize {
        self.offsets.as_ref().map_or(self.stripe.rows.len(), UInt32Array::len)
    }

    fn find(&self, column: usize) -> Option<&ArrayRef> {
        self.held.iter().find_map(|(held, array)| (*held == column).then_some(array))
    }

    async fn columns(&mut self, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let missing: Vec<usize> =
            columns.iter().copied().filter(|column| self.find(*column).is_none()).collect();
        let arrays = self.reader.read(self.stripe, &missing, self.offsets.as_ref()).await?;
        self.held.extend(missing.into_iter().zip(arrays));
        Ok(columns.iter().filter_map(|column| self.find(*column).cloned()).collect())
    }

    fn keep(&mut self, passed: &arrow::array::BooleanArray) -> Result<()> {
        if passed.true_count() == self.len() {
            return Ok(());
        }
        let filter = FilterBuilder::new(passed).optimize().build();
        let offsets =
            self.offsets.take().unwrap_or_else(|| UInt32Array::from_iter_values(0..passed.len() as u32));
        self.offsets = Some(filter.filter(&offsets)?.as_primitive::<UInt32Type>().clone());
        for (_, array) in &mut self.held {
            *array = filter.filter(array)?;
        }
        Ok(())
    }
}
