//! A block of Kafka records as rows. The value gives the fields, and the record itself gives
//! `_key`, `_partition`, `_offset` and `_timestamp`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int32Array, Int64Array, StringViewArray,
    TimestampMicrosecondArray,
};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, Fields};

use super::{BLOCK_BYTES, MAX_RECORD_BYTES, Rows, json};
use crate::error::{Error, Result, invalid};
use crate::ingest::{ReadOptions, Reject};
use crate::table::Offset;
use crate::table::schema::find_field;
use crate::time::{Instant, timestamp_type};
use crate::types::Converter;

/// What a record carries besides its value.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub partition: i32,
    pub offset: Offset,
    pub time: Option<Instant>,
}

#[derive(Debug)]
struct Record {
    stamp: Stamp,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
}

#[derive(Debug)]
pub struct Records {
    topic: Arc<str>,
    /// Whether a value is one column, `value`, rather than JSON.
    is_raw: bool,
    bytes: Vec<u8>,
    records: Vec<Record>,
    fields: Fields,
}

impl Records {
    pub fn new(topic: &Arc<str>, is_raw: bool) -> Self {
        Self {
            topic: topic.clone(),
            is_raw,
            bytes: Vec::new(),
            records: Vec::new(),
            fields: Self::fields(is_raw),
        }
    }

    /// The columns that every record has.
    pub fn fields(is_raw: bool) -> Fields {
        let columns = [
            ("value", DataType::Utf8View),
            ("_key", DataType::Utf8View),
            ("_partition", DataType::Int32),
            ("_offset", DataType::Int64),
            ("_timestamp", timestamp_type()),
        ];
        columns
            .into_iter()
            .skip(usize::from(!is_raw))
            .map(|(name, data_type)| Field::new(name, data_type, true))
            .collect()
    }

    pub fn push(&mut self, stamp: Stamp, key: Option<&[u8]>, value: Option<&[u8]>) {
        let mut store = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        };
        let (key, value) = (key.map(&mut store), value.map(&mut store));
        self.records.push(Record { stamp, key, value });
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.records.len() * size_of::<Record>()
    }

    pub fn is_full(&self) -> bool {
        self.size() >= BLOCK_BYTES
    }

    fn part(&self, range: &Option<Range<usize>>) -> Option<&[u8]> {
        range.clone().map(|range| &self.bytes[range])
    }

    /// Whatever is wrong with a record costs only that record: it cannot be mended in the topic.
    pub(super) fn decode(&self, options: &ReadOptions) -> Result<Rows<'_>> {
        let (mut rows, mut of_row, mut rejects) = (Rows::new(&self.topic), Vec::new(), Vec::new());
        json::name_paths(options, &mut rows)?;
        for record in &self.records {
            let value = self.part(&record.value);
            let decoded = match value {
                Some(bytes) if bytes.len() > MAX_RECORD_BYTES => {
                    Err(invalid!("the value is longer than the limit of {} MB", MAX_RECORD_BYTES >> 20))
                }
                Some(json) if !self.is_raw => {
                    match json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json).trim_ascii() {
                        b"" => Err(invalid!("the value is empty, which is not JSON")),
                        json => json::decode_record(json, 0, false, options, &mut rows),
                    }
                }
                _ => {
                    rows.origins.push((0, value.unwrap_or_default()));
                    Ok(())
                }
            };
            if let Err(cause) = decoded {
                rows.abandon_row();
                rows.reject_record(0, value.unwrap_or_default(), cause);
            }
            rejects.extend(rows.rejects.drain(..).map(|reject| self.place(reject, record)));
            of_row.resize(rows.len(), record);
        }
        (rows.rejects, rows.envelopes) = (rejects, Some(Envelopes { records: self, of_row }));
        Ok(rows)
    }

    fn place(&self, reject: Reject, record: &Record) -> Reject {
        let Stamp { partition, offset, .. } = record.stamp;
        let source = format!("topic {}, partition {partition}", self.topic).into();
        Reject { source, line: offset.0 as u64, is_record: true, ..reject }
    }
}

/// The record of each row.
#[derive(Debug)]
pub struct Envelopes<'a> {
    records: &'a Records,
    of_row: Vec<&'a Record>,
}

impl Envelopes<'_> {
    pub fn place(&self, row: usize, reject: Reject) -> Reject {
        self.records.place(reject, self.of_row[row])
    }

    pub fn gives(&self, name: &str) -> bool {
        find_field(&self.records.fields, name).is_some()
    }

    /// Whether a row has no fields of its own: its value is null, or raw.
    pub fn is_bare(&self, row: usize) -> bool {
        self.records.is_raw || self.of_row[row].value.is_none()
    }

    /// One of the columns that it [gives](Self::gives), and the rows that do not fit `field`.
    pub fn column(&self, field: &Field) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
        let stamps = self.of_row.iter().map(|record| record.stamp);
        let array: ArrayRef = match field.name().to_lowercase().as_str() {
            "_key" => return self.bytes(field, |record| &record.key),
            "value" => return self.bytes(field, |record| &record.value),
            "_partition" => Arc::new(Int32Array::from_iter_values(stamps.map(|stamp| stamp.partition))),
            "_offset" => Arc::new(Int64Array::from_iter_values(stamps.map(|stamp| stamp.offset.0))),
            _ => self.times(),
        };
        Converter::SQL.with_reasons(&array, field)
    }

    fn bytes(
        &self,
        field: &Field,
        part: fn(&Record) -> &Option<Range<usize>>,
    ) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
        let values = self.of_row.iter().map(|record| self.records.part(part(record)));
        if field.data_type().is_binary() {
            return Converter::SQL
                .with_reasons(&(Arc::new(BinaryArray::from_iter(values)) as ArrayRef), field);
        }
        let mut faults = Vec::new();
        let texts = values.enumerate().map(|(row, bytes)| {
            let fault = |_| {
                faults.push((row, invalid!("{} is not valid UTF-8; declare the column BINARY", field.name())))
            };
            str::from_utf8(bytes?).map_err(fault).ok()
        });
        let (array, misfits) =
            Converter::SQL.with_reasons(&(Arc::new(StringViewArray::from_iter(texts)) as ArrayRef), field)?;
        faults.extend(misfits);
        Ok((array, faults))
    }

    fn times(&self) -> ArrayRef {
        let micros = self
            .of_row
            .iter()
            .map(|record| record.stamp.time.filter(|time| time.is_storable()).map(Instant::micros));
        Arc::new(TimestampMicrosecondArray::from_iter(micros).with_data_type(timestamp_type()))
    }

    /// A table's time column, with the record's own time wherever a bare row has none.
    pub fn timed(&self, times: &ArrayRef) -> Result<ArrayRef> {
        let lacks = (0..times.len()).map(|row| self.is_bare(row) && times.is_null(row));
        let own = arrow::compute::cast(&self.times(), times.data_type())?;
        Ok(zip(&BooleanArray::from(lacks.collect::<Vec<_>>()), &own, times)?)
    }
}
