//! The limits of computed columns. A function passes a limit on if it never gives less for a later time.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, IntervalMonthDayNanoType};
use viewmill_change::{DAY_MICROS, types};
use viewmill_plan::catalog::{Period, interval, with_signature};
use viewmill_plan::{Scalar, Step, TimeStep};

use super::Progress;
use super::limit::{Families, Form, Limit};

const MONTH_MICROS: i64 = 30 * DAY_MICROS;

/// A call of a function, whether or not it is made in a zone.
pub(crate) struct TimeCall<'a> {
    pub name: &'static str,
    is_zoned: bool,
    pub args: &'a [Scalar],
    pub returns: &'a DataType,
}

fn text(scalar: &Scalar) -> Option<&str> {
    let Scalar::Literal(value) = scalar else { return None };
    value[0].as_string_opt::<i32>()?.iter().next()?
}

impl<'a> TimeCall<'a> {
    pub fn of(scalar: &'a Scalar) -> Option<Self> {
        let Scalar::Function { signature, args, returns } = scalar else { return None };
        Some(match with_signature(signature)?.name {
            "__zoned" => {
                let name = with_signature(text(&args[0])?)?.name;
                Self { name, is_zoned: true, args: &args[2..], returns }
            }
            name => Self { name, is_zoned: false, args, returns },
        })
    }

    /// The argument at this place, if it is a constant interval with no months.
    pub fn micros(&self, at: usize) -> Option<i64> {
        let Scalar::Literal(value) = self.args.get(at)? else { return None };
        interval::micros(value[0].as_primitive_opt::<IntervalMonthDayNanoType>()?.iter().next()??)
    }

    /// The time that it moves by a constant length, and that length.
    pub fn shift(&self) -> Option<(&'a Scalar, i64)> {
        if self.is_zoned || !matches!(self.returns, DataType::Timestamp(..)) {
            return None;
        }
        match (self.name, self.micros(0), self.micros(1)) {
            ("__add", Some(by), _) => Some((&self.args[1], by)),
            ("__add", _, Some(by)) => Some((&self.args[0], by)),
            ("__subtract", _, Some(by)) => Some((&self.args[0], by.checked_neg()?)),
            _ => None,
        }
    }

    /// About how long the unit is that it truncates to.
    fn unit_micros(&self) -> Option<i64> {
        let unit = text(&self.args[0])?.to_lowercase();
        Some(match Period::named(unit.trim_end_matches('s')) {
            Some(Period::Micros(length)) => length,
            Some(Period::Week(_)) => 7 * DAY_MICROS,
            Some(Period::Months(count)) => count * MONTH_MICROS,
            Some(Period::IsoYear) => 12 * MONTH_MICROS,
            // A rare spelling is taken for an hour, so that it is never trusted with a local time.
            None => DAY_MICROS / 24,
        })
    }
}

/// The progress after `step`, given that `before` it of columns of some `types`.
pub(super) fn after(
    step: &Step,
    before: &Progress,
    types: &[DataType],
    families: &mut Families,
) -> Progress {
    let mut progress = before.clone();
    match step {
        Step::Project(scalars) => {
            progress.0 =
                scalars.iter().map(|scalar| limit_of(scalar, before, types, families)).collect();
        }
        Step::Unnest { columns, .. } => {
            for &column in columns {
                // A shorter array beside a longer one is padded with NULL.
                let listed = progress.0[column]
                    .take()
                    .filter(|it| it.form == Form::Listed && columns.len() == 1);
                progress.0[column] =
                    listed.map(|limit| limit.with_form(Form::Plain).apart(families));
            }
        }
        Step::Filter(_) | Step::Repeat(_) => {}
    }
    progress
}

