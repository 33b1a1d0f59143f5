//! Warns of the columns whose inferred type is probably not what their author meant.
//!
//! The values are never changed on a guess. Each warning names the option or the cast that settles it.

use std::ops::RangeInclusive;

use super::profile::{FEW_WORDS, NUMBER, NUMBER_OR_DATE, ValueProfile};
use crate::types::{number, serial};

/// The serials of 2010 to 2034, and the most days between them, for a column whose name gives no clue.
const RECENT_SERIALS: RangeInclusive<f64> = 40_179.0..=49_309.0;
const USUAL_SPAN_DAYS: f64 = 1100.0;

/// Words in a column's name that suggest dates, and those that rule them out.
const DATE_WORDS: &str = "date day datetime time timestamp ts dt at on when since until start end due dob \
    born birthday birthdate seen month week datum fecha jour dato";
const QUANTITY_WORDS: &str = "id no nr number key code zip postcode plz port count n total sum amount price \
    cost cents salary income pay revenue sales balance value score size bytes ms millis seconds population \
    rows qty";

const UNITS: &str = "usd eur gbp chf jpy cad aud nok sek dkk inr cny kr zł kg g mg lb lbs oz km m cm mm mi \
    ft l ml kb mb gb ms s min h pcs °c °f";

impl ValueProfile {
    /// What to tell the user about the column `name`, if anything.
    pub fn doubt(&self, name: &str) -> Option<String> {
        if self.has_only_dates() {
            return None;
        }
        if self.has_serials(name) {
            return Some(format!(
                "the column {name} is read as numbers, but values such as {} look like a spreadsheet's date serials; if they are dates, give the option dateformat = 'excel'",
                self.extremes?.0
            ));
        }
        if self.is_stored_as_text() && self.kinds == NUMBER {
            return Some(format!(
                "the column {name} is read as text because the sheet stores its numbers as text; cast it to compute with them"
            ));
        }
        if self.kinds == NUMBER_OR_DATE {
            return Some(format!("the column {name} is read as text because it mixes numbers and dates"));
        }
        let word = self.words.first()?;
        if self.words.iter().all(|word| is_amount(word)) {
            return Some(format!(
                "the column {name} is read as text because values such as '{word}' have a currency sign or a unit; to compute with it, take that off with replace() and cast the rest"
            ));
        }
        let is_stray = self.words.len() <= FEW_WORDS && self.typed > self.words.len() as u64;
        let is_code = number::is_plain_integer(word.trim().trim_start_matches('+'));
        let is_json = self.has_typed_cell && !self.is_in_sheet;
        let for_null = if is_json { "write null" } else { "give the option null_value" };
        (is_stray && !is_code).then(|| format!(
            "the column {name} is read as text because of the value '{word}'; if that row is a total or a note, remove it, and if the value means NULL, {for_null}"
        ))
    }

    /// Whether the column `name` seems to hold dates that a spreadsheet saved as plain numbers.
    pub fn has_serials(&self, name: &str) -> bool {
        let Some((least, greatest)) = self.extremes.filter(|_| self.kinds == NUMBER) else { return false };
        let is_within = |range: RangeInclusive<f64>| range.contains(&least) && range.contains(&greatest);
        let words = words_of(name);
        let has_any = |list: &str| list.split_whitespace().any(|word| words.iter().any(|own| own == word));
        let is_event = words.last().is_some_and(|last| last.ends_with("ed") || last.ends_with("date"));
        if has_any(QUANTITY_WORDS) && !has_any("date") {
            false
        } else if has_any(DATE_WORDS) || is_event {
            is_within(serial::LIKELY)
        } else {
            is_within(RECENT_SERIALS) && least < greatest && greatest - least <= USUAL_SPAN_DAYS
        }
    }
}

/// `placed` and `at`, of `placed_at` or `PlacedAt`.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if follows_lower_case && letter.is_uppercase() {
            spaced.push(' ');
        }
        follows_lower_case = letter.is_lowercase();
        spaced.extend(letter.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Whether text is a number with a currency sign or a unit: `$1.50`, `1,50 €`, `12%`, `($3)`, `5 kg`.
fn is_amount(text: &str) -> bool {
    let text = text.trim().trim_start_matches(['-', '(']).trim_end_matches(')');
    let is_outside = |c: char| !c.is_ascii_digit() && c != '-';
    let after_prefix = text.trim_start_matches(is_outside);
    let digits = after_prefix.trim_end_matches(is_outside);
    let prefix = text[..text.len() - after_prefix.len()].trim().to_lowercase();
    let suffix = after_prefix[digits.len()..].trim().to_lowercase();
    let has_sign =
        |mark: &str| mark.chars().count() <= 3 && mark.contains(['$', '€', '£', '¥', '₹', '₩', '₽', '%']);
    let is_unit = |mark: &str| UNITS.split_whitespace().any(|unit| unit == mark);
    // One letter before a number makes a code, such as `m1`.
    let is_marked = match (prefix.as_str(), suffix.as_str()) {
        ("", mark) => has_sign(mark) || is_unit(mark),
        (mark, "") => has_sign(mark) || (is_unit(mark) && text.contains(' ')),
        _ => false,
    };
    is_marked && number::is_number(digits)
}
