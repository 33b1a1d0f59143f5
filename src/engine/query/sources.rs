//! Opens what a query reads: tables and their versions, views, files and table functions.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use sqlparser::ast::{Expr, Query};

use super::files;
use super::last_result::is_last_result;
use crate::engine::catalog::system::{self, Lake};
use crate::engine::catalog::{Catalog, Object};
use crate::engine::session::Context;
use crate::error::{Context as _, Result, bail, did_you_mean, invalid};
use crate::ingest::{self, QueryOptions};
use crate::job::Job;
use crate::sql::{
    self, Input, Inputs, Lookup, Name, OpenMacro, OpenQuery, Purpose, Qualifier, QueryPlan, Source, TableRef,
    When, build,
};
use crate::table::{History, Snapshot, Version};

const MAX_VIEW_DEPTH: usize = 32;

/// Stands among the views being expanded while only their columns are wanted.
const LISTING_COLUMNS: &str = "\0columns";

impl Context {
    /// Opens all that a query reads, beyond the `sources` that it names by placeholder already.
    /// `views` are those being expanded, outermost first.
    pub fn open_query<'a>(
        &'a self,
        mut query: Box<Query>,
        mut sources: Vec<Input>,
        views: &'a [String],
    ) -> BoxFuture<'a, Result<OpenQuery>> {
        let open = async move {
            let names_file = sql::has_name(&query, ingest::FILE_COLUMN);
            for source in sql::take_sources(&mut query, sources.len())? {
                sources.push(self.open_source(source, names_file, views).await?);
            }
            let mut lookups = Vec::new();
            for name in sql::lookups_in(&query)? {
                lookups.push(self.read_lookup(name, views).await?);
            }
            let lookup = (!lookups.is_empty()).then(|| sql::lookup_function(lookups));
            let mut macros = HashMap::new();
            for name in sql::unknown_functions_in(&query) {
                if let Some((text, is_temporary)) = self.macro_text(&name).await? {
                    let open = self.open_macro(&name, &text, is_temporary, views).await?;
                    macros.insert(name, open);
                }
            }
            OpenQuery::new(query, Inputs { sources, lookup, macros, conventions: self.conventions.clone() })
        };
        open.boxed()
    }

    /// The plan that reads all of one source.
    pub async fn plan_source(&self, source: Input) -> Result<QueryPlan> {
        let all = build::select_all(build::source(0, &Qualifier::alias("source")));
        let query = self.open_query(all, vec![source], &[]).await?;
        self.plan_open(&query, Purpose::Result).await
    }

    async fn read_lookup(&self, name: String, views: &[String]) -> Result<Lookup> {
        let table = TableRef::Named(Name { schema: Some("lookup".into()), name: name.clone() });
        let source = self.open(Source::Table(table, None), views).await?;
        let rows = self.run(&self.plan_source(source).await?).await?;
        let schema = rows.schema();
        Lookup::new(name, &concat_batches(&schema, &rows.try_collect::<Vec<_>>().await?)?)
    }

    pub async fn open(&self, source: Source, views: &[String]) -> Result<Input> {
        self.open_source(source, false, views).await
    }

    /// Files get the column `_file` only if the query `names_file`.
    async fn open_source(&self, source: Source, names_file: bool, views: &[String]) -> Result<Input> {
        Ok(Input::Table(match source {
            Source::Files(pattern) => {
                let mut options = QueryOptions::default();
                options.read.names_file = names_file;
                ingest::open_in_place(&[pattern], options, &self.catalog().host(), &self.job).await?
            }
            Source::Function { name, args, options } if let Some(format) = files::format_read_by(&name) => {
                self.open_files(&name, format, args, options, names_file).await?
            }
            Source::Function { name, args, options } => self.open_function(&name, args, options).await?,
            Source::Table(table, Some(when)) => {
                let latest = self.snapshot(&table).await?;
                Arc::new(self.scan(&*self.travel(&latest, *when).await?))
            }
            Source::Table(table, None) => return self.open_latest(&table, views).await,
        }))
    }

    async fn open_latest(&self, table: &TableRef, views: &[String]) -> Result<Input> {
        let snapshot = match table {
            TableRef::Path(_) => self.snapshot(table).await?,
            TableRef::Named(name) if system::holds(name) => {
                // To list the columns of a view of `information_schema.columns` with its rows would never end.
                let needs_rows = !views.iter().any(|view| view == LISTING_COLUMNS);
                return system::open(needs_rows.then_some(self), name).await.map(Input::Table);
            }
            TableRef::Named(name) if let Some(rows) = self.catalog().kept_rows(name) => {
                return Ok(Input::Table(rows));
            }
            TableRef::Named(name) => match self.catalog().find(name).await? {
                (resolved, _) if views.contains(&resolved.name.to_string()) => {
                    bail!("the view {name} would be defined by itself")
                }
                (_, None) if is_last_result(name) => return self.open_last_result(views),
                (_, None) => return Err(self.not_found(table).await),
                (_, Some(Object::Table { snapshot, .. })) => self.pin(snapshot),
                (resolved, Some(Object::View { text, is_temporary })) => {
                    return self.open_view(&resolved.name.to_string(), &text, is_temporary, views).await;
                }
            },
        };
        Ok(Input::Table(Arc::new(self.scan_for_query(&snapshot))))
    }

    /// The columns of a view whose query is `text`, or why that is wrong.
    pub async fn view_columns(
        &self,
        name: &str,
        text: &str,
        is_temporary: bool,
        outer: &[String],
    ) -> Result<SchemaRef> {
        let view = self.open_view(name, text, is_temporary, outer).await?;
        Ok(self.plan_source(view).await?.schema().clone())
    }

    /// The views and macros that are being expanded once `name` is too.
    fn one_deeper(&self, name: &str, text: &str, outer: &[String]) -> Result<Vec<String>> {
        if outer.len() == MAX_VIEW_DEPTH {
            bail!("views nest deeper than the limit of {MAX_VIEW_DEPTH}");
        }
        if self.views_opened.fetch_add(1, Ordering::Relaxed) >= sql::MAX_VIEW_USES {
            return Err(sql::too_many_view_uses());
        }
        self.expanded.lock().entry(name.to_owned()).or_insert_with(|| text.to_owned());
        Ok([outer, &[name.to_owned()]].concat())
    }

    /// A stored macro is bound under the caller's zone and division, but sees nothing else of the session.
    async fn open_macro(
        &self,
        name: &str,
        text: &str,
        is_temporary: bool,
        outer: &[String],
    ) -> Result<OpenMacro> {
        let label = format!("{name}()");
        if outer.contains(&label) {
            bail!("the macro {name} would be defined by itself");
        }
        let views = self.one_deeper(&label, text, outer)?;
        let mut context = self.clone();
        context.definitions = context.definitions.filter(|_| is_temporary);
        let called = sql::parse_macro(text, context.variables())?;
        let open = context.open_query(OpenMacro::query_of(&called), Vec::new(), &views).await?;
        Ok(OpenMacro::new(called, open))
    }

    /// Finds what is wrong with a macro whatever its arguments are.
    pub async fn check_macro(&self, name: &str, text: &str, is_temporary: bool) -> Result<()> {
        self.open_macro(name, text, is_temporary, &[]).await?.check(is_temporary)
    }

    async fn open_view(&self, name: &str, text: &str, is_temporary: bool, outer: &[String]) -> Result<Input> {
        let views = self.one_deeper(name, text, outer)?;
        let context = if is_temporary { self.clone() } else { self.for_stored() };
        let view = context.open_query(sql::parse_query(text, context.variables())?, Vec::new(), &views).await;
        let view = if outer.is_empty() { view.context(|| format!("in the view {name}")) } else { view };
        Ok(Input::View(name.to_owned(), view?))
    }

    /// An earlier version of a table.
    pub async fn travel(&self, latest: &Arc<Snapshot>, when: When) -> Result<Arc<Snapshot>> {
        let version = match when {
            When::Version(version) => self.version(version).await?,
            When::Timestamp(time) => {
                History::load(latest).await?.version_at(self.instant(time).await?).await?
            }
        };
        latest.at_version(version).await
    }

    pub async fn version(&self, expr: Expr) -> Result<Version> {
        let text = self.text(expr).await?;
        let Ok(number) = text.parse() else { bail!("{text} is not a version: versions count from 0") };
        Ok(Version(number))
    }

    async fn open_function(
        &self,
        name: &str,
        args: Vec<Expr>,
        options: Vec<(String, Expr)>,
    ) -> Result<Arc<dyn TableProvider>> {
        match (name, args.as_slice(), options.is_empty()) {
            ("segment", [id], true) => self.open_segment(&self.text(id.clone()).await?).await,
            ("segment", ..) => bail!("call it as segment('id'); SHOW SEGMENTS lists the ids"),
            ("table_changes", [table, from, to @ ..], true) if to.len() < 2 => {
                self.table_changes(table.clone(), from.clone(), to.first().cloned()).await
            }
            ("table_changes", ..) => bail!("call it as table_changes('table', from_version [, to_version])"),
            ("table_diff", [table, a, b], true) => self.table_diff(table.clone(), a.clone(), b.clone()).await,
            ("table_diff", ..) => bail!("call it as table_diff('table', version, other_version)"),
            _ => Err(invalid!(
                "there is no table function {name}{}",
                did_you_mean(name, sql::catalog::table_function_names())
            )
            .about(name)),
        }
    }

    /// A table's name may hold `_`, so an id is tried on every table whose name starts it.
    async fn open_segment(&self, id: &str) -> Result<Arc<dyn TableProvider>> {
        for resolved in self.catalog().all_names().await? {
            if id.starts_with(&format!("{}_", resolved.name))
                && let Some(Object::Table { snapshot, .. }) = self.catalog().object(&resolved).await?
            {
                let snapshot = self.pin(snapshot);

                if let Some(segment) =
                    snapshot.used_and_unused().await?.find(|segment| snapshot.id_of(segment) == id)
                {
                    self.note_queried(&snapshot);
                    return Ok(Arc::new(self.scan(&snapshot).only(vec![segment.clone()])));
                }
            }
        }
        bail!("there is no segment '{id}'; sys.segments lists the ids")
    }
}

#[async_trait]
impl Lake for Context {
    fn catalog(&self) -> &Catalog {
        self.engine.catalog()
    }

    fn job(&self) -> &Job {
        &self.job
    }

    fn speaks_druid(&self) -> bool {
        self.switches.speaks_druid
    }

    fn pinned(&self, latest: Arc<Snapshot>) -> Arc<Snapshot> {
        self.note_queried(&latest);
        self.pin(latest)
    }

    async fn columns_of_view(&self, name: &Name, text: &str) -> Result<SchemaRef> {
        let is_temporary = self.catalog().is_temporary(&TableRef::Named(name.clone()));
        self.afresh().view_columns(&name.to_string(), text, is_temporary, &[LISTING_COLUMNS.to_owned()]).await
    }
}
