//! `STRING_FORMAT`, which fills in a pattern as Java's `String.format` does.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, StringArray};
use regex::{Captures, Regex};

use super::scalar::Arguments;
use crate::error::{Result, bail, excerpt, invalid};
use crate::render::Values;

/// `%[position$][flags][width][.precision]conversion`. Three digits bound the size of a result.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)%(?:([1-9][0-9]{0,2})\$)?([-+0, ]*)([0-9]{1,3})?(?:\.([0-9]{1,3}))?(.?)")
        .expect("it is a constant")
});

enum Part<'a> {
    Text(&'a str),
    Value(Placeholder<'a>),
}

struct Placeholder<'a> {
    argument: usize,
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    conversion: &'a str,
}

pub fn string_format(args: &Arguments) -> Result<ArrayRef> {
    let Some(pattern) = args.optional_text(0)? else {
        return Ok(Arc::new(StringArray::new_null(args.rows())));
    };
    let arrays = (1..args.count()).map(|at| args.array(at)).collect::<Result<Vec<_>>>()?;
    let values = arrays.iter().map(|array| Values::new(array)).collect::<Result<Vec<_>>>()?;
    let parts = parse(pattern, values.len())?;
    let fill = |row| {
        let mut out = String::new();
        for part in &parts {
            match part {
                Part::Text(text) => out.push_str(text),
                Part::Value(place) if values[place.argument].is_null(row) => return Ok(None),
                Part::Value(place) => {
                    let mut value = String::new();
                    values[place.argument].write_text(row, &mut value)?;
                    out.push_str(&place.pad(place.convert(&value)?));
                }
            }
        }
        Ok(Some(out))
    };
    Ok(Arc::new((0..args.rows()).map(fill).collect::<Result<StringArray>>()?))
}

fn parse(pattern: &str, arguments: usize) -> Result<Vec<Part<'_>>> {
    let (mut parts, mut end, mut unnumbered) = (Vec::new(), 0, 0);
    for found in PLACEHOLDER.captures_iter(pattern) {
        let whole = found.get_match();
        parts.push(Part::Text(&pattern[end..whole.start()]));
        end = whole.end();
        let number = |group| piece(&found, group).parse::<usize>().ok();
        parts.push(match piece(&found, 5) {
            "%" => Part::Text("%"),
            "n" => Part::Text("\n"),
            conversion @ ("s" | "S" | "b" | "d" | "x" | "X" | "o" | "f" | "e" | "E") => {
                unnumbered += usize::from(number(1).is_none());
                let position = number(1).unwrap_or(unnumbered);
                if position > arguments {
                    bail!("the pattern '{pattern}' needs a value {position}, and there are {arguments}");
                }
                let (flags, width) = (piece(&found, 2), number(3).unwrap_or(0));
                Part::Value(Placeholder {
                    argument: position - 1,
                    flags,
                    width,
                    precision: number(4),
                    conversion,
                })
            }
            _ => bail!("{} is not a placeholder; use %s, %d, %f, %e, %x, %o, %b, %n or %%", whole.as_str()),
        });
    }
    parts.push(Part::Text(&pattern[end..]));
    Ok(parts)
}

fn piece<'a>(found: &Captures<'a>, group: usize) -> &'a str {
    found.get(group).map_or("", |piece| piece.as_str())
}

impl Placeholder<'_> {
    fn convert(&self, value: &str) -> Result<String> {
        let unfit = || invalid!("%{} cannot format '{}'", self.conversion, excerpt(value));
        let integer = || value.parse::<i64>().map_err(|_| unfit());
        let digits = self.precision.unwrap_or(6);
        let text = match self.conversion {
            "s" | "S" => value.chars().take(self.precision.unwrap_or(usize::MAX)).collect(),
            "b" => value.parse::<bool>().map_err(|_| unfit())?.to_string(),
            "d" => self.decorate(&value.parse::<i128>().map_err(|_| unfit())?.to_string()),
            "x" | "X" => format!("{:x}", integer()?),
            "o" => format!("{:o}", integer()?),
            conversion => match value.parse::<f64>().map_err(|_| unfit())? {
                number if !number.is_finite() => value.to_owned(),
                _ if conversion == "f" && !value.contains(['e', 'E']) => {
                    self.decorate(&round_half_up(value, digits))
                }
                number if conversion == "f" => self.decorate(&round_half_up(&number.to_string(), digits)),
                number => {
                    let text = format!("{number:.digits$e}");
                    let (mantissa, exponent) = text.split_once('e').ok_or_else(unfit)?;
                    format!(
                        "{}e{:+03}",
                        self.decorate(mantissa),
                        exponent.parse::<i32>().map_err(|_| unfit())?
                    )
                }
            },
        };
        Ok(if matches!(self.conversion, "S" | "X" | "E") { text.to_uppercase() } else { text })
    }

    /// Adds the sign and the commas that the flags ask for.
    fn decorate(&self, number: &str) -> String {
        let plus = ["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or("");
        let (sign, digits) = number.strip_prefix('-').map_or((plus, number), |digits| ("-", digits));
        let mut digits = digits.to_owned();
        if self.flags.contains(',') {
            let point = digits.find('.').unwrap_or(digits.len());
            (1..point).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
        }
        format!("{sign}{digits}")
    }

    fn pad(&self, text: String) -> String {
        let width = self.width;
        if self.flags.contains('-') {
            format!("{text:<width$}")
        } else if self.flags.contains('0') {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+', ' '])));
            format!("{sign}{digits:0>rest$}", rest = width.saturating_sub(sign.len()))
        } else {
            format!("{text:>width$}")
        }
    }
}

/// Rounds the digits of a number as they are written, so 2.5 gives 3 where Rust's own gives 2.
fn round_half_up(number: &str, places: usize) -> String {
    let sign = if number.starts_with('-') { "-" } else { "" };
    let unsigned = number.trim_start_matches(['-', '+']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits: Vec<u8> = format!("0{whole}{fraction:0<places$.places$}").into();
    if fraction.as_bytes().get(places).is_some_and(|next| *next >= b'5') {
        let last = digits.iter().rposition(|digit| *digit != b'9').unwrap_or(0);
        digits[last] += 1;
        digits[last + 1..].fill(b'0');
    }
    let digits = String::from_utf8_lossy(&digits);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    format!("{sign}{:0>1}{}{fraction}", whole.trim_start_matches('0'), if places == 0 { "" } else { "." })
}
