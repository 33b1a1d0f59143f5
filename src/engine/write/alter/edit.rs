//! Applies an `ALTER TABLE` to a table's columns, layout and properties.

use crate::engine::write::evolve::{edit_at, needs_rewrite};
use crate::engine::write::expressions::generated_from;
use crate::engine::write::migration::Move;
use crate::engine::write::properties;
use crate::error::{Result, bail};
use crate::sql::spark::{self, Dialect};
use crate::sql::{Alteration, ColumnChange, NewColumn, Position, parse_expr};
use crate::table::features::column_rules::{self, Identity};
use crate::table::features::mapping::{self, Mode};
use crate::table::features::{collations, widening};
use crate::table::schema::{self, StructField, column_position, inner_fields, same_name};
use crate::table::{Change, Definition, Layout, Properties};

/// A definition being edited, and what the edits ask of the stored rows.
pub struct DefinitionEdit<'a> {
    before: &'a Definition,
    pub fields: Vec<StructField>,
    pub layout: Layout,
    pub properties: Properties,
    pub moves: Vec<Move>,
    pub rewrites: bool,
    pub rechecks: bool,
}

impl<'a> DefinitionEdit<'a> {
    pub fn of(definition: &'a Definition) -> Self {
        Self {
            before: definition,
            fields: definition.fields.clone(),
            layout: definition.layout.clone(),
            properties: definition.properties().clone(),
            moves: Vec::new(),
            rewrites: false,
            rechecks: false,
        }
    }

    /// Returns a change that only says what was done, for the history.
    pub fn apply(&mut self, alteration: Alteration) -> Result<Change> {
        Ok(match alteration {
            Alteration::AddColumns(columns) => {
                let change = Change::new("ADD COLUMNS").parameter(
                    "columns",
                    serde_json::Value::from_iter(columns.iter().map(|new| new.field.name.clone())),
                );
                for NewColumn { parent, field, position } in columns {
                    self.rechecks |= !field.nullable;
                    edit_at(&mut self.fields, &parent, |siblings| {
                        insert_field(siblings, field, position.as_ref(), <[_]>::len)
                    })?;
                }
                change
            }
            Alteration::DropColumns(paths) => {
                for path in &paths {
                    self.take_column(path, |_, _, _| Ok(()))?;
                    self.follow(path, None)?;
                }
                Change::new("DROP COLUMNS").parameter(
                    "columns",
                    serde_json::Value::from_iter(paths.iter().map(|path| path.join("."))),
                )
            }
            Alteration::ChangeColumn(change) => self.change_column(change)?,
            Alteration::SetProperties(given) => {
                let given = properties::checked(given)?;
                self.rechecks = given.keys().any(|key| key.starts_with(Definition::CONSTRAINT_PREFIX));
                self.properties.extend(given.clone());
                for (key, text) in
                    given.iter().filter(|(key, _)| key.starts_with(Definition::CONSTRAINT_PREFIX))
                {
                    // Given as a property, a constraint may have been copied from a table of Spark's.
                    let meant =
                        spark::parse_stored(text, Dialect::Lakesh, |name| self.before.has_column(name))?;
                    if meant != parse_expr(text)? {
                        self.properties.insert(key.clone(), meant.to_string());
                    }
                }
                self.follow_mapping()?;
                Change::new("SET TBLPROPERTIES").parameter("properties", serde_json::to_string(&given)?)
            }
            Alteration::UnsetProperties { keys, if_exists } => {
                for key in &keys {
                    let canonical = properties::canonical_key(key)?;
                    let own = canonical
                        .strip_prefix(Definition::CONSTRAINT_PREFIX)
                        .map(Definition::own_constraint_key);
                    if !self.remove_properties([key.clone(), canonical].into_iter().chain(own)) && !if_exists
                    {
                        bail!("it has no property {key}; add IF EXISTS to let that pass");
                    }
                }
                self.follow_mapping()?;
                Change::new("UNSET TBLPROPERTIES").parameter("properties", serde_json::to_string(&keys)?)
            }
            Alteration::AddConstraint { name, text } => {
                if self.before.constraints().any(|(known, _)| known == name.to_lowercase()) {
                    bail!("it already has a constraint {name}; drop that first");
                }
                self.properties.insert(Definition::constraint_key(&name), text.clone());
                self.rechecks = true;
                Change::new("ADD CONSTRAINT").parameter("name", name).parameter("expr", text)
            }
            Alteration::DropConstraint { name, if_exists } => {
                let keys = [Definition::constraint_key(&name), Definition::own_constraint_key(&name)];
                if !self.remove_properties(keys) && !if_exists {
                    bail!("it has no constraint {name}; SHOW CREATE TABLE lists them");
                }
                Change::new("DROP CONSTRAINT").parameter("name", name)
            }
        })
    }

