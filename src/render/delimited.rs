//! CSV and TSV.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Delimited {
    pub separator: String,
    /// Quote what needs it, as CSV does, so that NULL is nothing and the empty string is `""`.
    /// Otherwise separators and line breaks inside values are spelt out, and a row is one line.
    pub quotes: bool,
    /// Put an apostrophe before text that a spreadsheet would run as a formula.
    pub escapes_formulas: bool,
    /// Spell out control characters.
    pub is_for_terminal: bool,
}

impl Delimited {
    pub fn write_header(&self, schema: &Schema, out: &mut dyn Write) -> Result<()> {
        self.write_texts(schema.fields().iter().map(|field| field.name().as_str()), out)
    }

    pub fn write_texts<'a>(
        &self,
        texts: impl IntoIterator<Item = &'a str>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let mut line = String::new();
        for (at, text) in texts.into_iter().enumerate() {
            line += if at == 0 { "" } else { &self.separator };
            self.push(text, true, &mut line);
        }
        Ok(writeln!(out, "{line}")?)
    }

    /// Returns whether it wrote text that a spreadsheet would run.
    pub fn write_rows(&self, batch: &RecordBatch, out: &mut dyn Write) -> Result<bool> {
        let columns = super::columns(batch)?;
        let is_text: Vec<bool> =
            batch.columns().iter().map(|array| !array.data_type().is_numeric()).collect();
        let (mut line, mut text, mut has_formula) = (String::new(), String::new(), false);
        for row in 0..batch.num_rows() {
            line.clear();
            for (at, values) in columns.iter().enumerate() {
                line += if at == 0 { "" } else { &self.separator };
                if !values.is_null(row) {
                    text.clear();
                    values.write_text(row, &mut text)?;
                    has_formula |= self.push(&text, is_text[at], &mut line);
                }
            }
            line.push('\n');
            out.write_all(line.as_bytes())?;
        }
        Ok(has_formula)
    }

    fn push(&self, text: &str, is_text: bool, line: &mut String) -> bool {
        let is_formula =
            is_text && text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
        let text = if is_formula && self.escapes_formulas { &format!("'{text}") } else { text };
        let text = if self.is_for_terminal { &super::visible(text) } else { text };
        let is_special = text.contains(['\n', '\r']) || text.contains(&self.separator);
        if self.quotes && (is_special || text.contains('"') || matches!(text, "" | "\\N")) {
            line.extend(["\"", &text.replace('"', "\"\""), "\""]);
        } else if is_special {
            let spelt: String = self
                .separator
                .bytes()
                .map(|byte| if byte == b'\t' { "\\t".into() } else { format!("\\x{byte:02x}") })
                .collect();
            line.push_str(&text.replace(&self.separator, &spelt).replace('\n', "\\n").replace('\r', "\\r"));
        } else {
            line.push_str(text);
        }
        is_formula && !self.escapes_formulas
    }
}
