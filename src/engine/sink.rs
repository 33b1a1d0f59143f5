//! Where every new row passes on its way into a table: it is fitted to the columns, checked
//! against the constraints, and handed to the segment writer.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::ExprSchemable;
use futures::TryStreamExt;

use super::Context;
use crate::error::{Context as _, Error, Result, bail, excerpt, invalid};
use crate::render::Values;
use crate::scan::Predicate;
use crate::sql;
use crate::table::schema::{find_field, max_length};
use crate::table::{Change, Chunker, Definition, NewFile, Segment, SegmentWriter, Snapshot, Table, fit};

/// A table's `CHECK` constraints, compiled.
pub struct Checks(Vec<(String, Predicate)>);

impl Checks {
    pub fn new(context: &Context, definition: &Definition) -> Result<Self> {
        let compile = |text: &str| context.predicate(sql::parse_expr(text)?, definition.schema());
        let check = |(name, text): (&str, &str)| {
            let label = format!("the constraint {name} ({text})");
            Ok((label.clone(), compile(text).context(|| label)?))
        };
        definition.constraints().map(check).collect::<Result<_>>().map(Self)
    }

    /// The rows that break a constraint, each with the reason. As in Delta, NULL breaks one too.
    pub fn violations<'a>(
        &'a self,
        batch: &'a RecordBatch,
    ) -> Result<impl Iterator<Item = (usize, Error)> + 'a> {
        let results = self
            .0
            .iter()
            .map(|(label, check)| Ok((label, check, check.on(batch).context(|| label)?)))
            .collect::<Result<Vec<_>>>()?;
        Ok(results.into_iter().flat_map(move |(label, check, passed)| {
            let broken = (0..passed.len()).filter(move |row| passed.is_null(*row) || !passed.value(*row));
            broken.map(move |row| {
                (row, invalid!("a row with {} breaks {label}", describe_row(batch, &check.columns, row)))
            })
        }))
    }

    pub fn enforce(&self, batch: &RecordBatch) -> Result<()> {
        self.violations(batch)?.next().map_or(Ok(()), |(_, reason)| Err(reason))
    }

    /// Checks stored rows against these constraints, and against the columns of `base`.
    pub async fn enforce_on(&self, base: &Snapshot, segments: &[Arc<Segment>]) -> Result<()> {
        let fields = &base.definition.fields;
        if self.0.is_empty() && fields.iter().all(|field| field.nullable && max_length(field).is_none()) {
            return Ok(());
        }
        for segment in segments {
            let mut rows = base.rows_of(segment).await?;
            while let Some(batch) = rows.try_next().await? {
                fit::check(&batch, fields)
                    .and_then(|()| self.enforce(&batch))
                    .context(|| format!("in the segment {}", base.id_of(segment)))?;
            }
        }
        Ok(())
    }
}

/// `a = 1, b = x`: some columns of one row, for a message.
pub fn describe_row(batch: &RecordBatch, columns: &[usize], row: usize) -> String {
    let describe = |column: &usize| {
        let mut text = String::new();
        let written = Values::new(batch.column(*column)).and_then(|values| {
            if values.is_null(row) { Ok(false) } else { values.write_text(row, &mut text).map(|()| true) }
        });
        format!(
            "{} = {}",
            batch.schema().field(*column).name(),
            if written.unwrap_or(false) { excerpt(&text) } else { "NULL".into() }
        )
    };
    columns.iter().map(describe).collect::<Vec<_>>().join(", ")
}

impl Context {
    /// Compiles a condition on one row of `columns`.
    pub fn predicate(&self, expr: sqlparser::ast::Expr, columns: &SchemaRef) -> Result<Predicate> {
        let typed = expr.to_string();
        let planned = self.planner().row_expr(expr, columns)?;
        let data_type = planned.get_type(&DFSchema::try_from(columns.clone())?)?;
        if data_type != DataType::Boolean && !data_type.is_null() {
            bail!("{typed} is not a condition: it must be true or false");
        }
        Ok(Predicate::new(&planned, columns, &self.state)?)
    }
}

/// For each column of a table, the position of the source column that fills it.
#[derive(Clone, Debug)]
pub struct Mapping(pub Vec<Option<usize>>);

impl Mapping {
    pub fn identity(definition: &Definition) -> Self {
        Self((0..definition.fields.len()).map(Some).collect())
    }

    pub fn by_name(definition: &Definition, source: &Schema) -> Self {
        Self(definition.fields.iter().map(|field| find_field(source.fields(), &field.name)).collect())
    }

    /// A source's rows with the table's columns and types. A column with no source is NULL.
    pub fn fit(&self, batch: &RecordBatch, definition: &Definition) -> Result<RecordBatch> {
        let arrays = definition.schema().fields().iter().zip(&self.0).map(|(field, source)| match source {
            Some(source) => fit::exactly(batch.column(*source), field.data_type(), field.name()),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        });
        Ok(RecordBatch::try_new(definition.schema().clone(), arrays.collect::<Result<_>>()?)?)
    }
}

pub struct Sink {
    definition: Arc<Definition>,
    checks: Checks,
    writer: SegmentWriter,
}

impl Sink {
    pub fn new(
        context: &Context,
        table: &Table,
        definition: &Arc<Definition>,
        chunker: Chunker,
    ) -> Result<Self> {
        let writer = SegmentWriter::new(table, definition, chunker, &context.job)?;
        Ok(Self { definition: definition.clone(), checks: Checks::new(context, definition)?, writer })
    }

    pub fn with_max_rows(self, rows: usize) -> Self {
        Self { writer: self.writer.with_max_rows(rows), ..self }
    }

    /// Adds rows that already have the table's columns and types.
    pub async fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        self.checks.enforce(batch)?;
        self.writer.push(batch).await
    }

    /// Writes all of `rows`. `inspect` sees each batch once it is fitted, and may refuse it.
    pub async fn write_all(
        mut self,
        mut rows: SendableRecordBatchStream,
        mapping: &Mapping,
        mut inspect: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<Vec<NewFile>> {
        while let Some(batch) = rows.try_next().await? {
            let batch = mapping.fit(&batch, &self.definition)?;
            inspect(&batch)?;
            self.push(&batch).await?;
        }
        self.finish().await
    }

    pub async fn finish(self) -> Result<Vec<NewFile>> {
        self.writer.finish().await
    }
}

/// Adds written files to a change, with Delta's metrics for a write. Returns their rows.
pub fn add_files(change: &mut Change, files: Vec<NewFile>) -> u64 {
    let (rows, bytes) =
        files.iter().fold((0, 0), |(rows, bytes), file| (rows + file.rows, bytes + file.size()));
    change.metrics.extend([
        ("numFiles", files.len() as u64),
        ("numOutputRows", rows),
        ("numOutputBytes", bytes),
    ]);
    change.new_files.extend(files);
    rows
}
