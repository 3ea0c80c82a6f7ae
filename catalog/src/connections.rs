//! A connector's options together with those of the connection that it names.

use viewmill_change::{Code, OptionList, RelationId, Result};
use viewmill_lake::Stores;
use viewmill_postgres::Settings;

use crate::catalog::Catalog;
use crate::connector::Connector;
use crate::entry::Body;

pub const REGISTRY_OPTIONS: [&str; 4] =
    ["schema_registry", "schema_registry_user", "schema_registry_password", "schema_registry_ca"];

impl Catalog {
    /// The options of the connector's connection, if it has one.
    pub fn shared_options(&self, connector: &Connector) -> Option<&OptionList> {
        match &self.entries.get(&connector.connection?)?.body {
            Body::Connection(shared) => Some(shared),
            _ => None,
        }
    }

    /// Its connection, if that is to PostgreSQL.
    pub fn database_of(&self, connector: &Connector) -> Option<RelationId> {
        connector
            .connection
            .filter(|_| self.shared_options(connector).is_some_and(Settings::is_meant))
    }

    /// Fails if its connection is to another kind of system than it is itself.
    pub fn check_connection(&self, connector: &Connector) -> Result<()> {
        let own = connector.own_options().get("connector").map(str::to_lowercase);
        let Some((id, shared)) = connector.connection.zip(self.shared_options(connector)) else {
            if own.as_deref() != Some("postgres") {
                return Ok(());
            }
            return Err(Code::BadOption.error("option \"connection\" is required").with_hint(
                "make one with CREATE CONNECTION name WITH (type = 'postgres', host = ..., database = ..., user = ...)",
            ));
        };
        let is_database = Settings::is_meant(shared);
        let (fits, wanted) = match own.as_deref() {
            _ if connector.lake.is_some() => (Stores::is_meant(shared), "an object store"),
            Some("postgres") => (is_database, "PostgreSQL"),
            None if is_database => return Ok(()),
            Some("http") => (false, "a webhook, which takes no connection"),
            _ => (!is_database && !Stores::is_meant(shared), "Kafka"),
        };
        if fits {
            return Ok(());
        }
        Err(Code::WrongKind.error(format!("{} is not to {wanted}", self.entries[&id].title())))
    }

    /// The options that stand, with the connection's under them.
    pub fn options(&self, connector: &Connector) -> OptionList {
        self.merged_options(connector, |format| format != "csv")
    }

    /// As [`Self::options`], for a sink, which has a use for a registry only in Avro.
    pub fn sink_options(&self, connector: &Connector) -> OptionList {
        self.merged_options(connector, |format| format == "avro")
    }

    /// The connection's registry is left out unless the format `takes_registry`.
    fn merged_options(
        &self,
        connector: &Connector,
        takes_registry: fn(&str) -> bool,
    ) -> OptionList {
        let (mut all, own) = (OptionList::default(), connector.own_options());
        if self.database_of(connector).is_some() {
            // A database's options are for its connection alone.
            all.set("connector".into(), "postgres".into());
        } else if let Some(shared) = self.shared_options(connector) {
            all.overlay(shared);
            all.set("connector".into(), "kafka".into());
            let format = own.get("format").unwrap_or("json").to_lowercase();
            for name in REGISTRY_OPTIONS.into_iter().filter(|_| !takes_registry(&format)) {
                all.text(name);
            }
        }
        let mut options = OptionList::default();
        [all, own].iter().for_each(|layer| options.overlay(layer));
        options
    }

    /// One option's value in lower case, for showing.
    pub fn option_word(&self, connector: &Connector, name: &str) -> Option<String> {
        self.options(connector).get(name).map(str::to_lowercase)
    }

    /// What it is connected to, for showing.
    pub fn connector_kind(&self, connector: &Connector) -> Option<String> {
        match connector.lake {
            Some(_) => Some("lake".into()),
            None => self.option_word(connector, "connector"),
        }
    }
}
