//! Cuts a script into statements as its lines arrive, so that each can run as soon as it is whole.

/// A complete piece of a script.
#[derive(Debug, PartialEq, Eq)]
pub enum Item {
    /// Without its semicolon, or the comments before it.
    Statement(String),
    /// A line that starts with a backslash.
    Command(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Inside {
    #[default]
    Code,
    Quote(char),
    Dollars,
    Comments(usize),
}

#[derive(Debug, Default)]
pub struct Splitter {
    /// The statement so far. It is empty until something other than a comment comes.
    pending: String,
    inside: Inside,
}

impl Splitter {
    /// Whether a statement or a comment has begun and not ended.
    pub fn is_open(&self) -> bool {
        !self.pending.is_empty() || self.inside != Inside::Code
    }

    /// The statement that has begun, without the comments before it.
    pub fn pending(&self) -> &str {
        &self.pending
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    /// Takes one or more whole lines, and returns what they complete.
    pub fn feed(&mut self, mut text: &str) -> Vec<Item> {
        let mut items = Vec::new();
        while let Some(next) = text.chars().next() {
            let line = || text.find(['\n', '\r']).unwrap_or(text.len());
            let follows_word = self.pending.ends_with(|c: char| c.is_alphanumeric() || c == '_');
            let (mut length, mut is_code) = (next.len_utf8(), true);
            match (self.inside, next) {
                (Inside::Code, ';') => {
                    items.extend(self.finish());
                    is_code = false;
                }
                (Inside::Code, '\\') if self.pending.is_empty() => {
                    (length, is_code) = (line(), false);
                    items.push(Item::Command(text[..length].trim_end().trim_end_matches(';').to_owned()));
                }
                (Inside::Code, '-') if text.starts_with("--") => {
                    (length, is_code) = (text.find('\n').unwrap_or(text.len()), false)
                }
                (Inside::Code, '/') if text.starts_with("/*") => {
                    (self.inside, length, is_code) = (Inside::Comments(1), 2, false)
                }
                (Inside::Code, '$') if text.starts_with("$$") && !follows_word => {
                    (self.inside, length) = (Inside::Dollars, 2)
                }
                (Inside::Code, '\'' | '"' | '`') => self.inside = Inside::Quote(next),
                (Inside::Code, _) => is_code = !next.is_whitespace() && next != '\u{feff}',
                (Inside::Quote(quote), _) if next == quote => self.inside = Inside::Code,
                (Inside::Dollars, '$') if text.starts_with("$$") => (self.inside, length) = (Inside::Code, 2),
                (Inside::Quote(_) | Inside::Dollars, _) => {}
                (Inside::Comments(depth), _) => {
                    is_code = false;
                    if text.starts_with("/*") {
                        (self.inside, length) = (Inside::Comments(depth + 1), 2);
                    } else if text.starts_with("*/") {
                        (self.inside, length) =
                            (if depth == 1 { Inside::Code } else { Inside::Comments(depth - 1) }, 2);
                    }
                }
            }
            if is_code || !self.pending.is_empty() {
                self.pending += &text[..length];
            }
            text = &text[length..];
        }
        items
    }

    /// Ends the script. The last statement needs no semicolon.
    pub fn finish(&mut self) -> Option<Item> {
        let Self { pending, inside } = std::mem::take(self);
        match inside {
            // It may have swallowed statements, so the parser must get to complain.
            Inside::Comments(_) if pending.is_empty() => Some(Item::Statement("/*".into())),
            _ => (!pending.is_empty()).then(|| Item::Statement(pending.trim_end().to_owned())),
        }
    }
}
