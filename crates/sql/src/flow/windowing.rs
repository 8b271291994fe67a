//! What a `GROUP BY` with a window or a sequence keeps, and what it is handed.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Aggregate, Expr, GroupsAccumulator, LogicalPlan};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::expressions::Literal;
use millrace_model::ColumnType;

use super::compile::{Compiler, Keeper, Program, handing, meaning};
use super::sequence::STEPS_MAX;
use super::steps::{Formula, Step};
use crate::arrays::{hashes, lax};
use crate::functions::micros;

/// How many windows one row may lie in.
const OVERLAP_MAX: i64 = 1000;

#[derive(Debug, Clone)]
pub enum Shape {
    Hop {
        slide: i64,
        size: i64,
        origin: i64,
    },
    Session {
        gap: i64,
    },
    /// For each step, whether it must be absent.
    Sequence {
        within: i64,
        steps: Vec<bool>,
    },
}

/// One of the columns that the keeper is handed, or what is the same for all rows.
#[derive(Debug)]
pub enum Argument {
    Column(usize),
    Constant(ScalarValue),
}

pub struct Aggregation {
    function: Arc<AggregateFunctionExpr>,
    pub arguments: Vec<Argument>,
    pub filter: Option<usize>,
    /// Its columns in the state.
    pub state: Range<usize>,
}

pub struct Windowing {
    pub shape: Shape,
    /// Text that changes when stored state would mean something else.
    pub meaning: String,
    /// What the keeper is handed: the time, the keys, a sequence's steps, and the aggregates' arguments.
    pub handed: SchemaRef,
    pub keys: usize,
    pub aggregations: Vec<Aggregation>,
    pub state: SchemaRef,
    /// Where the window stands among the groups.
    pub place: usize,
    pub output: SchemaRef,
}

fn length(expr: &Expr) -> Result<i64> {
    match expr.as_literal().map(micros).transpose()? {
        Some(length @ 1000..) => Ok(length),
        _ => plan_err!("the length of a window is a constant of a millisecond or more, such as `INTERVAL '1 minute'`"),
    }
}

/// If a group is by time: how, the time, and a sequence's conditions.
fn shape(group: &Expr) -> Result<Option<(Shape, Expr, Vec<Expr>)>> {
    let Expr::ScalarFunction(call) = group.clone().unalias() else { return Ok(None) };
    let tumble = |size, origin| Shape::Hop { slide: size, size, origin };
    let (shape, time) = match (call.name(), &call.args[..]) {
        ("tumble", [time, size]) | ("date_bin", [size, time]) => (tumble(length(size)?, 0), time),
        ("date_bin", [size, time, Expr::Literal(origin, _)]) => match origin.cast_to(&ColumnType::Datetime.arrow())? {
            ScalarValue::TimestampMicrosecond(Some(origin), _) => (tumble(length(size)?, origin), time),
            _ => return Ok(None),
        },
        ("date_trunc", [Expr::Literal(unit, _), time]) => {
            let units = [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400)];
            let found = units.iter().find(|(name, _)| unit.to_string().eq_ignore_ascii_case(name));
            let Some((_, seconds)) = found else { return Ok(None) };
            (tumble(seconds * 1_000_000, 0), time)
        }
        ("hop", [time, slide, size]) => match (length(slide)?, length(size)?) {
            (slide, size) if size % slide == 0 && size / slide <= OVERLAP_MAX => {
                (Shape::Hop { slide, size, origin: 0 }, time)
            }
            _ => return plan_err!("in `hop(time, slide, size)`, the size is from 1 to {OVERLAP_MAX} whole slides"),
        },
        ("session", [time, gap]) => (Shape::Session { gap: length(gap)? }, time),
        ("sequence", [time, within, steps @ ..]) if (2..=STEPS_MAX).contains(&steps.len()) => {
            let step = |step: &Expr| match step {
                Expr::ScalarFunction(own) if own.name() == "absent" && own.args.len() == 1 => {
                    (true, own.args[0].clone())
                }
                other => (false, other.clone()),
            };
            let (steps, conditions): (Vec<_>, Vec<_>) = steps.iter().map(step).unzip();
            if steps[0] {
                return plan_err!("a sequence begins with something that happens, and not with `absent`");
            }
            return Ok(Some((Shape::Sequence { within: length(within)?, steps }, time.clone(), conditions)));
        }
        ("hop" | "session" | "sequence", _) => {
            return plan_err!(
                "write `hop(time, slide, size)`, `session(time, gap)`, or `sequence(time, within, …)` with 2 to {STEPS_MAX} conditions"
            );
        }
        _ => return Ok(None),
    };
    Ok(Some((shape, time.clone(), Vec::new())))
}

/// The same for a group that may be a column which a subquery has cut to a window's start.
fn shape_within(group: &Expr, input: &LogicalPlan) -> Result<Option<(Shape, Expr, Vec<Expr>)>> {
    let Some(at) = group.try_as_col().and_then(|column| input.schema().maybe_index_of_column(column)) else {
        return shape(group);
    };
    let found = match input {
        LogicalPlan::Projection(own) => shape_within(&own.expr[at].clone().unalias(), &own.input)?,
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            let inner = input.inputs()[0];
            shape_within(&Expr::Column(inner.schema().qualified_field(at).into()), inner)?
        }
        _ => None,
    };
    Ok(found.map(|(shape, ..)| (shape, group.clone(), Vec::new())))
}

