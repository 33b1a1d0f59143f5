//! Builds pieces of syntax trees. What a user typed goes in as a node, never as text to be parsed.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, GroupByExpr, Ident, ObjectName, Query, Select, SelectFlavor,
    SelectItem, SetExpr, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, Value,
};

use super::Qualifier;
use super::sources::placeholder;

/// A name that means exactly what it says.
pub fn ident(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

pub fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

pub fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

pub fn call(name: &str, args: Vec<Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// The function that [`value_of_row`] calls. No name that a user types starts like it.
pub const VALUE_OF_ROW: &str = "\0value_of_row";

/// One of the `width` values in the only row of a subquery, by its position from 0.
pub fn value_of_row(query: Box<Query>, position: usize, width: usize) -> Expr {
    call(VALUE_OF_ROW, vec![Expr::Subquery(query), number(position as i64), number(width as i64)])
}

/// The function that [`without_table`] calls.
pub const WITHOUT_TABLE: &str = "\0without_table";

/// `expr`, in which no name stands for a column of `table`.
pub fn without_table(table: &str, expr: Expr) -> Expr {
    call(WITHOUT_TABLE, vec![Expr::Identifier(ident(table)), expr])
}

/// The table that stands first in a `FROM` whose rows are all sampled, and carries the sample.
pub const SAMPLE: &str = "\0sample";

/// The function that stands first in the `PARTITION BY` of a frame with `EXCLUDE`, and names what that leaves out.
pub const FRAME_EXCLUSION: &str = "\0exclude";

pub fn case(conditions: Vec<CaseWhen>, otherwise: Option<Expr>) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions,
        else_result: otherwise.map(Box::new),
    }
}

/// Takes an expression out of its place in a tree.
pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

pub fn alias(name: impl Into<String>) -> TableAlias {
    TableAlias { explicit: true, name: ident(name), columns: Vec::new(), at: None }
}

/// `AS name (columns)`.
pub fn alias_with_columns(name: &str, columns: Vec<String>) -> TableAlias {
    let column = |name| TableAliasColumnDef { name: ident(name), data_type: None };
    TableAlias { columns: columns.into_iter().map(column).collect(), ..alias(name) }
}

pub fn wildcard() -> SelectItem {
    SelectItem::Wildcard(Default::default())
}

pub fn query(body: SetExpr) -> Box<Query> {
    Box::new(Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    })
}

/// `SELECT projection FROM from WHERE selection`.
pub fn select(projection: Vec<SelectItem>, from: Vec<TableWithJoins>, selection: Option<Expr>) -> Box<Query> {
    query(SetExpr::Select(Box::new(Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection,
        exclude: None,
        into: None,
        from,
        lateral_views: Vec::new(),
        prewhere: None,
        selection,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    })))
}

pub fn select_all(relation: TableFactor) -> Box<Query> {
    select(vec![wildcard()], vec![alone(relation)], None)
}

pub fn lateral(subquery: Box<Query>, name: &str) -> TableFactor {
    TableFactor::Derived { lateral: true, subquery, alias: Some(alias(name)), sample: None }
}

pub fn number(value: i64) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub fn column(table: &str, name: &str) -> Expr {
    Expr::CompoundIdentifier(vec![ident(table), ident(name)])
}

pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub fn and(left: Expr, right: Expr) -> Expr {
    binary(left, BinaryOperator::And, right)
}

pub fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

/// The source that is already open at `position`.
pub fn source(position: usize, called: &Qualifier) -> TableFactor {
    TableFactor::Table {
        name: placeholder(position, called.schema.as_deref()),
        alias: Some(alias(&called.name)),
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}
