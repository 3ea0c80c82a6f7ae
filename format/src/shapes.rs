//! What the type of a binary file's field says, before any of its values are read.

use arrow::datatypes::{DataType, Fields};
use viewmill_change::{Code, Column, Result, types};

use crate::Matching;
use crate::conversions::widens;
use crate::header::{disagreement, find_name};

/// Fails if a field of the type `given` is not an older or a newer form of `column`. Otherwise it
/// gives warnings of the fields inside it that are lost.
pub fn check_shape(given: &DataType, column: &Column, matching: Matching) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let is_inferred = matching == Matching::Inferred;
    visit(given, column, &mut |given, column| match (given, &column.data_type) {
        (DataType::Struct(own), DataType::Struct(fields)) => {
            warnings.extend(check_fields(own, fields, column, is_inferred)?);
            Ok(())
        }
        (DataType::FixedSizeBinary(16), DataType::Utf8) => Ok(()),
        (given, to)
            if is_inferred && !widens(given, to) && !(given.is_integer() && to.is_numeric()) =>
        {
            let message =
                format!("it is {} here, but {} in the table", types::name(given), types::name(to));
            let error = column.blame(Code::TypeMismatch.error(message));
            Err(error.with_hint("declare the columns, with types that all files fit"))
        }
        _ => Ok(()),
    })?;
    Ok(warnings)
}

fn check_fields(
    own: &Fields,
    fields: &Fields,
    column: &Column,
    is_inferred: bool,
) -> Result<Option<String>> {
    let names = |fields: &Fields| Vec::from_iter(fields.iter().map(|field| field.name().clone()));
    let (own, wanted) = (names(own), names(fields));
    let lacking =
        Vec::from_iter(wanted.iter().filter(|name| Column::position(&own, name).is_none()));
    let Some(unknown) = own.iter().find(|name| Column::position(&wanted, name).is_none()) else {
        return Ok(None);
    };
    match lacking.first() {
        Some(first) if is_inferred || lacking.len() == wanted.len() => Err(column
            .blame(disagreement(unknown, first))
            .with_hint("declare the fields by their names")),
        None if !is_inferred => Ok(None),
        _ => Ok(Some(unread_field(&column.name, unknown))),
    }
}

pub(crate) fn unread_field(column: &str, field: &str) -> String {
    let field = viewmill_change::text::shortened(field.into());
    format!(
        "column \"{column}\" has no place for the field \"{field}\", which is not read\n\
         hint: declare the column with that field"
    )
}

/// Whether no value of the type `given` can fail to be one of `to`, but for a date beyond the
/// calendar. Only then may a column that nothing needs be left unread.
pub fn always_fits(given: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let mut fits = true;
    let outcome = visit(given, &Column::new("", to.clone()), &mut |given, column| {
        let own = match given {
            UInt64 => Decimal128(20, 0),
            Decimal256(..) => given.clone(),
            _ => types::of_foreign(given),
        };
        fits &= match (&own, &column.data_type) {
            (Struct(_), Struct(_)) => true,
            (Binary, Utf8) => *given == FixedSizeBinary(16),
            (_, Utf8) | (Int16, Int32) | (Int16 | Int32, Int64) => true,
            (Decimal128(own_digits, own_scale), Decimal128(digits, scale)) => {
                own_scale <= scale
                    && i16::from(*own_digits) - i16::from(*own_scale)
                        <= i16::from(*digits) - i16::from(*scale)
            }
            (own, to) => {
                own == to
                    || given.is_null()
                    || !to.is_integer() && !to.is_decimal() && widens(own, to)
            }
        };
        Ok(())
    });
    fits && outcome.is_ok()
}

/// Gives `look` each pair of structs, and each pair of other types that are no arrays, at any depth.
fn visit(
    given: &DataType,
    column: &Column,
    look: &mut impl FnMut(&DataType, &Column) -> Result<()>,
) -> Result<()> {
    use DataType::*;
    let inner = |data_type: &DataType| Column::new(&column.name, data_type.clone());
    match (given, &column.data_type) {
        (List(own) | LargeList(own) | FixedSizeList(own, _), List(item)) => {
            visit(own.data_type(), &inner(item.data_type()), look)
        }
        (Map(pair, _), List(item))
            if let (Struct(own), Struct(fields)) = (pair.data_type(), item.data_type())
                && fields.len() == 2 =>
        {
            let mut parts = own.iter().zip(fields);
            parts.try_for_each(|(own, field)| {
                visit(own.data_type(), &inner(field.data_type()), look)
            })
        }
        (Struct(own), Struct(fields)) => {
            look(given, column)?;
            let names = Vec::from_iter(own.iter().map(|field| field.name()));
            for field in fields {
                let place = find_name(&names, field.name()).map_err(|error| column.blame(error))?;
                let name = format!("{}.{}", column.name, field.name());
                if let Some(at) = place {
                    visit(
                        own[at].data_type(),
                        &Column::new(name, field.data_type().clone()),
                        look,
                    )?;
                }
            }
            Ok(())
        }
        _ => look(given, column),
    }
}
