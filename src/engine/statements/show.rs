//! `SHOW` and `DESCRIBE`.

use crate::engine::catalog::Object;
use crate::engine::catalog::system::{self, ColumnInfo, SegmentInfo};
use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::expression_of;
use crate::error::{Result, bail, did_you_mean};
use crate::sql::TOP_LEVEL;
use crate::sql::spark::{self, Dialect};
use crate::sql::{Show, Source, TableRef};
use crate::table::features::column_rules::{Identity, is_generated};
use crate::table::schema::{StructField, max_length, quote_name, sql_type};
use crate::table::{Definition, Layout, Reason, Snapshot};

pub async fn run(context: &Context, what: Show) -> Result<Output> {
    match what {
        Show::Schemas => {
            Listing::of(&[vec![TOP_LEVEL.to_owned()], context.catalog().schemas().await?].concat())
                .text("schema_name", |name| name)
                .output()
        }
        Show::Tables(schema) => {
            let resolved_names = if schema.is_some() {
                context.catalog().names_in_schema(schema.as_deref()).await
            } else {
                context.catalog().all_names().await
            };
            Listing::of(&system::objects_at(context.catalog(), resolved_names?, &context.job).await)
                .text("table_schema", |(name, _)| name.schema.as_deref().unwrap_or(TOP_LEVEL))
                .text("table_name", |(name, _)| &name.name)
                .text("table_type", |(_, object)| system::table_type(object, false))
                .output()
        }
        Show::Segments(table) => segments(&SegmentInfo::of_table(&context.snapshot(&table).await?).await?),
        Show::Timeline(table) => super::timeline::run(context, &table).await,
        Show::Create(table) => create(context, &table).await,
        Show::Columns(table) => match context.snapshot(&table).await {
            Ok(snapshot) => columns(&ColumnInfo::of_table(&snapshot)),
            // A view or a system table; or nothing, which opening it reports.
            Err(_) => {
                let source = context.open(Source::Table(table, None), &[]).await?;
                columns(&ColumnInfo::of_result(context.plan_source(source).await?.schema()))
            }
        },
        Show::Result(query) => columns(&ColumnInfo::of_result(context.plan(query).await?.schema())),
        Show::Functions(pattern) => super::macros::show(context, pattern).await,
        Show::Variables => {
            let definitions = context.engine.definitions();
            Listing::of(&definitions.variables.iter().collect::<Vec<_>>())
                .text("name", |(name, _)| name)
                .text("value", |(_, value)| value)
                .output()
        }
        Show::Settings(key) => {
            let mut settings = context.engine.settings.lock().list();
            if let Some(key) = key {
                let hint = did_you_mean(&key, settings.iter().map(|(name, _)| name));
                settings.retain(|(name, _)| name.eq_ignore_ascii_case(&key));
                if settings.is_empty() {
                    bail!("there is no setting {key}{hint}");
                }
            }
            Listing::of(&settings)
                .text("name", |(name, _)| name)
                .maybe_text("value", |(_, value)| value.as_ref())
                .output()
        }
    }
}

fn columns(columns: &[ColumnInfo]) -> Result<Output> {
    Listing::of(columns)
        .text("column_name", |column| &column.name)
        .text("data_type", |column| sql_type(&column.data_type))
        .text("is_nullable", ColumnInfo::nullable_word)
        .maybe_text("comment", |column| column.comment.as_ref())
        .output()
}

fn segments(segments: &[SegmentInfo]) -> Result<Output> {
    Listing::of(segments)
        .text("segment_id", SegmentInfo::id)
        .time("start", |info| info.segment.id.interval.start())
        .time("end", |info| info.segment.id.interval.end())
        .number("num_rows", |info| info.rows as i64)
        .number("size", |info| info.segment.add.size)
        .flag("is_used", |info| info.unused_reason.is_none())
        .maybe_text("unused_reason", |info| info.unused_reason.map(Reason::name))
        .output()
}

