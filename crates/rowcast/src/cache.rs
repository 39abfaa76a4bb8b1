//! Compiled plans by id.

use std::collections::HashMap;
use std::sync::{PoisonError, RwLock};

use crate::compiler::Plan;

/// Plans by id, for a program that learns from each message which policy maps it. Threads can
/// share it.
///
/// ```
/// # fn fetch(_: &str) -> &'static str {
/// #     r#"{"mapping": {"id": "m", "dbms": "d", "table": "t", "schema": {"*": {}}}}"#
/// # }
/// use rowcast::{Plan, PlanCache};
///
/// let cache = PlanCache::new();
/// cache.get_or_compile("m", || Plan::compile(fetch("m")))?;
/// assert!(cache.get("m").is_some());
/// cache.remove("m"); // the policy has changed
/// assert!(cache.get("m").is_none());
/// # Ok::<(), rowcast::CompileError>(())
/// ```
#[derive(Debug, Default)]
pub struct PlanCache {
    /// No panic can leave the map half changed, so a poisoned lock is still good.
    plans: RwLock<HashMap<String, Plan>>,
}

impl PlanCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plan that is kept under `id`.
    pub fn get(&self, id: &str) -> Option<Plan> {
        self.plans.read().unwrap_or_else(PoisonError::into_inner).get(id).cloned()
    }

    /// The plan that is kept under `id`, or else the one that `compile` makes, which is then kept.
    /// Other threads go on while it compiles.
    ///
    /// # Errors
    /// With the error of `compile`, which is not kept.
    pub fn get_or_compile<E>(
        &self,
        id: &str,
        compile: impl FnOnce() -> Result<Plan, E>,
    ) -> Result<Plan, E> {
        if let Some(plan) = self.get(id) {
            return Ok(plan);
        }
        let plan = compile()?;
        let mut plans = self.plans.write().unwrap_or_else(PoisonError::into_inner);
        Ok(plans.entry(id.to_owned()).or_insert(plan).clone())
    }

    /// Keeps `plan` under `id`, and gives the one that it replaces.
    pub fn insert(&self, id: impl Into<String>, plan: Plan) -> Option<Plan> {
        self.plans.write().unwrap_or_else(PoisonError::into_inner).insert(id.into(), plan)
    }

    /// Forgets a plan. Mappers that use it go on.
    pub fn remove(&self, id: &str) -> Option<Plan> {
        self.plans.write().unwrap_or_else(PoisonError::into_inner).remove(id)
    }
}
