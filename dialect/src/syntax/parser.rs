//! A safe face on MLIR's op parser, which also collects the op being parsed.

use std::ffi::c_void;

use melior::ContextRef;
use melior::ir::{Attribute, AttributeLike, Block, Location, Type, TypeLike};
use mlir_sys::{MlirAttribute, MlirBlock, MlirLocation, MlirStringRef, MlirType};

use super::text::{ends_line, is_word, normalize};
use crate::ir::{raw_context, string_ref};

/// Proof that an error has been reported.
pub struct Reported(());

pub type Parsed<T> = Result<T, Reported>;

/// An SSA name, with the type and location of a region's argument. Mirrors `Name` in cpp/Asm.cpp.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Name {
    at: *const u8,
    text: MlirStringRef,
    number: u32,
    r#type: MlirType,
    location: MlirLocation,
}

pub struct Parser<'c> {
    raw: *mut c_void,
    state: *mut c_void,
    pub context: ContextRef<'c>,
    pub dialect: &'static str,
    /// The operands that wait for their types.
    pub operands: Vec<Name>,
    /// How many of a `chlo.scan`'s operands are carried.
    pub carried: usize,
}

impl Name {
    pub fn typed(self, r#type: Type<'_>) -> Self {
        Self { r#type: r#type.to_raw(), ..self }
    }
}

impl<'c> Parser<'c> {
    /// # Safety
    /// `raw` and `state` must be a parse hook's `OpAsmParser` and `OperationState`, and outlive this.
    /// Every method relies on that, and on MLIR's source buffers ending in a NUL.
    pub unsafe fn new(
        raw: *mut c_void,
        state: *mut c_void,
        context: ContextRef<'c>,
        dialect: &'static str,
    ) -> Self {
        Self { raw, state, context, dialect, operands: Vec::new(), carried: 0 }
    }

    pub fn finish(&self) -> Parsed<()> {
        if self.operands.is_empty() {
            Ok(())
        } else {
            Err(self.op_error("expected the operands' types"))
        }
    }

    /// Reports an error at the next token.
    pub fn error(&self, message: &str) -> Reported {
        // SAFETY: see `new`; MLIR copies the message.
        unsafe { hlolinkParserError(self.raw, false, string_ref(message)) };
        Reported(())
    }

    /// Reports an error at the op's name, where the next token may already be on another line.
    pub fn op_error(&self, message: &str) -> Reported {
        // SAFETY: see `new`; MLIR copies the message.
        unsafe { hlolinkParserError(self.raw, true, string_ref(message)) };
        Reported(())
    }

    /// Whether these tokens come next.
    pub fn sees(&self, tokens: &str) -> bool {
        let mut ahead = self.ahead().peekable();
        split(tokens).all(|token| {
            loop {
                while ahead.next_if(u8::is_ascii_whitespace).is_some() {}
                if ahead.next_if_eq(&b'/').is_none() {
                    break;
                }
                while ahead.next_if(|byte| !ends_line(byte)).is_some() {}
            }
            token.iter().all(|byte| ahead.next_if_eq(byte).is_some())
                && !(is_word(token[0]) && ahead.peek().copied().is_some_and(is_word))
        })
    }

    /// Consumes these tokens if they come next.
    pub fn accept(&mut self, tokens: &str) -> Parsed<bool> {
        let seen = self.sees(tokens);
        if seen {
            split(tokens).try_for_each(|_| self.skip())?;
        }
        Ok(seen)
    }

    pub fn expect(&mut self, tokens: &str) -> Parsed<()> {
        if self.accept(tokens)? {
            Ok(())
        } else {
            Err(self.error(&format!("expected '{}'", tokens.trim())))
        }
    }

    pub fn word(&mut self) -> Parsed<String> {
        let word: String = self.ahead().take_while(|&byte| is_word(byte)).map(char::from).collect();
        if !word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
            return Err(self.error("expected a keyword"));
        }
        self.skip().map(|()| word)
    }

    /// An enum's case, which may be in quotes.
    pub fn word_or_string(&mut self) -> Parsed<String> {
        if !self.sees("\"") {
            return self.word();
        }
        let word = crate::ir::attributes::as_str(self.untyped_attribute()?)
            .filter(|word| word.bytes().all(is_word));
        word.map(Into::into).ok_or_else(|| self.error("expected a keyword"))
    }

    pub fn sees_digit(&self) -> bool {
        self.ahead().next().is_some_and(|byte| byte.is_ascii_digit())
    }