    /// Returns whether it had any of them.
    fn remove_properties(&mut self, keys: impl IntoIterator<Item = String>) -> bool {
        keys.into_iter().filter_map(|key| self.properties.remove(&key)).count() > 0
    }

    /// Only mapping by name can be turned on for files that are there already.
    fn follow_mapping(&mut self) -> Result<()> {
        match (self.before.mapping(), Mode::of(&self.properties)) {
            (before, now) if before == now => Ok(()),
            (None, Some(Mode::Name)) => mapping::adopt(&mut self.fields),
            (None, _) => bail!("its files have no column ids; set {} to 'name'", mapping::PROPERTY),
            (Some(_), _) => bail!(
                "its {} cannot change, since its files depend on it; copy the table with CREATE TABLE … AS SELECT",
                mapping::PROPERTY
            ),
        }
    }

    /// Takes a column out from among its siblings, and hands all three to `then`.
    fn take_column<T>(
        &mut self,
        path: &[String],
        then: impl FnOnce(&mut Vec<StructField>, StructField, usize) -> Result<T>,
    ) -> Result<T> {
        let (parent, name) = path.split_at(path.len() - 1);
        edit_at(&mut self.fields, parent, |siblings| {
            let at = column_position(siblings, &name[0])?;
            let field = siblings.remove(at);
            then(siblings, field, at)
        })
    }

    fn change_column(&mut self, change: ColumnChange) -> Result<Change> {
        let ColumnChange { path, name, typed, is_nullable, comment, default, position } = change;
        let is_plain_rename = name.is_some() && typed.is_none();
        let before = self.before;
        let is_partition = matches!(&path[..], [name] if before.layout.partition_columns.iter().any(|it| same_name(it, name)));
        let mut rewrites = false;
        let (old, new) = self.take_column(&path, |siblings, old, at| {
            let mut new = old.clone();
            if let Some(typed) = typed {
                schema::set_type(&mut new, typed);
                rewrites = retype(before, &old, &mut new, is_partition)?;
                as_typed_again(&mut new, &old)?;
            }
            // Hive's form repeats the name, perhaps in another case, without meaning to change it.
            new.name = name.filter(|name| is_plain_rename || !same_name(name, &old.name)).unwrap_or(new.name);
            new.nullable = is_nullable.unwrap_or(new.nullable);
            if let Some(default) = default {
                set_default(&mut new, default, path.len() > 1)?;
            }
            comment.into_iter().for_each(|comment| schema::set_comment(&mut new, &comment));
            insert_field(siblings, new.clone(), position.as_ref(), |_| at).map(|()| (old, new))
        })?;
        if collations::is_collated(&old) && (new.name != old.name || new.data_type != old.data_type) {
            bail!("{} has a collation, so rename or retype it with the tool that set that", old.name);
        }
        self.rewrites |= rewrites;
        if new.data_type != old.data_type {
            self.check_nothing_is_generated_from(&path)?;
            self.rechecks |= before.constraints().next().is_some();
        }
        self.rechecks |=
            (old.nullable && !new.nullable) || schema::max_length(&new) != schema::max_length(&old);
        if new.name != old.name {
            self.follow(&path, Some(&new.name))?;
        }
        Ok(Change::new(if is_plain_rename { "RENAME COLUMN" } else { "CHANGE COLUMN" })
            .parameter("column", path.join(".")))
    }

    fn check_nothing_is_generated_from(&self, path: &[String]) -> Result<()> {
        let is_left = |generated: &&StructField| column_position(&self.fields, &generated.name).is_ok();
        match generated_from(self.before, &path[0]).filter(is_left) {
            Some(generated) => {
                bail!("the column {} is generated from {}; drop that first", generated.name, path[0])
            }
            None => Ok(()),
        }
    }

