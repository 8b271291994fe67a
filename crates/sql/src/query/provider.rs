//! A source of rows as a table of DataFusion's.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use millrace_model::{Column, ColumnType};

use super::worker::scan;
use crate::arrays::{batch, sql_schema};
use crate::columns::{Reader, with_system};

#[derive(Debug, Clone)]
pub struct Table {
    /// Its position among the statement's.
    source: usize,
    columns: Vec<Column>,
    schema: SchemaRef,
    /// `_time` is not a column of the table's own.
    is_by_time: bool,
    times: Range<i64>,
}

impl Table {
    pub fn new(source: usize, own: &[Column]) -> Self {
        let (columns, is_by_time) = (with_system(own, |_| true), own.iter().all(|own| own.name != "_time"));
        Self { source, schema: sql_schema(&columns), columns, is_by_time, times: i64::MIN..i64::MAX }
    }
}

/// The times outside which no row passes a filter.
fn narrow(times: Range<i64>, filter: &Expr) -> Range<i64> {
    let is_time = |expr: &Expr| {
        let is_finer =
            |own: &datafusion::logical_expr::Cast| own.field.data_type().to_string().starts_with("Timestamp(ns");
        let column = if let Expr::Cast(own) = expr { is_finer(own).then_some(&*own.expr) } else { Some(expr) };
        column.and_then(Expr::try_as_col).is_some_and(|column| column.name == "_time")
    };
    let (op, value) = match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_time(left) => (Some(*op), right),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_time(right) => (op.swap(), left),
        _ => return times,
    };
    let Some(Ok(ScalarValue::TimestampMicrosecond(Some(time), _))) =
        value.as_literal().map(|own| own.cast_to(&ColumnType::Datetime.arrow()))
    else {
        return times;
    };
    let (start, end) = (times.start.max(time), times.end.min(time.saturating_add(1)));
    match op {
        Some(Operator::Gt | Operator::GtEq) => start..times.end,
        Some(Operator::Lt | Operator::LtEq) => times.start..end,
        Some(Operator::Eq) => start..end,
        _ => times,
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        chosen: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns =
            chosen.map_or(self.columns.clone(), |all| all.iter().map(|at| self.columns[*at].clone()).collect());
        let times = filters.iter().filter(|_| self.is_by_time).fold(self.times.clone(), narrow);
        let part = Self { schema: sql_schema(&columns), columns, times, ..self.clone() };
        Ok(Arc::new(StreamingTableExec::try_new(part.schema.clone(), vec![Arc::new(part)], None, [], false, limit)?))
    }
}

impl PartitionStream for Table {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (mut stream, own) = (RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2), self.clone());
        let (sender, mut reader) = (stream.tx(), Reader { is_lenient: true, ..Reader::default() });
        stream.spawn_blocking(move || {
            for rows in scan(own.source, own.times.clone()).map_err(DataFusionError::External)? {
                let rows = rows.map_err(DataFusionError::External)?;
                let arrays = reader.columns(&rows, &own.columns, false)?.into_iter().zip(own.schema.fields());
                let arrays = arrays.map(|(array, field)| datafusion::arrow::compute::cast(&array, field.data_type()));
                if sender.blocking_send(batch(&own.schema, arrays.collect::<Result<_, _>>()?, rows.len())).is_err() {
                    break;
                }
            }
            Ok(())
        });
        stream.build()
    }
}
