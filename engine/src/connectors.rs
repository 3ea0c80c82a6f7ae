//! A source's or a sink's options as they were written, and the connections that hold shared ones.
//! `env('NAME')` stays as it is here, and is read only to make the source or the sink.

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use parking_lot::FairMutex;
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Column, Envelope, OptionList, RelationId, Result, Secrets};
use viewmill_ingest::{FileSource, KafkaSource, Marks, Shape, Source};
use viewmill_lake::{Lake, Layout, Stores};
use viewmill_sql::{CreateConnection, Kind, Path};

use crate::catalog::{Body, Catalog, Entry, Schema};
use crate::epochs::State;
use crate::reads::Reader;
use crate::sources::Feed;
use crate::stats::Tally;

const REGISTRY_OPTIONS: [&str; 4] =
    ["schema_registry", "schema_registry_user", "schema_registry_password", "schema_registry_ca"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Connector {
    /// Those of the `CREATE` and of each `SET OPTIONS`, with the folder that a path in them starts from.
    layers: Vec<(PathBuf, OptionList)>,
    pub connection: Option<RelationId>,
    /// Only an external table has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lake: Option<Layout>,
}

impl Connector {
    pub fn for_lake() -> Self {
        Self { lake: Some(Layout::default()), ..Self::default() }
    }

    /// The options that stand, less the connection's.
    pub fn own_options(&self) -> OptionList {
        let mut own = OptionList::default();
        self.layers.iter().for_each(|(_, options)| own.overlay(options));
        own
    }

    fn shared_options<'a>(&self, catalog: &'a Catalog) -> Option<&'a OptionList> {
        if let Body::Connection(shared) = &catalog.entries.get(&self.connection?)?.body {
            Some(shared)
        } else {
            None
        }
    }

    /// Fails if its connection is to Kafka and it to an object store, or the other way round.
    pub fn check_connection(&self, catalog: &Catalog) -> Result<()> {
        match self
            .connection
            .zip(self.shared_options(catalog))
            .filter(|(_, shared)| Stores::is_meant(shared) != self.lake.is_some())
        {
            Some((id, _)) => {
                let wanted = if self.lake.is_some() { "an object store" } else { "Kafka" };
                Err(Code::WrongKind
                    .error(format!("{} is not to {wanted}", catalog.entries[&id].title())))
            }
            None => Ok(()),
        }
    }

    pub fn stores(&self, catalog: &Catalog) -> Result<Stores> {
        self.shared_options(catalog)
            .map_or(Ok(Stores::default()), |shared| Stores::new(shared.clone()))
    }

    /// This asks nothing of the store.
    pub fn open_lake(&self, catalog: &Catalog) -> Result<Lake> {
        let base = self
            .layers
            .iter()
            .rfind(|(_, options)| options.get("uris").is_some())
            .map_or(self.base(), |(base, _)| base);
        Lake::open(
            self.own_options(),
            base,
            self.stores(catalog)?,
            self.lake.clone().unwrap_or_default(),
        )
    }

    /// The options that stand, with the connection's under them.
    pub fn options(&self, catalog: &Catalog) -> OptionList {
        let (mut all, own) = (OptionList::default(), self.own_options());
        if let Some(shared) = self.shared_options(catalog) {
            all.overlay(shared);
            all.set("connector".into(), "kafka".into());
            for name in REGISTRY_OPTIONS.into_iter().filter(|_| {
                !own.get("format").is_some_and(|format| format.eq_ignore_ascii_case("avro"))
            }) {
                all.text(name);
            }
        }
        let mut options = OptionList::default();
        [all, own].iter().for_each(|layer| options.overlay(layer));
        options
    }

    /// One option's value in lower case, for showing.
    pub fn word(&self, catalog: &Catalog, name: &str) -> Option<String> {
        self.options(catalog).get(name).map(str::to_lowercase)
    }

    /// What it is connected to, for showing.
    pub fn kind(&self, catalog: &Catalog) -> Option<String> {
        self.lake.as_ref().map_or_else(|| self.word(catalog, "connector"), |_| Some("lake".into()))
    }

    pub fn base(&self) -> &FilePath {
        &self.layers[0].0
    }

    /// Each `path` that has been given, with its folder.
    fn paths(&self, secrets: &mut Secrets) -> Result<Vec<(PathBuf, String)>> {
        let mut paths = Vec::new();
        for (base, options) in
            self.layers.iter().filter(|(_, options)| options.get("path").is_some())
        {
            let (mut options, more) = options.clone().resolved()?;
            secrets.extend(more);
            paths.push((base.clone(), options.required("path")?));
        }
        Ok(paths)
    }

    /// Fails if the path that was last given leads nowhere.
    pub fn check_path(&self) -> Result<()> {
        let mut secrets = Secrets::default();
        self.paths(&mut secrets)?
            .last()
            .map_or(Ok(()), |(base, path)| FileSource::check_path(base, path))
            .map_err(|error| secrets.hide(error))
    }
}

