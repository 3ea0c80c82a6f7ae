//! Walks over a statement's syntax.
//!
//! The parser's own functions of these names compile a walk over every kind of node, about a
//! megabyte of code, for each closure that they are given. All closures share one here.

use std::ops::ControlFlow;

use crate::ast::{Expr, ObjectName, Visit, VisitMut, Visitor, VisitorMut};

type Look<'a, T> = &'a mut dyn FnMut(&T) -> ControlFlow<()>;

enum Looking<'a> {
    AtExpressions(Look<'a, Expr>),
    AtRelations(Look<'a, ObjectName>),
}

impl Visitor for Looking<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Self::AtExpressions(look) = self { look(expr) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        if let Self::AtRelations(look) = self { look(name) } else { ControlFlow::Continue(()) }
    }
}

struct Changing<'a>(&'a mut dyn FnMut(&mut Expr) -> ControlFlow<()>);

impl VisitorMut for Changing<'_> {
    type Break = ();

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.0(expr)
    }
}

/// Keeps `step` as the walk's `outcome`, and says whether to go on.
fn note<B>(step: ControlFlow<B>, outcome: &mut ControlFlow<B>) -> ControlFlow<()> {
    *outcome = step;
    if outcome.is_break() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Each expression comes before its parts.
pub(crate) fn visit_expressions<B>(
    node: &impl Visit,
    mut look: impl FnMut(&Expr) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let mut outcome = ControlFlow::Continue(());
    let _ = node.visit(&mut Looking::AtExpressions(&mut |expr| note(look(expr), &mut outcome)));
    outcome
}

/// Each expression comes after its parts.
pub(crate) fn visit_expressions_mut<B>(
    node: &mut impl VisitMut,
    mut change: impl FnMut(&mut Expr) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let mut outcome = ControlFlow::Continue(());
    let _ = VisitMut::visit(node, &mut Changing(&mut |expr| note(change(expr), &mut outcome)));
    outcome
}

pub(crate) fn visit_relations<B>(
    node: &impl Visit,
    mut look: impl FnMut(&ObjectName) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let mut outcome = ControlFlow::Continue(());
    let _ = node.visit(&mut Looking::AtRelations(&mut |name| note(look(name), &mut outcome)));
    outcome
}
