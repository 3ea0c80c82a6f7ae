//! Generated columns, which the stream lacks. Their expressions are immutable, so the database
//! computes them again from each batch's other values, with its own functions and collations.

use arrow::array::{Array, StringArray};
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Result};
use viewmill_postgres::{Attribute, Client, Parameter, Watch, quoted};

/// It is part of the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Computed {
    pub column: usize,
    /// The columns whose texts are the query's parameters, after one that only counts the rows.
    pub inputs: Vec<usize>,
    query: String,
}

impl Computed {
    /// None unless the one at `column` of a table's `attributes` is generated.
    pub fn new(column: usize, attributes: &[Option<&Attribute>]) -> Result<Option<Self>> {
        let Some(Attribute { expression: Some(expression), inputs: numbers, type_name, .. }) =
            attributes[column]
        else {
            return Ok(None);
        };
        let mut inputs = Vec::new();
        let mut arrays = String::from("$1");
        let mut aliases = String::from("v0");
        let mut values = Vec::new();
        for number in numbers {
            let is_input = |it: &Option<&Attribute>| it.is_some_and(|it| it.number == *number);
            let at = attributes.iter().position(is_input).ok_or_else(|| {
                Code::UndefinedColumn
                    .error(format!(
                        "it is generated as {expression}, from a column that the table lacks"
                    ))
                    .with_hint("declare the columns that it is computed from too, or leave it out")
            })?;
            let input = attributes[at].expect("it has just been found");
            inputs.push(at);
            arrays += &format!(", ${}", inputs.len() + 1);
            aliases += &format!(", v{}", inputs.len());
            let collation = input.collation.as_ref().map(|name| format!("COLLATE {name}"));
            values.push(format!(
                "v{}::{} {} AS {}",
                inputs.len(),
                input.type_name,
                collation.unwrap_or_default(),
                quoted(&input.name)
            ));
        }
        // `format` writes a value as the stream would, where a cast to text may not.
        let query = format!(
            "SELECT CASE WHEN num_nulls(value) = 0 THEN format('%s', value) END \
             FROM unnest({arrays}) WITH ORDINALITY AS given ({aliases}, place), \
             LATERAL (SELECT ({expression})::{type_name} AS value FROM (SELECT {}) AS inputs) AS computed \
             ORDER BY place",
            values.join(", ")
        );
        Ok(Some(Self { column, inputs, query }))
    }

    /// The column's texts for the `rows` of a batch, with NULL in the others.
    pub fn texts(
        &self,
        batch: &[StringArray],
        rows: &[usize],
        client: &Client,
        watch: Watch,
    ) -> Result<StringArray> {
        let mut arrays = vec![vec![None; rows.len()]];
        for texts in self.inputs.iter().map(|&at| &batch[at]) {
            let text = |&row: &usize| texts.is_valid(row).then(|| texts.value(row));
            arrays.push(rows.iter().map(text).collect());
        }
        let parameters = Vec::from_iter(arrays.iter().map(|texts| Parameter::Texts(texts)));
        let answers = client.query(&self.query, &parameters, watch)?;
        let mut texts = vec![None::<&str>; batch[self.column].len()];
        for (row, answer) in rows.iter().zip(&answers) {
            texts[*row] = answer.get(0);
        }
        Ok(StringArray::from(texts))
    }
}
