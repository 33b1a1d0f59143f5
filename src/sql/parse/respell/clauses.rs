//! The small rewrites, each of one clause.

use sqlparser::tokenizer::Token;

use super::tree::{Tree, split_at_commas, starts_with};
use crate::error::{Result, invalid};
use crate::sql::build;

/// A comma may stand before a closing bracket, the next clause or the end.
pub fn drop_trailing_commas(items: &mut Vec<Tree>) {
    let ends_list = |rest: &[Tree]| match rest {
        [] => true,
        [limit, count, ..] if limit.is("LIMIT") => matches!(count.token(), Token::Number(..)),
        [word, by, ..] if word.is("GROUP ORDER") => by.is("BY"),
        [qualify, function, args, ..] if qualify.is("QUALIFY") => {
            function.is_name() && !function.is("FROM") && args.in_brackets().is_some()
        }
        [next, ..] => next.is("WHERE HAVING UNION") || *next.token() == Token::SemiColon,
    };
    for at in (1..items.len()).rev() {
        let is_lone_comma = *items[at].token() == Token::Comma && *items[at - 1].token() != Token::Comma;
        if is_lone_comma && ends_list(&items[at + 1..]) {
            items.remove(at);
        }
    }
}

/// sqlparser ends a query that starts with `FROM` there, unless `SELECT` follows. So `FROM t WHERE …`
/// becomes `FROM t SELECT * WHERE …`.
pub fn respell_bare_from(items: &mut Vec<Tree>) {
    const VERBS_WITH_FROM: &str = "SELECT FROM DELETE UPDATE MERGE ERASE SHOW LOAD";
    let ends_from = |rest: &[Tree]| match rest {
        [word, by, ..] if word.is("GROUP") => by.is("BY"),
        [word, _, defined, ..] if word.is("WINDOW") => defined.is("AS"),
        [word, _, ..] => word.is("SELECT WHERE HAVING QUALIFY UNION EXCEPT INTERSECT"),
        _ => false,
    };
    let first = items.iter().position(|item| item.is(VERBS_WITH_FROM));
    let mut end = items.len();
    for from in (0..items.len()).rev() {
        let mut before = items[..from].iter().rev().skip_while(|word| word.is("ALL DISTINCT BY NAME"));
        let is_start = items[from].is("FROM")
            && (Some(from) == first || before.next().is_some_and(|it| it.is("UNION EXCEPT INTERSECT")));
        if !is_start {
            continue;
        }
        let is_clause = |at: &usize| *items[at - 1].token() != Token::Period && ends_from(&items[*at..]);
        if let Some(next) = (from + 2..end).find(is_clause)
            && items[next].is("WHERE GROUP HAVING QUALIFY WINDOW")
        {
            let make = items[next].maker();
            items.splice(next..next, [make.words("SELECT"), vec![make.token(Token::Mul)]].concat());
        }
        end = from;
    }
}

/// sqlparser would take `{d: …}`, `{t: …}`, `{ts: …}` and `{fn: …}` for the escapes of ODBC.
pub fn quote_first_field(items: &mut [Tree]) {
    if let [name, colon, ..] = items
        && name.is("d t ts fn")
        && *colon.token() == Token::Colon
    {
        *name = name.maker().token(Token::SingleQuotedString(name.token().to_string()));
    }
}

/// In `name.trim()`, the parser must not look for the special syntax of `TRIM(… FROM …)`.
pub fn quote_chained_calls(items: &mut [Tree]) {
    for at in 1..items.len().saturating_sub(1) {
        let is_chained = *items[at - 1].token() == Token::Period && items[at + 1].in_brackets().is_some();
        if is_chained && items[at].is("TRIM SUBSTRING SUBSTR CEIL FLOOR POSITION OVERLAY") {
            items[at] = items[at].maker().name(&items[at].token().to_string());
        }
    }
}

