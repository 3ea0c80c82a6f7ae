//! Whether a value contains another, or has a key.

use std::collections::HashSet;

use viewmill_change::Result;
use viewmill_change::json::{Json, Kind};

use crate::catalog::arguments::Texts;
use crate::catalog::function::{Function, Kind::*};
use crate::running::until_stopped;

/// Looking for more scalars than this in an array is quicker by their hashes.
const MAX_COMPARED_SCALARS: usize = 8;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("__contains", &[Jsonb, Jsonb], Bool, |call| call.map2(contains)).never_fails(),
    Function::new("jsonb_contains", &[Jsonb, Jsonb], Bool, |call| call.map2(contains))
        .never_fails()
        .doc("Whether the first has all that the second has, in the same places; also written `a @> b`."),
    Function::new("jsonb_contained", &[Jsonb, Jsonb], Bool, |call| call.map2(|part, whole| contains(whole, part)))
        .never_fails()
        .doc("The reverse; also written `a <@ b`."),
    Function::new("jsonb_exists", &[Jsonb, Text], Bool, |call| call.map2(|value, key| Ok(has(value, key))))
        .never_fails()
        .doc("Whether the text is a key or an element at the top; also written `j ? 'a'`."),
    Function::new("jsonb_exists_any", &[Jsonb, TextArray], Bool, |call| {
        call.map2(|value, keys: Texts| Ok(until_stopped(keys.flatten()).any(|key| has(value, key))))
    })
    .never_fails()
    .doc("Whether one of the texts is; also written with `?|`."),
    Function::new("jsonb_exists_all", &[Jsonb, TextArray], Bool, |call| {
        call.map2(|value, keys: Texts| Ok(until_stopped(keys.flatten()).all(|key| has(value, key))))
    })
    .never_fails()
    .doc("Whether all are; also written with `?&`."),
];

fn has(value: Json, key: &str) -> bool {
    value.get(key).is_some() || value.elements().chain([value]).any(|it| it.as_text() == Some(key))
}

/// Only at the top does an array contain a scalar that is its element.
fn contains(whole: Json, part: Json) -> Result<bool> {
    if whole.kind() == Kind::Array && part.is_scalar() {
        return Ok(whole.elements().any(|element| holds(element, part)));
    }
    Ok(holds(whole, part))
}

fn holds(whole: Json, part: Json) -> bool {
    match part.kind() {
        kind if kind != whole.kind() => false,
        Kind::Object => {
            part.pairs().all(|(key, part)| whole.get(key).is_some_and(|own| holds(own, part)))
        }
        Kind::Array if part.count() <= MAX_COMPARED_SCALARS => {
            part.elements().all(|part| whole.elements().any(|own| holds(own, part)))
        }
        Kind::Array => {
            let (scalars, others): (Vec<_>, Vec<_>) =
                whole.elements().partition(|own| own.is_scalar());
            let scalars: HashSet<_> = scalars.into_iter().map(Json::scalar_key).collect();
            part.elements().all(|part| match part.is_scalar() {
                true => scalars.contains(part.scalar_key()),
                false => {
                    !crate::running::is_stopped() && others.iter().any(|own| holds(*own, part))
                }
            })
        }
        _ => whole.scalar_key() == part.scalar_key(),
    }
}
