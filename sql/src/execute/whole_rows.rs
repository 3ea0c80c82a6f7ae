//! Expressions over all of some columns at once, which keep DataFusion's operators out of two traps.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, LargeBinaryArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::row::{RowConverter, SortField};
use datafusion_common::Result;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;
use viewmill_change::KeyTable;
use viewmill_plan::to_datafusion;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// Bytes that sort as the values do in this order. A top-N tests rows against its last with `<`,
    /// which has its own place for a NULL inside an array or a struct.
    SortBytes(SortOptions),
    /// Whether no earlier row of the batch has the same values. A semi join goes through every pair
    /// of equal keys, although one would do.
    IsFirst,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct WholeRows {
    pub kind: Kind,
    pub values: Vec<Arc<dyn PhysicalExpr>>,
}

impl fmt::Display for WholeRows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.kind)
    }
}

impl PhysicalExpr for WholeRows {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        let data_type = match self.kind {
            Kind::SortBytes(_) => DataType::LargeBinary,
            Kind::IsFirst => DataType::Boolean,
        };
        Ok(Arc::new(Field::new(self.to_string(), data_type, true)))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let rows = batch.num_rows();
        let columns = self.values.iter().map(|value| value.evaluate(batch)?.into_array(rows));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let types = columns.iter().map(|column| column.data_type().clone());
        let result: ArrayRef = match self.kind {
            Kind::SortBytes(order) => {
                let fields = types.map(|of| SortField::new_with_options(of, order)).collect();
                let bytes = RowConverter::new(fields)?.convert_columns(&columns)?;
                Arc::new(LargeBinaryArray::from_iter_values(bytes.iter().map(|row| row.data())))
            }
            Kind::IsFirst => {
                let mut seen = KeyTable::new(&Vec::from_iter(types)).map_err(to_datafusion)?;
                let mut is_new = vec![true; rows];
                let slots = seen.insert(&columns, rows).into_iter();
                let firsts = slots.map(|slot| std::mem::take(&mut is_new[slot as usize]));
                Arc::new(BooleanArray::from(Vec::from_iter(firsts)))
            }
        };
        Ok(ColumnarValue::Array(result))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.values.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        values: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { kind: self.kind, values }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
