//! A file's columns as the table's. Files of different ages have different columns, so each is
//! found by its name or number at every depth, and one that a file lacks is NULL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use viewmill_change::{Code, Column, Result, types};

/// The number by which Iceberg knows a field whatever its name, and those of the fields inside it.
#[derive(Clone, Hash, serde::Serialize)]
pub(crate) struct FieldId {
    pub name: String,
    pub number: i32,
    /// What files with no numbers call it, if the table says.
    pub aliases: Option<Vec<String>>,
    /// A list's or a map's are those of its items.
    pub fields: Vec<FieldId>,
}

/// Where the field called `name` is among a file's `fields`, and the numbers of those inside it.
pub(crate) fn find<'a>(
    fields: &Fields,
    name: &str,
    ids: &'a [FieldId],
) -> Option<(usize, &'a [FieldId])> {
    let number =
        |at: usize| fields[at].metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse::<i32>().ok();
    let (names, id) = (
        Vec::from_iter(fields.iter().map(|field| field.name())),
        ids.iter().find(|id| id.name == name),
    );
    let at = match id {
        Some(id) if (0..fields.len()).any(|at| number(at).is_some()) => {
            (0..fields.len()).find(|at| number(*at) == Some(id.number))
        }
        Some(FieldId { aliases: Some(aliases), .. }) => {
            names.iter().position(|name| aliases.contains(name))
        }
        _ => Column::position(&names, name),
    };
    Some((at?, id.map_or(&[], |id| &id.fields)))
}

/// Whether every value of the one type is exactly one of the other, as far as it is in range.
pub(crate) fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Float32, Float64, Timestamp};
    match (&types::canonical(from), to) {
        (Decimal128(_, own), Decimal128(_, scale)) => own <= scale,
        (Float32, Float64) | (Timestamp(..) | Date32, Timestamp(..)) => true,
        (own, to) => {
            own == to || from.is_null() || own.is_integer() && (to.is_integer() || to.is_decimal())
        }
    }
}

/// `values` as those of `column`. Where the table's types `are_inferred`, only a wider one will do.
pub(crate) fn align(
    values: &ArrayRef,
    column: &Column,
    ids: &[FieldId],
    are_inferred: bool,
) -> Result<ArrayRef> {
    let (from, to) = (values.data_type(), &column.data_type);
    match (from, to) {
        (DataType::Struct(own), DataType::Struct(fields)) => {
            if ids.is_empty() {
                let known = Vec::from_iter(
                    fields.iter().map(|field| Column::new(field.name(), field.data_type().clone())),
                );
                check_names(
                    &Vec::from_iter(own.iter().map(|field| field.name())),
                    &known,
                    are_inferred,
                )
                .map_err(|error| column.blame(error))?;
            }
            let field = |field: &arrow::datatypes::FieldRef| match find(own, field.name(), ids) {
                Some((at, ids)) => {
                    let part = Column::new(
                        format!("{}.{}", column.name, field.name()),
                        field.data_type().clone(),
                    );
                    align(values.as_struct().column(at), &part, ids, are_inferred)
                }
                None => Ok(new_null_array(field.data_type(), values.len())),
            };
            Ok(Arc::new(StructArray::try_new(
                fields.clone(),
                fields.iter().map(field).collect::<Result<_>>()?,
                values.nulls().cloned(),
            )?))
        }
        (DataType::List(_), DataType::List(item)) => {
            let lists = values.as_list::<i32>();
            let items = align(
                lists.values(),
                &Column::new(&column.name, item.data_type().clone()),
                ids,
                are_inferred,
            )?;
            Ok(Arc::new(ListArray::try_new(
                item.clone(),
                lists.offsets().clone(),
                items,
                lists.nulls().cloned(),
            )?))
        }
        (DataType::LargeList(own) | DataType::FixedSizeList(own, _), DataType::List(_)) => {
            align(&cast(values, &DataType::List(own.clone()))?, column, ids, are_inferred)
        }
        (DataType::Map(own, _), DataType::List(item)) => {
            // Writers differ in what they call a map's two parts.
            let (maps, mut entries) = (values.as_map(), values.as_map().entries().clone());
            if let DataType::Struct(names) = item.data_type()
                && names.len() == 2
            {
                let fields = entries
                    .fields()
                    .iter()
                    .zip(names)
                    .map(|(field, name)| field.as_ref().clone().with_name(name.name()));
                entries = StructArray::try_new(fields.collect(), entries.columns().to_vec(), None)?;
            }
            let own = Arc::new(own.as_ref().clone().with_data_type(entries.data_type().clone()));
            let lists = ListArray::try_new(
                own,
                maps.offsets().clone(),
                Arc::new(entries),
                maps.nulls().cloned(),
            )?;
            align(&(Arc::new(lists) as ArrayRef), column, ids, are_inferred)
        }
        _ if are_inferred && !widens(from, to) => {
            let message =
                format!("it is {} here, but {} in the table", types::name(from), types::name(to));
            Err(column
                .blame(Code::TypeMismatch.error(message))
                .with_hint("declare the columns, with types that all files fit"))
        }
        _ => {
            let (values, mut misfits) = viewmill_format::fit(values, column, &Default::default())?;
            misfits.extend(column.violations(&values));
            misfits.into_iter().next().map_or(Ok(values), |(_, error)| Err(error))
        }
    }
}

/// Fails if a file with columns called `names` is not an older or a newer form of the table.
pub(crate) fn check_names<S: AsRef<str>>(
    names: &[S],
    columns: &[Column],
    are_inferred: bool,
) -> Result<()> {
    let (known, has) =
        (Vec::from_iter(columns.iter().map(|column| &column.name)), |name: &&&String| {
            Column::position(names, name).is_some()
        });
    let unknown = names.iter().map(S::as_ref).find(|name| Column::position(&known, name).is_none());
    match (known.iter().find(|name| !has(name)), unknown) {
        (Some(lacking), Some(unknown)) if are_inferred || !known.iter().any(|name| has(&name)) => Err(Code::TypeMismatch
            .error(format!("its columns disagree with the table's: it has \"{unknown}\", and lacks \"{lacking}\""))
            .with_hint("leave it out of the uris, or declare the columns")),
        _ => Ok(()),
    }
}
