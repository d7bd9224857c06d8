//! Writes a function in LLVM's text, from arithmetic on handles. The same arithmetic serves any number of
//! lanes, so a value has the same bits in a vector as on its own.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Display, Write};
use std::ops;

/// Coefficients from the constant one up, for each width.
pub struct Polynomial {
    pub single: &'static [f64],
    pub double: &'static [f64],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Single,
    Double,
}

/// A function's body so far.
pub struct Code {
    name: String,
    lanes: usize,
    has_fma: bool,
    body: RefCell<String>,
    values: Cell<usize>,
    /// Other functions that the body calls.
    helpers: RefCell<String>,
}

#[derive(Clone, Copy)]
pub struct Float<'a> {
    value: Value<'a>,
    pub width: Width,
}

/// A float's bits, as an integer.
#[derive(Clone, Copy)]
pub struct Bits<'a> {
    value: Value<'a>,
    pub width: Width,
}

/// A truth value for each lane.
#[derive(Clone, Copy)]
pub struct Mask<'a>(Value<'a>);

/// It displays as its name.
#[derive(Clone, Copy)]
struct Value<'a> {
    code: &'a Code,
    number: usize,
}

/// A float, or a constant that takes the width of the float beside it.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Float<'a>) -> Float<'a>;
}

impl Width {
    /// The stored bits of the significand.
    pub const fn fraction_bits(self) -> u64 {
        match self {
            Self::Single => 23,
            Self::Double => 52,
        }
    }

    /// The exponent's bias, which is also the largest exponent.
    pub const fn bias(self) -> u64 {
        match self {
            Self::Single => 127,
            Self::Double => 1023,
        }
    }

    /// From here on, every float is an integer.
    pub const fn least_whole(self) -> f64 {
        (1u64 << self.fraction_bits()) as f64
    }

    pub const fn bits_of(self, number: f64) -> u64 {
        match self {
            Self::Single => (number as f32).to_bits() as u64,
            Self::Double => number.to_bits(),
        }
    }

    /// The float that is nearest to `number + tail`, and what that lacks.
    pub const fn round(self, number: f64, tail: f64) -> (f64, f64) {
        match self {
            Self::Single => (number as f32 as f64, number - number as f32 as f64),
            Self::Double => (number, tail),
        }
    }

    /// The same with a first part so short that its product with any exponent is exact.
    pub const fn shorten(self, number: f64, tail: f64) -> (f64, f64) {
        let dropped = match self {
            Self::Single => 38,
            Self::Double => 12,
        };
        let short = f64::from_bits(number.to_bits() >> dropped << dropped);
        (short, number - short + tail)
    }

    const fn float(self) -> &'static str {
        match self {
            Self::Single => "float",
            Self::Double => "double",
        }
    }

    const fn integer(self) -> &'static str {
        match self {
            Self::Single => "i32",
            Self::Double => "i64",
        }
    }
}

impl Code {
    pub fn new(name: &str, lanes: usize, has_fma: bool) -> Self {
        Self {
            name: name.into(),
            lanes,
            has_fma,
            body: RefCell::default(),
            values: Cell::new(0),
            helpers: RefCell::default(),
        }
    }

    /// The whole definition of a function of `arity` floats.
    pub fn define<'a>(
        &'a self,
        width: Width,
        arity: usize,
        compute: impl FnOnce(&[Float<'a>]) -> Float<'a>,
    ) -> String {
        let arguments: Vec<_> = (0..arity).map(|_| Float { value: self.next(), width }).collect();
        let result = compute(&arguments);
        let parameters: Vec<_> = arguments.iter().map(|argument| argument.typed()).collect();
        format!(
            "define {} @{}({}) alwaysinline nounwind {{\n{}ret {}\n}}\n{}",
            result.r#type(),
            self.name,
            parameters.join(", "),
            self.body.borrow(),
            result.typed(),
            self.helpers.borrow()
        )
    }

    fn next(&self) -> Value<'_> {
        Value { code: self, number: self.values.replace(self.values.get() + 1) }
    }

    fn line(&self, text: impl Display) {
        _ = writeln!(self.body.borrow_mut(), "{text}");
    }

