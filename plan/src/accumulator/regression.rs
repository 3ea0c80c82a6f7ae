//! Covariance, correlation and the least-squares line of pairs `(y, x)`, from exact sums.

use std::ops::Deref;

use arrow::datatypes::{DataType, Float64Type};
use num_traits::Zero;
use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Code, Result};

use super::Accumulator;
use super::cells::{self, Cell};
use super::exact::{Dyadic, Exact};
use super::sums::{FloatSum, finite};
use super::variance::{Split, Squared};
use crate::Statistic;

pub(super) fn new(statistic: Statistic) -> Box<dyn Accumulator> {
    cells::new::<Pairs, Float64Type>(DataType::Float64, None, move |cell| {
        let y = cell.y.values.not_finite()?;
        let x = cell.x.values.not_finite()?;
        match (statistic, y, x) {
            (Statistic::MeanY, Some(mean), _) | (Statistic::MeanX, _, Some(mean)) => {
                return Ok(Some(mean));
            }
            (Statistic::MeanY | Statistic::SquaresY, None, _)
            | (Statistic::MeanX | Statistic::SquaresX, _, None)
            | (_, None, None) => {}
            _ => return cell.finish_not_finite(statistic),
        }
        let overflow = || Code::Overflow.error("a statistic is out of range for DOUBLE");
        cell.finish(statistic)?.map(|value| finite(value, overflow)).transpose()
    })
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Pairs {
    y: Squared<FloatSum>,
    x: Squared<FloatSum>,
    products: Exact,
}

impl Pairs {
    /// A statistic that reads a value that is not finite. It is NaN, unless the other side or the
    /// number of pairs settles it.
    fn finish_not_finite(&self, statistic: Statistic) -> Result<Option<f64>> {
        use Statistic::*;
        Ok(match statistic {
            CovarianceSample if self.count() == 1 => None,
            Correlation | Fit | Slope | Intercept if is_constant(&self.x)? => None,
            Correlation if is_constant(&self.y)? => None,
            Fit if is_constant(&self.y)? => Some(1.0),
            _ => Some(f64::NAN),
        })
    }

    fn finish(&self, statistic: Statistic) -> Result<Option<f64>> {
        use Statistic::*;
        let (n, y, x) =
            (Dyadic::whole(self.count()), self.y.values.sum.value(), self.x.values.sum.value());
        // Each is n times the sum of the products of distances from the means.
        let (yy, xx) = (self.y.spread(&y)?, self.x.spread(&x)?);
        let xy = n.times(&self.products.value()).minus(&x.times(&y));
        let fit = || xy.times(&xy).over(&xx.times(&yy));
        Ok(match statistic {
            CovariancePopulation => xy.over(&n.times(&n)),
            CovarianceSample => xy.over(&n.times(&Dyadic::whole(self.count() - 1))),
            Correlation => fit().map(|fit| if xy.is_negative() { -fit.sqrt() } else { fit.sqrt() }),
            Fit => fit().or(xx.over(&xx)),
            Slope => xy.over(&xx),
            Intercept => y.times(&xx).minus(&x.times(&xy)).over(&n.times(&xx)),
            MeanX => x.over(&n),
            MeanY => y.over(&n),
            SquaresX => xx.over(&n),
            SquaresY => yy.over(&n),
            Products => xy.over(&n),
        })
    }
}

/// Whether all the values are the same finite number.
fn is_constant(side: &Squared<FloatSum>) -> Result<bool> {
    if side.values.not_finite()?.is_some() {
        return Ok(false);
    }
    Ok(side.spread(&side.values.sum.value())?.0.is_zero())
}

impl Cell for Pairs {
    type Value = (f64, f64);

    fn values(changes: &ChangeBatch) -> impl Deref<Target = [(f64, f64)]> {
        let [y, x] =
            [0, 1].map(|column| cells::widened::<Float64Type>(&changes.project(&[column])));
        y.iter().copied().zip(x.iter().copied()).collect::<Vec<_>>()
    }

    fn add(&mut self, (y, x): (f64, f64), diff: i64) {
        self.y.add(y, diff);
        self.x.add(x, diff);
        let ((y, y_exponent), (x, x_exponent)) = (y.split(), x.split());
        self.products.add_product(x * y, diff, x_exponent + y_exponent);
    }

    fn merge(&mut self, other: Self) {
        self.y.merge(other.y);
        self.x.merge(other.x);
        self.products.merge(other.products);
    }

    fn count(&self) -> i64 {
        self.x.count()
    }

    fn is_blank(&self) -> bool {
        self.y.is_blank() && self.x.is_blank() && self.products.is_zero()
    }
}
