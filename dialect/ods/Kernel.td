// The kernel dialect. docs/ops.md is generated from the descriptions here.

include "Base.td"
include "mlir/IR/SymbolInterfaces.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::hlolink::kernel";
  let summary = "Calls of native kernels on tensor values";
  let description = [{
    A kernel is declared once in a module, and called from its functions. Lowering never loads or
    runs what a declaration names. Running the module does. [Kernels](kernels.md) is the guide.

    A relative path is resolved against the source file's folder, or the working folder
    for standard input. What a `file` or a `path` names is embedded in the lowered module.
  }];
}

class Kernel_Op<string mnemonic, list<Trait> traits, list<Numbered> numbers>
    : Hlolink_Op<Kernel_Dialect, mnemonic, traits, numbers>;

// The encoding that ODS generates changes whenever an op gains an attribute. See cpp/Bytecode.cpp.
class Kernel_GrowingOp<string mnemonic, list<Trait> traits, list<Numbered> numbers>
    : Kernel_Op<mnemonic, traits, numbers> {
  let useCustomPropertiesEncoding = 1;
  let extraClassDefinition = [{
    ::llvm::LogicalResult $cppClass::readProperties(::mlir::DialectBytecodeReader &reader, ::mlir::OperationState &state) {
      return ::hlolink::readProperties(reader, state, getAttributeNames());
    }
    void $cppClass::writeProperties(::mlir::DialectBytecodeWriter &writer) {
      writer.writeOptionalAttribute(getOperation()->getPropertiesAsAttribute());
    }
  }];
}

def Kernel_Defines : Hlolink_Attr<DictionaryAttr.predicate, "dictionary", [C44]>;
def Kernel_Names : Hlolink_Attr<ArrayAttr.predicate, "list of strings", [C45]>;
def Kernel_StandIn : Hlolink_Attr<IsA<"::mlir::TypeAttr">, "type", [C46]>;
def Kernel_Code : Hlolink_Attr<IsA<"::mlir::DenseIntElementsAttr">, "compiled code, as a dense list of ui8", [C30]>;
def Kernel_Sizes : Hlolink_Attr<IsList, "list of 3 sizes", [C34]>;
def Kernel_Size : Hlolink_Attr<IsInteger, "size", [C34]>;

