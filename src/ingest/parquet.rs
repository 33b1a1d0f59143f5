//! Parquet files as a table. They go through the same scan as segments, so they are pruned, read in
//! parallel and matched by column name in the same way.

use std::sync::Arc;

use arrow::datatypes::Fields;

use super::hive::Partitions;
use super::{Input, ReadOptions, schemas};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::scan::{ScanOptions, SegmentTable};
use crate::table::{Add, Columns, LogPath, Segment, SegmentReader, Table};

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
        let found = SegmentReader::file_schema(host, &segment).await.map_err(|cause| {
            Error::new(cause.kind(), cause.to_string().replace(segment.path(), &input.name))
        })?;
        fields = schemas::add_file(&fields, found.fields(), &input.name)?;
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
    let partitions = Partitions::of(inputs, in_files, options, job)?;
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
