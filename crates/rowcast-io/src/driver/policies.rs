//! What a job maps with.

use std::fmt;

use rowcast::Plan;

use crate::model::Routing;

type Compile = dyn Fn(&Routing) -> Result<Plan, String> + Send + Sync;

/// A plan, and for a service that heeds routing headers, the way to compile it for other tables.
pub struct Policies {
    pub(crate) plan: Plan,
    compile: Option<Box<Compile>>,
}

impl From<Plan> for Policies {
    fn from(plan: Plan) -> Self {
        Self { plan, compile: None }
    }
}

impl Policies {
    /// `compile` gives the same policies for a request's `dbms` and `table`, or says why it cannot.
    #[cfg(feature = "live")]
    pub fn with_routing(
        plan: Plan,
        compile: impl Fn(&Routing) -> Result<Plan, String> + Send + Sync + 'static,
    ) -> Self {
        Self { plan, compile: Some(Box::new(compile)) }
    }

    /// The plan of messages with no routing.
    #[cfg(feature = "live")]
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub(super) fn routed(&self, routing: &Routing) -> Result<Plan, String> {
        let compile = self.compile.as_ref().ok_or("the service has no way to compile them")?;
        compile(routing)
    }
}

impl fmt::Debug for Policies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt(f)
    }
}
