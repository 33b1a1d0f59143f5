//! Scans one segment: picks rows by bitmap, then tests and reads them a stripe at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use parking_lot::RwLock;
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::ScanOptions;
use super::filter::{Condition, Filter};
use super::key_filter::{KeyTest, StartedTest};
use super::stripe_rows::StripeRows;
use crate::error::{Error, Result, damaged};
use crate::index::{Index, Rows};
use crate::job::Job;
use crate::table::{Columns, RowId, RowSet, STRIPE_ROWS, Segment, SegmentReader, Stripe, Table};

/// What the segments of one scan share.
#[derive(Debug)]
pub struct Scan {
    pub table: Table,
    pub columns: Arc<Columns>,
    pub projection: Vec<usize>,
    pub schema: SchemaRef,
    pub filter: Arc<Filter>,
    pub limit: Option<usize>,
    pub options: ScanOptions,
    pub job: Job,
    pub counters: Counters,
    pub narrowed: Arc<RowSet>,
    /// From the joins above. Their columns are positions in the table.
    pub key_tests: RwLock<Vec<KeyTest>>,
}

impl Scan {
    /// The tests whose joins have given their keys, with those that have let fewest rows pass first.
    fn started_tests(&self) -> Vec<StartedTest> {
        let mut tests: Vec<_> = self.key_tests.read().iter().filter_map(KeyTest::start).collect();
        tests.sort_by_cached_key(StartedTest::pass_rate);
        tests
    }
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
    rows: Option<Rows>,
    /// How many those are.
    count: u64,
    open: Vec<usize>,
}