    fn value(&self, instruction: impl Display) -> Value<'_> {
        let value = self.next();
        self.line(format_args!("{value} = {instruction}"));
        value
    }

    fn type_of(&self, element: &str) -> String {
        match self.lanes {
            1 => element.into(),
            lanes => format!("<{lanes} x {element}>"),
        }
    }

    fn integer(&self, width: Width, number: u64) -> Bits<'_> {
        let literal = match self.lanes {
            1 => format!("u0x{number:x}"),
            _ => format!("splat ({} u0x{number:x})", width.integer()),
        };
        let r#type = self.type_of(width.integer());
        Bits { value: self.value(format_args!("or {type} {literal}, zeroinitializer")), width }
    }
}

impl<'a> Float<'a> {
    /// `self * factor + term`, which is rounded once if the CPU can do that.
    pub fn mul_add(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Self {
        match self.value.code.has_fma {
            true => self.call("llvm.fma", &[factor.beside(self), term.beside(self)]),
            false => self * factor + term,
        }
    }

    pub fn polynomial(self, polynomial: &Polynomial) -> Self {
        let coefficients = match self.width {
            Width::Single => polynomial.single,
            Width::Double => polynomial.double,
        };
        let constants = coefficients.iter().rev().map(|coefficient| coefficient.beside(self));
        constants.reduce(|sum, next| sum.mul_add(self, next)).expect("a polynomial has terms")
    }

    /// The rounded product, and what that lacks.
    pub fn exact_product(self, factor: impl Operand<'a>) -> (Self, Self) {
        let (factor, product) = (factor.beside(self), self * factor);
        if self.value.code.has_fma {
            return (product, self.mul_add(factor, -product));
        }
        let halves = |whole: Self| {
            let dropped = whole.width.fraction_bits() / 2 + 1;
            let high = (whole.bits() >> dropped << dropped).float();
            (high, whole - high)
        };
        let ((a, a_low), (b, b_low)) = (halves(self), halves(factor));
        (product, a * b - product + a * b_low + a_low * b + a_low * b_low)
    }

    /// The rounded sum, and what that lacks. `self` must be zero, or have no smaller exponent than `term`.
    pub fn exact_sum(self, term: Self) -> (Self, Self) {
        let sum = self + term;
        (sum, self - sum + term)
    }

    pub fn abs(self) -> Self {
        self.call("llvm.fabs", &[])
    }

    pub fn sqrt(self) -> Self {
        self.call("llvm.sqrt", &[])
    }

    pub fn with_sign_of(self, other: Self) -> Self {
        self.call("llvm.copysign", &[other])
    }

    /// A NaN stays.
    pub fn at_most(self, limit: f64) -> Self {
        let limit = limit.beside(self);
        limit.is_below(self).select(limit, self)
    }

    /// A NaN stays.
    pub fn at_least(self, limit: f64) -> Self {
        let limit = limit.beside(self);
        limit.is_above(self).select(limit, self)
    }

    pub fn is_below(self, other: impl Operand<'a>) -> Mask<'a> {
        self.compare("olt", other)
    }

    pub fn is_above(self, other: impl Operand<'a>) -> Mask<'a> {
        self.compare("ogt", other)
    }

    pub fn equals(self, other: impl Operand<'a>) -> Mask<'a> {
        self.compare("oeq", other)
    }

    pub fn has_sign_bit(self) -> Mask<'a> {
        self.bits().has(self.width.bits_of(-0.0))
    }

    pub fn bits(self) -> Bits<'a> {
        let Self { value: Value { code, .. }, width } = self;
        let integer = code.type_of(width.integer());
        Bits { value: code.value(format_args!("bitcast {} to {integer}", self.typed())), width }
    }

    pub fn to(self, width: Width) -> Self {
        let conversion = match (self.width, width) {
            (Width::Single, Width::Double) => "fpext",
            (Width::Double, Width::Single) => "fptrunc",
            (Width::Single, Width::Single) | (Width::Double, Width::Double) => return self,
        };
        let (code, from) = (self.value.code, self.typed());
        let to = code.type_of(width.float());
        Self { value: code.value(format_args!("{conversion} {from} to {to}")), width }
    }

    /// Ends the function with `self`, except in the lanes of `mask`. Those get the C library's value at `x`.
    pub fn or_c_library(self, mask: Mask<'a>, name: &str, x: Self) -> Self {
        let (code, r#type) = (self.value.code, self.r#type());
        let helper = format!("{}.rare", code.name);
        _ = writeln!(
            code.helpers.borrow_mut(),
            "define internal {type} @{helper}({type} %x) noinline cold nounwind {{
               %y = call {type} @llvm.{name}({type} %x)
               ret {type} %y
             }}"
        );
        let any = match code.lanes {
            1 => mask.0,
            _ => code.value(format_args!("call i1 @llvm.vector.reduce.or({})", mask.typed())),
        };
        code.line(format_args!("br i1 {any}, label %rare, label %usual\nrare:"));
        let mixed = mask.select(x.call(&helper, &[]), self);
        code.line(format_args!("ret {}\nusual:", mixed.typed()));
        self
    }

    fn r#type(self) -> String {
        self.value.code.type_of(self.width.float())
    }

