// The kernel dialect. docs/ops.md is generated from the descriptions here.

include "Base.td"
include "mlir/IR/SymbolInterfaces.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::hlolink::kernel";
  let summary = "Calls of native kernels on tensor values";
  let description = [{
    A kernel is declared once in a module, and called from its functions. Lowering never loads or
    runs what a declaration names. Running the module does.
  }];
}

class Kernel_Op<string mnemonic, list<Trait> traits> : Hlolink_Op<Kernel_Dialect, mnemonic, traits>;

def Flag : AnyAttrOf<[UnitAttr, BoolAttr], "flag">;

def Kernel_ExternOp : Kernel_Op<"extern", [Symbol]> {
  let summary = "Declares a C function";
  let description = [{
    | Attribute | Meaning |
    | --- | --- |
    | `library` | The shared library, stored as written and looked up at run time. Without it, the host registers the function by name. |
    | `symbol` | The function's name. The default is the op's own. |
    | `convention` | `"hlolink"`, the default, is `int f(const hlolink_call *)`. `"xla"` is `void f(void *out, void **in)`. |
  }];
  let arguments = (ins
    SymbolNameAttr:$sym_name,
    OptionalAttr<StrAttr>:$library,
    OptionalAttr<StrAttr>:$symbol,
    OptionalAttr<StrAttr>:$convention);
  let assemblyFormat = "$sym_name attr-dict";
}

def Kernel_CallOp : Kernel_Op<"call", [
    DeclareOpInterfaceMethods<SymbolUserOpInterface>,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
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
  }];
  let arguments = (ins
    FlatSymbolRefAttr:$callee,
    Variadic<StaticTensorOrToken>:$inputs,
    OptionalAttr<ArrayAttr>:$constants,
    OptionalAttr<ArrayAttr>:$operand_layouts,
    OptionalAttr<ArrayAttr>:$result_layouts,
    OptionalAttr<ArrayAttr>:$aliases,
    OptionalAttr<Flag>:$uninitialized,
    OptionalAttr<Flag>:$side_effect);
  let results = (outs Variadic<StaticTensorOrToken>:$outputs);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)";
}