pub(super) fn limit_of(
    scalar: &Scalar,
    columns: &Progress,
    types: &[DataType],
    families: &mut Families,
) -> Option<Limit> {
    if let Scalar::Column(column) = scalar {
        return columns.0.get(*column)?.clone();
    }
    let call = TimeCall::of(scalar)?;
    let mut of = |scalar: &Scalar| limit_of(scalar, columns, types, families);
    if call.name == "coalesce" {
        let limits = call.args.iter().map(of).collect::<Option<Vec<_>>>()?;
        return either(&limits, families);
    } else if let Some((time, by)) = call.shift() {
        return of(time)
            .filter(|limit| !matches!(limit.form, Form::Listed | Form::Local))?
            .shifted(by);
    }

    let is_constant = |arg: &Scalar| matches!(arg, Scalar::Literal(value) if call.name == "__cast" || value[0].is_valid(0));
    let [at] = Vec::from_iter((0..call.args.len()).filter(|at| !is_constant(&call.args[*at])))[..]
    else {
        return None;
    };
    let time = &call.args[at];
    let limit = of(time).filter(|limit| limit.form != Form::Listed)?;
    let from = match time {
        Scalar::Function { returns, .. } => returns,
        other => &types[other.as_column()?],
    };
    if call.name == "hop_starts" && limit.form == Form::Plain {
        let (slide, size) =
            (call.micros(1).filter(|it| *it > 0)?, call.micros(2).filter(|it| *it > 0)?);
        let steps = [TimeStep::Add(-size), TimeStep::Floor(slide), TimeStep::Add(slide)];
        let mut starts = steps.into_iter().fold(limit, Limit::then);
        starts.grain_micros = Some(slide);
        return Some(starts.with_form(Form::Listed));
    } else if !matches!(call.returns, DataType::Timestamp(..) | DataType::Date32) {
        return None;
    } else if call.name == "__cast" && !call.is_zoned && *call.returns != DataType::Date32 {
        return Some(limit);
    }

    let (grain_micros, form) = course(&call, at, from, &limit)?;
    let mut alone = scalar.clone();
    if let Scalar::Function { args, .. } = &mut alone {
        let place = args.len() - call.args.len() + at;
        args[place] = Scalar::Column(0);
    }
    let step = TimeStep::Apply(alone, from.clone());
    let is_by_clocks = (call.is_zoned || form == Form::Local) && limit.grain_micros.is_none();
    let limit = if is_by_clocks { limit.then_by_clocks(step) } else { limit.then(step) };
    let mut limit = limit.apart(families).with_form(form);
    limit.grain_micros = grain_micros;
    Some(limit)
}

/// The grain and the form of what `call` makes of its argument `at` some place, which has a `limit`.
fn course(
    call: &TimeCall,
    at: usize,
    from: &DataType,
    limit: &Limit,
) -> Option<(Option<i64>, Form)> {
    let is_daily = limit.grain_micros >= Some(DAY_MICROS);
    let grain = match (call.name, at) {
        ("date_trunc" | "__period_start", 1) => call.unit_micros()?,
        ("date_bin", 1) if limit.form != Form::Local => call.micros(0).unwrap_or(MONTH_MICROS),
        ("__cast", 0) if *call.returns == DataType::Date32 => DAY_MICROS,
        // No change of the clocks, nor a month's end, can swap two times that are days apart.
        ("__cast" | "__add" | "__subtract", 0)
        | ("timezone" | "__local_in" | "__instant_in", 1)
            if is_daily =>
        {
            return Some((limit.grain_micros, limit.form));
        }
        ("__cast", 0) | ("timezone" | "__local_in", 1)
            if types::is_instant(from) && limit.form == Form::Plain =>
        {
            return Some((None, Form::Local));
        }
        _ => return None,
    };
    let form = match limit.form {
        Form::Local if grain >= DAY_MICROS && !types::is_instant(from) => Form::Plain,
        Form::Local => return None,
        other => other,
    };
    Some((Some(grain).max(limit.grain_micros), form))
}

/// The limit of the first of some columns that is not NULL.
fn either(limits: &[Limit], families: &mut Families) -> Option<Limit> {
    let has = |form: Form| limits.iter().any(|limit| limit.form == form);
    let is_never_null = has(Form::Plain) || has(Form::Padded(0)) && has(Form::Padded(1));
    (is_never_null && !has(Form::Listed) && !has(Form::Local))
        .then(|| Limit::least(&Vec::from_iter(limits), families))
}
