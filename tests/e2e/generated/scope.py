"""What an expression can see, and how each column must be spelled there under PostgreSQL's rules for names."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from generated.values import Type


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    # The alias that qualifies it. A column that USING merges has none.
    table: str | None = None
    # False for a column that USING has merged into another, which `*` and a bare name pass over.
    bare: bool = True
    # A column that may not be read here still hides outer ones of its name.
    readable: bool = True
    # It comes straight from a table, so an interval in it is spelled as it was written.
    stored: bool = False
    is_key: bool = False
    # An enclosing test has ruled out zero.
    nonzero: bool = False


@dataclass(frozen=True)
class Query:
    sql: str
    columns: list[Column]


@dataclass(frozen=True)
class Term:
    """An aggregate, a window function or a group's key. Only its own query can use it, and no subquery."""

    sql: str
    type: Type


@dataclass(frozen=True)
class Relation:
    """A table or a CTE."""

    columns: list[Column]
    correlated: bool = False
    readable: bool = True


@dataclass(frozen=True)
class Reference:
    column: Column
    spellings: list[str]
    local: bool


@dataclass(frozen=True)
class Scope:
    relations: dict[str, Relation]
    columns: list[Column] = field(default_factory=list)
    outer: "Scope | None" = None
    terms: list[Term] = field(default_factory=list)
    takes_subqueries: bool = True

    def inner(self) -> "Scope":
        """The scope of a subquery, before its FROM is known."""
        return Scope(self.relations, outer=self)

    def with_columns(self, columns: list[Column]) -> "Scope":
        return replace(self, columns=columns)

    def with_terms(self, terms: list[Term]) -> "Scope":
        return replace(self, terms=[*self.terms, *terms])

    def without_subqueries(self) -> "Scope":
        return replace(self, takes_subqueries=False)

    def only(self, kept: list[Column]) -> "Scope":
        """Of this query's own columns, only these can be read. An equal interval may have taken the place of each."""
        return self.with_columns([replace(one, readable=one in kept, stored=False) for one in self.columns])

    def uncorrelated(self) -> "Scope":
        """No outer query's column can be read, whether directly or through a CTE."""
        if not self.outer:
            return self
        relations = {name: replace(of, readable=not of.correlated) for name, of in self.relations.items()}
        return replace(self, relations=relations, outer=self.outer.only([]).uncorrelated())

    def knowing_nonzero(self, column: Column) -> "Scope":
        columns = [replace(one, nonzero=True) if one is column else one for one in self.columns]
        return replace(self, columns=columns, outer=self.outer and self.outer.knowing_nonzero(column))

    @cached_property
    def references(self) -> list[Reference]:
        """The columns that can be read and that some spelling reaches."""
        found = []
        hidden_names = set()
        hidden_tables = set()
        level = self
        while level:
            bare = [column.name for column in level.columns if column.bare]
            qualified = [(column.table, column.name) for column in level.columns]
            for column in level.columns:
                spellings = []
                if column.bare and column.name not in hidden_names and bare.count(column.name) == 1:
                    spellings.append(column.name)
                unique = qualified.count((column.table, column.name)) == 1
                if column.table and column.table not in hidden_tables and unique:
                    spellings.append(f"{column.table}.{column.name}")
                if column.readable and spellings:
                    found.append(Reference(column, spellings, level is self))
            hidden_names.update(bare)
            hidden_tables.update(column.table for column in level.columns)
            level = level.outer
        return found

    @cached_property
    def own(self) -> list[Reference]:
        return [reference for reference in self.references if reference.local]
