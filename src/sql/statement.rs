//! The statements of the language. Queries and expressions inside them are sqlparser's.

use std::fmt;
use std::sync::Arc;

use sqlparser::ast::{Expr, Query};
use tokio::sync::OnceCell;

use super::{Alteration, Erase, Merge, Update, When};
use crate::ingest::Input;
use crate::ingest::spec::Task;
use crate::table::schema::{StructField, quote_name};
use crate::table::{Label, Layout, Properties};
use crate::time::Interval;

/// A table or view in the lake, as it was typed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// `None` is the lake's top level.
    pub schema: Option<String>,
    pub name: String,
}

impl Name {
    /// As a statement must spell it.
    pub fn quoted(&self) -> String {
        self.schema.iter().chain([&self.name]).map(|part| quote_name(part)).collect::<Vec<_>>().join(".")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableRef {
    Named(Name),
    /// ``delta.`PATH` ``.
    Path(String),
}

impl TableRef {
    /// The table in the lake's top level with exactly this name.
    pub fn top_level(text: &str) -> Self {
        Self::Named(Name { schema: None, name: text.to_owned() })
    }
}

impl fmt::Display for TableRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(f),
            Self::Path(path) => write!(f, "delta.`{path}`"),
        }
    }
}

/// What a `CREATE` does about a name that is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Skip,
    Replace,
}

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub table: TableRef,
    pub if_exists: IfExists,
    pub is_temporary: bool,
    pub columns: Vec<StructField>,
    pub layout: Option<Layout>,
    pub location: Option<String>,
    /// With the `CHECK` constraints, as Delta stores them.
    pub properties: Properties,
    pub query: Option<Box<Query>>,
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: Name,
    pub if_exists: IfExists,
    pub is_temporary: bool,
    /// The query as it was typed.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct CreateMaterializedView {
    pub table: TableRef,
    pub if_exists: IfExists,
    pub layout: Option<Layout>,
    pub properties: Properties,
    /// The query as it was typed.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct CloneTable {
    pub table: TableRef,
    pub if_exists: IfExists,
    pub source: TableRef,
    pub when: Option<Box<When>>,
}

#[derive(Clone, Debug)]
pub struct Rename {
    pub from: Name,
    /// With no schema, it is in that of `from`.
    pub to: Name,
    pub if_exists: bool,
}

#[derive(Clone, Debug)]
pub struct CreateMacro {
    pub name: String,
    pub if_exists: IfExists,
    pub is_temporary: bool,
    /// `(parameters) AS expression`, as it was typed.
    pub text: String,
}

pub struct Macro {
    /// Each with its default, if it has one.
    pub parameters: Vec<(String, Option<Expr>)>,
    pub body: Expr,
}

#[derive(Clone, Debug)]
pub enum InsertMode {
    Append,
    /// Of the times that pass the test, or of everything.
    Overwrite(Option<Box<Expr>>),
}