def Kernel_ExternOp : Kernel_Op<"extern", [Symbol], [C6, C24]> {
  let summary = "Declares a C function";
  let description = [{
    | Attribute | Meaning |
    | --- | --- |
    | `library` | The shared library, stored as written and looked up at run time. Without it, the host registers the function by name. |
    | `symbol` | The function's name. The default is the op's own. |
    | `convention` | `"hlolink"`, the default, is `int f(const hlolink_call *)`. `"xla"` is `void f(void *out, void **in)`, and on CUDA `void f(CUstream, void **buffers, const char *, size_t)`. |
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name,
    OptionalAttr<StrAttr>:$library,
    OptionalAttr<StrAttr>:$symbol,
    OptionalAttr<StrAttr>:$convention);
  let assemblyFormat = "$sym_name attr-dict";
}

def Kernel_SourceOp : Kernel_GrowingOp<"source", [Symbol], [C6, C24, C25]> {
  let summary = "Declares a C, C++ or CUDA function that lowering compiles";
  let description = [{
    | Attribute | Meaning |
    | --- | --- |
    | `language` | `"c"`, the default, `"c++"` or `"cuda"`. |
    | `file`, `text` | The source's file, or the source itself. One of the two is needed. For CUDA it may also be PTX or a cubin. |
    | `symbol`, `convention` | As for `kernel.extern`. In C++ and CUDA the symbol may be a name such as `ops::scale<float>`. For CUDA it names a `__global__` function, and there is no convention to choose. |
    | `defines` | Macros, as in `{WIDTH = 8, REAL = "float", QUICK}`. |
    | `include_dirs` | Folders that are searched for headers. |
    | `libraries` | What to link with: a name such as `"openblas"`, or the path of a `.so` or `.a` file. Not for CUDA. |
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name,
    OptionalAttr<StrAttr>:$language,
    OptionalAttr<StrAttr>:$file,
    OptionalAttr<StrAttr>:$text,
    OptionalAttr<StrAttr>:$symbol,
    OptionalAttr<StrAttr>:$convention,
    OptionalAttr<Kernel_Defines>:$defines,
    OptionalAttr<Kernel_Names>:$include_dirs,
    OptionalAttr<Kernel_Names>:$libraries);
  let assemblyFormat = "$sym_name attr-dict";
}

def Kernel_TaichiOp : Kernel_Op<"taichi", [Symbol], [C6]> {
  let summary = "Declares a kernel of a Taichi ahead-of-time module";
  let description = [{
    | Attribute | Meaning |
    | --- | --- |
    | `path` | The module's folder. |
    | `symbol` | The kernel's name there. The default is BrainPy's: `taichi_kernel_cpu`, or `taichi_kernel_gpu` for CUDA. |
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, StrAttr:$path, OptionalAttr<StrAttr>:$symbol);
  let assemblyFormat = "$sym_name attr-dict";
}

def Kernel_FuncOp : Kernel_GrowingOp<"func",
    [Symbol, IsolatedFromAbove, AffineScope, AutomaticAllocationScope], [C6, C26, C27, C47]> {
  let summary = "Defines a kernel in upstream MLIR";
  let description = [{
    The parameters take a call's operands and constants, and those after `outs` take its results. Each
    is a memref or a tensor, or for an input with no dimensions a number. Lowering compiles the body once for each
    set of shapes that it is called with.

    | Attribute | Meaning |
    | --- | --- |
    | `checked` | An access out of bounds or an integer division by zero fails the call. |
    | `generic` | A type that stands for the element type of each call, as in `generic = f64`. |
    | `libm` | The `math` functions are the C library's. |
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name,
    I64Attr:$num_outs,
    OptionalAttr<Flag>:$checked,
    OptionalAttr<Kernel_StandIn>:$generic,
    OptionalAttr<Flag>:$libm);
  let regions = (region MinSizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
}

def Kernel_ReturnOp : Op<Kernel_Dialect, "return", [Pure, Terminator, HasParent<"FuncOp">]> {
  let summary = "Ends a `kernel.func`";
  let description = "A kernel on tensors returns its results. One on memrefs writes them, and returns nothing.";
  let arguments = (ins Variadic<AnyRankedTensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Kernel_VariantsOp : Kernel_Op<"variants",
    [Symbol, DeclareOpInterfaceMethods<SymbolUserOpInterface>], [C28, C29]> {
  let summary = "Names one kernel for each platform";
  let description = [{
    A call of it calls the kernel for the platform that the module is lowered for, `cpu` or `cuda`. The
    other is not compiled, and may be left out.
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name,
    OptionalAttr<FlatSymbolRefAttr>:$cpu,
    OptionalAttr<FlatSymbolRefAttr>:$cuda);
  let assemblyFormat = "$sym_name attr-dict";
}

def Kernel_BinaryOp : Kernel_Op<"binary", [Symbol], [C6, C24]> {
  let summary = "Holds a kernel that `--kernel-compile` has built";
  let description = [{
    | Attribute | Meaning |
    | --- | --- |
    | `code` | The bytes of an ELF library or object, of PTX or a cubin, or of a packed Taichi kernel. |
    | `platform` | What it was built for, `"cpu"` or `"cuda"`. |
    | `features` | The CPU features that it needs, separated by commas. |
    | `symbol`, `convention` | As for `kernel.extern`, with `"taichi"` and `"cuda"` as further conventions. |
    | `entries`, `steps`, `scratch_bytes` | For `"cuda"`: the functions to launch, their launches unless the call gives one, and the memory that they share. |
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name,
    Kernel_Code:$code,
    StrAttr:$platform,
    OptionalAttr<StrAttr>:$features,
    OptionalAttr<StrAttr>:$entries,
    OptionalAttr<DenseI64ArrayAttr>:$steps,
    OptionalAttr<I64Attr>:$scratch_bytes,
    OptionalAttr<StrAttr>:$symbol,
    OptionalAttr<StrAttr>:$convention);
  let assemblyFormat = "$sym_name attr-dict";
}

def Kernel_CallOp : Kernel_Op<"call", [
    DeclareOpInterfaceMethods<SymbolUserOpInterface>,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>], [C4, C29, C31, C32, C33]> {
  let summary = "Calls a kernel";
  let description = [{
    The kernel sees the operands, then the constants, then the results. It must not write to the
    operands or the constants.

    | Attribute | Meaning |
    | --- | --- |
    | `constants` | Scalars such as `2.0 : f32`, `dense<...>` tensors and `array<...>` lists. |
    | `operand_layouts`, `result_layouts` | One minor-to-major order for each operand or result, as `[0, 1]` or as StableHLO spells it. The default is row-major. |
    | `aliases` | `[result, operand]` pairs. The result starts with the operand's value, usually in the same memory. |
    | `uninitialized` | The other results start as garbage. Without it they start as zeros. |
    | `side_effect` | The call is never dropped, and is ordered with communication. Without it the call is pure. |
    | `grid`, `block`, `shared_bytes` | The launch of a CUDA source kernel: three sizes, three sizes and a number. Other kernels ignore them. |
  }];
  let arguments = (ins
    FlatSymbolRefAttr:$callee,
    ThenToken<Variadic<StaticTensor>>:$inputs,
    OptionalAttr<ArrayAttr>:$constants,
    OptionalAttr<ArrayAttr>:$operand_layouts,
    OptionalAttr<ArrayAttr>:$result_layouts,
    OptionalAttr<ArrayAttr>:$aliases,
    OptionalAttr<Flag>:$uninitialized,
    OptionalAttr<Flag>:$side_effect,
    OptionalAttr<Kernel_Sizes>:$grid,
    OptionalAttr<Kernel_Sizes>:$block,
    OptionalAttr<Kernel_Size>:$shared_bytes);
  let results = (outs ThenToken<Variadic<StaticTensor>>:$outputs);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)";
}
