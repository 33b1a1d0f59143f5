//! Druid's filters. A filter on a list matches if it matches any element, and `not` of a filter
//! matches every row that the filter does not, NULLs included.

use std::cmp::Ordering;
use std::fmt;

use regex::Regex;

use super::expression::Expression;
use super::node::Node;
use super::value::Value;
use crate::error::{Context, Result, bail, invalid};
use crate::time::{Instant, Interval, IntervalSet};

type Test = Box<dyn Fn(&Value<'_>) -> bool + Send + Sync>;

pub enum Filter {
    Column(String, Test),
    Expression(Expression),
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Not(Box<Filter>),
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Filter")
    }
}

pub fn regex(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|cause| {
        invalid!(
            "'{pattern}' is not a regular expression that lakesh can run: {}",
            cause.to_string().lines().last().unwrap_or_default()
        )
    })
}

pub fn like_regex(pattern: &str, escape: Option<&str>) -> Result<Regex> {
    let (mut translated, mut chars) = (String::from("(?s)^"), pattern.chars());
    while let Some(next) = chars.next() {
        translated += &match next {
            _ if escape.is_some_and(|escape| escape.starts_with(next)) => {
                regex::escape(&String::from_iter(chars.next()))
            }
            '%' => ".*".into(),
            '_' => ".".into(),
            _ => regex::escape(&next.to_string()),
        };
    }
    regex(&(translated + "$"))
}

impl Filter {
    pub fn optional(node: &Node<'_>) -> Result<Option<Self>> {
        (!node.is_absent()).then(|| Self::from_spec(node)).transpose()
    }

    pub fn from_spec(node: &Node<'_>) -> Result<Self> {
        node.get("extractionFn").refuse()?;
        let fields = || node.get("fields").items()?.iter().map(Self::from_spec).collect::<Result<_>>();
        Ok(match node.get("type").required_text()? {
            "and" => Self::And(fields()?),
            "or" => Self::Or(fields()?),
            "not" => Self::Not(Box::new(Self::from_spec(&node.get("field"))?)),
            "true" => Self::And(Vec::new()),
            "false" => Self::Or(Vec::new()),
            "expression" => Self::Expression(node.get("expression").required_parsed()?),
            kind => {
                let test = test(kind, node).context(|| &node.path)?;
                let column =
                    node.get("column").text()?.map_or_else(|| node.get("dimension").required_text(), Ok)?;
                Self::Column(column.to_owned(), test)
            }
        })
    }

    /// Which of `rows` rows pass. `column` gives a field's values.
    pub fn matches<'a>(
        &self,
        rows: usize,
        column: &dyn Fn(&str) -> Result<Vec<Value<'a>>>,
    ) -> Result<Vec<bool>> {
        let combine = |filters: &[Self], decisive: bool| {
            filters.iter().try_fold(vec![!decisive; rows], |so_far, filter| {
                Ok(so_far
                    .into_iter()
                    .zip(filter.matches(rows, column)?)
                    .map(|(a, b)| if decisive { a || b } else { a && b })
                    .collect())
            })
        };
        match self {
            Self::Column(name, test) => {
                Ok(column(name)?.iter().map(|value| value.elements().iter().any(test)).collect())
            }
            Self::Expression(expression) => {
                let columns =
                    expression.fields.iter().map(|name| column(name)).collect::<Result<Vec<_>>>()?;
                (0..rows).map(|row| Ok(expression.evaluate(&columns, row)?.is_true())).collect()
            }
            Self::And(filters) => combine(filters, false),
            Self::Or(filters) => combine(filters, true),
            Self::Not(filter) => {
                Ok(filter.matches(rows, column)?.into_iter().map(|passes| !passes).collect())
            }
        }
    }
}

fn test(kind: &str, node: &Node<'_>) -> Result<Test> {
    let among = |wanted: Vec<Value<'static>>| -> Test {
        Box::new(move |value| {
            wanted.iter().any(|each| {
                (each.is_null() && value.is_null()) || value.compare(each) == Some(Ordering::Equal)
            })
        })
    };
    let matching = |pattern: Regex| -> Test {
        Box::new(move |value| value.text().is_some_and(|text| pattern.is_match(&text)))
    };
    Ok(match kind {
        "selector" => among(vec![Value::of_json(node.get("value").json)]),
        "equals" => among(vec![Value::of_json(node.get("matchValue").json)]),
        "null" => among(vec![Value::Null]),
        "in" => among(node.get("values").items()?.iter().map(|item| Value::of_json(item.json)).collect()),
        "like" => matching(like_regex(node.get("pattern").required_text()?, node.get("escape").text()?)?),
        "regex" => matching(regex(node.get("pattern").required_text()?)?),
        "search"
            if matches!(
                node.get("query").get("type").required_text()?,
                "contains" | "insensitive_contains"
            ) =>
        {
            let flags = if node.get("query").get("caseSensitive").flag(false)? { "" } else { "(?i)" };
            matching(regex(&format!(
                "{flags}{}",
                regex::escape(node.get("query").get("value").required_text()?)
            ))?)
        }
        "interval" => {
            let times: IntervalSet = node
                .get("intervals")
                .items()?
                .iter()
                .map(Node::required_parsed::<Interval>)
                .collect::<Result<_>>()?;
            Box::new(move |value| {
                value.long().is_some_and(|millis| times.contains(Instant::from_millis(millis)))
            })
        }
        "bound" => bounded(
            node,
            ["lowerStrict", "upperStrict"],
            match node.get("ordering").text()? {
                None | Some("lexicographic") if !node.get("alphaNumeric").flag(false)? => false,
                Some("numeric") => true,
                other => bail!(
                    "the ordering {} is not supported; use lexicographic or numeric",
                    other.unwrap_or("alphanumeric")
                ),
            },
        )?,
        "range" => {
            bounded(node, ["lowerOpen", "upperOpen"], node.get("matchValueType").text()? != Some("STRING"))?
        }
        other => bail!("the filter type {other} is not supported"),
    })
}

fn bounded(node: &Node<'_>, strict_keys: [&str; 2], is_numeric: bool) -> Result<Test> {
    let end = |key, strict_key, side| {
        Ok((Value::of_json(node.get(key).json), node.get(strict_key).flag(false)?, side))
    };
    let ends: [Result<_>; 2] =
        [end("lower", strict_keys[0], Ordering::Greater), end("upper", strict_keys[1], Ordering::Less)];
    let ends: Vec<_> = ends.into_iter().collect::<Result<_>>()?;
    Ok(Box::new(move |value| {
        ends.iter().filter(|(end, ..)| !end.is_null()).all(|(end, is_strict, side)| {
            let order = match value {
                Value::Text(_) if is_numeric => {
                    value.double().and_then(|number| number.partial_cmp(&end.double()?))
                }
                _ if is_numeric => value.compare(end),
                _ => value.text().map(|text| Some(text).cmp(&end.text())),
            };
            order == Some(*side) || (order == Some(Ordering::Equal) && !is_strict)
        })
    }))
}
