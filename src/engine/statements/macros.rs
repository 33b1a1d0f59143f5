//! `CREATE MACRO`, `DROP MACRO` and `SHOW FUNCTIONS`.

use arrow::array::{Scalar, StringArray};
use arrow::compute::kernels::comparison::ilike;

use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::sql::catalog::{self, Entry};
use crate::sql::{self, CreateMacro, IfExists};

pub async fn create(context: &Context, create: CreateMacro) -> Result<Output> {
    let CreateMacro { name, if_exists, is_temporary, text } = create;
    let name = name.to_lowercase();
    if catalog::find(&name).is_some() {
        bail!("{name} is one of lakesh's own functions; choose another name for the macro");
    }
    if !sql::is_macro_name(&name) {
        bail!("the name of a macro is a letter and then up to 99 letters, digits or _; choose another");
    }
    let is_taken = match is_temporary {
        true => context.engine.definitions().macros.contains_key(&name),
        false => context.catalog().stored_macro(&name).await?.is_some(),
    };
    match if_exists {
        IfExists::Skip if is_taken => return Ok(Output::Nothing),
        IfExists::Fail if is_taken => bail!("the macro {name} already exists; use CREATE OR REPLACE MACRO"),
        _ => {}
    }
    context.check_macro(&name, &text, is_temporary).await?;
    if is_temporary {
        context.engine.define(|definitions| _ = definitions.macros.insert(name, text));
        return Ok(Output::Nothing);
    }
    context.job.begin_commit()?;
    if context.catalog().store_macro(&name, text, is_taken).await? {
        Ok(Output::Nothing)
    } else {
        Err(Error::new(ErrorKind::Conflict, format!("another writer created the macro {name} first")))
    }
}

pub async fn drop(context: &Context, name: &str, if_exists: bool) -> Result<Output> {
    let name = name.to_lowercase();
    if context.engine.definitions().macros.contains_key(&name) {
        context.engine.define(|definitions| _ = definitions.macros.remove(&name));
    } else if context.catalog().stored_macro_names().await?.contains(&name) {
        context.job.begin_commit()?;
        context.catalog().drop_macro(&name).await?;
    } else if !if_exists {
        bail!("there is no macro {name}; SHOW FUNCTIONS lists those there are");
    }
    Ok(Output::Nothing)
}

/// One name of a function.
struct Row {
    name: String,
    origin: Origin,
}

enum Origin {
    Catalog(&'static Entry),
    /// With its text, from the parameters on.
    Macro(String),
}

pub async fn show(context: &Context, pattern: Option<String>) -> Result<Output> {
    let own = catalog::entries().flat_map(|entry| entry.names().map(move |name| (name, entry)));
    let mut rows: Vec<Row> =
        own.map(|(name, entry)| Row { name: name.to_owned(), origin: Origin::Catalog(entry) }).collect();
    for name in context.macro_names().await? {
        let text = context.macro_text(&name).await?.map(|(text, _)| text).unwrap_or_default();
        rows.push(Row { name, origin: Origin::Macro(text) });
    }
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some(pattern) = pattern {
        let names = StringArray::from_iter_values(rows.iter().map(|row| &row.name));
        let matches = ilike(&names, &Scalar::new(StringArray::from(vec![pattern])))?;
        let mut matches = matches.values().iter();
        rows.retain(|_| matches.next() == Some(true));
    }
    let entry = |row: &Row| match row.origin {
        Origin::Catalog(entry) => Some(entry),
        Origin::Macro(_) => None,
    };
    Listing::of(&rows)
        .text("name", |row| &row.name)
        .text("kind", |row| entry(row).map_or("macro", |entry| entry.kind.name()))
        .text("signature", |row| match &row.origin {
            Origin::Catalog(entry) => entry.signatures_as(&row.name).collect::<Vec<_>>().join("; "),
            Origin::Macro(text) => format!("{}{text}", row.name),
        })
        .maybe_text("description", |row| Some(entry(row)?.description))
        .maybe_text("example", |row| Some(format!("SELECT {}", entry(row)?.example)))
        .maybe_text("result", |row| Some(entry(row)?.result))
        .maybe_text("family", |row| Some(entry(row)?.family))
        .maybe_text("alias_of", |row| Some(entry(row)?.name).filter(|name| *name != row.name))
        .output()
}
