//! Runs DataFusion's planner, which takes a `SELECT` apart into relational operators.
//!
//! It is told the names of columns and functions, and that each has the type of `NULL`. That fits anywhere, so it
//! converts nothing and leaves the types to `bind`.

use std::sync::{Arc, LazyLock};

use datafusion_common::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DataFusionError, SchemaError, TableReference, internal_err};
use datafusion_expr::function::{AccumulatorArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion_expr::logical_plan::builder::LogicalTableSource;
use datafusion_expr::planner::ContextProvider;
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, HigherOrderUDF, LogicalPlan, PartitionEvaluator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TableSource, TypeSignature, Volatility, WindowUDF,
    WindowUDFImpl,
};
use datafusion_sql::planner::{ParserOptions, SqlToRel};
use datafusion_sql::sqlparser::ast::{Query, Statement};

use super::{Notes, SEPARATOR, visible_name};
use crate::bind::{AGGREGATES, WINDOW_FUNCTIONS};
use crate::catalog::{Catalog, TableColumn};
use crate::error::{Refusal, Result, refusal};

type Planned<T> = datafusion_common::Result<T>;

pub fn plan(query: Box<Query>, catalog: &Catalog, notes: &Notes) -> Result<LogicalPlan> {
    let options = ParserOptions::new().with_parse_float_as_decimal(true).with_collect_spans(true);
    let context = Context { catalog };
    SqlToRel::new_with_options(&context, options)
        .sql_statement_to_plan(Statement::Query(query))
        .map_err(|error| explain(&error, notes))
}

/// Any name but these is taken for a scalar function's, and `bind` refuses those that it does not know.
pub fn is_scalar(name: &str) -> bool {
    !AGGREGATES.contains(&visible_name(name)) && !WINDOW_FUNCTIONS.contains(&visible_name(name))
}

fn explain(error: &DataFusionError, notes: &Notes) -> Refusal {
    let error = error.iter().next().unwrap_or(error);
    let refusal = match error.find_root() {
        DataFusionError::External(cause) if let Some(refusal) = cause.downcast_ref::<Refusal>() => refusal.clone(),
        DataFusionError::NotImplemented(what) => {
            refusal!("this is not supported: {}", without_numbers(what).chars().take(200).collect::<String>())
        }
        root @ DataFusionError::SchemaError(cause, _) => {
            let column = match &**cause {
                SchemaError::FieldNotFound { field, .. } | SchemaError::AmbiguousReference { field } => Some(field),
                _ => None,
            };
            let place = column.and_then(|column| column.spans().first().or_else(|| notes.place(&column.name)));
            refusal!("{}", without_numbers(&root.message())).at(place)
        }
        other => refusal!("{}", without_numbers(&other.message())),
    };
    refusal.at(error.diagnostic().and_then(|diagnostic| diagnostic.span))
}

/// A message with the names as the query has them.
fn without_numbers(message: &str) -> String {
    let mut parts = message.trim_end().split(SEPARATOR);
    parts.next().into_iter().chain(parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()))).collect()
}

struct Context<'a> {
    catalog: &'a Catalog,
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Planned<Arc<dyn TableSource>> {
        let table = self.catalog.table(name.table()).map_err(|refusal| DataFusionError::External(refusal.into()))?;
        let field = |column: &TableColumn| Field::new(&column.name, DataType::Null, true);
        Ok(Arc::new(LogicalTableSource::new(Schema::new(Vec::from_iter(table.columns.iter().map(field))).into())))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        is_scalar(name).then(|| ScalarUDF::new_from_impl(Named(name.to_owned())).into())
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        AGGREGATES.contains(&visible_name(name)).then(|| AggregateUDF::new_from_impl(Named(name.to_owned())).into())
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        WINDOW_FUNCTIONS.contains(&visible_name(name)).then(|| WindowUDF::new_from_impl(Named(name.to_owned())).into())
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        static OPTIONS: LazyLock<ConfigOptions> = LazyLock::new(ConfigOptions::default);
        &OPTIONS
    }

    fn udf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        AGGREGATES.iter().map(|&name| name.to_owned()).collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        WINDOW_FUNCTIONS.iter().map(|&name| name.to_owned()).collect()
    }
}

/// A function of any arguments, which DataFusion plans but never runs.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Named(String);

static ANY_ARGUMENTS: LazyLock<Signature> = LazyLock::new(|| {
    Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], Volatility::Immutable)
});

impl ScalarUDFImpl for Named {
    fn name(&self) -> &str {
        &self.0
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Planned<DataType> {
        Ok(DataType::Null)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Planned<ColumnarValue> {
        internal_err!("`{}` is only planned", self.0)
    }
}

impl AggregateUDFImpl for Named {
    fn name(&self) -> &str {
        &self.0
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Planned<DataType> {
        Ok(DataType::Null)
    }

    fn supports_within_group_clause(&self) -> bool {
        matches!(visible_name(&self.0), "percentile_cont" | "percentile_disc" | "mode")
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Planned<Box<dyn Accumulator>> {
        internal_err!("`{}` is only planned", self.0)
    }
}

impl WindowUDFImpl for Named {
    fn name(&self) -> &str {
        &self.0
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Planned<FieldRef> {
        Ok(Field::new(arguments.name(), DataType::Null, true).into())
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Planned<Box<dyn PartitionEvaluator>> {
        internal_err!("`{}` is only planned", self.0)
    }
}
