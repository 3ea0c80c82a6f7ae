//! `INSERT`. Each value takes its own column's type. A literal needs no query for that, so a long
//! list of them costs little more than parsing it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, new_null_array};
use arrow::compute::{concat, interleave};
use arrow::datatypes::DataType;
use viewmill_change::types::is_composite;
use viewmill_change::{ChangeBatch, Code, Column, Result, cast_or_null_in};

use super::conflict::Conflict;
use super::{Edit, Target, is_default};
use crate::ast::{self, CastKind, Expr, SetExpr, UnaryOperator, Value};
use crate::template;
use crate::{Select, parameters, types};

/// How many values that are not literals are worked out by one query.
const VALUES_PER_QUERY: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Insert {
    pub columns: Vec<String>,
    /// None is `DEFAULT VALUES`.
    pub source: Option<Box<ast::Query>>,
    pub conflict: Option<Conflict>,
}

impl Insert {
    pub fn evaluate(&self, target: &mut Target) -> Result<Edit> {
        let added =
            match self.source.as_deref() {
                None => vec![self.values(&[&[]], target)?],
                Some(ast::Query {
                    body,
                    with: None,
                    order_by: None,
                    limit_clause: None,
                    fetch: None,
                    ..
                }) if let SetExpr::Values(values) = body.as_ref() => {
                    vec![self.values(
                        &values.rows.iter().map(|row| &row[..]).collect::<Vec<_>>(),
                        target,
                    )?]
                }
                Some(query) => self.selected(query, target)?,
            };
        match &self.conflict {
            Some(conflict) => conflict.resolve(added, target),
            None => Ok(Edit::adding(added)),
        }
    }

    fn values(&self, rows: &[&[Expr]], target: &mut Target) -> Result<ChangeBatch> {
        if rows.iter().any(|row| row.len() != rows[0].len()) {
            return Err(Code::Syntax.error("the rows of VALUES differ in length"));
        }
        let (given, width) = (target.filled(&self.columns, rows[0].len())?, target.columns.len());
        let column = |position: usize| {
            let place = given.iter().position(|&other| other == position);
            if target.columns[position].identity.is_some() {
                if place.is_none_or(|at| rows.iter().all(|row| is_default(&row[at]))) {
                    return target.defaults(position, rows.len());
                }
                target.check_given(position)?;
            }
            let cells: Vec<Expr> = rows
                .iter()
                .map(|row| target.or_default(position, place.map(|at| &row[at])))
                .collect();
            evaluated(&cells, position, target)
        };
        Ok(ChangeBatch::new((0..width).map(column).collect::<Result<_>>()?, vec![1; rows.len()]))
    }

    fn selected(&self, query: &ast::Query, target: &mut Target) -> Result<Vec<ChangeBatch>> {
        let rows = (target.query)(&Select(Arc::new(query.clone())), None)?;
        let given = target.filled(&self.columns, rows.schema().fields().len())?;
        for (&position, field) in given.iter().zip(rows.schema().fields()) {
            target.check_given(position)?;
            target.check_type(position, field.data_type())?;
        }
        rows.batches()
            .iter()
            .map(|batch| target.completed(&given, &ChangeBatch::inserts(batch)))
            .collect()
    }
}

impl Target<'_> {
    /// Changes to the columns at `given` as changes to all, with defaults for the others.
    pub fn completed(&mut self, given: &[usize], rows: &ChangeBatch) -> Result<ChangeBatch> {
        let width = self.columns.len();
        let column = |position: usize| match given.iter().position(|&other| other == position) {
            _ if rows.is_empty() => Ok(new_null_array(&self.column(position).data_type, 0)),
            Some(at) => self.convert(position, &rows.columns()[at]),
            None => self.defaults(position, rows.len()),
        };
        let columns = (0..width).map(column).collect::<Result<_>>()?;
        Ok(self.memory.keep(rows.with_columns(columns)))
    }

    /// A column's default, worked out for each of `count` rows, of which there is at least one.
    pub fn defaults(&mut self, position: usize, count: usize) -> Result<ArrayRef> {
        let Some(default) = &self.columns[position].default else {
            return Ok(new_null_array(&self.column(position).data_type, count));
        };
        let array_exprs = vec![template::expr(&format!("range(0, {count})"), [])];
        let each = ast::TableFactor::UNNEST {
            alias: None,
            array_exprs,
            with_offset: false,
            with_offset_alias: None,
            with_ordinality: false,
        };
        let select = template::select(
            vec![template::assigned(*default.0.clone(), 0)],
            vec![template::alone(each)],
            None,
        );
        let rows = (self.query)(&Select::new(select), None)?;
        let values = concat(
            &rows.batches().iter().map(|batch| batch.column(0).as_ref()).collect::<Vec<_>>(),
        )?;
        self.convert(position, &values)
    }
}

