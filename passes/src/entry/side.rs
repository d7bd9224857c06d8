//! Tells the tensors in a function's signature from its tokens.

use hlolink_contract::TensorType;
use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::{Attribute, Type};

/// The arguments or the results of a function.
pub struct Side<'c> {
    /// `argument` or `result`.
    pub role: &'static str,
    pub types: Vec<Type<'c>>,
    pub is_token: Vec<bool>,
    /// A dictionary for each, or none at all.
    described: Vec<Attribute<'c>>,
}

impl<'c> Side<'c> {
    /// The arguments, and the results.
    pub fn both(function: Op<'c>) -> [Self; 2] {
        let [inputs, outputs] = structure::signature(function);
        [
            Self::read(function, "argument", inputs, "arg_attrs"),
            Self::read(function, "result", outputs, "res_attrs"),
        ]
    }

    /// An attribute of one argument or result. `position` counts tokens too.
    pub fn attribute(&self, position: usize, name: &str) -> Option<Attribute<'c>> {
        attributes::entry(*self.described.get(position)?, name)
    }

    /// Leaves out the items that stand for tokens.
    pub fn tensors<T: Copy>(&self, all: &[T]) -> Vec<T> {
        self.tensor_positions().filter_map(|position| all.get(position).copied()).collect()
    }

    pub fn tensor_positions(&self) -> impl Iterator<Item = usize> {
        (0..self.types.len()).filter(|&position| !self.is_token[position])
    }

    pub fn tensor_types(&self, function: Op<'c>) -> Result<Vec<TensorType>, Error<'c>> {
        let check = |(index, r#type)| {
            types::static_tensor(r#type)
                .map_err(|fault| Error::new(function, format!("{} {index} {fault}", self.role)))
        };
        self.tensors(&self.types).into_iter().enumerate().map(check).collect()
    }

    fn read(function: Op<'c>, role: &'static str, types: Vec<Type<'c>>, list: &str) -> Self {
        let described =
            attributes::get(function, list).and_then(attributes::as_list).unwrap_or_default();
        // JAX has also exported tokens as empty tensors with this mark.
        let is_marked =
            |entries: &Attribute<'c>| attributes::entry(*entries, "jax.token").is_some();
        let is_token = |(index, &r#type)| {
            types::is_token(r#type)
                || described.get(index).is_some_and(is_marked)
                    && types::static_tensor(r#type).is_ok()
        };
        Self { role, is_token: types.iter().enumerate().map(is_token).collect(), types, described }
    }
}