    /// Renames or drops a column wherever the layout and the properties name it.
    fn follow(&mut self, path: &[String], renamed: Option<&str>) -> Result<()> {
        if path.len() == 1 {
            self.check_nothing_is_generated_from(path)?;
        }
        self.rewrites |= self.before.mapping().is_none();
        self.moves.push((path.to_vec(), renamed.map(str::to_owned)));
        if let Some(list) = self.properties.get_mut(Definition::STATS_COLUMNS) {
            *list = followed_paths(list, path, renamed);
        }
        let [old] = path else { return Ok(()) };
        let layout = &mut self.layout;
        for name in layout
            .grain
            .iter_mut()
            .map(|grain| &mut grain.column)
            .chain(&mut layout.partition_columns)
            .filter(|name| same_name(name, old))
        {
            let Some(renamed) = renamed else {
                bail!("it is partitioned by {name}; give it another layout first, with OPTIMIZE")
            };
            renamed.clone_into(name);
        }
        let follow = |name: &str| {
            if same_name(name, old) { renamed.map(str::to_owned) } else { Some(name.to_owned()) }
        };
        layout.clustered_by = layout.clustered_by.iter().filter_map(|name| follow(name)).collect();
        if let Some(list) = self.properties.get_mut(Definition::INDEX_COLUMNS) {
            *list = Definition::split_columns(list).filter_map(follow).collect::<Vec<_>>().join(",");
        }
        // A key with a column fewer would be another key, so a dropped one stays, to be refused.
        for key in [Definition::KEY, Definition::ORDER] {
            if let Some(list) = self.properties.get_mut(key) {
                let names = Definition::split_columns(list).map(|name| follow(name).unwrap_or(name.into()));
                *list = names.collect::<Vec<_>>().join(",");
            }
        }
        if let Some(json) = self.properties.get_mut(Definition::METRICS) {
            let metrics: Properties = serde_json::from_str(json)?;
            *json = serde_json::to_string(
                &metrics
                    .into_iter()
                    .filter_map(|(name, kind)| Some((follow(&name)?, kind)))
                    .collect::<Properties>(),
            )?;
        }
        Ok(())
    }
}

/// Settles how a column comes by its `new` type, and returns whether the files must be rewritten for it.
fn retype(table: &Definition, old: &StructField, new: &mut StructField, is_partition: bool) -> Result<bool> {
    if new.data_type == old.data_type {
        return Ok(false);
    }
    if Identity::of(old).is_some() {
        bail!("the identity column {} must stay a BIGINT", old.name);
    }
    if column_rules::is_generated(old) {
        bail!("the generated column {} must keep the type of its expression", old.name);
    }
    // A struct that is spelt out anew has lost what its fields' metadata said.
    let has_struct = !inner_fields(&old.data_type).is_empty();
    let old = std::slice::from_ref(old);
    if is_partition || has_struct || needs_rewrite(table, old, std::slice::from_ref(new)) {
        widening::forget(new);
        return Ok(true);
    }
    widening::record(old, std::slice::from_mut(new)).map(|()| false)
}

/// A default must be checked against its column's new type, as one that a statement gives is.
fn as_typed_again(new: &mut StructField, old: &StructField) -> Result<()> {
    if let Some(stored) = schema::metadata_text(new, column_rules::DEFAULT)
        && new.data_type != old.data_type
    {
        let meaning = spark::in_own_terms(spark::parse_stored(&stored, Dialect::Spark, |_| false)?);
        schema::set_metadata(new, column_rules::DEFAULT, &meaning.to_string());
    }
    Ok(())
}

fn set_default(field: &mut StructField, default: Option<String>, is_nested: bool) -> Result<()> {
    field.metadata.remove(column_rules::DEFAULT);
    let Some(text) = default else { return Ok(()) };
    if is_nested || column_rules::fills_itself(field) {
        bail!("{} cannot have a default: it is generated, or is a field of a struct", field.name);
    }
    schema::set_metadata(field, column_rules::DEFAULT, &text);
    Ok(())
}

/// A list such as `a, b.c`, after the column or field at `moved` is renamed or dropped.
fn followed_paths(list: &str, moved: &[String], renamed: Option<&str>) -> String {
    let follow = |item: &str| {
        let mut parts: Vec<&str> = item.split('.').map(str::trim).collect();
        if parts.len() < moved.len()
            || !parts.iter().zip(moved).all(|(a, b)| same_name(a.trim_matches('`'), b))
        {
            return Some(item.to_owned());
        }
        let quoted = format!("`{}`", renamed?);
        parts[moved.len() - 1] = &quoted;
        Some(parts.join("."))
    };
    list.split(',').filter_map(follow).collect::<Vec<_>>().join(",")
}

fn insert_field(
    siblings: &mut Vec<StructField>,
    field: StructField,
    position: Option<&Position>,
    default: impl FnOnce(&[StructField]) -> usize,
) -> Result<()> {
    if column_position(siblings, &field.name).is_ok() {
        bail!("it already has a column {}", field.name);
    }
    let at = match position {
        None => default(siblings),
        Some(Position::First) => 0,
        Some(Position::After(name)) => column_position(siblings, name)? + 1,
    };
    siblings.insert(at, field);
    Ok(())
}
