//! `ALTER TABLE`.
//!
//! Adding, moving or commenting a column changes only the log. Dropping, renaming or retyping one
//! rewrites every segment, unused ones too: that keeps the table free of column mapping, which
//! would shut out older readers.

mod edit;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::Fields;
use async_trait::async_trait;
use futures::StreamExt;

use self::edit::{DefinitionEdit, Move};
use super::properties;
use super::schema::ColumnMapping;
use super::validate::RowValidator;
use crate::engine::session::Context;
use crate::error::{Context as _, Result};
use crate::job::Job;
use crate::sql::Alteration;
use crate::table::manifest::Mark;
use crate::table::schema::find_field;
use crate::table::{Amend, Change, Definition, Segment, Snapshot, SnapshotDiff};

pub async fn plan(context: &Context, base: &Snapshot, alteration: Alteration) -> Result<Change> {
    let own = &base.definition;
    let mut edit = DefinitionEdit::of(own);
    let mut change = edit.apply(alteration)?;
    let definition = Arc::new(own.altered(edit.fields, edit.layout, edit.properties)?);
    if definition.has_shape_of(own) {
        return Ok(change);
    }
    properties::check(context, Some(own), &definition)?;
    change.definition = Some(definition.clone());
    let migration = Migration {
        validator: RowValidator::new(context, &definition)?,
        definition,
        moves: edit.moves,
        rewrites: edit.rewrites,
        job: context.job.clone(),
    };
    if !edit.rewrites && !edit.rechecks {
        return Ok(change);
    }
    migration.apply(base, &base.segments, &mut change).await?;
    if edit.rewrites {
        let unused = &base.manifest().await?.unused;
        for each in unused {
            migration.rewrite(base, &each.segment, Some(each.mark), &mut change).await?;
        }
        change.reads_unused = true;
        change.unused = (!unused.is_empty()).then(Vec::new);
    }
    change.amender = Some(Box::new(migration));
    Ok(change)
}

/// Brings stored rows under a new definition.
struct Migration {
    definition: Arc<Definition>,
    validator: RowValidator,
    moves: Vec<Move>,
    /// If not, the rows only need to be checked.
    rewrites: bool,
    job: Job,
}

#[async_trait]
impl Amend for Migration {
    async fn amend(&mut self, change: &mut Change, diff: &SnapshotDiff) -> Result<()> {
        let now = &diff.now;
        self.apply(now, &diff.added, change).await.context(|| format!("cannot alter {}", now.table))
    }
}

impl Migration {
    /// `segments` are used in `base`.
    async fn apply(&self, base: &Snapshot, segments: &[Arc<Segment>], change: &mut Change) -> Result<()> {
        if !self.rewrites {
            return self.validator.enforce_on(base, segments).await;
        }
        for segment in segments {
            self.rewrite(base, segment, None, change).await?;
            change.remove.push(segment.clone());
        }
        Ok(())
    }

    /// Stages the stand-in of a segment, which is unused if it has a `mark`.
    async fn rewrite(
        &self,
        base: &Snapshot,
        segment: &Arc<Segment>,
        mark: Option<Mark>,
        change: &mut Change,
    ) -> Result<()> {
        let definition = &self.definition;
        // An unused segment is held to the constraints when it comes back.
        let columns_only = RowValidator::of_columns(definition, 0..definition.fields.len());
        let validator = if mark.is_some() { &columns_only } else { &self.validator };
        let convert = |batch: Result<RecordBatch>| {
            let mut row: ArrayRef = Arc::new(StructArray::from(batch?));
            for (path, name) in &self.moves {
                row = moved(&row, path, name.as_deref())?;
            }
            let batch = RecordBatch::from(row.as_struct());
            let batch =
                ColumnMapping::by_name(definition, &batch.schema()).convert(&batch, definition, None)?;
            validator.enforce(&batch).map(|()| batch)
        };
        let rows = base.rows_of(segment).await?.map(convert);
        let files = base.stand_in(segment, definition, rows, &self.job).await;
        let state = if mark.is_some() { "unused " } else { "" };
        for mut file in files.context(|| format!("in the {state}segment {}", base.id_of(segment)))? {
            file.mark = mark;
            change.new_files.push(if segment.is_rolled_up() { file.rolled_up() } else { file });
        }
        Ok(())
    }
}

/// A struct with the field at `path` renamed, or with no name dropped.
fn moved(array: &ArrayRef, path: &[String], name: Option<&str>) -> Result<ArrayRef> {
    let (fields, mut children, nulls) = array.as_struct().clone().into_parts();
    let Some(at) = find_field(&fields, &path[0]) else { return Ok(array.clone()) };
    let field = fields[at].as_ref().clone();
    let mut fields = fields.to_vec();
    match (&path[1..], name) {
        ([], None) => drop((fields.remove(at), children.remove(at))),
        ([], Some(name)) => fields[at] = Arc::new(field.with_name(name)),
        (rest, _) => {
            children[at] = moved(&children[at], rest, name)?;
            fields[at] = Arc::new(field.with_data_type(children[at].data_type().clone()));
        }
    }
    Ok(Arc::new(StructArray::try_new(Fields::from(fields), children, nulls)?))
}