/// Whether a cast to `written` is no more than one to the column's type.
fn is_type_of(written: &ast::DataType, column: &Column) -> bool {
    types::max_chars(written).is_none()
        && types::second_digits(written).is_none()
        && types::from_sql(written).is_ok_and(|to| to == column.data_type)
}

/// A literal's text, or None for NULL, if the cell is one.
fn literal(cell: &Expr, column: &Column) -> Option<Option<String>> {
    let numeric = column.data_type.is_numeric();
    let value = match cell {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr }
            if numeric && let Expr::Value(value) = expr.as_ref() =>
        {
            return if let Value::Number(digits, _) = &value.value {
                Some(Some(format!("-{digits}")))
            } else {
                None
            };
        }
        Expr::TypedString(typed) if is_type_of(&typed.data_type, column) => &typed.value.value,
        Expr::Value(value) => &value.value,
        _ => return None,
    };
    match value {
        Value::Null => Some(None),
        Value::Number(text, _) if numeric && !text.contains(['e', 'E']) => Some(Some(text.clone())),
        Value::SingleQuotedString(text) if !is_composite(&column.data_type) => {
            Some(Some(text.clone()))
        }
        Value::Boolean(truth) if matches!(column.data_type, DataType::Boolean | DataType::Utf8) => {
            Some(Some(truth.to_string()))
        }
        _ => None,
    }
}

/// The cells of one column, as its type.
fn evaluated(cells: &[Expr], position: usize, target: &mut Target) -> Result<ArrayRef> {
    let column = target.column(position).clone();
    let literals: Vec<_> = cells.iter().map(|cell| literal(cell, &column)).collect();
    let texts: ArrayRef =
        Arc::new(literals.iter().map(|text| text.as_ref()?.as_ref()).collect::<StringArray>());
    let values = match texts.null_count() == cells.len() {
        true => new_null_array(&column.data_type, cells.len()),
        false => column.rounded(
            cast_or_null_in(&texts, &column.data_type, target.zone)
                .map_err(|error| column.blame(error))?,
        ),
    };
    // A literal that could not be read is left to a query, which says why.
    let is_hard =
        |row: &usize| literals[*row].is_none() || texts.is_valid(*row) && values.is_null(*row);
    let hard = Vec::from_iter((0..cells.len()).filter(is_hard));
    let (mut parts, mut places) =
        (vec![values], Vec::from_iter((0..cells.len()).map(|row| (0, row))));
    let mut computed = Vec::new();
    for row in hard {
        // Drivers often cast a parameter to its column's type.
        let bare = match &cells[row] {
            Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                array: false,
                format: None,
            } if is_type_of(data_type, &column) => expr,
            cell => cell,
        };
        let Some(index) = parameters::written(bare) else {
            computed.push(row);
            continue;
        };
        let value = (target.parameter)(index, &column.data_type)
            .ok_or_else(|| parameters::no_value(index))?;
        places[row] = (parts.len(), 0);
        parts.push(target.convert(position, &value)?);
    }
    for rows in computed.chunks(VALUES_PER_QUERY) {
        let items = rows.iter().map(|&row| template::assigned(cells[row].clone(), row)).collect();
        let results =
            (target.query)(&Select::new(template::select(items, Vec::new(), None)), None)?;
        let results = results.batches().iter().find(|batch| batch.num_rows() == 1);
        let results = results.expect("values with no FROM give one row");
        for (&row, value) in rows.iter().zip(results.columns()) {
            places[row] = (parts.len(), 0);
            parts.push(target.convert(position, value)?);
        }
    }
    Ok(interleave(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &places)?)
}
