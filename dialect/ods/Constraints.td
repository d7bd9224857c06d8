// What a valid op satisfies, by number.
//
// A number finds the constraint in docs/ops.md, its check in src/ops and its cases in lit/dialect.
// A new constraint takes the next number, and a number is never used again.

#ifndef HLOLINK_CONSTRAINTS_TD
#define HLOLINK_CONSTRAINTS_TD

class Numbered<string rule> {
  string text = rule;
}

// The constraints on an op, or on every op that has an operand, an attribute or a result of this type.
class Cites<list<Numbered> numbers> {
  list<Numbered> cited = numbers;
}

// Both dialects.
def C1 : Numbered<"Each tensor has a static shape and no encoding, and its size in bytes fits in 63 bits.">;
def C2 : Numbered<"Each tensor's element type is one of those that the `mpi` dialect lists.">;
def C3 : Numbered<"The numbers of operands, of results and of a tensor's dimensions are within [the limits](limits.md).">;
def C4 : Numbered<"The last operand is a token if and only if the last result is. A pure op has neither.">;
def C5 : Numbered<"Any attribute that the op does not define has a dialect's prefix, as `my.note` does.">;
def C6 : Numbered<"A string is UTF-8, is not empty and has no NUL.">;
def C7 : Numbered<"A flag is bare, `true` or `false`.">;

// The mpi dialect.
def C8 : Numbered<"The op has the operands and the results that its table lists.">;
def C9 : Numbered<"A rank or a size is a `tensor<i32>`.">;
def C10 : Numbered<"`reduction` is one of the dialect's reductions.">;
def C11 : Numbered<"`reduction` applies to each operand's element type.">;
def C12 : Numbered<"Each result has its operand's type.">;
def C13 : Numbered<"A root, an axis or a tag is an `i32` or an `i64` from 0 to 2147483647.">;
def C14 : Numbered<"Each tensor has each axis that the op names.">;
def C15 : Numbered<"With no counts, there is a number of ranks n for which each result has its operand's type, with any axis that is cut divided by n, and any that is joined multiplied by n.">;
def C16 : Numbered<"`groups` holds each rank from 0 up exactly once, and no empty group.">;
def C17 : Numbered<"An op with `groups` has no `comm`.">;
def C18 : Numbered<"`root` is less than the size of each of the `groups`.">;
def C19 : Numbered<"With `groups`, C15 holds for n equal to the size of each group.">;
def C20 : Numbered<"Each entry of `hints` is a string, an integer or a flag.">;
def C21 : Numbered<"An op that receives has a `source`, unless it has `any_source`.">;
def C22 : Numbered<"An op with `any_tag` names no tag to receive.">;
def C23 : Numbered<"A status is a `tensor<2xi32>`.">;
def C35 : Numbered<"A list of peers is a one-dimensional tensor of `i32`, with an entry for each tensor that is sent, or for each that is received.">;
def C36 : Numbered<"A list of tags has an entry for each tensor that is sent, or for each that is received. An entry is from 0 to 2147483647, or in `recv_tags` -1.">;
def C37 : Numbered<"An op whose root is an operand has no attribute `root`.">;
def C38 : Numbered<"A list of counts holds one or more integers. An `alltoall` has both of its lists or neither.">;
def C39 : Numbered<"No count is negative. Along the counts' axis, a tensor of all blocks is as long as their sum, and a single block is as long as one of them. Each result has its operand's element type and other dimensions. With `groups`, each group has a rank for each count.">;
def C40 : Numbered<"A request is a `tensor<i32>`.">;
def C41 : Numbered<"`tensors` is from 1 to 65536.">;
def C42 : Numbered<"The op has either a `reduction` or one reducer. With a reducer it has no `plan`.">;
def C43 : Numbered<"A reducer is one block that takes two values for each tensor, and ends in a `stablehlo.return` of one for each. These all have their tensors' types, or are all scalars of their element types. For scalars, the tensors have one shape.">;

// The kernel dialect.
def C24 : Numbered<"`convention`, `language` and `platform` each have one of the values that the op lists.">;
def C25 : Numbered<"The op has exactly one of `file` and `text`.">;
def C26 : Numbered<"Each parameter is a ranked memref or a ranked tensor, of an element type that C2 allows. A kernel does not have both kinds. One before `outs` may also be such a number, or an `index`.">;
def C27 : Numbered<"`num_outs`, which only the generic form spells, is at most the number of parameters.">;
def C28 : Numbered<"The op names a kernel for at least one platform.">;
def C29 : Numbered<"Each symbol names a kernel of the module. A variant is not itself a `kernel.variants`.">;
def C30 : Numbered<"`code` is a one-dimensional dense tensor of `ui8`, whose bytes are not all alike.">;
def C31 : Numbered<"Each of the `constants` is a number, a dense tensor or an array, of a type that C1 and C2 allow.">;
def C32 : Numbered<"A list of layouts has one for each tensor, which names each of its dimensions once.">;
def C33 : Numbered<"Each of the `aliases` pairs a result with an operand of the same type and layout. None is in two pairs.">;
def C34 : Numbered<"`grid` and `block` each have three sizes from 0 to 2147483647, and `shared_bytes` is from 0 to 4294967295.">;
def C44 : Numbered<"Each of the `defines` has the name of a C identifier, and is an integer, a flag, or a string of one line.">;
def C45 : Numbered<"Each of the `include_dirs` and `libraries` is a string that C6 allows. A library is a name of letters, digits and `_+.-` that begins with no sign, or the path of a `.so` or `.a` file. CUDA has none.">;
def C46 : Numbered<"`generic` is `f32`, `f64`, `i32` or `i64`, and is the element type of a parameter.">;
def C47 : Numbered<"A kernel on tensors returns one for each parameter after `outs`, with that element type and a shape that can be the same. Any other returns nothing.">;

#endif
