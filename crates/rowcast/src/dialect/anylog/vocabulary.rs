//! The words of the language, for completion.

use super::{
    MAPPING_ATTRIBUTES, TRANSFORM_ATTRIBUTES, choice, column, expr, refinement, series, step,
};
use crate::dialect::shorthand;
use crate::plan::{Function, RecallKind};

pub(crate) fn policy_attributes(is_transform: bool) -> Vec<&'static str> {
    [
        if is_transform { TRANSFORM_ATTRIBUTES } else { MAPPING_ATTRIBUTES },
        choice::ATTRIBUTES,
        series::ATTRIBUTES,
    ]
    .concat()
}

pub(crate) fn column_attributes() -> Vec<&'static str> {
    [column::ATTRIBUTES, refinement::ATTRIBUTES].concat()
}

pub(crate) fn plain_steps() -> impl Iterator<Item = &'static str> {
    step::PLAIN_STEPS.into_iter()
}

pub(crate) fn object_steps() -> impl Iterator<Item = &'static str> {
    step::OBJECT_STEPS.into_iter().map(|(name, _)| name)
}

pub(crate) fn functions() -> impl Iterator<Item = &'static str> {
    let usages = Function::NAMED
        .map(|(usage, ..)| usage)
        .into_iter()
        .chain(RecallKind::NAMED.map(|(usage, _)| usage));
    usages.chain([expr::FLOOR_TIME]).map(expr::name_of)
}

/// The values of an attribute that has only a few.
pub(crate) fn choices(attribute: &str) -> Vec<&'static str> {
    match attribute {
        "on_error" => refinement::ON_ERROR.map(|(name, _)| name).into(),
        shorthand::IF_ABSENT => shorthand::IF_ABSENT_VALUES.into(),
        _ => Vec::new(),
    }
}