/// `sql` with the passwords that are written in its `options` taken out.
pub(crate) fn redacted(sql: &str, options: &OptionList) -> String {
    options.written_secrets().fold(sql.into(), |sql: String, (_, value)| {
        match format!("'{}'", value.replace('\'', "''")) {
            quoted if sql.contains(&quoted) => sql.replace(&quoted, "'***'"),
            _ if sql.contains(value) => sql.replace(value, "***"),
            _ => "-- not shown, as it holds a password".into(),
        }
    })
}

/// A table's envelope, whether that is Debezium's, and whether it keeps its rows.
pub(crate) fn storage(
    options: &mut OptionList,
    has_connector: bool,
    has_key: bool,
) -> Result<(Envelope, bool, bool)> {
    let envelopes = [
        ("append", (Envelope::Append, false)),
        ("diff", (Envelope::Diff, false)),
        ("upsert", (Envelope::Upsert, false)),
        ("debezium", (Envelope::Upsert, true)),
    ];
    let default = if has_key {
        Envelope::Upsert
    } else if has_connector {
        Envelope::Append
    } else {
        Envelope::Diff
    };
    let ((envelope, debezium), retain) = (
        options.choice("envelope", &envelopes)?.unwrap_or((default, false)),
        options.flag("retain")?.unwrap_or(true),
    );
    let name = if debezium { "debezium" } else { "upsert" };
    let fault = match envelope {
        Envelope::Upsert if !has_key => format!("the {name} envelope needs a PRIMARY KEY"),
        Envelope::Upsert if !retain => {
            format!("retain = false cannot go with the {name} envelope, which needs the old rows")
        }
        _ if has_key && !retain => {
            "retain = false cannot go with a PRIMARY KEY, which could not be checked".into()
        }
        _ if has_key && !has_connector && (debezium || envelope != Envelope::Upsert) => {
            "with no connector, a PRIMARY KEY takes the upsert envelope".into()
        }
        _ => return Ok((envelope, debezium, retain)),
    };
    Err(Code::BadOption.error(fault))
}

/// All that a source is made from. It is gathered under the engine's lock, and used without.
pub(crate) struct Recipe {
    pub connector: Connector,
    pub options: OptionList,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    pub marks: Marks,
    pub may_grow: bool,
}

impl Recipe {
    fn source(
        self,
        tally: &Tally,
        follower: &Arc<std::sync::OnceLock<std::thread::Thread>>,
    ) -> Result<Box<dyn Source>> {
        let (mut options, mut secrets) = self.options.resolved()?;
        let paths = self.connector.paths(&mut secrets)?;
        tally.figures.lock().secrets.extend(secrets);
        let make = || -> Result<Box<dyn Source>> {
            let is_kafka = options
                .choice("connector", &[("file", false), ("kafka", true)])?
                .ok_or_else(|| options.missing("connector"))?;
            let (envelope, debezium, retains) =
                storage(&mut options, true, !self.primary_key.is_empty())?;
            let shape = Shape {
                columns: self.columns,
                primary_key: &self.primary_key,
                envelope,
                debezium,
                retains,
                may_grow: self.may_grow,
                marks: &self.marks,
                fence: tally.fence.clone(),
            };
            Ok(if is_kafka {
                Box::new(KafkaSource::new(options, shape, follower.clone())?)
            } else {
                Box::new(FileSource::new(options, paths, shape, &tally.reporter())?)
            })
        };
        make().map_err(|error| tally.hide(error))
    }

