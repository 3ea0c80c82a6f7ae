//! The partitions that one table has, and when the next expires. The rows are kept apart from
//! this, under each partition's number.

use std::collections::BTreeMap;

use imbl::OrdMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use viewmill_change::partition::{Expiry, Key, Place, Point, Scheme, Zone};
use viewmill_change::{ChangeBatch, Code, Result};

/// A partition's number. A table with no partitions has all its rows under 0.
pub(crate) type Part = u64;

type Numbers = OrdMap<Key, Part>;

/// This is part of the stored format. A clone costs the same however many partitions there are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Partitions {
    pub scheme: Scheme,
    pub expiry: Expiry,
    /// A query must filter on a column of the scheme.
    pub needs_filter: bool,
    /// How many records came for a partition that had expired.
    pub late_records: u64,
    #[serde(serialize_with = "write_numbers", deserialize_with = "read_numbers")]
    numbers: Numbers,
    last_number: Part,
    /// Nothing expires before this time.
    deadline: Option<i64>,
}

fn write_numbers<S: Serializer>(numbers: &Numbers, serializer: S) -> Result<S::Ok, S::Error> {
    let stored: BTreeMap<&Key, &Part> = numbers.iter().collect();
    stored.serialize(serializer)
}

fn read_numbers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Numbers, D::Error> {
    let mut numbers = Numbers::new();
    for (key, part) in BTreeMap::<Key, Part>::deserialize(deserializer)? {
        numbers.insert(key, part);
    }
    Ok(numbers)
}

impl Partitions {
    pub fn new(scheme: Scheme, expiry: Expiry) -> Result<Self> {
        let (numbers, expiry_before) = Default::default();
        let empty = Self {
            scheme: scheme.clone(),
            expiry: expiry_before,
            needs_filter: false,
            late_records: 0,
            numbers,
            last_number: 0,
            deadline: None,
        };
        empty.with_expiry(expiry).map(|partitions| partitions.with_scheme(scheme))
    }

    /// With a scheme that has further partitions.
    pub fn with_scheme(mut self, scheme: Scheme) -> Self {
        scheme.declared_keys().for_each(|key| _ = self.number(key));
        Self { scheme, ..self }
    }

    /// What has expired stays so.
    pub fn with_expiry(mut self, expiry: Expiry) -> Result<Self> {
        self.scheme.check_expiry(expiry)?;
        if expiry != self.expiry {
            self.expiry = expiry;
            self.look_again();
        }
        Ok(self)
    }

    fn look_again(&mut self) {
        self.deadline = (self.expiry != Expiry::default()).then_some(i64::MIN);
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &Key> {
        self.numbers.keys()
    }

    pub fn has(&self, key: &Key) -> bool {
        self.numbers.contains_key(key)
    }

    /// The partitions called `names`. Letter case counts only where it tells two apart.
    pub fn find(&self, names: &[String], if_exists: bool) -> Result<Vec<Key>> {
        let all = BTreeMap::from_iter(self.keys().map(|key| (self.scheme.name(key), key)));
        let find = |name: &String| {
            let mut alike = all.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
            let found = all
                .get(name)
                .or_else(|| alike.next().filter(|_| alike.next().is_none()).map(|(_, key)| key));
            found.map(|key| (*key).clone()).ok_or_else(|| {
                let error =
                    Code::UndefinedRelation.error(format!("partition \"{name}\" does not exist"));
                error.with_hint("SHOW PARTITIONS lists them").suggesting(name, all.keys())
            })
        };
        names.iter().map(find).filter(|key| key.is_ok() || !if_exists).collect()
    }

    /// The partitions for one of whose groups in the zones `judge` is true, or with `wholly` for all.
    pub fn select(
        &self,
        judge: &dyn Fn(&[Zone], usize) -> Vec<bool>,
        wholly: bool,
    ) -> Result<Vec<&Key>> {
        let keys = Vec::from_iter(self.keys());
        let (zones, owners) = self.scheme.zones(&keys)?;
        let mut is_chosen = vec![wholly; keys.len()];
        for (verdict, owner) in judge(&zones, owners.len()).into_iter().zip(owners) {
            is_chosen[owner] =
                if wholly { is_chosen[owner] && verdict } else { is_chosen[owner] || verdict };
        }
        let chosen = keys.into_iter().zip(is_chosen).filter(|(_, is_chosen)| *is_chosen);
        Ok(chosen.map(|(key, _)| key).collect())
    }

    /// The number of a partition, if it exists.
    pub(crate) fn part(&self, key: &Key) -> Option<Part> {
        self.numbers.get(key).copied()
    }

    /// `changes` under the numbers of their partitions. It fails if one is gone.
    pub(crate) fn locate(&self, changes: &ChangeBatch) -> Result<Vec<(Part, ChangeBatch)>> {
        let mut located = Vec::new();
        for (place, rows) in self.scheme.route(changes.columns())?.split(changes)? {
            match place {
                Place::In(key) if let Some(part) = self.part(&key) => located.push((part, rows)),
                _ => return Err(Code::MissingRow.error("the partition of a row is gone")),
            }
        }
        Ok(located)
    }

    /// Adds the partition if it is new.
    pub(crate) fn number(&mut self, key: &Key) -> Part {
        self.part(key).unwrap_or_else(|| {
            self.last_number += 1;
            self.numbers.insert(key.clone(), self.last_number);
            self.look_again();
            self.last_number
        })
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        self.numbers.remove(key);
        self.scheme.remove(key);
    }

    pub fn deadline(&self) -> Option<i64> {
        self.deadline
    }

    /// When a partition expires by its age.
    pub fn expires_at(&self, key: &Key) -> Option<i64> {
        Some(self.expiry.age?.shift(self.scheme.extent(key).1.number()?, 1))
    }

    /// Brings the floor up to `now`, and returns the partitions that are then below it.
    pub(crate) fn advance(&mut self, now: i64) -> Vec<Key> {
        let mut floor = self
            .scheme
            .floor
            .take()
            .max(self.expiry.age.map(|age| Point::Number(age.shift(now, -1))));
        if self.deadline.is_none_or(|deadline| now < deadline) {
            self.scheme.floor = floor;
            return Vec::new();
        }
        let (mut starts, mut deadlines) = (Vec::new(), Vec::new());
        for key in self.keys() {
            let (start, end) = self.scheme.extent(key);
            match self.expires_at(key) {
                Some(time) if time <= now => floor = floor.max(Some(end.clone())),
                time => deadlines.extend(time),
            }
            match start.number().filter(|start| *start > now && self.scheme.is_by_time()) {
                Some(future) => deadlines.extend(self.expiry.count.map(|_| future)),
                None if end == Point::Top && self.scheme.declared_keys().next().is_none() => {}
                None => starts.push(start),
            }
        }
        starts.sort();
        starts.dedup();
        let oldest_kept =
            self.expiry.count.and_then(|count| starts.into_iter().nth_back(count - 1));
        (self.scheme.floor, self.deadline) = (floor.max(oldest_kept), deadlines.into_iter().min());
        self.keys().filter(|key| self.scheme.is_expired(key)).cloned().collect()
    }
}
