//! Connections, and the options of a source or a sink as a statement gives them.

use std::path::Path as FilePath;

use viewmill_catalog::{Body, Connector, Entry, REGISTRY_OPTIONS, redacted};
use viewmill_change::{Code, OptionList, Result};
use viewmill_lake::Stores;
use viewmill_postgres::Settings;
use viewmill_sql::{CreateConnection, Kind, Path};

use super::{Context, databases};
use crate::commands::Effect;
use crate::lake_state::open_lake;
use crate::outlet::prepare_sink;
use crate::sources::recipe;

const PATH_OPTIONS: [&str; 6] =
    ["ca", "descriptor", "schema_registry_ca", "sslcert", "sslkey", "sslrootcert"];

/// Has the paths of certificates, keys and Protobuf descriptors start from `base`.
fn anchor(options: &mut OptionList, base: &FilePath) -> Result<()> {
    let base = std::path::absolute(FilePath::new(".").join(base))?;
    let is_path = |(name, value): &&(String, String)| {
        (name.ends_with(".location") || PATH_OPTIONS.contains(&name.as_str()))
            && value != "probe"
            && options.is_written(name)
    };
    for (name, value) in Vec::from_iter(options.iter().filter(is_path).cloned()) {
        options.set(name, base.join(value).display().to_string());
    }
    Ok(())
}

fn check_secrets(context: &Context, options: &OptionList) -> Result<()> {
    if options.is_written("schema_registry")
        && options.get("schema_registry").is_some_and(|url| url.contains('@'))
    {
        return Err(Code::BadOption
            .error("option \"schema_registry\" must be a URL with no password in it")
            .with_hint("give those as schema_registry_user and schema_registry_password"));
    }
    match options.written_secrets().next().filter(|_| context.reader.shared.is_durable()) {
        Some((name, _)) => Err(Code::BadOption
            .error(format!("option \"{name}\" holds a secret, which the data folder never stores"))
            .with_hint("give it as env('NAME')")),
        None => Ok(()),
    }
}

/// `connector` with the statement's further `options`.
pub(super) fn layered(
    context: &Context,
    mut connector: Connector,
    mut options: OptionList,
) -> Result<Connector> {
    let base = context.folder;
    check_secrets(context, &options)?;
    anchor(&mut options, base)?;
    if let Some(name) = options.text("connection") {
        let id = context
            .find(&Path::parse(&name).unwrap_or(Path(vec![name.clone()])))
            .ok()
            .filter(|id| context.catalog().entries[id].kind() == Kind::Connection);
        connector.connection = Some(id.ok_or_else(|| {
            Code::UndefinedRelation.error(format!("connection \"{name}\" does not exist"))
        })?);
    }
    // A restart may have another working directory.
    let base = if context.reader.shared.is_durable() {
        std::path::absolute(FilePath::new(".").join(base))?
    } else {
        base.into()
    };
    if context.reader.shared.is_durable() && base.to_str().is_none() {
        return Err(Code::BadOption.error("the folder's name is not UTF-8").at(base.display()));
    }
    connector.add_layer(base, options);
    context.catalog().check_connection(&connector)?;
    Ok(connector)
}

pub(super) fn create(context: &Context, create: CreateConnection) -> Result<()> {
    let CreateConnection { path, or_replace, if_not_exists, mut options } = create;
    let name = context.reader.name_of(&path);
    let sql = redacted(context.sql, &options);
    let old = context.catalog().taken(&name, Kind::Connection, or_replace || if_not_exists)?;
    if Settings::is_meant(&options) {
        databases::complete_options(context, &mut options, old.filter(|_| !if_not_exists))?;
    } else if Stores::is_meant(&options) {
        Stores::new(options.clone())?;
    } else {
        options.choice(
            "type",
            &["kafka", "postgres", "s3", "gcs", "azure", "iceberg_rest"].map(|word| (word, ())),
        )?;
        let (mut checked, secrets) = options.clone().resolved()?;
        checked.set("topic".into(), "topic".into());
        checked.choice("connector", &[("kafka", ())])?;
        REGISTRY_OPTIONS.into_iter().for_each(|name| drop(checked.text(name)));
        viewmill_ingest::check_kafka(checked).map_err(|error| secrets.hide(error))?;
    }
    check_secrets(context, &options)?;
    anchor(&mut options, context.folder)?;
    if old.is_some() && if_not_exists {
        return Ok(());
    }
    let id = old.unwrap_or_else(|| context.new_id());
    let entry = Entry::new(name, &sql, Body::Connection(options));
    let mut catalog = context.catalog().as_ref().clone();
    catalog.put(id, entry.clone());
    let mut alteration = context.alteration().put(id, entry);
    // All that uses it is made again with the new options, and takes over once those are logged.
    let shared = context.reader.shared;
    let watch = || context.reader.running.check();
    let mut sources = Vec::new();
    for (user, entry) in catalog.dependants(id) {
        let Some(connector) = entry.connector() else { continue };
        catalog.check_connection(connector)?;
        let is_database = catalog.database_of(connector).is_some();
        if is_database != context.catalog().database_of(connector).is_some() {
            let message =
                format!("the connection's type cannot be changed, as {} uses it", entry.title());
            return Err(Code::HasDependants.error(message));
        } else if is_database && entry.table().is_some() {
            // Whoever next reads its stream finds the new options.
            continue;
        }
        if let Some(feed) = context.reader.snapshot.feed(user) {
            let source = feed.source(&watch)?;
            sources.push((source, recipe(shared, user, entry, &catalog, &watch)?.successor(feed)?));
        } else if let Some(sink) = entry.sink() {
            let prepared = prepare_sink(&catalog, sink, &shared.coordinator.sink_setting);
            let prepared = prepared.map_err(|error| error.at(entry.title()))?;
            alteration.effects.push(Effect::RedirectSink(user, Box::new(prepared)));
        } else if entry.is_lake() {
            alteration.effects.push(Effect::Lake(user, Box::new(open_lake(&catalog, connector)?)));
        }
    }
    (context.submit)(alteration)?;
    for (mut source, successor) in sources {
        *source = successor;
    }
    Ok(())
}