    pub fn feed(self, tally: Tally) -> Result<Feed> {
        let follower = Arc::default();
        Ok(Feed { source: FairMutex::new(self.source(&tally, &follower)?), tally, follower })
    }

    /// A source to take the place of the one that `feed` has.
    pub fn successor(self, feed: &Feed) -> Result<Box<dyn Source>> {
        self.source(&feed.tally, &feed.follower)
    }
}

impl State {
    /// Has the paths of certificates and keys start from `base`.
    fn anchor(&self, options: &mut OptionList, base: &FilePath) -> Result<()> {
        let base = std::path::absolute(FilePath::new(".").join(base))?;
        let is_path = |(name, value): &&(String, String)| {
            (name.ends_with(".location") || name == "schema_registry_ca")
                && value != "probe"
                && options.is_written(name)
        };
        for (name, value) in Vec::from_iter(options.iter().filter(is_path).cloned()) {
            options.set(name, base.join(value).display().to_string());
        }
        Ok(())
    }

    fn check_secrets(&self, options: &OptionList) -> Result<()> {
        if options.is_written("schema_registry")
            && options.get("schema_registry").is_some_and(|url| url.contains('@'))
        {
            return Err(Code::BadOption
                .error("option \"schema_registry\" must be a URL with no password in it")
                .with_hint("give those as schema_registry_user and schema_registry_password"));
        }
        match options.written_secrets().next().filter(|_| self.journal.is_durable()) {
            Some((name, _)) => Err(Code::BadOption
                .error(format!(
                    "option \"{name}\" holds a secret, which the data folder never stores"
                ))
                .with_hint("give it as env('NAME')")),
            None => Ok(()),
        }
    }

    /// `connector` with further `options`, whose paths start from `base`.
    pub fn layered(
        &self,
        mut connector: Connector,
        mut options: OptionList,
        current: &Schema,
        base: &FilePath,
    ) -> Result<Connector> {
        self.check_secrets(&options)?;
        self.anchor(&mut options, base)?;
        if let Some(name) = options.text("connection") {
            let id = self
                .catalog
                .find(&Path::parse(&name).unwrap_or(Path(vec![name.clone()])), current)
                .ok()
                .filter(|id| self.catalog.entries[id].kind() == Kind::Connection);
            connector.connection = Some(id.ok_or_else(|| {
                Code::UndefinedRelation.error(format!("connection \"{name}\" does not exist"))
            })?);
        }
        connector.check_connection(&self.catalog)?;
        // A restart may have another working directory.
        let base = if self.journal.is_durable() {
            std::path::absolute(FilePath::new(".").join(base))?
        } else {
            base.into()
        };
        if self.journal.is_durable() && base.to_str().is_none() {
            return Err(Code::BadOption.error("the folder's name is not UTF-8").at(base.display()));
        }
        let layer = (base, options);
        let earlier = connector.layers.iter().skip(1).position(|other| *other == layer);
        connector.layers.extend(earlier.is_none().then_some(layer));
        earlier.into_iter().for_each(|at| connector.layers[at + 1..].rotate_left(1));
        Ok(connector)
    }