    fn typed(self) -> String {
        format!("{} {}", self.r#type(), self.value)
    }

    fn like(self, instruction: impl Display) -> Self {
        Self { value: self.value.code.value(instruction), ..self }
    }

    fn call(self, function: &str, more: &[Self]) -> Self {
        let arguments: Vec<_> = [&[self], more].concat().into_iter().map(Self::typed).collect();
        self.like(format_args!("call {} @{function}({})", self.r#type(), arguments.join(", ")))
    }

    fn compare(self, predicate: &str, other: impl Operand<'a>) -> Mask<'a> {
        let other = other.beside(self).value;
        Mask(self.value.code.value(format_args!("fcmp {predicate} {}, {other}", self.typed())))
    }
}

impl<'a> Bits<'a> {
    pub fn float(self) -> Float<'a> {
        let Self { value: Value { code, .. }, width } = self;
        let float = code.type_of(width.float());
        Float { value: code.value(format_args!("bitcast {} to {float}", self.typed())), width }
    }

    /// Whether any of these bits is set.
    pub fn has(self, bits: u64) -> Mask<'a> {
        let kept = (self & bits).typed();
        Mask(self.value.code.value(format_args!("icmp ne {kept}, zeroinitializer")))
    }

    fn typed(self) -> String {
        format!("{} {}", self.value.code.type_of(self.width.integer()), self.value)
    }

    fn apply(self, instruction: &str, other: Self) -> Self {
        let (left, right) = (self.typed(), other.value);
        Self { value: self.value.code.value(format_args!("{instruction} {left}, {right}")), ..self }
    }
}

impl<'a> Mask<'a> {
    pub fn select(self, yes: impl Operand<'a>, no: Float<'a>) -> Float<'a> {
        let yes = yes.beside(no).typed();
        no.like(format_args!("select {}, {yes}, {}", self.typed(), no.typed()))
    }

    fn typed(self) -> String {
        format!("{} {}", self.0.code.type_of("i1"), self.0)
    }
}

impl<'a> Operand<'a> for Float<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Float<'a>) -> Float<'a> {
        other.value.code.integer(other.width, other.width.bits_of(self)).float()
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%v{}", self.number)
    }
}

macro_rules! float_operators {
    ($($name:ident $method:ident $instruction:literal,)*) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Float<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let other = other.beside(self).value;
                self.like(format_args!("{} {}, {other}", $instruction, self.typed()))
            }
        }

        impl<'a> ops::$name<Float<'a>> for f64 {
            type Output = Float<'a>;

            fn $method(self, other: Float<'a>) -> Float<'a> {
                self.beside(other).$method(other)
            }
        }
    )*};
}

macro_rules! bits_operators {
    ($($name:ident $method:ident $instruction:literal,)*) => {$(
        impl ops::$name<u64> for Bits<'_> {
            type Output = Self;

            fn $method(self, number: u64) -> Self {
                self.apply($instruction, self.value.code.integer(self.width, number))
            }
        }
    )*};
}

macro_rules! mask_operators {
    ($($name:ident $method:ident $instruction:literal,)*) => {$(
        impl ops::$name for Mask<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.0.code.value(format_args!("{} {}, {}", $instruction, self.typed(), other.0)))
            }
        }
    )*};
}

float_operators!(Add add "fadd", Sub sub "fsub", Mul mul "fmul", Div div "fdiv",);
bits_operators!(
    Add add "add", Sub sub "sub", BitAnd bitand "and", BitOr bitor "or", Shl shl "shl", Shr shr "lshr",
);
mask_operators!(BitAnd bitand "and", BitOr bitor "or", BitXor bitxor "xor",);

impl ops::Neg for Float<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.like(format_args!("fneg {}", self.typed()))
    }
}

impl ops::Sub for Bits<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.apply("sub", other)
    }
}

impl ops::Not for Mask<'_> {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.code.value(format_args!("icmp eq {}, zeroinitializer", self.typed())))
    }
}
