//! Collects an op's custom form, and hands it to MLIR's printer only once the whole op has fitted.

use std::borrow::Cow;
use std::ffi::c_void;

use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, AttributeLike, RegionLike, RegionRef, Type, TypeLike, ValueLike};
use mlir_sys::{MlirAttribute, MlirOperation, MlirRegion, MlirStringRef, MlirType, MlirValue};
use smallvec::SmallVec;

use crate::ir::{Op, Val, attributes, string_ref};

pub enum Piece<'c> {
    Text(Cow<'c, [u8]>),
    Newline,
    Value(Val<'c>),
    /// A block's argument, with its type and location.
    Argument(Val<'c>),
    Type(Type<'c>),
    Attribute(Attribute<'c>),
    Symbol(&'c [u8]),
    Region {
        region: RegionRef<'c, 'c>,
        with_arguments: bool,
    },
    AttrDict {
        keyword: bool,
    },
}

pub type Types<'c> = SmallVec<[Type<'c>; 4]>;

pub struct Printer<'c> {
    pub op: Op<'c>,
    pub dialect: &'static str,
    pub operands: SmallVec<[Val<'c>; 4]>,
    pieces: SmallVec<[Piece<'c>; 24]>,
    spelled: SmallVec<[MlirStringRef; 4]>,
    // What the pieces say so far. Whatever is left over sends the op to the generic form.
    said_operands: bool,
    said_results: bool,
    said_regions: usize,
}

impl<'c> Printer<'c> {
    pub fn new(op: Op<'c>, dialect: &'static str) -> Self {
        Self {
            op,
            dialect,
            operands: op.operands().collect(),
            pieces: SmallVec::new(),
            spelled: SmallVec::new(),
            said_operands: false,
            said_results: false,
            said_regions: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, piece: Piece<'c>) {
        self.pieces.push(piece);
    }

    pub fn text(&mut self, text: &'c (impl AsRef<[u8]> + ?Sized)) {
        if !text.as_ref().is_empty() {
            self.push(Piece::Text(text.as_ref().into()));
        }
    }

    pub fn string(&mut self, text: String) {
        self.push(Piece::Text(text.into_bytes().into()));
    }

    /// Prints items with commas between.
    pub fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut print: impl FnMut(&mut Self, T),
    ) {
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.text(", ");
            }
            print(self, item);
        }
    }

    pub fn operands(&mut self, open: &'static str, close: &'static str) {
        // Straight after a bracket there is no space.
        if open != " "
            || !matches!(self.pieces.last(), Some(Piece::Text(text)) if text.ends_with(b"("))
        {
            self.text(open);
        }
        self.said_operands = true;
        self.each(0..self.operands.len(), |printer, index| {
            printer.push(Piece::Value(printer.operands[index]))
        });
        self.text(close);
    }

    pub fn types(&mut self, types: &[Type<'c>]) {
        self.each(types, |printer, &r#type| printer.push(Piece::Type(r#type)));
    }

    /// The operands, which the caller will print.
    pub fn take_operands(&mut self) -> SmallVec<[Val<'c>; 4]> {
        self.said_operands = true;
        self.operands.clone()
    }

    /// The types of the operands and of the results, which the caller will print or imply.
    pub fn take_types(&mut self) -> (Types<'c>, Types<'c>) {
        self.said_results = true;
        let results = self.op.results().map(|result| result.r#type()).collect();
        (self.operands.iter().map(ValueLike::r#type).collect(), results)
    }

    /// An attribute that the caller will print, so that the dictionary leaves it out.
    pub fn take_attribute(&mut self, name: &'static str) -> Option<Attribute<'c>> {
        self.spelled.push(string_ref(name));
        attributes::get(self.op, name)
    }

    /// The next region, which the caller will print or imply.
    pub fn take_region(&mut self) -> Option<RegionRef<'c, 'c>> {
        let region = self.op.regions().nth(self.said_regions)?;
        self.said_regions += 1;
        Some(region)
    }

    /// Prints the pieces, if they say everything about the op.
    ///
    /// # Safety
    /// `to` must be the `OpAsmPrinter` that is printing the op.
    pub unsafe fn finish(&self, to: *mut c_void) -> bool {
        let is_whole = (self.said_operands || self.operands.is_empty())
            && (self.said_results || self.op.result_count() == 0)
            && self.said_regions == self.op.region_count()
            && self.op.successor_count() == 0;
        for piece in self.pieces.iter().filter(|_| is_whole) {
            // SAFETY: the caller vouches for `to`, and every handle belongs to the op being printed.
            unsafe {
                match piece {
                    Piece::Text(text) => hlolinkPrintText(to, string_ref(text)),
                    Piece::Newline => hlolinkPrintNewline(to),
                    Piece::Value(value) => hlolinkPrintValue(to, value.to_raw()),
                    Piece::Argument(argument) => hlolinkPrintArgument(to, argument.to_raw()),
                    Piece::Type(r#type) => hlolinkPrintType(to, r#type.to_raw()),
                    Piece::Attribute(attribute) => hlolinkPrintAttribute(to, attribute.to_raw()),
                    Piece::Symbol(name) => hlolinkPrintSymbol(to, string_ref(name)),
                    Piece::Region { region, with_arguments } => {
                        hlolinkPrintRegion(to, region.to_raw(), *with_arguments)
                    }
                    Piece::AttrDict { keyword } => hlolinkPrintAttrDict(
                        to,
                        self.op.to_raw(),
                        self.spelled.as_ptr(),
                        self.spelled.len(),
                        *keyword,
                    ),
                }
            }
        }
        is_whole
    }
}

unsafe extern "C" {
    fn hlolinkPrintText(printer: *mut c_void, text: MlirStringRef);
    fn hlolinkPrintNewline(printer: *mut c_void);
    fn hlolinkPrintValue(printer: *mut c_void, value: MlirValue);
    fn hlolinkPrintArgument(printer: *mut c_void, argument: MlirValue);
    fn hlolinkPrintType(printer: *mut c_void, r#type: MlirType);
    fn hlolinkPrintAttribute(printer: *mut c_void, attribute: MlirAttribute);
    fn hlolinkPrintSymbol(printer: *mut c_void, name: MlirStringRef);
    fn hlolinkPrintRegion(printer: *mut c_void, region: MlirRegion, with_arguments: bool);
    fn hlolinkPrintAttrDict(
        printer: *mut c_void,
        op: MlirOperation,
        spelled: *const MlirStringRef,
        count: usize,
        with_keyword: bool,
    );
}
