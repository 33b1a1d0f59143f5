//! An inner function that also warns the user, the first time that its arguments give cause.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result as DfResult;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

use super::Kernel;
use super::scalar::Arguments;
use crate::error::Result;
use crate::job::Job;

pub struct Notice {
    pub kernel: &'static Kernel,
    pub has_cause: fn(&Arguments) -> Result<bool>,
    pub warning: &'static str,
}

impl Notice {
    pub fn udf(&'static self, job: &Job) -> ScalarUDF {
        ScalarUDF::new_from_impl(Watching {
            notice: self,
            function: Arc::new(self.kernel.udf()),
            job: job.clone(),
        })
    }
}

struct Watching {
    notice: &'static Notice,
    function: Arc<ScalarUDF>,
    job: Job,
}

impl std::fmt::Debug for Watching {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

compared_by_name!(Watching);

impl ScalarUDFImpl for Watching {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn return_type(&self, given: &[DataType]) -> DfResult<DataType> {
        self.function.return_type(given)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let is_typed = call.args.iter().all(|arg| !arg.data_type().is_null());
        if is_typed && (self.notice.has_cause)(&Arguments::of(call.args.clone(), call.number_rows))? {
            self.job.warn(self.notice.warning);
        }
        self.function.invoke_with_args(call)
    }
}
