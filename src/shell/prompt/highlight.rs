//! Colours a line as it is typed.

use std::collections::HashSet;

use crate::shell::output::Style;
use crate::sql::pieces::{Kind, Piece, pieces};

/// `earlier` is the statement's lines before `line`, which may have left a quote or bracket open.
pub fn paint(earlier: &str, line: &str) -> String {
    let text = format!("{earlier}{line}");
    if text.trim_start().starts_with('\\') {
        return line.to_owned();
    }
    let all: Vec<Piece<'_>> = pieces(&text).collect();
    let (unmatched, mut painted, mut done) = (unmatched_brackets(&all), String::new(), earlier.len());
    for piece in all.iter().filter(|piece| piece.end() > earlier.len()) {
        let style = match piece.kind {
            _ if piece.is_open || unmatched.contains(&piece.start) => Style::Wrong,
            Kind::Text | Kind::Number => Style::Literal,
            Kind::Comment => Style::Faint,
            _ if piece.is_keyword() => Style::Keyword,
            _ => continue,
        };
        let start = piece.start.max(done);
        painted += &text[done..start];
        painted += &style.paint(&text[start..piece.end()]);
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
