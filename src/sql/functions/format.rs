//! Fills in a pattern: `STRING_FORMAT` as Java does, `printf` as C does, and `format` as Python does.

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

/// `{{`, `}}`, or `{[position][:[[fill]alignment][flags][width][,][.precision][conversion]]}`.
static BRACES: LazyLock<Regex> = LazyLock::new(|| {
    let spec = r"(?:([^{}])?([<>^]))?([-+ ]?0?)([0-9]{1,3})?(,?)(?:\.([0-9]{1,3}))?([sdxXofeEg]?)";
    Regex::new(&format!(r"\{{\{{|\}}\}}|\{{([0-9]{{0,3}})(?::{spec})?\}}|[{{}}]")).expect("it is a constant")
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    /// Rounds a number as it is written, so that 0.125 gives 0.13.
    Java,
    /// Rounds a number as its bits have it, and a tie to the even digit.
    C,
    /// Rounds as C does.
    Braces,
}

enum Part<'a> {
    Text(&'a str),
    Value(Placeholder<'a>),
}

struct Placeholder<'a> {
    argument: usize,
    notation: Notation,
    flags: String,
    /// `<`, `>` or `^`, and what fills the rest of the width.
    alignment: &'a str,
    fill: &'a str,
    width: usize,
    precision: Option<usize>,
    conversion: &'a str,
}

pub fn format(args: &Arguments, notation: Notation) -> Result<ArrayRef> {
    let Some(pattern) = args.optional_text(0)? else {
        return Ok(Arc::new(StringArray::new_null(args.rows())));
    };
    let arrays = (1..args.count()).map(|at| args.array(at)).collect::<Result<Vec<_>>>()?;
    let values = arrays.iter().map(|array| Values::new(array)).collect::<Result<Vec<_>>>()?;
    let parts = match notation {
        Notation::Braces => parse_braces(pattern, &arrays)?,
        _ => parse(pattern, values.len(), notation)?,
    };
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

fn parse(pattern: &str, arguments: usize, notation: Notation) -> Result<Vec<Part<'_>>> {
    let (mut parts, mut end, mut unnumbered) = (Vec::new(), 0, 0);
    for found in PLACEHOLDER.captures_iter(pattern) {
        let whole = found.get_match();
        parts.push(Part::Text(&pattern[end..whole.start()]));
        end = whole.end();
        let number = |group| piece(&found, group).parse::<usize>().ok();
        parts.push(match piece(&found, 5) {
            "%" => Part::Text("%"),
            "n" => Part::Text("\n"),
            conversion @ ("s" | "S" | "b" | "d" | "i" | "x" | "X" | "o" | "f" | "e" | "E" | "g") => {
                unnumbered += usize::from(number(1).is_none());
                let position = number(1).unwrap_or(unnumbered);
                if position > arguments {
                    bail!("the pattern '{pattern}' needs a value {position}, and there are {arguments}");
                }
                let flags = piece(&found, 2);
                Part::Value(Placeholder {
                    argument: position - 1,
                    notation,
                    flags: flags.to_owned(),
                    alignment: if flags.contains('-') { "<" } else { ">" },
                    fill: " ",
                    width: number(3).unwrap_or(0),
                    precision: number(4),
                    conversion,
                })
            }
            _ => {
                bail!("{} is not a placeholder; use %s, %d, %f, %e, %g, %x, %o, %b, %n or %%", whole.as_str())
            }
        });
    }
    parts.push(Part::Text(&pattern[end..]));
    Ok(parts)
}

fn parse_braces<'a>(pattern: &'a str, arguments: &[ArrayRef]) -> Result<Vec<Part<'a>>> {
    let mut parts = Vec::new();
    let mut end = 0;
    let mut unnumbered = 0..;
    for found in BRACES.captures_iter(pattern) {
        let whole = found.get_match();
        parts.push(Part::Text(&pattern[end..whole.start()]));
        end = whole.end();
        if let "{{" | "}}" = whole.as_str() {
            parts.push(Part::Text(&whole.as_str()[1..]));
            continue;
        }
        if whole.len() == 1 {
            bail!(
                "the pattern '{pattern}' has a brace that is no placeholder such as {{}} or {{:,.2f}}; write a plain one twice"
            );
        }
        let number = |group| piece(&found, group).parse::<usize>().ok();
        let argument = number(1).or_else(|| unnumbered.next()).unwrap_or(0);
        let Some(value) = arguments.get(argument) else {
            bail!("the pattern '{pattern}' needs a value {}, and there are {}", argument + 1, arguments.len())
        };
        let is_number = value.data_type().is_numeric();
        let or = |group, default| Some(piece(&found, group)).filter(|it| !it.is_empty()).unwrap_or(default);
        let natural = match (is_number, number(7)) {
            (false, _) => "s",
            (true, None) => "",
            (true, Some(_)) => "g",
        };
        parts.push(Part::Value(Placeholder {
            argument,
            notation: Notation::Braces,
            flags: [piece(&found, 4), piece(&found, 6)].concat(),
            alignment: or(3, if is_number { ">" } else { "<" }),
            fill: or(2, " "),
            width: number(5).unwrap_or(0),
            precision: number(7),
            conversion: or(8, natural),
        }));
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
            "" if value.contains(char::is_alphabetic) => value.to_owned(),
            "" => self.decorate(value),
            "d" | "i" => {
                let number = value.parse::<i128>().map_err(|_| unfit())?;
                let least = self.precision.filter(|_| self.notation == Notation::C).unwrap_or(0);
                self.decorate(&format!("{number:0width$}", width = least + usize::from(number < 0)))
            }
            "x" | "X" if self.notation == Notation::Braces && integer()? < 0 => {
                format!("-{:x}", integer()?.unsigned_abs())
            }
            "o" if self.notation == Notation::Braces && integer()? < 0 => {
                format!("-{:o}", integer()?.unsigned_abs())
            }
            "x" | "X" => format!("{:x}", integer()?),
            "o" => format!("{:o}", integer()?),
            conversion => match value.parse::<f64>().map_err(|_| unfit())? {
                number if !number.is_finite() => value.to_owned(),
                number if conversion == "g" => self.decorate(&with_significant_digits(number, digits.max(1))),
                number if conversion == "f" && self.notation != Notation::Java => {
                    self.decorate(&format!("{number:.digits$}"))
                }
                _ if conversion == "f" && !value.contains(['e', 'E']) => {
                    self.decorate(&round_half_up(value, digits))
                }
                number if conversion == "f" => self.decorate(&round_half_up(&number.to_string(), digits)),
                number => self.decorate(&with_exponent(number, digits)),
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
            let point = digits.find(['.', 'e']).unwrap_or(digits.len());
            (1..point).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
        }
        format!("{sign}{digits}")
    }

    fn pad(&self, text: String) -> String {
        let missing = self.width.saturating_sub(text.chars().count());
        let is_text = self.notation == Notation::C && self.conversion == "s";
        if self.alignment == ">" && self.flags.contains('0') && !is_text {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+', ' '])));
            return [sign, &"0".repeat(missing), digits].concat();
        }
        let before = match self.alignment {
            "<" => 0,
            "^" => missing / 2,
            _ => missing,
        };
        [self.fill.repeat(before), text, self.fill.repeat(missing - before)].concat()
    }
}

/// Like `1.25e+03`.
fn with_exponent(number: f64, places: usize) -> String {
    let (mantissa, exponent) = scientific(number, places);
    format!("{mantissa}e{exponent:+03}")
}

fn scientific(number: f64, places: usize) -> (String, i32) {
    let text = format!("{number:.places$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}

/// `%g`: with an exponent only if the number is very large or small, and with no zeros at the end of a fraction.
fn with_significant_digits(number: f64, digits: usize) -> String {
    let trimmed = |text: String| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text,
    };
    match scientific(number, digits - 1) {
        (_, exponent) if (-4..digits as i32).contains(&exponent) => {
            trimmed(format!("{number:.*}", (digits as i32 - 1 - exponent) as usize))
        }
        (mantissa, exponent) => format!("{}e{exponent:+03}", trimmed(mantissa)),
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