/// How a query's columns find the table's.
#[derive(Clone, Debug)]
pub enum Matching {
    ByPosition,
    ByName,
    /// As in Druid's statements: by name, unless the names give no sign of being the table's.
    ByNameIfPossible,
    Listed(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub table: TableRef,
    pub mode: InsertMode,
    pub matching: Matching,
    pub query: Box<Query>,
    pub layout: Option<Layout>,
    pub label: Option<Label>,
}

#[derive(Clone, Debug)]
pub enum LoadSource {
    Files(String),
    /// Those of the files that the table has not loaded.
    NewFiles {
        pattern: String,
        follows: bool,
    },
    /// Holds the copy of what was read, for a statement that has to run again.
    Stdin(Arc<OnceCell<Input>>),
    Kafka {
        topic: String,
        follows: bool,
    },
}

impl LoadSource {
    /// Standard input, as a client sends it.
    pub fn sent(input: Input) -> Self {
        Self::Stdin(Arc::new(input.into()))
    }
}

#[derive(Clone, Debug)]
pub struct Load {
    pub source: LoadSource,
    pub table: TableRef,
    pub label: Option<String>,
    pub options: Vec<(String, String)>,
    pub condition: Option<Expr>,
    pub layout: Option<Layout>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Table,
    View,
    MaterializedView,
}

/// `COPY … TO`.
#[derive(Clone, Debug)]
pub struct Export {
    pub query: Box<Query>,
    /// `None` is standard output.
    pub path: Option<String>,
    pub options: Vec<(String, String)>,
    pub partition_by: Vec<String>,
}

/// One of Druid's task specs.
#[derive(Clone, Debug)]
pub enum Spec {
    File(String),
    Read(Arc<Task>),
}

/// The segments that a lifecycle statement names.
#[derive(Clone, Debug)]
pub enum Which {
    All,
    Interval(Interval),
    Ids(Vec<String>),
    Query(Box<Query>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    MarkUnused,
    MarkUsed,
    Kill,
}

#[derive(Clone, Debug)]
pub struct Lifecycle {
    pub step: Step,
    pub table: TableRef,
    pub which: Which,
    pub dry_run: bool,
}

#[derive(Clone, Debug)]
pub enum Show {
    Schemas,
    Tables(Option<String>),
    Segments(TableRef),
    Timeline(TableRef),
    Create(TableRef),
    Columns(TableRef),
    /// The columns of a query's result.
    Result(Box<Query>),
    Settings(Option<String>),
    /// Those whose names are like a pattern, or all.
    Functions(Option<String>),
    Variables,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Box<Query>),
    Explain {
        analyze: bool,
        query: Box<Query>,
    },
    Show(Show),
    Summarize(Box<Query>),
    /// With no value, back to the default.
    Set {
        key: String,
        value: Option<String>,
    },
    /// With no value, the variable is dropped.
    SetVariable {
        name: String,
        value: Option<Box<Expr>>,
    },
    /// With no text, `DEALLOCATE`.
    Prepare {
        name: String,
        text: Option<String>,
    },
    /// An argument with no name is called by its position, from 1.
    Execute {
        name: String,
        args: Vec<(String, Expr)>,
    },
    Assert {
        condition: Box<Expr>,
        /// The condition as it was typed.
        text: String,
        message: Option<Box<Expr>>,
    },
    CreateMacro(CreateMacro),
    DropMacro {
        name: String,
        if_exists: bool,
    },
    CreateSchema {
        name: String,
        if_exists: IfExists,
    },
    DropSchema {
        name: String,
        if_exists: bool,
    },
    CreateTable(CreateTable),
    CreateView(CreateView),
    CreateMaterializedView(CreateMaterializedView),
    /// With no view, all of them.
    Refresh(Option<TableRef>),
    CloneTable(CloneTable),
    Rename(Rename),
    Drop {
        kind: ObjectKind,
        table: TableRef,
        if_exists: bool,
    },
    Insert(Insert),
    Copy(Export),
    Lifecycle(Lifecycle),
    SubmitTask(Spec),
    Load(Box<Load>),
    Update(Box<Update>),
    Merge(Box<Merge>),
    Erase(Box<Erase>),
    Alter(TableRef, Box<Alteration>),
    History {
        table: TableRef,
        limit: Option<usize>,
    },
    Detail(TableRef),
    Restore(TableRef, Box<When>),
    /// In this and the next three, no table means every table in the lake.
    Check(Option<TableRef>),
    Optimize {
        table: Option<TableRef>,
        test: Option<Box<Expr>>,
        layout: Option<Layout>,
    },
    Vacuum {
        table: Option<TableRef>,
        retain_hours: Option<f64>,
        dry_run: bool,
    },
    Clean {
        table: Option<TableRef>,
        dry_run: bool,
    },
}

impl Statement {
    /// Whether it may change the lake or write a file.
    pub fn writes(&self) -> bool {
        match self {
            Self::Query(_) | Self::Explain { .. } | Self::Show(_) | Self::Set { .. } => false,
            Self::History { .. } | Self::Detail(_) | Self::Check(_) | Self::Summarize(_) => false,
            Self::SetVariable { .. } | Self::Prepare { .. } | Self::Assert { .. } => false,
            Self::CreateMacro(create) => !create.is_temporary,
            Self::Copy(export) => export.path.is_some(),
            Self::Erase(erase) => !erase.dry_run,
            Self::Vacuum { dry_run, .. } | Self::Clean { dry_run, .. } => !dry_run,
            Self::CreateView(view) => !view.is_temporary,
            Self::Lifecycle(lifecycle) => !lifecycle.dry_run,
            _ => true,
        }
    }

    /// The one table whose rows or definition it changes.
    pub fn target(&self) -> Option<&TableRef> {
        match self {
            Self::Insert(insert) => Some(&insert.table),
            Self::Load(load) => Some(&load.table),
            Self::Update(update) => Some(&update.target.table),
            Self::Merge(merge) => Some(&merge.target.table),
            Self::Drop { table, .. } | Self::Alter(table, _) | Self::Restore(table, _) => Some(table),
            _ => None,
        }
    }

    /// Whether it makes several commits, and repeats each by itself after a lost race.
    pub fn commits_in_steps(&self) -> bool {
        match self {
            Self::Load(load) => matches!(load.source, LoadSource::Kafka { .. } | LoadSource::NewFiles { .. }),
            Self::Erase(erase) => erase.target.is_none(),
            Self::Optimize { table, .. } | Self::Vacuum { table, .. } => table.is_none(),
            other => matches!(other, Self::Clean { .. } | Self::Refresh(_) | Self::CreateMaterializedView(_)),
        }
    }
}
