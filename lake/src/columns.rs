//! The columns that the files of a table with no schema of its own have.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use viewmill_change::{Code, Error, Result};
use viewmill_format::{Format, Inference, field_names};

use crate::parquet::ParquetFile;
use crate::scan::REMOTE_WIDTH;
use crate::settings::Kind;
use crate::{Lake, Object, records};

/// The most files whose records are looked at for columns that are known already.
const MAX_SAMPLES: usize = 20;

/// Looks at the header or the footer of each of `objects`, and at the records of the oldest.
pub(crate) fn infer(lake: &Lake, objects: &[Arc<Object>]) -> Result<Inference> {
    let mut objects = objects.to_vec();
    objects.sort_by_key(|object| object.modified_micros);
    let mut inference = Inference::default();
    if let Kind::Records(format) = lake.settings.kind {
        sample(lake, &objects, format, &mut inference)?;
    } else {
        let found = each(&objects, |object| schema_of(lake, object));
        for (at, (object, schema)) in objects.iter().zip(found).enumerate() {
            match schema {
                Ok(schema) => {
                    inference.declare(&schema, &object.uri).map_err(|error| object.blame(error))?
                }
                Err(error) if at == 0 => return Err(error),
                // It is left for a query that needs that file.
                Err(_) => {}
            }
        }
    }
    if inference.likely_columns().is_empty() {
        let error = Code::BadData.error("no columns were found").with_hint("declare them");
        return Err(objects.iter().take(1).fold(error, |error, first| first.blame(error)));
    }
    Ok(inference)
}

fn schema_of(lake: &Lake, object: &Arc<Object>) -> Result<SchemaRef> {
    match lake.settings.kind {
        #[cfg(feature = "orc")]
        Kind::Orc => Ok(crate::orc::OrcFile::open(object.clone())?.schema()),
        _ => Ok(ParquetFile::open(object.clone(), &lake.footers)?.schema().clone()),
    }
}

fn sample(
    lake: &Lake,
    objects: &[Arc<Object>],
    format: Format,
    inference: &mut Inference,
) -> Result<()> {
    let options = &lake.settings.text;
    let sample = |inference: &mut Inference, object: &Arc<Object>| {
        inference.sample(&records::input(object)?, &object.uri, format, options)
    };
    let mut sampled = 0;
    while sampled < objects.len().min(MAX_SAMPLES) && inference.wants_records() {
        sample(inference, &objects[sampled])?;
        sampled += 1;
    }
    let rest = &objects[sampled..];
    let headers =
        each(rest, |object| field_names(&records::input(object)?, &object.uri, format, options));
    for (object, names) in rest.iter().zip(headers) {
        if names.is_ok_and(|names| !inference.knows(&names)) {
            inference.allow_more();
            sample(inference, object)?;
        }
    }
    Ok(())
}

/// The outcome of `look` for each object, of which several are asked for at once.
fn each<T: Send>(
    objects: &[Arc<Object>],
    look: impl Fn(&Arc<Object>) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    let one =
        |object: &Arc<Object>| Error::catch(|| look(object)).map_err(|error| object.blame(error));
    std::thread::scope(|scope| {
        let shares = objects.chunks(objects.len().div_ceil(REMOTE_WIDTH).max(1));
        let start = |share| scope.spawn(move || Vec::from_iter(<[_]>::iter(share).map(one)));
        let threads = Vec::from_iter(shares.map(start));
        threads
            .into_iter()
            .flat_map(|thread| thread.join().expect("a panic in it is caught"))
            .collect()
    })
}
