//! The select list: its items, their names, and `*`.

use arrow::datatypes::DataType;
use sqlparser::ast::{
    self, ExceptSelectItem, ExcludeSelectItem, Ident, RenameSelectItem, ReplaceSelectElement, SelectItem,
    SelectItemQualifiedWildcardKind, Spanned, WildcardAdditionalOptions,
};

use super::scope::{InStar, Selected, Visible};
use super::unnest::Spread;
use super::{Binder, refuse_present};
use crate::error::{Result, counted, did_you_mean, invalid, some_of};
use crate::sql::build;
use crate::sql::typing::Typed;
use crate::table::schema::same_name;
use crate::variant::is_variant;

/// The name of an expression that has none, from its position among the columns.
pub fn name_at(position: usize) -> String {
    format!("EXPR${position}")
}

impl Binder<'_> {
    /// Puts the items into the scope, where later items and clauses can name them.
    pub(super) fn select_list(&mut self, items: &[SelectItem]) -> Result<()> {
        // `FROM t` alone.
        let star = [build::wildcard()];
        for item in if items.is_empty() { &star } else { items } {
            for Selected { name, value } in self.select_item(item)? {
                let value = self.once(value);
                self.scope().selected.push(Selected { name, value });
            }
        }
        Ok(())
    }

    pub(super) fn select_item(&mut self, item: &SelectItem) -> Result<Vec<Selected>> {
        let (expr, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            SelectItem::ExprWithAliases { expr, aliases } => {
                let mut items = self.select_item(&SelectItem::UnnamedExpr(expr.clone()))?;
                if items.len() != aliases.len() {
                    let has = counted(items.len() as u64, "column");
                    return Err(invalid!("the item has {has}, and {} names are given", aliases.len())
                        .at(aliases[0].span));
                }
                items.iter_mut().zip(aliases).for_each(|(item, alias)| item.name = alias.value.clone());
                return Ok(items);
            }
            SelectItem::Wildcard(options) => {
                let columns = self.scope().from.columns.clone();
                if columns.is_empty() {
                    return Err(invalid!("* stands for the columns in FROM, and there are none").about("*"));
                }
                let items = self.starred(&columns);
                return self.with_options(items, options);
            }
            SelectItem::QualifiedWildcard(table, options) => {
                let items = self.qualified_star(table)?;
                return self.with_options(items, options);
            }
        };
        if let Some(items) = self.for_each_column(expr, alias)? {
            return Ok(items);
        }
        let alias = alias.map(|alias| alias.value.clone());
        let (value, natural) = match self.spread(expr).map_err(|error| error.at(expr.span()))? {
            Some(Spread::Columns(items)) => return Ok(items),
            Some(Spread::One(value, name)) => (value, name),
            None => self.named_expr(expr)?,
        };
        let name = alias.or(natural).unwrap_or_else(|| name_at(self.scope().selected.len()));
        Ok(vec![Selected { name, value }])
    }

    /// An expression, with the name that it has if it is a column or a field.
    pub(super) fn named_expr(&mut self, expr: &ast::Expr) -> Result<(Typed, Option<String>)> {
        let path = match expr {
            _ if let Some(path) = super::expr::as_path(expr) => path,
            ast::Expr::Nested(inner) => return self.named_expr(inner),
            ast::Expr::Function(call) if let Some(name) = self.as_column(call) => vec![name.clone()],
            _ => return Ok((self.expr(expr)?, None)),
        };
        let Selected { name, value } = self.path(&path).map_err(|error| error.at(path[0].span))?;
        Ok((value, Some(name)))
    }

    fn starred(&self, columns: &[Visible]) -> Vec<Selected> {
        let left_out: Vec<&String> =
            columns.iter().filter(|it| it.star == InStar::Warns).map(|it| &it.name).collect();
        if !left_out.is_empty() {
            self.job.warn(format!(
                "* left out {}, which come from the names of folders; name them, or give hive_partitioning = true",
                some_of(left_out)
            ));
        }
        let taken = columns.iter().filter(|column| column.star == InStar::Yes);
        taken.map(|it| Selected { name: it.name.clone(), value: Typed::from(&it.column) }).collect()
    }

    /// `t.*`, where `t` is a table of this query or of one around it, or else a struct.
    fn qualified_star(&mut self, table: &SelectItemQualifiedWildcardKind) -> Result<Vec<Selected>> {
        let path: Vec<Ident> = match table {
            SelectItemQualifiedWildcardKind::ObjectName(name) => {
                name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
            }
            SelectItemQualifiedWildcardKind::Expr(expr) => {
                let value = self.expr(expr)?;
                return self.fields_of(value);
            }
        };
        let name = path.last().map_or("", |name| &name.value);
        let as_struct = self.path(&path).ok().filter(|it| matches!(it.value.data_type, DataType::Struct(_)));
        if let Some(columns) = self.table_named(&path).filter(|_| path.len() == 1 || as_struct.is_none()) {
            return Ok(columns);
        }
        match as_struct {
            Some(item) => self.fields_of(item.value),
            None => {
                let hint = did_you_mean(name, self.scope().from.table_names());
                let names: Vec<&str> = path.iter().map(|part| part.value.as_str()).collect();
                Err(invalid!("nothing in FROM is called {}{hint}", names.join(".")).about(name))
            }
        }
    }

    /// What `name.*` stands for, if that is a table.
    pub(super) fn table_named(&self, name: &[Ident]) -> Option<Vec<Selected>> {
        let scope = self.scopes.iter().rfind(|scope| scope.from.columns_of(name).next().is_some())?;
        scope.is_named.set(true);
        Some(self.starred(&scope.from.columns_of(name).cloned().collect::<Vec<_>>()))
    }

    pub(super) fn fields_of(&mut self, value: Typed) -> Result<Vec<Selected>> {
        let DataType::Struct(fields) = &value.data_type else {
            return Err(invalid!("only a table or a struct can have .* after it").about("*"));
        };
        if is_variant(&value.data_type) {
            return Err(invalid!("a VARIANT has no fixed fields or elements; list them with json_each"));
        }
        fields.iter().map(|field| self.field(value.repeated()?, field.name())).collect()
    }

    fn with_options(
        &mut self,
        mut items: Vec<Selected>,
        options: &WildcardAdditionalOptions,
    ) -> Result<Vec<Selected>> {
        let WildcardAdditionalOptions {
            wildcard_token: _,
            opt_ilike,
            opt_exclude,
            opt_except,
            opt_replace,
            opt_rename,
            opt_alias,
        } = options;
        refuse_present(&[
            (opt_ilike.is_some(), "ILIKE after *", "list the columns"),
            (opt_alias.is_some(), "AS after *", "name each column"),
        ])?;
        let check_has = |items: &[Selected], name: &Ident| match items
            .iter()
            .any(|it| same_name(&it.name, &name.value))
        {
            true => Ok(()),
            false => {
                let hint = did_you_mean(&name.value, items.iter().map(|item| &item.name));
                Err(invalid!("* has no column {}{hint}", name.value).at(name.span))
            }
        };
        for replacement in opt_replace.iter().flat_map(|replace| &replace.items) {
            let ReplaceSelectElement { expr, column_name, as_keyword: _ } = replacement.as_ref();
            check_has(&items, column_name)?;
            let value = self.expr(expr)?;
            let replaced = items.iter_mut().filter(|item| same_name(&item.name, &column_name.value));
            replaced.for_each(|item| item.value = value.clone());
        }
        let mut left_out: Vec<Vec<Ident>> = Vec::new();
        if let Some(ExceptSelectItem { first_element, additional_elements }) = opt_except {
            left_out.extend(
                [first_element].into_iter().chain(additional_elements).map(|name| vec![name.clone()]),
            );
        }
        let excluded = match opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        left_out.extend(
            excluded.iter().map(|name| name.0.iter().filter_map(|it| it.as_ident().cloned()).collect()),
        );
        for path in left_out {
            if let [name] = path.as_slice() {
                check_has(&items, name)?;
                items.retain(|item| !same_name(&item.name, &name.value));
            } else {
                let column = self.path(&path)?.value;
                items.retain(|item| item.value.expr != column.expr);
            }
        }
        let renames = match opt_rename {
            Some(RenameSelectItem::Single(rename)) => std::slice::from_ref(rename),
            Some(RenameSelectItem::Multiple(renames)) => renames,
            None => &[],
        };
        renames.iter().try_for_each(|rename| check_has(&items, &rename.ident))?;
        for item in &mut items {
            if let Some(rename) = renames.iter().find(|rename| same_name(&rename.ident.value, &item.name)) {
                item.name = rename.alias.value.clone();
            }
        }
        if items.is_empty() {
            return Err(invalid!("* has no column left").about("*"));
        }
        Ok(items)
    }
}
