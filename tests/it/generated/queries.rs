//! Random, well-typed queries that cannot fail and whose rows SQL fixes. Every relation's columns
//! are `c0`, `c1` and so on, and the first is always an integer, so that any two can be joined.

use rand::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Int,
    Float,
    Text,
    Bool,
}

use Type::*;

impl Type {
    pub fn sql(self) -> &'static str {
        ["BIGINT", "DOUBLE", "TEXT", "BOOLEAN"][self as usize]
    }
}

/// A name or a query.
#[derive(Clone)]
pub struct Relation {
    pub sql: String,
    pub types: Vec<Type>,
}

/// Expressions that are in scope.
type Scope = Vec<(String, Type)>;

impl Relation {
    pub fn columns(&self, prefix: &str) -> Scope {
        self.types.iter().enumerate().map(|(at, &of)| (format!("{prefix}c{at}"), of)).collect()
    }
}

fn list(scope: &[(String, Type)]) -> String {
    scope.iter().map(|(sql, _)| sql.as_str()).collect::<Vec<_>>().join(", ")
}

fn select(items: &Scope, rest: &str) -> Relation {
    let named: Vec<String> =
        items.iter().enumerate().map(|(at, (sql, _))| format!("{sql} AS c{at}")).collect();
    Relation {
        sql: format!("SELECT {} {rest}", named.join(", ")),
        types: items.iter().map(|(_, of)| *of).collect(),
    }
}

pub struct Generator {
    pub random: StdRng,
    pub relations: Vec<Relation>,
    aliases: usize,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut generator =
            Self { random: StdRng::seed_from_u64(seed), relations: Vec::new(), aliases: 0 };
        for table in 0..generator.random.random_range(2..4) {
            let types = generator.types();
            generator.relations.push(Relation { sql: format!("t{table}"), types });
        }
        generator
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn types(&mut self) -> Vec<Type> {
        (0..self.random.random_range(2..5))
            .map(|at| if at == 0 { Int } else { self.pick(&[Int, Int, Float, Text, Bool]) })
            .collect()
    }

    pub fn literal(&mut self, of: Type) -> String {
        let value = match of {
            _ if self.random.random_bool(0.15) => "NULL",
            Int => self.pick(&["0", "1", "1", "2", "2", "3", "-1"]),
            Float => self.pick(&["0.5", "1", "-2.25", "2", "0"]),
            Text => self.pick(&["'a'", "'b'", "'ab'", "''"]),
            Bool => self.pick(&["true", "false"]),
        };
        format!("CAST({value} AS {})", of.sql())
    }

    pub fn expression(&mut self, of: Type, scope: &Scope, depth: usize) -> String {
        if depth == 0 || of != Bool && self.random.random_bool(0.6) {
            let column = scope
                .iter()
                .filter(|(_, other)| *other == of)
                .choose(&mut self.random)
                .map(|(sql, _)| sql.clone());
            return column
                .filter(|_| self.random.random_bool(0.85))
                .unwrap_or_else(|| self.literal(of));
        }
        let (other, choice) =
            (scope.choose(&mut self.random).unwrap().1, self.random.random_range(0..8));
        let comparison =
            self.pick(&["=", "<>", "<", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]);
        let mut part = |of| self.expression(of, scope, depth - 1);
        match (of, choice) {
            (Bool, 0) => format!("({} AND {})", part(Bool), part(Bool)),
            (Bool, 1) => format!("({} OR NOT {})", part(Bool), part(Bool)),
            (Bool, 2) => format!("({} IS NOT NULL)", part(other)),
            (Bool, 3) => format!("({} NOT IN ({}, {}))", part(other), part(other), part(other)),
            (Bool, _) => format!("({} {comparison} {})", part(other), part(other)),
            (_, 0 | 1) => {
                format!("CASE WHEN {} THEN {} ELSE {} END", part(Bool), part(of), part(of))
            }
            (_, 2 | 3) => format!("COALESCE({}, {})", part(of), part(of)),
            (_, 4) => format!("NULLIF({}, {})", part(of), part(of)),
            (Text, _) => format!("({} || {})", part(Text), part(Text)),
            (Float, 5) => format!("({} / 2)", part(Int)),
            _ => format!("({} - {})", part(of), part(Int)),
        }
    }

    fn items(&mut self, types: &[Type], scope: &Scope) -> Scope {
        types.iter().map(|&of| (self.expression(of, scope, 1), of)).collect()
    }

