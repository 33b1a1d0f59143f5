//! Rewrites the syntax of DuckDB and Spark that sqlparser cannot read into syntax that it can.
//!
//! This works on tokens, never on text. Where sqlparser's tree has no place for an idea, the rewrite
//! leaves one of the markers of [`crate::sql::build`], which the binder knows.

mod clauses;
mod lambdas;
pub mod pivots;
mod sampling;
mod tree;

use sqlparser::tokenizer::{Token, TokenWithSpan};

use self::tree::Tree;
use crate::error::Result;

pub fn respell(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut respelt = Vec::with_capacity(tokens.len());
    let mut trees = tree::group(tokens);
    respell_level(&mut trees)?;
    tree::flatten(trees, &mut respelt);
    Ok(respelt)
}

fn respell_level(items: &mut Vec<Tree>) -> Result<()> {
    lambdas::respell_arrows(items);
    for item in items.iter_mut() {
        if let Tree::Group { open, items, .. } = item {
            if open.token == Token::LBrace {
                clauses::quote_first_field(items);
            }
            respell_level(items)?;
        }
    }
    clauses::drop_trailing_commas(items);
    if items.len() == 1 && matches!(items[0], Tree::Leaf(_)) {
        return Ok(());
    }
    lambdas::respell_comprehensions(items);
    lambdas::respell_stars(items);
    clauses::respell_filters(items);
    clauses::respell_prefix_aliases(items)?;
    clauses::quote_chained_calls(items);
    clauses::respell_asof_joins(items)?;
    clauses::respell_frame_exclusion(items);
    clauses::respell_struct_types(items);
    clauses::refuse_with_advice(items)?;
    clauses::respell_bare_from(items);
    sampling::respell(items)?;
    pivots::respell(items)
}
