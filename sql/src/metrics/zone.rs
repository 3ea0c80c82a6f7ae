//! A metric view's expressions are bound in their reader's query. They keep their own time zone there.

use std::ops::ControlFlow;

use super::{MetricView, is_aggregate};
use crate::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments};
use crate::template;
use crate::walk;

impl MetricView {
    /// A copy for a reader whose session has another zone.
    pub(super) fn in_own_zone(&self) -> Self {
        let mut copy = Self { names_zone: true, ..self.clone() };
        let measures = copy.measures.iter_mut().map(|measure| &mut measure.expr);
        for measure in measures.chain(copy.windowed.iter_mut().map(|windowed| &mut windowed.expr)) {
            // An aggregate may be taken out of its measure, to be computed in a step of its own.
            let _ = walk::visit_expressions_mut(measure, |part| {
                if is_aggregate(part)
                    && let Expr::Function(call) = part
                    && let FunctionArguments::List(list) = &mut call.args
                {
                    let args = list.args.iter_mut().filter_map(|arg| match arg {
                        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
                        _ => None,
                    });
                    for value in args.chain(call.filter.as_deref_mut()) {
                        *value = template::in_zone(self.zone, template::take(value));
                    }
                }
                ControlFlow::<()>::Continue(())
            });
            if !is_aggregate(measure) {
                *measure = template::in_zone(self.zone, template::take(measure));
            }
        }
        copy
    }

    /// One of its expressions over rows, as it stands in its reader's query.
    pub(super) fn zoned(&self, expr: Expr) -> Expr {
        if self.names_zone { template::in_zone(self.zone, expr) } else { expr }
    }
}