    pub fn integer(&mut self) -> Parsed<i64> {
        let sign = if self.accept("-")? { -1 } else { 1 };
        let digits: String =
            self.ahead().take_while(|&byte| is_word(byte)).map(char::from).collect();
        let magnitude = match digits.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16),
            None => digits.parse(),
        };
        let value =
            magnitude.ok().and_then(|magnitude| i64::try_from(sign * i128::from(magnitude)).ok());
        let value = value.ok_or_else(|| self.error("expected a 64-bit integer"))?;
        self.skip().map(|()| value)
    }

    /// Items with commas between, inside a pair of brackets.
    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.accept(close)? {
            if !items.is_empty() && !self.accept(",")? {
                return Err(self.error(&format!("expected ',' or '{close}'")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A bracket and all up to its partner, as text.
    pub fn group(&mut self) -> Parsed<Vec<u8>> {
        let start = self.cursor();
        let mut partners = Vec::new();
        loop {
            let next = self.ahead().next().map(char::from);
            match (next.and_then(|next| "<([{".find(next)), partners.last()) {
                (Some(kind), _) => partners.push(char::from(b">)]}"[kind])),
                (_, None) => return Err(self.error("expected an opening bracket")),
                (_, Some(&partner)) if next == Some(partner) => _ = partners.pop(),
                (_, Some(partner)) if next.is_some_and(|next| ">)]}".contains(next)) => {
                    return Err(self.error(&format!("expected '{partner}'")));
                }
                _ => {}
            }
            self.skip()?;
            if partners.is_empty() {
                // SAFETY: both pointers are into one source buffer, and the cursor only advances.
                let text = unsafe {
                    std::slice::from_raw_parts(start, self.cursor().offset_from_unsigned(start))
                };
                return Ok(normalize(text));
            }
        }
    }

    pub fn operand(&mut self) -> Parsed<Name> {
        // SAFETY: see `new`.
        name(|name| unsafe { hlolinkParserOperand(self.raw, name) })
    }

    /// Adds operands to [`Self::operands`]. A comma that no operand follows is left alone.
    pub fn operand_list(&mut self) -> Parsed<()> {
        let mut more = self.sees("%");
        while more {
            let operand = self.operand()?;
            self.operands.push(operand);
            more = self.sees(", %") && self.accept(",")?;
        }
        Ok(())
    }

    /// A region's argument, with `: type` and an optional location if it is `typed`.
    pub fn argument(&mut self, typed: bool) -> Parsed<Name> {
        // SAFETY: see `new`.
        name(|name| unsafe { hlolinkParserArgument(self.raw, typed, name) })
    }

    pub fn r#type(&mut self) -> Parsed<Type<'c>> {
        // SAFETY: see `new`; null stands for an error.
        unsafe { Type::from_option_raw(hlolinkParserType(self.raw)) }.ok_or(Reported(()))
    }

    /// One or more types, with commas between.
    pub fn types(&mut self) -> Parsed<Vec<Type<'c>>> {
        let mut types = vec![self.r#type()?];
        while self.accept(",")? {
            types.push(self.r#type()?);
        }
        Ok(types)
    }

    /// Any attribute, with its `: type` if it has one.
    pub fn attribute(&mut self) -> Parsed<Attribute<'c>> {
        // SAFETY: see `new`; a null type lets the attribute spell its own.
        attribute(unsafe { hlolinkParserAttribute(self.raw, MlirType { ptr: std::ptr::null() }) })
    }

    /// An attribute that leaves a following colon to the op.
    pub fn untyped_attribute(&mut self) -> Parsed<Attribute<'c>> {
        // SAFETY: see `new`.
        attribute(unsafe {
            hlolinkParserAttribute(self.raw, mlir_sys::mlirNoneTypeGet(raw_context(self.context)))
        })
    }

    /// `@name`, as a string.
    pub fn symbol(&mut self) -> Parsed<Attribute<'c>> {
        // SAFETY: see `new`.
        attribute(unsafe { hlolinkParserSymbol(self.raw) })
    }

    /// Adds the attributes in braces, if any come next.
    pub fn attr_dict(&mut self) -> Parsed<()> {
        // SAFETY: see `new`.
        check(unsafe { hlolinkParserAttrDict(self.raw, self.state) })
    }

    /// Adds a region whose entry block has these arguments, all of them typed.
    pub fn region(&mut self, arguments: &[Name]) -> Parsed<()> {
        assert!(arguments.iter().all(|argument| !argument.r#type.ptr.is_null()));
        // SAFETY: see `new`; the names came from this parser, and have types.
        check(unsafe {
            hlolinkParserRegion(self.raw, self.state, arguments.as_ptr(), arguments.len())
        })
    }

    /// Reads the op's trailing location early, and gives the location that the op will have.
    pub fn location(&mut self) -> Parsed<Location<'c>> {
        // SAFETY: see `new`.
        let raw = unsafe { hlolinkParserLocation(self.raw, self.state) };
        // SAFETY: it is not null, so it is a location of this context.
        check(!raw.ptr.is_null()).map(|()| unsafe { Location::from_raw(raw) })
    }

    /// Gives the waiting operands their types, and adds the results.
    pub fn resolve(&mut self, operands: &[Type<'c>], results: &[Type<'c>]) -> Parsed<()> {
        if operands.len() != self.operands.len() {
            let (names, types) = (self.operands.len(), operands.len());
            return Err(self.op_error(&format!("has {names} operands, but {types} operand types")));
        }
        for (name, r#type) in self.operands.drain(..).zip(operands) {
            // SAFETY: see `new`; the name came from this parser.
            check(unsafe { hlolinkStateAddOperand(self.raw, self.state, &name, r#type.to_raw()) })?;
        }
        // SAFETY: see `new`.
        results
            .iter()
            .for_each(|result| unsafe { hlolinkStateAddResult(self.state, result.to_raw()) });
        Ok(())
    }

    pub fn add_attribute(&mut self, name: &str, value: Attribute<'c>) {
        // SAFETY: see `new`; MLIR copies the name.
        unsafe { hlolinkStateAddAttribute(self.state, string_ref(name), value.to_raw()) }
    }

    /// Adds a region that holds this block.
    pub fn add_block(&mut self, block: Block<'c>) {
        // SAFETY: see `new`; the state takes over the block.
        unsafe { hlolinkStateAddBlock(self.state, block.into_raw()) }
    }

    fn cursor(&self) -> *const u8 {
        // SAFETY: see `new`.
        unsafe { hlolinkParserCursor(self.raw) }
    }

    /// The source from the next token on.
    fn ahead(&self) -> impl Iterator<Item = u8> + use<> {
        let start = self.cursor();
        // SAFETY: the buffer ends in a NUL, and nothing after the first NUL is read.
        (0..).map(move |offset| unsafe { *start.add(offset) }).take_while(|&byte| byte != 0)
    }

    fn skip(&mut self) -> Parsed<()> {
        // SAFETY: see `new`.
        if unsafe { hlolinkParserSkip(self.raw) } {
            Ok(())
        } else {
            Err(self.error("met an unexpected token"))
        }
    }
}

/// The tokens of a literal in the grammar.
fn split(tokens: &str) -> impl Iterator<Item = &[u8]> {
    let joined = |&a: &u8, &b: &u8| is_word(a) && is_word(b) || [a, b] == *b"->";
    tokens.as_bytes().chunk_by(joined).filter(|token| *token != b" ")
}

fn check(succeeded: bool) -> Parsed<()> {
    if succeeded { Ok(()) } else { Err(Reported(())) }
}

fn name(parse: impl FnOnce(&mut Name) -> bool) -> Parsed<Name> {
    // SAFETY: a `Name` is pointers and integers, for which zero is valid.
    let mut name = unsafe { std::mem::zeroed() };
    check(parse(&mut name)).map(|()| name)
}

fn attribute<'c>(raw: MlirAttribute) -> Parsed<Attribute<'c>> {
    // SAFETY: each caller passes what the parser gave: an attribute, or null after an error.
    unsafe { Attribute::from_option_raw(raw) }.ok_or(Reported(()))
}

unsafe extern "C" {
    fn hlolinkParserCursor(parser: *mut c_void) -> *const u8;
    fn hlolinkParserSkip(parser: *mut c_void) -> bool;
    fn hlolinkParserError(parser: *mut c_void, at_op: bool, message: MlirStringRef);
    fn hlolinkParserOperand(parser: *mut c_void, name: &mut Name) -> bool;
    fn hlolinkParserArgument(parser: *mut c_void, typed: bool, name: &mut Name) -> bool;
    fn hlolinkParserType(parser: *mut c_void) -> MlirType;
    fn hlolinkParserAttribute(parser: *mut c_void, r#type: MlirType) -> MlirAttribute;
    fn hlolinkParserSymbol(parser: *mut c_void) -> MlirAttribute;
    fn hlolinkParserAttrDict(parser: *mut c_void, state: *mut c_void) -> bool;
    fn hlolinkParserRegion(
        parser: *mut c_void,
        state: *mut c_void,
        names: *const Name,
        count: usize,
    ) -> bool;
    fn hlolinkParserLocation(parser: *mut c_void, state: *mut c_void) -> MlirLocation;
    fn hlolinkStateAddOperand(
        parser: *mut c_void,
        state: *mut c_void,
        name: &Name,
        r#type: MlirType,
    ) -> bool;
    fn hlolinkStateAddResult(state: *mut c_void, r#type: MlirType);
    fn hlolinkStateAddAttribute(state: *mut c_void, name: MlirStringRef, value: MlirAttribute);
    fn hlolinkStateAddBlock(state: *mut c_void, block: MlirBlock);
}