    /// Something to put after `FROM`, and its columns.
    fn source(&mut self, depth: usize) -> (String, Scope) {
        self.aliases += 1;
        let alias = format!("a{}", self.aliases);
        let relation = match depth > 0 && self.random.random_bool(0.5) {
            true => {
                let query = self.query(depth - 1);
                Relation { sql: format!("({})", query.sql), ..query }
            }
            false => self.relations.choose(&mut self.random).unwrap().clone(),
        };
        (format!("{} AS {alias}", relation.sql), relation.columns(&format!("{alias}.")))
    }

    fn aggregate(&mut self, scope: &Scope) -> (String, Type) {
        let (value, of) = scope.choose(&mut self.random).unwrap().clone();
        let (call, of) = match (self.random.random_range(0..7), of) {
            (0, _) => ("COUNT(*)".into(), Int),
            (1, _) => (format!("COUNT(DISTINCT {value})"), Int),
            (2 | 3, Int | Float) => (format!("SUM({value})"), of),
            (2 | 3, Bool) => (format!("BOOL_AND({value})"), Bool),
            (2 | 3, Text) => (format!("STRING_AGG({value}, '' ORDER BY {value} DESC)"), Text),
            (4, Int | Float) => (format!("MEDIAN({value})"), Float),
            _ => (format!("{}({value})", self.pick(&["MIN", "MAX"])), of),
        };
        let filter = if self.random.random_bool(0.2) {
            format!(" FILTER (WHERE {})", self.expression(Bool, scope, 1))
        } else {
            String::new()
        };
        (format!("CAST({call}{filter} AS {})", of.sql()), of)
    }

    /// A test or a value with a subquery, which mostly refers to `outer`.
    fn subquery(&mut self, outer: &Scope, depth: usize) -> (String, Type) {
        let (from, inner) = self.source(depth.saturating_sub(1));
        let both = [outer.clone(), inner.clone()].concat();
        let test = match self.random.random_range(0..6) {
            0 => self.expression(Bool, &inner, 1),
            1 => self.expression(Bool, &both, 2),
            2 => format!("{} < {}", inner[0].0, outer[0].0),
            3 if depth > 0 => format!(
                "({}) IS NOT NULL AND {} = {}",
                self.subquery(&both, depth - 1).0,
                inner[0].0,
                outer[0].0
            ),
            _ => format!("{} = {} AND {}", inner[0].0, outer[0].0, self.expression(Bool, &both, 1)),
        };
        let (rest, not) = (format!("FROM {from} WHERE {test}"), self.pick(&["", "NOT "]));
        let (value, of) = inner.choose(&mut self.random).unwrap().clone();
        let other = self.expression(of, outer, 0);
        match self.random.random_range(0..7) {
            0 => (format!("{not}EXISTS (SELECT 1 {rest})"), Bool),
            1 => (
                format!("{not}EXISTS (SELECT {value} {rest} GROUP BY {value} HAVING COUNT(*) > 1)"),
                Bool,
            ),
            2 => (format!("{other} {not}IN (SELECT {value} {rest})"), Bool),
            3 => (
                format!(
                    "{other} {} (SELECT {value} {rest})",
                    self.pick(&["> ANY", "<= ALL", "<> ALL"])
                ),
                Bool,
            ),
            4 => (format!("(SELECT {value} {rest} ORDER BY {value} DESC LIMIT 1)"), of),
            _ => {
                let (call, of) = self.aggregate(&inner);
                (format!("(SELECT {call} {rest})"), of)
            }
        }
    }

    /// An order in which only equal rows tie.
    fn total_order(&mut self, scope: &Scope) -> String {
        let mut keys: Vec<String> = scope
            .iter()
            .map(|(sql, _)| format!("{sql}{}", self.pick(&["", " DESC", " NULLS LAST"])))
            .collect();
        keys.shuffle(&mut self.random);
        keys.join(", ")
    }