/// The habits from other engines on which the parser would give no advice.
pub fn refuse_with_advice(items: &[Tree]) -> Result<()> {
    let is_number = |item: &Tree| matches!(item.token(), Token::Number(..));
    for at in 0..items.len() {
        match &items[at..] {
            [_, _, count, ..] if starts_with(&items[at..], "SELECT TOP") && is_number(count) => {
                return Err(invalid!("TOP is not supported; end the query with LIMIT").about("TOP"));
            }
            [from, source, ..]
                if from.is("FROM")
                    && let Some([verb, _, ..]) = source.in_brackets()
                    && verb.is("DESCRIBE SUMMARIZE") =>
            {
                let verb = verb.token().to_string();
                let error =
                    invalid!("{verb} cannot be a subquery; run it, and then query _, the last result");
                return Err(error.about(&verb));
            }
            [_, glob, pattern, ..]
                if glob.is("GLOB") && matches!(pattern.token(), Token::SingleQuotedString(_)) =>
            {
                return Err(
                    invalid!("GLOB is not supported; use LIKE, with % for * and _ for ?").about("GLOB")
                );
            }
            [limit, count, unit, rest @ ..] if limit.is("LIMIT") && is_number(count) => {
                let is_modulo = rest.first().is_some_and(is_number);
                if unit.is("PERCENT") || (*unit.token() == Token::Mod && !is_modulo) {
                    let error = invalid!("LIMIT takes a number of rows; for a share, write USING SAMPLE 10%");
                    return Err(error.about("LIMIT"));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// `f(x) FILTER (condition)` gets its `WHERE`.
pub fn respell_filters(items: &mut [Tree]) {
    for at in 3..items.len() {
        let follows_call = items[at - 3].is_name()
            && !items[at - 3].is("ON")
            && items[at - 2].in_brackets().is_some()
            && items[at - 1].is("FILTER");
        let make = items[at].maker();
        if follows_call
            && let Tree::Group { items: condition, .. } = &mut items[at]
            && !starts_with(condition, "WHERE")
        {
            condition.splice(..0, make.words("WHERE"));
        }
    }
}

/// `SELECT name: value` becomes `SELECT value AS name`.
pub fn respell_prefix_aliases(items: &mut [Tree]) -> Result<()> {
    const AFTER_LIST: &str = "FROM WHERE GROUP HAVING QUALIFY WINDOW ORDER LIMIT UNION EXCEPT INTERSECT";
    let ends_list = |items: &[Tree], at: usize| {
        let is_inside_item = *items[at - 1].token() == Token::Period || items[at - 1].is("DISTINCT WITHIN");
        (items[at].is(AFTER_LIST) && !is_inside_item) || *items[at].token() == Token::SemiColon
    };
    let mut is_in_list = false;
    for at in 1..items.len().saturating_sub(2) {
        is_in_list = items[at - 1].is("SELECT") || (is_in_list && !ends_list(items, at));
        let starts_item = items[at - 1].is("SELECT DISTINCT") || *items[at - 1].token() == Token::Comma;
        if is_in_list && starts_item && items[at].is_name() && *items[at + 1].token() == Token::Colon {
            let is_end = |end: &usize| *items[*end].token() == Token::Comma || ends_list(items, *end);
            let end = (at + 2..items.len()).find(is_end).unwrap_or(items.len());
            let is_path =
                items[at + 2].is_name() && items.get(at + 3).is_none_or(|next| next.in_brackets().is_none());
            if is_path && items[at].touches(&items[at + 1]) && items[at + 1].touches(&items[at + 2]) {
                let (name, key) = (items[at].token(), items[at + 2].token());
                let error = invalid!(
                    "{name}:{key} has two meanings; write {name} ->> '{key}' for JSON, or {key} AS {name}"
                );
                return Err(error.about(&name.to_string()));
            }
            items[at + 1] = items[at].maker().token(Token::make_keyword("AS"));
            items.swap(at, at + 1);
            items[at..end].rotate_left(2);
        }
    }
    Ok(())
}

/// sqlparser knows only Snowflake's `ASOF JOIN`. The word becomes `GLOBAL`, which it takes before any join.
pub fn respell_asof_joins(items: &mut [Tree]) -> Result<()> {
    for at in 1..items.len() {
        if !items[at].is("JOIN LEFT INNER RIGHT FULL SEMI ANTI") || at < 2 || awaits_name(&items[at - 2]) {
            continue;
        }
        let word = &mut items[at - 1];
        if word.is("GLOBAL") {
            return Err(invalid!("GLOBAL JOIN is not supported; leave out GLOBAL").about("GLOBAL"));
        }
        if word.is("ASOF") {
            *word = word.maker().token(Token::make_keyword("GLOBAL"));
        }
    }
    if items.windows(2).any(|pair| pair[0].is("MATCH_CONDITION") && pair[1].in_brackets().is_some()) {
        let error = invalid!("MATCH_CONDITION is not supported; write ASOF LEFT JOIN … ON a.time >= b.time");
        return Err(error.about("MATCH_CONDITION"));
    }
    Ok(())
}

/// Whether the word after this must be the name of a table or a column.
fn awaits_name(item: &Tree) -> bool {
    match item {
        Tree::Group { .. } => false,
        word if word.is_name() => word.is("AS ON AND OR NOT FROM JOIN"),
        other => !matches!(other.token(), Token::Number(..) | Token::SingleQuotedString(_)),
    }
}

/// `… EXCLUDE TIES` at the end of a window becomes a marker, as the first key of `PARTITION BY`.
pub fn respell_frame_exclusion(items: &mut Vec<Tree>) {
    let follows_bound = |at: &usize| items[*at].is("EXCLUDE") && items[at - 1].is("PRECEDING FOLLOWING ROW");
    let Some(at) = (1..items.len()).find(follows_bound) else { return };
    let is_written = |words: &&str| {
        starts_with(&items[at + 1..], words) && items.len() == at + 1 + words.split(' ').count()
    };
    let Some(excluded) = ["CURRENT ROW", "GROUP", "TIES", "NO OTHERS"].into_iter().find(is_written) else {
        return;
    };
    let make = items[at].maker();
    items.truncate(at);
    let text = make.token(Token::SingleQuotedString(excluded.into()));
    let marker = make.call(build::FRAME_EXCLUSION, &[vec![text]]);
    // The name of another window may come first.
    let start = usize::from(!items[0].is("PARTITION ORDER ROWS RANGE GROUPS"));
    if starts_with(&items[start..], "PARTITION BY") {
        items.splice(start + 2..start + 2, [marker, vec![make.token(Token::Comma)]].concat());
    } else {
        items.splice(start..start, [make.words("PARTITION BY"), marker].concat());
    }
}

/// The type `STRUCT(a INT)` becomes `STRUCT<a INT>`. The call `struct(a, b AS c)` stays.
pub fn respell_struct_types(items: &mut Vec<Tree>) {
    const TYPES: &str = "BOOLEAN BOOL TINYINT SMALLINT INT INTEGER BIGINT FLOAT REAL DOUBLE DECIMAL NUMERIC \
        STRING VARCHAR TEXT JSON BLOB BINARY DATE TIMESTAMP TIMESTAMPTZ TIMESTAMP_NTZ STRUCT MAP ARRAY";
    let is_field = |field: &[Tree]| matches!(field, [name, kind, ..] if name.is_name() && kind.is(TYPES));
    for at in (1..items.len()).rev() {
        if items[at - 1].is("STRUCT")
            && let Some(fields) = items[at].in_brackets()
            && split_at_commas(fields).take(1).all(is_field)
        {
            let make = items[at].maker();
            let angled = [&[make.token(Token::Lt)], fields, &[make.token(Token::Gt)]].concat();
            items.splice(at..=at, angled);
        }
    }
}
