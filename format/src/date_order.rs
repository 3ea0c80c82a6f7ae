//! Whether `01/03/2025` is in March or in January. The first of a column's values that can be read
//! only one way settles that for all of them.

use std::collections::BTreeMap;

use arrow::array::StringArray;
use serde::{Deserialize, Serialize};

/// Sources and external tables keep it, so it is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// By the columns' names in lower case.
pub type DateOrders = BTreeMap<String, DateOrder>;

/// What some values show.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Evidence {
    /// None of them depends on the order.
    None,
    /// Some do, and could have either. Dates with dots are day-first unless one shows otherwise.
    Open {
        has_dots: bool,
    },
    Shown(DateOrder),
}

impl Evidence {
    fn of(text: &str) -> Self {
        let [_, second, third, ..] = text.trim_ascii_start().as_bytes() else { return Self::None };
        let Some(&separator) = [second, third].into_iter().find(|byte| b"/-.".contains(byte))
        else {
            return Self::None;
        };
        let mut parts = text.trim_ascii_start().splitn(3, char::from(separator));
        let mut number = || parts.next()?.parse::<u8>().ok();
        let numbers = number().zip(number());
        let year = parts.next().and_then(|rest| rest.get(..4)?.parse::<u16>().ok());
        match numbers.filter(|_| year.is_some()) {
            Some((13..=31, 1..=12)) => Self::Shown(DateOrder::DayFirst),
            Some((1..=12, 13..=31)) => Self::Shown(DateOrder::MonthFirst),
            Some((first @ 1..=12, second @ 1..=12)) if first != second => {
                Self::Open { has_dots: separator == b'.' }
            }
            _ => Self::None,
        }
    }

    /// What is known once a later value has been seen too. It may be JSON with dates inside.
    pub fn and(self, text: &str) -> Self {
        let later = |known: Self, text: &str| match (known, Self::of(text)) {
            (Self::Shown(_), _) | (_, Self::None) => known,
            (_, found) => found,
        };
        match text.starts_with(['[', '{']) {
            true => text.split('"').fold(self, later),
            false => later(self, text),
        }
    }

    pub fn and_all(self, texts: &StringArray) -> Self {
        texts.iter().flatten().fold(self, Self::and)
    }

    /// The order, once there are no more values to look at.
    pub fn order(self) -> Option<DateOrder> {
        match self {
            Self::Shown(order) => Some(order),
            Self::Open { has_dots: true } => Some(DateOrder::DayFirst),
            _ => None,
        }
    }
}