    pub fn query(&mut self, depth: usize) -> Relation {
        let ((from, mut scope), types) = (self.source(depth), self.types());
        let (key, any) = (scope[0].0.clone(), scope.choose(&mut self.random).unwrap().clone());
        match self.random.random_range(0..14) {
            0 => select(
                &self.items(&types, &scope),
                &format!("FROM {from} WHERE {}", self.expression(Bool, &scope, 2)),
            ),
            1..=3 => {
                let (right, columns) = self.source(depth);
                let equal = format!(
                    "{key} {} {}",
                    self.pick(&["=", "=", "=", "IS NOT DISTINCT FROM", "<"]),
                    columns[0].0
                );
                scope.extend(columns);
                let more = if self.random.random_bool(0.4) {
                    format!(" AND {}", self.expression(Bool, &scope, 1))
                } else {
                    String::new()
                };
                let rest = match self.pick(&["", "INNER", "LEFT", "RIGHT", "FULL"]) {
                    "" => format!("FROM {from}, {right} WHERE {equal}{more}"),
                    kind => format!("FROM {from} {kind} JOIN {right} ON {equal}{more}"),
                };
                select(&self.items(&types, &scope), &rest)
            }
            4 | 5 => {
                let mut keys = vec![scope[0].clone(), any];
                keys.dedup();
                keys.truncate(self.random.random_range(0..3));
                let mut rest = match self.pick(&["", "", "ROLLUP", "CUBE"]) {
                    _ if keys.is_empty() => format!("FROM {from}"),
                    "" => format!("FROM {from} GROUP BY {}", list(&keys)),
                    sets => format!("FROM {from} GROUP BY {sets} ({})", list(&keys)),
                };
                rest += self.pick(&["", "", " HAVING COUNT(*) <> 2"]);
                keys.extend([
                    ("COUNT(*)".into(), Int),
                    self.aggregate(&scope),
                    self.aggregate(&scope),
                ]);
                select(&keys, &rest)
            }
            6 => {
                let ((right, columns), operation) =
                    (self.source(depth), self.pick(&["UNION", "INTERSECT", "EXCEPT"]));
                let left = select(&self.items(&types[..2], &scope), &format!("FROM {from}"));
                let right = select(&self.items(&types[..2], &columns), &format!("FROM {right}"));
                Relation {
                    sql: format!(
                        "{} {operation}{} {}",
                        left.sql,
                        self.pick(&["", " ALL"]),
                        right.sql
                    ),
                    ..left
                }
            }
            7 => {
                let (distinct, order) = match self.random.random_bool(0.5) {
                    true => ("SELECT DISTINCT".into(), String::new()),
                    false => (
                        format!("SELECT DISTINCT ON ({key})"),
                        format!(" ORDER BY {key}, {}", self.total_order(&scope)),
                    ),
                };
                let all = select(&scope[..2].to_vec(), &format!("FROM {from}{order}"));
                Relation { sql: all.sql.replacen("SELECT", &distinct, 1), ..all }
            }
            8 => {
                let limit = self.pick(&["LIMIT 2", "LIMIT 3 OFFSET 1", "OFFSET 2"]);
                select(
                    &scope[..2].to_vec(),
                    &format!("FROM {from} ORDER BY {} {limit}", self.total_order(&scope)),
                )
            }
            9 | 10 => {
                let (partition, total) = (
                    self.pick(&["", "PARTITION BY KEY "]).replace("KEY", &any.0),
                    self.total_order(&scope),
                );
                let (call, order, frame) = match self.random.random_range(0..6) {
                    0 => ("ROW_NUMBER()".into(), total, ""),
                    1 => (self.pick(&["RANK()", "DENSE_RANK()"]).into(), format!("{key} DESC"), ""),
                    2 => (
                        format!("{}({key})", self.pick(&["LAG", "LEAD", "FIRST_VALUE"])),
                        total,
                        "",
                    ),
                    3 => {
                        (format!("SUM({key})"), total, " ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING")
                    }
                    4 => (
                        format!("MAX({key})"),
                        key.clone(),
                        " RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING",
                    ),
                    _ => (format!("COUNT({key})"), any.0.clone(), ""),
                };
                let call = format!("{call} OVER ({partition}ORDER BY {order}{frame})");
                let qualify = self
                    .pick(&["", " QUALIFY CALL <= 2", " QUALIFY CALL = 1"])
                    .replace("CALL", &call);
                select(
                    &vec![scope[0].clone(), (format!("CAST({call} AS BIGINT)"), Int)],
                    &format!("FROM {from}{qualify}"),
                )
            }
            11 => {
                let (test, of) = self.subquery(&scope, depth.min(2));
                let test = if of == Bool {
                    test
                } else {
                    format!("{test} >= {}", self.expression(of, &scope, 0))
                };
                select(&scope, &format!("FROM {from} WHERE {test}"))
            }
            12 => select(
                &vec![scope[0].clone(), self.subquery(&scope, depth.min(2))],
                &format!("FROM {from}"),
            ),
            _ => {
                let items = list(&self.items(&[Int, Int], &scope));
                select(
                    &vec![("u.x".into(), Int), any],
                    &format!("FROM {from}, UNNEST([{items}]) AS u (x)"),
                )
            }
        }
    }
}
