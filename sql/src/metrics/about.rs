//! What a field or a measure says about itself, for those who show it.

use viewmill_change::Result;

use super::yaml::{Map, Node};

const MAX_NAME_CHARS: usize = 255;
const MAX_SYNONYMS: usize = 10;

#[derive(Clone, Default)]
pub struct About {
    pub comment: Option<String>,
    pub display_name: Option<String>,
    /// These two are JSON.
    pub synonyms: Option<String>,
    pub format: Option<String>,
}

fn short(node: &Node) -> Result<String> {
    Some(node.text()?.to_string())
        .filter(|text| text.chars().count() <= MAX_NAME_CHARS)
        .ok_or_else(|| node.fault(format!("it may have at most {MAX_NAME_CHARS} characters")))
}

fn check_format(node: &Node) -> Result<()> {
    let all = [
        "type",
        "decimal_places",
        "hide_group_separator",
        "abbreviation",
        "currency_code",
        "date_format",
        "leading_zeros",
        "time_format",
    ];
    let kind = node.map(&all)?.required("type")?.word(&[
        "number",
        "currency",
        "percentage",
        "byte",
        "date",
        "date_time",
    ])?;
    let own = match kind {
        "number" => &all[1..4],
        "currency" => &all[1..5],
        "date" => &all[5..7],
        "date_time" => &all[5..],
        _ => &all[1..3],
    };
    let map = node.map(&[&all[..1], own].concat())?;
    let choices: [(&str, &[&str]); 5] = [
        ("hide_group_separator", &["true", "false"]),
        ("leading_zeros", &["true", "false"]),
        ("abbreviation", &["none", "compact", "scientific"]),
        (
            "date_format",
            &[
                "year_month_day",
                "locale_short_month",
                "locale_long_month",
                "locale_number_month",
                "year_week",
            ],
        ),
        ("time_format", &["no_time", "locale_hour_minute", "locale_hour_minute_second"]),
    ];
    choices.into_iter().try_for_each(|(key, words)| {
        map.get(key).map_or(Ok(""), |node| node.word(words)).map(drop)
    })?;
    if kind == "currency"
        && let code = map.required("currency_code")?
        && !(code.text()?.len() == 3 && code.text()?.bytes().all(|byte| byte.is_ascii_alphabetic()))
    {
        return Err(code.fault("it must be three letters, such as EUR"));
    }
    if let Some(places) =
        map.get("decimal_places").map(|node| node.map(&["type", "places"])).transpose()?
        && places.required("type")?.word(&["max", "exact", "all"])? != "all"
    {
        let count = places.required("places")?;
        count
            .text()?
            .parse::<u8>()
            .ok()
            .filter(|count| *count <= 20)
            .ok_or_else(|| count.fault("it must be a number from 0 to 20"))?;
    }
    Ok(())
}

/// A checked format, with its flags and counts as JSON has them.
fn typed(value: serde_json::Value) -> serde_json::Value {
    match value {
        serde_json::Value::Object(members) => {
            members.into_iter().map(|(key, value)| (key, typed(value))).collect()
        }
        serde_json::Value::String(text) => {
            serde_json::from_str(&text.trim().to_lowercase()).unwrap_or(text.into())
        }
        other => other,
    }
}

impl About {
    pub(super) const KEYS: [&str; 4] = ["comment", "display_name", "synonyms", "format"];

    pub(super) fn new(map: &Map) -> Result<Self> {
        let synonyms = map.list("synonyms")?;
        if let Some(extra) = synonyms.get(MAX_SYNONYMS) {
            return Err(extra.fault(format!("there may be at most {MAX_SYNONYMS} synonyms")));
        }
        synonyms.iter().try_for_each(|node| short(node).map(drop))?;
        map.get("format").map_or(Ok(()), check_format)?;
        Ok(Self {
            comment: map.text("comment")?,
            display_name: map.get("display_name").map(short).transpose()?,
            synonyms: map.get("synonyms").map(|node| node.json().to_string()),
            format: map.get("format").map(|node| typed(node.json()).to_string()),
        })
    }
}
