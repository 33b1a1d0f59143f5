//! Parquet files as a table. They go through the same scan as segments, so they are pruned, read in
//! parallel and matched by column name in the same way.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;

use super::hive::Partitions;
use super::{Input, ReadOptions};
use crate::error::{Context, Error, Result, bail, invalid};
use crate::job::Job;
use crate::scan::{ScanOptions, SegmentTable};
use crate::table::schema::{self, sql_type};
use crate::table::{Add, Columns, LogPath, Segment, SegmentReader, Table};
use crate::time::timestamp_type;

/// `host` lends its store and cache. The columns are those of all the files together.
pub async fn table(inputs: &[Input], host: &Table, job: &Job) -> Result<SegmentTable> {
    let (mut segments, mut fields) = (Vec::new(), Fields::empty());
    job.keep(inputs.to_vec());
    for input in inputs {
        job.keep(host.folder.stores().fence().map(|fence| fence.lend(&input.location)));
        let add = Add {
            path: LogPath::of_new_file(&input.location.to_string()),
            size: input.size as i64,
            modification_time: input.stamp,
            ..Add::default()
        };
        let segment = Segment::of_file(add);
        let found: Fields = SegmentReader::file_schema(host, &segment)
            .await
            .map_err(|cause| {
                Error::new(cause.kind(), cause.to_string().replace(segment.path(), &input.name))
            })?
            .fields()
            .iter()
            .map(|field| normal(field))
            .collect();
        check_names(&found).context(|| format!("cannot read {}", input.name))?;
        fields = unite(&fields, &found).map_err(|cause| {
            cause.context(format!("{} does not agree with the files before it", input.name))
        })?;
        segments.push(Arc::new(segment));
    }
    Ok(SegmentTable::new(
        host,
        Arc::new(Columns::of_files(fields, Vec::new())),
        segments,
        ScanOptions::PLAIN,
        job,
    ))
}

/// As [`table`], with the Hive partitions as columns too. A filter on them skips whole files.
pub async fn partitioned_table(
    inputs: &[Input],
    options: &ReadOptions,
    host: &Table,
    job: &Job,
) -> Result<SegmentTable> {
    let files = table(inputs, host, job).await?;
    let in_files = files.columns.schema.fields();
    let partitions = Partitions::of(inputs, in_files, options, job);
    let fields = partitions.for_query(in_files);
    let positions = (0..fields.len()).filter(|at| partitions.has(fields[*at].name())).collect();
    let with_values = |(input, file): (&Input, &Arc<Segment>)| {
        let partition_values = partitions.values_of(&input.name);
        Arc::new(Segment::of_file(Add { partition_values, ..file.add.clone() }))
    };
    let segments = inputs.iter().zip(&files.segments).map(with_values).collect();
    let columns = Arc::new(Columns::of_files(fields, positions));
    Ok(SegmentTable::new(host, columns, segments, ScanOptions::PLAIN, job))
}

/// Columns are found by name, so the second of two with one name would show the values of the first.
fn check_names(fields: &Fields) -> Result<()> {
    let mut seen = HashSet::new();
    if let Some(twice) = fields.iter().find(|field| !seen.insert(field.name())) {
        bail!("it has two columns named {}; write it again with a name for each", twice.name());
    }
    Ok(())
}

/// A field in the form that tables have: nullable, without metadata, times in microseconds of UTC.
fn normal(field: &Field) -> Field {
    let data_type = match field.data_type() {
        DataType::Timestamp(..) => timestamp_type(),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| normal(field)).collect()),
        DataType::List(element) => schema::list_of(normal(element).data_type().clone()),
        DataType::Map(entries, _) => match normal(entries).data_type() {
            DataType::Struct(pair) if pair.len() == 2 => DataType::Map(
                schema::map_entries(pair[0].data_type().clone(), pair[1].data_type().clone()),
                false,
            ),
            other => other.clone(),
        },
        other => other.clone(),
    };
    Field::new(field.name(), data_type, true)
}

fn unite(known: &Fields, found: &Fields) -> Result<Fields> {
    let mut united: Vec<FieldRef> = known.to_vec();
    for field in found {
        let Some(at) = schema::find_field(known, field.name()) else {
            united.push(field.clone());
            continue;
        };
        let data_type = match (known[at].data_type(), field.data_type()) {
            (a, b) if a == b => a.clone(),
            (DataType::Struct(a), DataType::Struct(b)) => DataType::Struct(unite(a, b)?),
            (a, b) => type_union_resolution(&[a.clone(), b.clone()])
                .filter(|_| a.is_null() || b.is_null() || (a.is_numeric() && b.is_numeric()))
                .ok_or_else(|| {
                    invalid!("its column {} is {}, not {}", field.name(), sql_type(b), sql_type(a))
                })?,
        };
        united[at] = Arc::new(Field::new(known[at].name(), data_type, true));
    }
    Ok(united.into())
}