async fn create(context: &Context, table: &TableRef) -> Result<Output> {
    let statement = match table {
        TableRef::Path(path) => create_table(
            &format!("delta.`{}`", path.replace('`', "``")),
            &*context.snapshot(table).await?,
            false,
        ),
        TableRef::Named(name) => match context.catalog().find(name).await? {
            (_, None) => return Err(context.not_found(table).await),
            (resolved, Some(Object::Table { snapshot, is_external })) => {
                create_table(&resolved.name.quoted(), &snapshot, is_external)
            }
            (resolved, Some(Object::View { text, is_temporary })) => {
                format!(
                    "CREATE {}VIEW {} AS {text}",
                    if is_temporary { "TEMPORARY " } else { "" },
                    resolved.name.quoted()
                )
            }
        },
    };
    Listing::row().text("create_statement", |()| &statement).output()
}

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The clause that gives a column its default, its generated values or its identity, if it has any.
fn column_rule(definition: &Definition, field: &StructField) -> String {
    if let Some(Identity { start, step, allows_explicit, .. }) = Identity::of(field) {
        let when = if allows_explicit { "BY DEFAULT" } else { "ALWAYS" };
        return format!(" GENERATED {when} AS IDENTITY (START WITH {start} INCREMENT BY {step})");
    }
    let Some((_, stored)) = expression_of(field) else { return String::new() };
    let parsed = spark::parse_stored(&stored, Dialect::Spark, |name| definition.has_column(name));
    let text = parsed.map_or(stored, |expr| spark::in_own_terms(expr).to_string());
    if is_generated(field) { format!(" GENERATED ALWAYS AS ({text})") } else { format!(" DEFAULT {text}") }
}

/// A statement that would make an empty table like this one.
fn create_table(name: &str, snapshot: &Snapshot, is_external: bool) -> String {
    let definition = &snapshot.definition;
    if let Some(query) = definition.view_query() {
        let has_own_layout =
            definition.view_state().is_ok_and(|state| state.is_some_and(|it| it.has_own_layout));
        let layout = if has_own_layout { format!(" {}", definition.layout) } else { String::new() };
        return format!(
            "CREATE MATERIALIZED VIEW {name}{layout}{} AS {query}",
            properties_clause(definition)
        );
    }
    let columns =
        ColumnInfo::of_table(snapshot).into_iter().zip(&definition.fields).map(|(column, field)| {
            let data_type = max_length(field)
                .map_or_else(|| sql_type(&column.data_type), |length| format!("VARCHAR({length})"));
            let comment =
                column.comment.map(|comment| format!(" COMMENT {}", string(&comment))).unwrap_or_default();
            let rule = column_rule(definition, field);
            format!(
                "{} {data_type}{}{rule}{comment}",
                quote_name(&column.name),
                if column.is_nullable { "" } else { " NOT NULL" }
            )
        });
    let constraints = definition
        .constraints()
        .map(|(name, text)| format!("CONSTRAINT {} CHECK ({text})", quote_name(name)));
    let mut statement =
        format!("CREATE TABLE {name} ({})", columns.chain(constraints).collect::<Vec<_>>().join(", "));
    if definition.layout != Layout::default() {
        statement += &format!(" {}", definition.layout);
    }
    if is_external {
        statement += &format!(" LOCATION {}", string(&snapshot.table.folder.to_string()));
    }
    statement + &properties_clause(definition)
}

/// With a space before it, or nothing if users have set no property.
fn properties_clause(definition: &Definition) -> String {
    let is_setting =
        |key: &str| !key.starts_with(Definition::CONSTRAINT_PREFIX) && !Definition::is_bookkeeping(key);
    let shown = definition.user_properties().filter(|(key, _)| is_setting(key));
    let properties: Vec<String> =
        shown.map(|(key, value)| format!("{} = {}", string(key), string(value))).collect();
    if properties.is_empty() { String::new() } else { format!(" TBLPROPERTIES ({})", properties.join(", ")) }
}
