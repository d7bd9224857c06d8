//! Gives a generic body the element type of a call.

#![forbid(unsafe_code)]

use hlolink_contract::{DType, Kind};
use hlolink_dialect::ir::{Error, Op, attributes, numbers, structure, types};
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, AttributeLike, Type, ValueLike};

use super::unit::{Outcome, Unit};
use crate::build;

const CONVERSIONS: [&str; 5] =
    ["arith.extf", "arith.truncf", "arith.extsi", "arith.extui", "arith.trunci"];

const UNSIGNED: [(&str, &str); 11] = [
    ("arith.ceildivsi", "arith.ceildivui"),
    ("arith.divsi", "arith.divui"),
    ("arith.extsi", "arith.extui"),
    ("arith.floordivsi", "arith.divui"),
    ("arith.fptosi", "arith.fptoui"),
    ("arith.index_cast", "arith.index_castui"),
    ("arith.maxsi", "arith.maxui"),
    ("arith.minsi", "arith.minui"),
    ("arith.remsi", "arith.remui"),
    ("arith.shrsi", "arith.shrui"),
    ("arith.sitofp", "arith.uitofp"),
];

/// Puts `element` wherever the module has `stand_in`, other than within a complex type.
pub fn bind<'c>(unit: &Unit<'c>, stand_in: DType, element: DType) -> Outcome<'c> {
    let binding = Binding { unit, stand_in, element };
    if element.kind() == Kind::Unsigned {
        structure::descendants(unit.module()).into_iter().for_each(|op| binding.make_unsigned(op));
    }
    if binding.new_name() == stand_in.to_string() {
        return Ok(());
    }
    for op in structure::descendants(unit.module()) {
        let values =
            structure::blocks(op).flat_map(structure::arguments).chain(structure::results(op));
        values.for_each(|value| value.set_type(binding.r#type(value.r#type())));
        for name in ["function_type", "type"] {
            if let Some(old) = attributes::get(op, name).and_then(attributes::as_type) {
                attributes::set(op, name, TypeAttribute::new(binding.r#type(old)).into());
            }
        }
        for name in ["value", "initial_value"] {
            if let Some(old) = attributes::get(op, name).filter(|&old| binding.is_of_stand_in(old))
            {
                let new = binding.constant(old).map_err(|fault| Error::new(op, fault))?;
                attributes::set(op, name, new);
            }
        }
        attributes::remove(op, "generic");
    }
    for op in structure::find_all(unit.module(), &CONVERSIONS) {
        binding.mend_conversion(op);
    }
    unit.verify()
}

struct Binding<'a, 'c> {
    unit: &'a Unit<'c>,
    stand_in: DType,
    element: DType,
}

impl<'c> Binding<'_, 'c> {
    /// `arith` takes only signless integers.
    fn new_name(&self) -> String {
        self.element.to_string().trim_start_matches('u').into()
    }

    fn r#type(&self, old: Type<'c>) -> Type<'c> {
        let (text, name) = (old.to_string(), self.stand_in.to_string());
        let mut new = text.clone();
        for (at, _) in text.rmatch_indices(&name) {
            let (before, after) = (&text[..at], &text[at + name.len()..]);
            let is_whole_word = !before
                .ends_with(|last: char| last.is_alphanumeric() && last != 'x')
                && !after.starts_with(char::is_alphanumeric);
            if is_whole_word && !before.ends_with("complex<") {
                new.replace_range(at..at + name.len(), &self.new_name());
            }
        }
        Type::parse(self.unit.context(), &new).unwrap_or(old)
    }

    fn is_of_stand_in(&self, constant: Attribute<'c>) -> bool {
        let is_typed = constant.is_float() || constant.is_integer() || constant.is_elements();
        is_typed && types::dtype(types::element(constant.r#type())) == Some(self.stand_in)
    }

    /// The error reads well after "op".
    fn constant(&self, old: Attribute<'c>) -> Result<Attribute<'c>, String> {
        let (r#type, element) = (self.r#type(old.r#type()), self.element);
        if let Some(values) = numbers::as_floats(old) {
            // A constant such as 0.1 has already lost digits that the wider type needs.
            let is_rounded = |value: &&f64| {
                value.is_finite() && (**value as f32).to_string().parse() != Ok(**value)
            };
            return match values
                .iter()
                .find(is_rounded)
                .filter(|_| element.size() > self.stand_in.size())
            {
                Some(&value) => Err(format!(
                    "has {} with only the digits of f32; write the body with f64 as its generic type",
                    value as f32
                )),
                None => Ok(numbers::floats(r#type, &values)),
            };
        }
        let values =
            numbers::as_integers(old).ok_or("must list its elements, in a generic body")?;
        let half = 1i128 << (8 * element.size() - 1);
        let end = if element.kind() == Kind::Unsigned { 2 * half } else { half };
        match values.iter().find(|&&value| !(-half..end).contains(&value.into())) {
            Some(value) => Err(format!("has {value}, which {element} cannot hold")),
            None => Ok(numbers::integers(r#type, &values)),
        }
    }

    /// An op that reads the stand-in with a sign now reads it without.
    fn make_unsigned(&self, op: Op<'c>) {
        let (operands, results, name) =
            (structure::operands(op), structure::results(op), structure::name(op));
        let read = if name == "arith.fptosi" { results.first() } else { operands.first() };
        if read.and_then(|value| types::dtype(types::element(value.r#type())))
            != Some(self.stand_in)
        {
            return;
        }
        if let Some(&(_, unsigned)) = UNSIGNED.iter().find(|pair| pair.0 == name) {
            let new = build::value(op, unsigned, &operands, results[0].r#type(), &[]);
            self.unit.rewriter.replace(op, &[new]);
        } else if name == "math.absi" {
            self.unit.rewriter.replace(op, &operands);
        } else if let Some(signed @ 2..=5) =
            attributes::get(op, "predicate").and_then(attributes::as_number)
        {
            // The codes of `ult` to `uge` follow those of `slt` to `sge`.
            attributes::set(op, "predicate", attributes::int(op.context(), 64, signed + 4));
        } else if let Some(kind) =
            attributes::get(op, "kind").filter(|_| name.starts_with("vector."))
        {
            attributes::set(
                op,
                "kind",
                self.unit.attribute(&kind.to_string().replace("si>", "ui>")),
            );
        }
    }

    /// One that widened may now have to narrow, or to do nothing.
    fn mend_conversion(&self, op: Op<'c>) {
        let (mut value, to) = (structure::operands(op)[0], structure::results(op)[0].r#type());
        let dtypes = [value.r#type(), to].map(|r#type| types::dtype(types::element(r#type)));
        let [Some(from_dtype), Some(to_dtype)] = dtypes else { return };
        // An `i1` has the size of an `i8`, and is narrower.
        let widens = from_dtype.size() < to_dtype.size() || from_dtype == DType::I1;
        let name = match (structure::name(op), widens) {
            _ if from_dtype == to_dtype => return self.unit.rewriter.replace(op, &[value]),
            ("arith.extf" | "arith.truncf", true) => "arith.extf",
            ("arith.extf" | "arith.truncf", false) => "arith.truncf",
            ("arith.trunci", true) if self.element.kind() == Kind::Unsigned => "arith.extui",
            ("arith.trunci", true) => "arith.extsi",
            (name, true) => name,
            (_, false) => "arith.trunci",
        };
        if name == "arith.truncf" && from_dtype.size() == to_dtype.size() {
            let wide = Binding { stand_in: from_dtype, element: DType::F32, ..*self };
            value = build::value(op, "arith.extf", &[value], wide.r#type(value.r#type()), &[]);
        } else if name == structure::name(op) {
            return;
        }
        self.unit.rewriter.replace(op, &[build::value(op, name, &[value], to, &[])]);
    }
}
