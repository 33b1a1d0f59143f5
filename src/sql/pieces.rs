//! Cuts SQL into pieces without judging it, for text that is half typed or has failed.

/// The words that start a statement.
pub const VERBS: &str = "SELECT WITH VALUES FROM EXPLAIN SHOW DESCRIBE SUMMARIZE SET RESET CREATE DROP INSERT \
    REPLACE COPY MARK KILL SUBMIT UPDATE DELETE MERGE ALTER RESTORE OPTIMIZE VACUUM ERASE LOAD CLEAN CHECK \
    PIVOT UNPIVOT PREPARE EXECUTE DEALLOCATE ASSERT REFRESH";
/// Those that start a clause. One that is mistyped is often taken for an alias.
pub const CLAUSES: &str = "WHERE FROM GROUP ORDER LIMIT HAVING JOIN UNION EXCEPT INTERSECT QUALIFY OFFSET \
    LEFT RIGHT INNER FULL CROSS USING DISTINCT PARTITIONED CLUSTERED VERSION TIMESTAMP WINDOW";
const OTHERS: &str = "AND AS ASC ALL ADD AFTER ANALYZE ARRAY BY BETWEEN BIGINT BINARY BOOLEAN CASE CAST CHANGE \
    COLUMN COLUMNS COMMENT CONSTRAINT DESC DATE DAY DECIMAL DETAIL DOUBLE DRY ELSE END EVOLUTION EXISTS EXTRACT \
    FALSE FILTER FIRST FLOAT FOLLOW HISTORY HOUR HOURS IN IS INTO INT INTERVAL IF ILIKE KAFKA KEEP LIKE LABEL LAST \
    LOCATION MATCHED MAP MINUTE MONTH NOT NULL NULLS ON OR OF OUTER OVER OVERWRITE PARTITION QUARTER RUN \
    RECURSIVE RENAME REQUEST RETAIN SCHEMA SCHEMAS SECOND SEGMENTS SETTINGS SMALLINT STDIN STDOUT STRING STRUCT TABLE \
    TABLES TASK TBLPROPERTIES TEMPORARY THEN TIMELINE TINYINT TO TRUE TRY_CAST UNNEST UNSET UNUSED USED \
    VARCHAR VIEW WHEN WEEK YEAR ASOF EXCLUDE FUNCTIONS LATERAL MACRO ORDINALITY TABLESAMPLE VARIABLE \
    CLONE MATERIALIZED NEW";

/// The words of the language that people use, the likeliest first. Some come twice.
pub fn keywords() -> impl Iterator<Item = &'static str> {
    [CLAUSES, OTHERS, VERBS].into_iter().flat_map(str::split_whitespace)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Word,
    /// In double quotes or backticks.
    Name,
    Text,
    Number,
    Comment,
    /// One character of any other kind.
    Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub kind: Kind,
    pub start: usize,
    pub text: &'a str,
    /// Whether it is a quote or comment that the text ends in.
    pub is_open: bool,
}

impl Piece<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether it is one of these words or marks, which are separated by spaces.
    pub fn is(&self, any_of: &str) -> bool {
        any_of.split_whitespace().any(|word| word.eq_ignore_ascii_case(self.text))
    }

    pub fn is_keyword(&self) -> bool {
        self.kind == Kind::Word && keywords().any(|word| word.eq_ignore_ascii_case(self.text))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Name)
    }

    /// Without its quotes.
    pub fn value(&self) -> String {
        match self.text.split_at_checked(1).filter(|(quote, _)| ["'", "\"", "`"].contains(quote)) {
            Some((quote, rest)) => {
                rest[..rest.len() - usize::from(!self.is_open)].replace(&quote.repeat(2), quote)
            }
            None => self.text.to_owned(),
        }
    }
}

/// All but the white space.
pub fn pieces(text: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let run = |is_part: fn(char) -> bool| Some(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
        let (kind, length) = match rest.chars().next()? {
            '\'' => (Kind::Text, quoted_length(rest)),
            '"' | '`' => (Kind::Name, quoted_length(rest)),
            '$' if rest.starts_with("$$") => (Kind::Text, rest[2..].find("$$").map(|at| at + 4)),
            '-' if rest.starts_with("--") => (Kind::Comment, run(|c| c != '\n')),
            '/' if rest.starts_with("/*") => (Kind::Comment, comment_length(rest)),
            '0'..='9' => (Kind::Number, run(|c| c.is_ascii_alphanumeric() || c == '.')),
            c if c.is_alphabetic() || c == '_' => {
                (Kind::Word, run(|c| c.is_alphanumeric() || c == '_' || c == '$'))
            }
            c => (Kind::Mark, Some(c.len_utf8())),
        };
        let (start, (piece, after)) = (text.len() - rest.len(), rest.split_at(length.unwrap_or(rest.len())));
        rest = after;
        Some(Piece { kind, start, text: piece, is_open: length.is_none() })
    })
}

fn quoted_length(text: &str) -> Option<usize> {
    let (quote, mut end) = (&text[..1], 0);
    while text[end..].starts_with(quote) {
        end += text[end + 1..].find(quote)? + 2;
    }
    Some(end)
}

fn comment_length(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match text.as_bytes().get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}