#[derive(Debug)]
pub struct SegmentScan {
    pub scan: Arc<Scan>,
    /// Its position among the table's segments.
    number: usize,
    pub segment: Arc<Segment>,
    /// The conditions that the log's statistics did not settle.
    pub open: Vec<usize>,
    selection: OnceCell<Selection>,
    index: OnceCell<Option<Index>>,
    reader: OnceCell<Arc<SegmentReader>>,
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
            index: OnceCell::new(),
            reader: OnceCell::new(),
        })
    }

    /// Into how many parts the work is cut, so that all cores can share it: about one for each
    /// stripe, without opening the file.
    pub fn part_count(&self) -> usize {
        let by_size = self.segment.size() / (4 << 20);
        self.segment
            .physical_rows()
            .map_or(by_size, |rows| rows.div_ceil(STRIPE_ROWS as u64))
            .clamp(1, 32_768) as usize
    }

    /// How many rows pass, if that can be told without reading any.
    pub async fn known_count(&self) -> Result<Option<u64>> {
        let selection = self.selection().await?;
        Ok(selection.open.is_empty().then_some(selection.count))
    }

    /// Whether the bitmaps or the keys of joins show that no row can pass.
    pub async fn is_ruled_out(&self) -> Result<bool> {
        let may_match =
            |keys: &StartedTest| keys.may_pass(|| self.segment.bounds(&self.scan.columns, keys.test.column));
        Ok(!self.scan.started_tests().iter().all(may_match) || self.selection().await?.count == 0)
    }

    /// Whether every row in the file passes, going by the log.
    pub fn is_whole(&self) -> bool {
        self.open.is_empty()
            && self.scan.key_tests.read().is_empty()
            && self.segment.add.deletion_vector.is_none()
            && !self.scan.narrowed.0.contains_key(&self.number)
    }

    /// It is opened once, so all parts get the same answer. One that is missing or unusable gets a warning.
    pub async fn index(&self) -> Option<&Index> {
        let open = async {
            let total = self.total_rows().await?;
            match self.scan.table.index(&self.segment).await? {
                None if self.segment.expects_index() => Err(damaged!("it is missing")),
                Some(index) if index.rows() != total => {
                    Err(damaged!("it has {} rows, and the log says {total}", index.rows()))
                }
                index => Ok(index),
            }
        };
        let open_or_warn = async || open.await.inspect_err(|cause| self.warn_of_index(cause)).ok().flatten();
        self.index.get_or_init(open_or_warn).await.as_ref()
    }

    /// The rows in the file, deleted or not.
    async fn total_rows(&self) -> Result<usize> {
        Ok(match self.segment.physical_rows() {
            Some(rows) => rows as usize,
            None => self.reader().await?.rows() as usize,
        })
    }

    pub fn warn_of_index(&self, cause: &Error) {
        let Scan { table, job, .. } = self.scan.as_ref();
        table.forget_index(&self.segment);
        let id = self.segment.id.in_table(&table.name);
        job.warn(format!("the index of the segment {id} cannot be used, so it was scanned: {cause}"));
    }

    async fn selection(&self) -> Result<&Selection> {
        self.selection.get_or_try_init(|| self.select()).await
    }

    pub async fn reader(&self) -> Result<&Arc<SegmentReader>> {
        let open = || async {
            let reader = SegmentReader::open(&self.scan.table, &self.scan.columns, &self.segment).await?;
            Ok(Arc::new(reader.using_cache(self.scan.options.use_cache)))
        };
        self.reader.get_or_try_init(open).await
    }

    async fn select(&self) -> Result<Selection> {
        let Self { scan, segment, .. } = self;
        let total = self.total_rows().await?;
        let by_index = self.select_by_index().await.inspect_err(|cause| self.warn_of_index(cause));
        let (mut rows, open) = by_index.ok().flatten().unwrap_or_else(|| (None, self.open.clone()));
        let mut narrow = |to: Rows| rows = rows.take().into_iter().chain([to]).reduce(Rows::and);
        if segment.add.deletion_vector.is_some() {
            // The log's count is checked against the file before that many bits are set aside.
            self.reader().await?;
            narrow(Rows::of(scan.table.deleted_rows(segment).await?.as_ref(), total).not(total));
        }
        if let Some(only) = scan.narrowed.0.get(&self.number) {
            narrow(Rows::of(only, total));
        }
        let count = rows.as_ref().map_or(total, Rows::count) as u64;
        scan.counters.segments_opened.fetch_add(1, Relaxed);
        scan.counters.rows_selected.fetch_add(count, Relaxed);
        Ok(Selection { rows, count, open })
    }

    /// The rows that the bitmaps leave, if they leave out any, and the conditions that are still open.
    async fn select_by_index(&self) -> Result<Option<(Option<Rows>, Vec<usize>)>> {
        let scan = &self.scan;
        let test = |at: usize| scan.filter.conditions[at].on_bitmaps.as_ref();
        if !scan.options.use_index || self.open.iter().all(|at| test(*at).is_none()) {
            return Ok(None);
        }
        let Some(index) = self.index().await else { return Ok(None) };
        let mut rows = None;
        let mut open = Vec::new();
        for &at in &self.open {
            let picked = match test(at) {
                _ if matches!(&rows, Some(Rows::Listed(rows)) if rows.is_empty()) => break,
                Some(test) => test.pick(index, &scan.columns).await?,
                None => None,
            };
            if !picked.as_ref().is_some_and(|picked| picked.is_exact) {
                open.push(at);
            }
            rows = rows.into_iter().chain(picked.map(|picked| picked.rows)).reduce(Rows::and);
        }
        scan.counters.segments_indexed.fetch_add(rows.is_some().into(), Relaxed);
        Ok(Some((rows, open)))
    }

    /// The matching rows of a stripe, if there are any.
    pub async fn read_stripe(&self, stripe: &Stripe) -> Result<Option<RecordBatch>> {
        // A read from the cache never waits, so other tasks are given their turn here.
        tokio::task::coop::consume_budget().await;
        let Some(mut rows) = self.passing_rows(stripe).await? else { return Ok(None) };
        if let Some(limit) = self.scan.limit.filter(|limit| *limit < rows.len()) {
            rows.keep(BooleanBuffer::collect_bool(rows.len(), |row| row < limit))?;
        }
        if rows.is_empty() { Ok(None) } else { self.batch_of(rows).await.map(Some) }
    }

    /// The rows of a stripe that pass the filter, if there are any. The simple conditions go first, then
    /// the keys of joins, and the other conditions see only the rows that are left.
    pub async fn passing_rows(&self, stripe: &Stripe) -> Result<Option<StripeRows>> {
        let scan = &self.scan;
        let reader = self.reader().await?;
        let selection = self.selection().await?;
        let selected = selection.rows.as_ref().map(|rows| rows.within(&stripe.rows));
        if matches!(&selected, Some(Rows::Listed(rows)) if rows.is_empty()) {
            return Ok(None);
        }
        let bounds = |column| reader.bounds(stripe, column);
        let Some(open) = scan.filter.narrow(selection.open.iter().copied(), &bounds) else { return Ok(None) };
        let key_tests = scan.started_tests();
        if !key_tests.iter().all(|keys| keys.may_pass(|| bounds(keys.test.column))) {
            return Ok(None);
        }
        let conditions = open.iter().map(|at| &scan.filter.conditions[*at]);
        let mut tests: Vec<Test> =
            conditions.clone().filter(|it| it.is_simple()).map(Test::Condition).collect();
        tests.extend(key_tests.iter().map(Test::Keys));
        tests.extend(conditions.filter(|it| !it.is_simple()).map(Test::Condition));

        let mut rows = StripeRows::new(reader.clone(), stripe.clone(), selected)?;
        for (done, test) in tests.iter().enumerate() {
            if matches!(test, Test::Condition(condition) if !condition.is_simple()) {
                rows.drop_failed()?;
            }
            if rows.is_empty() {
                break;
            }
            let arrays = rows.columns(test.columns()).await?;
            let passed = match test {
                Test::Condition(condition) => {
                    Some(condition.passing(arrays, rows.len(), scan.options.use_shortcuts)?)
                }
                Test::Keys(keys) => keys.passing(&arrays[0]),
            };
            let later = tests[done + 1..].iter().flat_map(Test::columns);
            rows.retain_columns(|column| {
                later.clone().chain(&scan.projection).any(|needed| *needed == column)
            });
            passed.map_or(Ok(()), |passed| rows.mark(passed))?;
        }
        rows.drop_failed()?;
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }

    /// The scan's columns, for some rows of this segment.
    pub async fn batch_of(&self, mut rows: StripeRows) -> Result<RecordBatch> {
        let scan = &self.scan;
        let id_column = scan.columns.schema.fields().len();
        let stored: Vec<usize> =
            scan.projection.iter().copied().filter(|column| *column != id_column).collect();
        let mut arrays = rows.columns(&stored).await?;
        if let Some(at) = scan.projection.iter().position(|column| *column == id_column) {
            let first = RowId::new(self.number, rows.stripe.rows.start).0;
            let offset =
                |row: usize| rows.offsets.as_ref().map_or(row as u64, |offsets| offsets.value(row).into());
            arrays.insert(
                at,
                Arc::new(UInt64Array::from_iter_values((0..rows.len()).map(|row| first + offset(row)))),
            );
        }
        self.batch(arrays, rows.len())
    }

    pub fn batch(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new_with_options(
            self.scan.schema.clone(),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}

/// What the rows of a stripe must pass.
enum Test<'a> {
    Condition(&'a Condition),
    Keys(&'a StartedTest),
}

impl Test<'_> {
    fn columns(&self) -> &[usize] {
        match self {
            Self::Condition(condition) => condition.on_rows.columns(),
            Self::Keys(keys) => std::slice::from_ref(&keys.test.column),
        }
    }
}
