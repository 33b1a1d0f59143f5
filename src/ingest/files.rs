//! Files queried in place. A row that cannot be read fails the query, unless the options say to skip it.

use std::sync::Arc;

use datafusion::catalog::TableProvider;

use super::file_table::FileTable;
use super::{Codec, Format, Input, QueryOptions, ReadOptions, parquet};
use crate::error::{Error, Result, bail};
use crate::job::Job;
use crate::table::Table;
use crate::table::schema::find_field;

/// The files that `patterns` name, as a table. `host` lends its store and cache.
pub async fn open_in_place(
    patterns: &[String],
    options: QueryOptions,
    host: &Table,
    job: &Job,
) -> Result<Arc<dyn TableProvider>> {
    let mut inputs = Vec::new();
    for pattern in patterns {
        inputs.extend(Input::expand(pattern, host.folder.stores(), job).await?);
    }
    if options.needs_same_columns && inputs.len() > 1 {
        check_same_columns(&inputs, &options, host, job).await?;
    }
    let table = open(inputs, options, host, job).await?;
    if table.schema().fields().is_empty() {
        bail!("'{}' is empty, so it has no columns", patterns.join("', '"));
    }
    Ok(table)
}

async fn open(
    inputs: Vec<Input>,
    options: QueryOptions,
    host: &Table,
    job: &Job,
) -> Result<Arc<dyn TableProvider>> {
    if let Some(inputs) = inputs_of(Format::Parquet, &inputs, &options.read)? {
        return Ok(Arc::new(parquet::partitioned_table(&inputs, &options.read, host, job).await?));
    }
    Ok(Arc::new(match inputs_of(Format::Arrow, &inputs, &options.read)? {
        Some(inputs) => FileTable::of_arrow(inputs, &options.read, job).await?,
        None => FileTable::of_text(inputs, options, job).await?,
    }))
}

/// Refuses files whose columns differ in more than their order.
async fn check_same_columns(inputs: &[Input], options: &QueryOptions, host: &Table, job: &Job) -> Result<()> {
    // What holds for one file alone is no warning for them all.
    let quiet = Job::new(job.budget.clone());
    let columns_of = async |input: &Input| {
        job.check()?;
        let table = open(vec![input.clone()], options.clone(), host, &quiet).await?;
        Ok::<_, Error>(table.schema().fields().clone())
    };
    let first = columns_of(&inputs[0]).await?;
    for input in &inputs[1..] {
        let own = columns_of(input).await?;
        let is_unshared = |name: &&String| find_field(&first, name).and(find_field(&own, name)).is_none();
        if let Some(name) = first.iter().chain(&own).map(|field| field.name()).find(is_unshared) {
            bail!(
                "only one of {} and {} has the column {name}; give the option union_by_name = true to read it as NULL in the other",
                inputs[0].name,
                input.name
            );
        }
    }
    Ok(())
}

/// The inputs if they have this format, unpacked if need be; `None` if none of them has it.
pub fn inputs_of(format: Format, inputs: &[Input], options: &ReadOptions) -> Result<Option<Vec<Input>>> {
    let formats = inputs.iter().map(|input| input.format(options)).collect::<Result<Vec<_>>>()?;
    let Some(first) = formats.iter().position(|found| *found == format) else { return Ok(None) };
    if let Some(other) = formats.iter().position(|found| *found != format) {
        bail!("{} is {format} and {} is not; read them separately", inputs[first].name, inputs[other].name);
    }
    let unpacked = |input: &Input| match input.codec(options)? {
        Codec::Plain => Ok(input.clone()),
        _ => Input::spool(&input.name, input.open(options, &Arc::default())?),
    };
    inputs.iter().map(unpacked).collect::<Result<_>>().map(Some)
}
