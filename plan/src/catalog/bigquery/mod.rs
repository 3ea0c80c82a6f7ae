//! BigQuery's functions that PostgreSQL lacks. Those whose arguments are words, such as `MONTH`, are
//! among the binder's forms, which call the hidden entries here.

mod json;
mod numbers;
mod patterns;
mod periods;
mod regexp;
mod sketches;
mod to_json_string;

pub use periods::Period;

use super::Function;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[
    ("BigQuery's times as numbers", periods::FUNCTIONS),
    ("BigQuery's times as text", patterns::FUNCTIONS),
    ("BigQuery's numbers", numbers::FUNCTIONS),
    ("BigQuery's texts", regexp::FUNCTIONS),
    ("BigQuery's JSON", json::FUNCTIONS),
    ("BigQuery's sketches", sketches::FUNCTIONS),
];
