//! The other spellings of lambdas, which all become `lambda x: body`.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::tree::{Tree, split_at_commas};
use crate::sql::functions::catalog;

/// `x -> body` and `(x, y) -> body`. An arrow is a lambda's only where a function takes one, and JSON's elsewhere.
pub fn respell_arrows(items: &mut [Tree]) {
    for at in 1..items.len() {
        let is_method = at > 1 && *items[at - 2].token() == Token::Period;
        let [.., Tree::Leaf(function), Tree::Group { items: args, .. }] = &mut items[..=at] else { continue };
        let Token::Word(function) = &mut function.token else { continue };
        if !args.iter().any(|arg| *arg.token() == Token::Arrow) {
            continue;
        }
        let name = function.value.to_lowercase();
        let is_columns = name == "columns";
        if !is_columns && !catalog::find(&name).is_some_and(|entry| entry.takes_lambda()) {
            continue;
        }
        // Otherwise `exists(list, x -> …)` would have to hold a query.
        if function.keyword == Keyword::EXISTS {
            if args[0].is("SELECT WITH FROM VALUES") || split_at_commas(args).count() != 2 {
                continue;
            }
            function.keyword = Keyword::NoKeyword;
        }
        let mut respelt: Vec<Vec<Tree>> = split_at_commas(args).map(<[Tree]>::to_vec).collect();
        // The first argument is the list, unless that stands before a dot.
        respelt.iter_mut().skip(usize::from(!is_method && !is_columns)).for_each(respell_arrow);
        *args = respelt.join(&args[0].maker().token(Token::Comma));
    }
}

fn respell_arrow(arg: &mut Vec<Tree>) {
    let [head, arrow, body @ ..] = arg.as_slice() else { return };
    let parameters = head.in_brackets().unwrap_or(std::slice::from_ref(head));
    let are_names = split_at_commas(parameters).all(|part| matches!(part, [name] if name.is_name()));
    if *arrow.token() == Token::Arrow && are_names {
        *arg = lambda(parameters, body);
    }
}

fn lambda(parameters: &[Tree], body: &[Tree]) -> Vec<Tree> {
    let make = parameters[0].maker();
    [&make.words("LAMBDA"), parameters, &[make.token(Token::Colon)], body].concat()
}

/// `[value FOR x IN list IF condition]` becomes a `list_transform` of a `list_filter`.
pub fn respell_comprehensions(items: &mut Vec<Tree>) {
    for at in (0..items.len()).rev() {
        let Tree::Group { open, items: inner, close: Some(_) } = &items[at] else { continue };
        if open.token != Token::LBracket {
            continue;
        }
        let Some(for_at) = inner.iter().position(|item| item.is("FOR")) else { continue };
        let (value, [_, name, in_word, rest @ ..]) = inner.split_at(for_at) else { continue };
        if !in_word.is("IN") {
            continue;
        }
        let make = items[at].maker();
        let parameter = std::slice::from_ref(name);
        let list = match (1..rest.len()).find(|at| rest[*at].is("IF")) {
            Some(if_at) => {
                make.call("list_filter", &[rest[..if_at].to_vec(), lambda(parameter, &rest[if_at + 1..])])
            }
            None => rest.to_vec(),
        };
        let call = make.call("list_transform", &[list, lambda(parameter, value)]);
        items.splice(at..=at, call);
    }
}

/// `* LIKE 'pattern'` becomes `COLUMNS(lambda name: name LIKE 'pattern')`, and `*COLUMNS(…)` becomes `UNPACK(COLUMNS(…))`.
pub fn respell_stars(items: &mut Vec<Tree>) {
    for at in (0..items.len()).rev() {
        let starts_item =
            at == 0 || items[at - 1].is("SELECT DISTINCT") || *items[at - 1].token() == Token::Comma;
        if *items[at].token() != Token::Mul || !starts_item {
            continue;
        }
        let make = items[at].maker();
        let rest = &items[at + 1..];
        let words = rest.iter().take_while(|item| item.is("NOT LIKE ILIKE SIMILAR TO")).count();
        let (length, call) = match rest {
            [columns, args, ..] if columns.is("COLUMNS") && args.in_brackets().is_some() => {
                (2, make.call("unpack", &[rest[..2].to_vec()]))
            }
            _ if words > 0 && words < rest.len() => {
                let name = [make.name("name")];
                let test = [&name, &rest[..=words]].concat();
                (words + 1, make.call("columns", &[lambda(&name, &test)]))
            }
            _ => continue,
        };
        items.splice(at..=at + length, call);
    }
}