impl Aggregation {
    pub fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        let function = self.function.clone();
        match function.groups_accumulator_supported() {
            true => function.create_groups_accumulator(),
            false => Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator()))),
        }
    }
}

impl Windowing {
    pub fn plan(compiler: &Compiler<'_>, plan: &Aggregate) -> Result<Program> {
        let (input, schema) = (compiler.stream(&plan.input)?, plan.input.schema());
        let shapes =
            plan.group_expr.iter().map(|group| shape_within(group, &plan.input)).collect::<Result<Vec<_>>>()?;
        let Some((place, (shape, time, conditions))) =
            shapes.into_iter().enumerate().find_map(|(at, own)| Some((at, own?)))
        else {
            return plan_err!(
                "an aggregate over a whole stream is never finished; add a window, as in `GROUP BY tumble(_time, INTERVAL '1 minute')`, or `date_trunc` to a second, minute, hour or day"
            );
        };
        if plan.schema.fields().len() != plan.group_expr.len() + plan.aggr_expr.len() {
            return plan_err!("a flow has no ROLLUP, CUBE or GROUPING SETS");
        }
        let keys =
            Vec::from_iter(plan.group_expr.iter().enumerate().filter(|(at, _)| *at != place).map(|(_, own)| own));
        let named = |expr: &Expr| Ok((expr.human_display().to_string(), compiler.formula(expr, schema)?));
        let mut values =
            [&time].into_iter().chain(keys.clone()).chain(&conditions).map(named).collect::<Result<Vec<_>>>()?;
        let is = |at: usize, test: fn(&DataType) -> bool| {
            values[at].1.data_type(schema.as_arrow()).is_ok_and(|own| test(&own))
        };
        if !is(0, |kind| matches!(kind, DataType::Timestamp(..))) {
            return plan_err!("a window goes by a datetime, such as `_time`, and `{}` is none", values[0].0);
        } else if !(1 + keys.len()..values.len()).all(|at| is(at, |kind| *kind == DataType::Boolean)) {
            return plan_err!("each step of a sequence is a condition, such as `kind = 'paid'`");
        }
        let mut fields = vec![Field::new("start", DataType::Int64, true), Field::new("second", DataType::Int64, true)];
        for (name, key) in &values[1..=keys.len()] {
            fields.push(Field::new(name, key.data_type(schema.as_arrow())?, true));
        }
        let (mut aggregations, planning) = (Vec::new(), PhysicalPlanningContext::default());
        for expr in &plan.aggr_expr {
            let properties = compiler.state.execution_props();
            let lowered =
                LoweredAggregateBuilder::new(expr, schema, schema.as_arrow(), properties, &planning).build()?;
            let mut hand = |formula: Formula| {
                values.push((formula.to_string().split('@').next().unwrap_or_default().to_owned(), formula));
                values.len() - 1
            };
            let (function, filter) = (lowered.aggregate, lowered.filter.map(&mut hand));
            let formulas =
                function.expressions().into_iter().chain(function.order_bys().iter().map(|own| own.expr.clone()));
            let argument = |formula: Formula| match formula.downcast_ref::<Literal>() {
                Some(literal) => Argument::Constant(literal.value().clone()),
                None => Argument::Column(hand(formula)),
            };
            function.create_accumulator()?;
            let (arguments, first) = (formulas.map(argument).collect(), fields.len());
            fields.extend(function.state_fields()?.iter().map(|own| Field::new("", own.data_type().clone(), true)));
            aggregations.push(Aggregation { function, arguments, filter, state: first..fields.len() });
        }
        let (step, handed) = handing(values, schema.as_arrow())?;
        let filter = disjunction(conditions).map(|any| compiler.formula(&any, schema)).transpose()?.map(Step::Filter);
        let (state, output) = (Arc::new(Schema::new(fields)), lax(plan.schema.as_arrow()));
        let types = Vec::from_iter(handed.fields().iter().map(|own| own.data_type().to_string()));
        let meaning = format!("{shape:?}{types:?}{}", meaning(plan.group_expr.iter().chain(&plan.aggr_expr))?);
        let windowing = Self { shape, meaning, handed, keys: keys.len(), aggregations, state, place, output };
        let branches = input.feeding(0, filter.into_iter().chain([step]).collect())?;
        Ok(Program { branches, keeper: Some((Keeper::Windows(windowing.into()), Vec::new())), output: Vec::new() })
    }

    /// How far apart the rows of one group can be.
    pub fn reach(&self) -> Option<i64> {
        match self.shape {
            Shape::Hop { size: reach, .. } | Shape::Sequence { within: reach, .. } => Some(reach),
            Shape::Session { .. } => None,
        }
    }

    pub fn hashes(&self, handed: &RecordBatch) -> Result<Vec<i64>> {
        hashes(&handed.columns()[1..=self.keys], handed.num_rows(), false)
    }
}
