//! Colours a statement as it is typed.

use std::collections::HashSet;

use crate::shell::output::Style;
use crate::sql::pieces::{Kind, Piece, pieces};

pub fn paint(text: &str) -> String {
    if text.trim_start().starts_with('\\') {
        return text.to_owned();
    }
    let all: Vec<Piece<'_>> = pieces(text).collect();
    let unmatched = unmatched_brackets(&all);
    let mut painted = String::new();
    let mut done = 0;
    for piece in &all {
        let style = match piece.kind {
            _ if piece.is_open || unmatched.contains(&piece.start) => Style::Wrong,
            Kind::Text | Kind::Number => Style::Literal,
            Kind::Comment => Style::Faint,
            _ if piece.is_keyword() => Style::Keyword,
            _ => continue,
        };
        painted += &text[done..piece.start];
        painted += &style.paint(piece.text);
        done = piece.end();
    }
    painted + &text[done..]
}

fn unmatched_brackets(all: &[Piece<'_>]) -> HashSet<usize> {
    let (mut open, mut stray) = (Vec::<&Piece<'_>>::new(), HashSet::new());
    for piece in all {
        let closes = |opener: &mut &Piece<'_>| {
            matches!((opener.text, piece.text), ("(", ")") | ("[", "]") | ("{", "}"))
        };
        if piece.is("( [ {") {
            open.push(piece);
        } else if piece.is(") ] }") && open.pop_if(closes).is_none() {
            stray.insert(piece.start);
        }
    }
    stray.into_iter().chain(open.iter().map(|piece| piece.start)).collect()
}
