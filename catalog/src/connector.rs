//! A source's or a sink's options as they were written. `env('NAME')` stays as it is here, and is
//! read only to make the source or the sink.

use std::path::{Path as FilePath, PathBuf};

use serde::{Deserialize, Serialize};
use viewmill_change::event_time::{EventTime, has_retention};
use viewmill_change::{Code, Envelope, OptionList, RelationId, Result, Secrets};
use viewmill_lake::Layout;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Connector {
    /// Those of the `CREATE` and of each `SET OPTIONS`, with the folder that a path in them starts from.
    layers: Vec<(PathBuf, OptionList)>,
    pub connection: Option<RelationId>,
    /// Only an external table has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lake: Option<Layout>,
    /// The name and the key of each of a table's `METADATA` columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metadata: Vec<(String, String)>,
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

    /// Adds `options`, whose paths start from `base`. The same ones given again move to the top.
    pub fn add_layer(&mut self, base: PathBuf, options: OptionList) {
        let layer = (base, options);
        match self.layers.iter().skip(1).position(|other| *other == layer) {
            Some(at) => self.layers[at + 1..].rotate_left(1),
            None => self.layers.push(layer),
        }
    }

    /// The folder that an external table's `uris` start from.
    pub fn base_of_uris(&self) -> &FilePath {
        let last = self.layers.iter().rfind(|(_, options)| options.get("uris").is_some());
        last.map_or(self.base(), |(base, _)| base)
    }

    /// The connection that it names, as what its table or sink reads.
    pub fn reads(&self) -> std::collections::BTreeMap<RelationId, Vec<String>> {
        self.connection.iter().map(|connection| (*connection, Vec::new())).collect()
    }

    pub fn base(&self) -> &FilePath {
        &self.layers[0].0
    }

    /// Each `path` that has been given, with its folder.
    pub fn paths(&self, secrets: &mut Secrets) -> Result<Vec<(PathBuf, String)>> {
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
}

/// `sql` with the passwords that are written in its `options` taken out.
pub fn redacted(sql: &str, options: &OptionList) -> String {
    options.written_secrets().fold(sql.into(), |sql: String, (_, value)| {
        match format!("'{}'", value.replace('\'', "''")) {
            quoted if sql.contains(&quoted) => sql.replace(&quoted, "'***'"),
            _ if sql.contains(value) => sql.replace(value, "***"),
            _ => "-- not shown, as it holds a password".into(),
        }
    })
}

/// A table's envelope, whether that is Debezium's, and whether it keeps its rows. The options
/// of its `event_time` are taken too.
pub fn storage(
    options: &mut OptionList,
    has_connector: bool,
    has_key: bool,
    event_time: Option<&mut EventTime>,
) -> Result<(Envelope, bool, bool)> {
    let has_watermark = event_time.is_some();
    match event_time {
        Some(event_time) => event_time.take_options(options)?,
        None if has_retention(options) => {
            return Err(Code::BadOption.error("retain = INTERVAL needs a table with a WATERMARK"));
        }
        None => {}
    }
    let envelopes = [
        ("append", (Envelope::Append, false)),
        ("diff", (Envelope::Diff, false)),
        ("upsert", (Envelope::Upsert, false)),
        ("debezium", (Envelope::Upsert, true)),
    ];
    let default = if has_key {
        Envelope::Upsert
    } else if has_connector || has_watermark {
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
        _ if has_watermark && (has_key || envelope != Envelope::Append) => {
            "a WATERMARK needs the append envelope, and no PRIMARY KEY".into()
        }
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