    /// What the table's source would be made from now.
    pub fn recipe(&self, id: RelationId, connector: Connector) -> Result<Recipe> {
        let entry = self.catalog.get(id)?;
        let primary_key = entry
            .key()
            .into_iter()
            .flatten()
            .map(|at| entry.columns[at].column.name.clone())
            .collect();
        let marks = entry.table().map(|table| table.intake.marks.clone()).unwrap_or_default();
        Ok(Recipe {
            options: connector.options(&self.catalog),
            connector,
            columns: entry.plain_columns(),
            primary_key,
            marks,
            may_grow: true,
        })
    }
}

impl Reader<'_> {
    pub fn create_connection(
        &self,
        create: CreateConnection,
        sql: &str,
        base: &FilePath,
    ) -> Result<()> {
        let CreateConnection { path, or_replace, if_not_exists, mut options } = create;
        let (name, sql) = (path.complete(self.schema), redacted(sql, &options));
        if Stores::is_meant(&options) {
            Stores::new(options.clone())?;
        } else {
            options.choice("type", &["kafka", "s3", "gcs", "azure"].map(|word| (word, ())))?;
            let (mut checked, secrets) = options.clone().resolved()?;
            checked.set("topic".into(), "topic".into());
            checked.choice("connector", &[("kafka", ())])?;
            REGISTRY_OPTIONS.into_iter().for_each(|name| drop(checked.text(name)));
            viewmill_ingest::check_kafka(checked).map_err(|error| secrets.hide(error))?;
        }
        let (old, feeds) = {
            let state = self.shared.state.lock();
            state.check_secrets(&options).and_then(|()| state.anchor(&mut options, base))?;
            let old = state.catalog.taken(&name, Kind::Connection, or_replace || if_not_exists)?;
            (
                old,
                Vec::from_iter(state.feeds().into_iter().filter(|(id, _)| {
                    old.is_some_and(|old| state.catalog.entries[id].reads.contains_key(&old))
                })),
            )
        };
        if old.is_some() && if_not_exists {
            return Ok(());
        }
        let mut sources = Vec::from_iter(feeds.iter().map(|(_, feed)| feed.source.lock()));
        let mut state = self.shared.state.lock();
        let id = old.unwrap_or_else(|| state.catalog.new_id());
        let before = state.catalog.put(id, Entry::new(name, &sql, Body::Connection(options)));
        let remake = |state: &State| {
            let users = Vec::from_iter(
                state
                    .catalog
                    .dependants(id)
                    .filter_map(|(user, entry)| Some((user, entry.connector()?))),
            );
            users
                .iter()
                .try_for_each(|(_, connector)| connector.check_connection(&state.catalog))?;
            let lakes = users.into_iter().filter(|(_, connector)| connector.lake.is_some());
            let lakes = lakes.map(|(user, connector)| {
                Ok((user, connector.clone(), connector.open_lake(&state.catalog)?))
            });
            let source = |(id, feed): &(RelationId, Arc<Feed>)| {
                state
                    .recipe(
                        *id,
                        state.catalog.entries[id].connector().cloned().unwrap_or_default(),
                    )?
                    .successor(feed)
            };
            let sinks = state
                .catalog
                .dependants(id)
                .filter(|(_, entry)| entry.kind() == Kind::Sink)
                .map(|(sink, _)| Ok((sink, state.prepare_sink(sink)?)));
            Ok((
                feeds.iter().map(source).collect::<Result<Vec<_>>>()?,
                sinks.collect::<Result<Vec<_>>>()?,
                lakes.collect::<Result<Vec<_>>>()?,
            ))
        };
        let (new_sources, sinks, lakes) =
            remake(&state).inspect_err(|_: &viewmill_change::Error| {
                drop(before.map(|before| state.catalog.put(id, before)))
            })?;
        state.note_definition(id);
        state.flush()?;
        sinks.into_iter().for_each(|(sink, prepared)| {
            state.sink(sink).expect("it is in the catalog").redirect(prepared)
        });
        for (table, connector, lake) in lakes {
            state.catalog.lake_mut(table)?.redirect(connector, lake);
        }
        drop(state);
        sources.iter_mut().zip(new_sources).for_each(|(source, new)| **source = new);
        Ok(())
    }
}
