//! When a view's changes are published, as its definition and later `ALTER`s have it.

use serde::{Deserialize, Serialize};
use viewmill_change::partition::{Expiry, Method, Scheme, Span};
use viewmill_change::{Code, Column, OptionList, RelationId, Result};
use viewmill_sql::{Cadence, Name, Path, Storage};

use crate::properties::{no_effect, number_or_all, span_of, take_expiry, take_hints};

/// This is part of the stored format. The default is a view that is always fresh.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RefreshPolicy {
    pub cadence: Cadence,
    pub is_deferred: bool,
    pub is_inactive: bool,
    pub scheme: Option<Scheme>,
    pub expiry: Expiry,
    /// Changes to these start no refresh, and changes to these add no partition to one.
    pub excluded_triggers: Vec<RelationId>,
    pub excluded_refreshes: Vec<RelationId>,
    /// The most partitions in one run.
    pub run_partitions: Option<usize>,
    /// How many of the newest partitions an automatic refresh covers.
    pub newest_partitions: Option<usize>,
    pub consistency: Consistency,
    pub rewrite_staleness: Option<Span>,
    /// Every refresh is forced.
    pub is_full: bool,
    pub is_paused: bool,
    /// The least time between two automatic refreshes.
    pub least_gap: Option<Span>,
    pub max_staleness: Option<Span>,
    /// Its readers and dependants get its rows from a gate.
    pub has_gate: bool,
}

/// Whether rewrite may read a view that is behind.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Consistency {
    #[default]
    Checked,
    Loose,
    Disabled,
}

impl RefreshPolicy {
    /// For a view whose changes have `columns`, and which has the relations `under` it. Also gives notices.
    pub fn new(
        storage: Storage,
        columns: &[Column],
        under: &[(RelationId, Name)],
    ) -> Result<(Self, Vec<String>)> {
        let Storage { division, cadence, is_deferred, properties, hints, emits_on_close: _ } =
            storage;
        if division.as_ref().is_some_and(|division| division.method != Method::Automatic) {
            return Err(Code::Unsupported
                .error("declared partitions of a view are not supported")
                .with_hint(
                    "partition it by a column or by date_trunc, and they appear with their rows",
                ));
        }
        let scheme = division.map(|division| Scheme::new(division, columns)).transpose()?;
        let mut policy =
            Self { cadence: cadence.unwrap_or_default(), is_deferred, scheme, ..Self::default() };
        let notices = policy.set(properties, under)?;
        policy.has_gate = policy.needs_gate();
        Ok((policy, hints.into_iter().map(no_effect).chain(notices).collect()))
    }

    /// Whether changes wait for a refresh, once there has been one.
    pub fn holds(&self) -> bool {
        self.is_inactive
            || self.cadence != Cadence::OnChange
            || !self.excluded_triggers.is_empty()
            || !self.excluded_refreshes.is_empty()
            || self.newest_partitions.is_some()
    }

    pub fn needs_gate(&self) -> bool {
        self.holds() || self.is_deferred || self.scheme.is_some()
    }

    /// Takes `properties`, and returns notices. After an error it must be dropped.
    pub fn set(
        &mut self,
        mut properties: OptionList,
        under: &[(RelationId, Name)],
    ) -> Result<Vec<String>> {
        const TIME: &str = "a time such as INTERVAL 4 HOUR";
        let timing = [
            "partition_refresh_number",
            "enable_refresh",
            "refresh_interval_minutes",
            "max_staleness",
        ];
        let timing =
            Vec::from_iter(timing.into_iter().filter(|name| properties.get(name).is_some()));
        let excluded = [
            ("excluded_trigger_tables", &mut self.excluded_triggers),
            ("excluded_refresh_tables", &mut self.excluded_refreshes),
        ];
        for (name, ids) in excluded {
            if let Some(list) = properties.text(name) {
                let names = list.split(',').map(str::trim).filter(|table| !table.is_empty());
                *ids = names
                    .map(|table| read_table(table, under).map_err(|error| error.at(name)))
                    .collect::<Result<_>>()?;
            }
        }
        take_expiry(&mut properties, &mut self.expiry)?;
        number_or_all(&mut properties, "partition_refresh_number", &mut self.run_partitions)?;
        number_or_all(
            &mut properties,
            "auto_refresh_partitions_limit",
            &mut self.newest_partitions,
        )?;
        span_of(
            &mut properties,
            "mv_rewrite_staleness_second",
            "SECOND",
            &mut self.rewrite_staleness,
        )?;
        span_of(&mut properties, "refresh_interval_minutes", "MINUTE", &mut self.least_gap)?;
        properties.update("max_staleness", &mut self.max_staleness, TIME, |text| {
            Span::parse(text).ok().map(Some)
        })?;
        use Consistency::{Checked, Disabled, Loose};
        let words =
            [("checked", Checked), ("loose", Loose), ("disable", Disabled), ("force_mv", Loose)];
        self.consistency =
            properties.choice("query_rewrite_consistency", &words)?.unwrap_or(self.consistency);
        let modes = [("pct", false), ("auto", false), ("incremental", false), ("full", true)];
        self.is_full = properties.choice("refresh_mode", &modes)?.unwrap_or(self.is_full);
        self.is_paused =
            properties.flag("enable_refresh")?.map_or(self.is_paused, |is_enabled| !is_enabled);
        // Every definition is kept incrementally.
        properties.flag("allow_non_incremental_definition")?;
        let mut notices = take_hints(&mut properties);
        properties.finish()?;
        match &self.scheme {
            Some(scheme) => scheme.check_expiry(self.expiry)?,
            None if self.expiry == Expiry::default() && self.newest_partitions.is_none() => {}
            None => {
                return Err(Code::BadOption
                    .error("a limit on partitions needs a view that has them")
                    .with_hint("add PARTITION BY"));
            }
        }
        notices.extend(
            timing
                .into_iter()
                .filter(|_| !self.holds())
                .map(|name| format!("{name} has no effect while the view is always fresh")),
        );
        Ok(notices)
    }
}

/// The one of the relations `under` a view whose name ends as `written` does.
fn read_table(written: &str, under: &[(RelationId, Name)]) -> Result<RelationId> {
    let path = Path::parse(written)?;
    let is_it =
        |(_, name): &&(RelationId, Name)| path.complete(&crate::schema::schema_of(name)) == *name;
    match Vec::from_iter(under.iter().filter(is_it))[..] {
        [(id, _)] => Ok(*id),
        [] => Err(Code::UndefinedRelation
            .error(format!("the view reads no table \"{written}\""))
            .suggesting(written, under.iter().map(|(_, name)| &name.name))),
        _ => Err(Code::BadOption
            .error(format!("the view reads several tables \"{written}\""))
            .with_hint("give its schema too")),
    }
}
