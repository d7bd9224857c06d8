//! The code that follows a source, so that the compiler checks its function against the declared convention.

use hlolink_contract::Convention;
use hlolink_dialect::ops::{Language, Source};

/// What a failed check says. It is spelled in two parts, so that no quoted line of source holds it.
const FAILED: [&str; 2] = ["hlolink: ", "another convention"];

pub struct Epilogue {
    pub text: String,
    /// The function that the runtime is to call, and its convention.
    pub symbol: String,
    pub convention: Convention,
}

/// The error reads well after "op".
pub fn epilogue(source: &Source<'_>) -> Result<Epilogue, String> {
    let Source { symbol, convention, .. } = *source;
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    if source.language == Language::C {
        let text = if symbol.chars().all(is_word) {
            check_in_c(symbol, convention)
        } else {
            String::new()
        };
        return Ok(Epilogue { text, symbol: symbol.into(), convention });
    }
    if !symbol.chars().all(|letter| is_word(letter) || ":<>, ".contains(letter)) {
        return Err(format!("has the symbol {symbol:?}, which is no C++ name"));
    }
    let entry = format!("{}.entry", symbol.replace(|letter| !is_word(letter), "_"));
    let text = entry_in_cpp(symbol, convention, &entry);
    Ok(Epilogue { text, symbol: entry, convention: Convention::Hlolink })
}

/// If this is what the compiler complained of, an error that reads well after "op".
pub fn fault(source: &Source<'_>, said: &str) -> Option<String> {
    let signature = match source.convention {
        Convention::Xla => "void f(void *out, void **in)",
        _ => "int f(const hlolink_call *)",
    };
    let Source { symbol, convention, .. } = source;
    said.contains(&FAILED.concat()).then(|| {
        format!("has the convention \"{convention}\", which is {signature}, but '{symbol}' has another signature")
    })
}

/// C lets a function ignore its arguments, or give them other types. So this refuses only what cannot work.
fn check_in_c(symbol: &str, convention: Convention) -> String {
    let is = |r#type: &str| format!("__builtin_types_compatible_p(__typeof__({symbol}), {type})");
    let any_of =
        |types: &[&str]| types.iter().map(|r#type| is(r#type)).collect::<Vec<_>>().join(" || ");
    let is_wrong = match convention {
        // A function that lists no parameters is compatible with any.
        Convention::Xla => format!(
            "({}) && !({})",
            any_of(&[
                "int(const struct hlolink_call *)",
                "int(struct hlolink_call *)",
                "void(const struct hlolink_call *)",
                "void(float *, float *)",
                "void(float *, const float *)",
                "void(double *, double *)",
                "void(double *, const double *)",
            ]),
            any_of(&["int(char *)", "void(char *)"])
        ),
        _ => format!(
            "{} || (({}) && !{})",
            any_of(&["void()", "void(void *, void **)", "void(const struct hlolink_call *)"]),
            any_of(&[
                "int(void *, void **)",
                "int(void *, const void **)",
                "int(float *)",
                "int(double *)"
            ]),
            is("int(char *)")
        ),
    };
    format!(
        "struct hlolink_call;\n_Static_assert(!({is_wrong}),\n{:?} {:?});\n",
        FAILED[0], FAILED[1]
    )
}

/// An entry with a C name, which calls the function and turns its exceptions into errors.
fn entry_in_cpp(symbol: &str, convention: Convention, entry: &str) -> String {
    let run = match convention {
        Convention::Xla => {
            "#include <vector>
             template <class hlolink_Out, class hlolink_In>
             int hlolink_run(void (*hlolink_f)(hlolink_Out *, hlolink_In *), const hlolink_call *hlolink_c) {
               std::vector<void *> hlolink_in, hlolink_out;
               for (size_t hlolink_i = 0; hlolink_i < hlolink_c->num_inputs; hlolink_i++)
                 hlolink_in.push_back(hlolink_c->inputs[hlolink_i].data);
               for (size_t hlolink_i = 0; hlolink_i < hlolink_c->num_outputs; hlolink_i++)
                 hlolink_out.push_back(hlolink_c->outputs[hlolink_i].data);
               void *hlolink_results = hlolink_out.size() == 1 ? hlolink_out[0] : hlolink_out.data();
               hlolink_f((hlolink_Out *)hlolink_results, (hlolink_In *)hlolink_in.data());
               return 0;
             }"
        }
        _ => {
            "static int hlolink_run(hlolink_kernel *hlolink_f, const hlolink_call *hlolink_c) {
               return hlolink_f(hlolink_c);
             }"
        }
    };
    format!(
        "#include <exception>
         #include <hlolink.h>
         {run}
         template <class hlolink_T = char> int hlolink_run(...) {{
           static_assert(sizeof(hlolink_T) == 0, {:?} {:?});
           return 1;
         }}
         extern \"C\" __attribute__((visibility(\"default\"))) int hlolink_entry(const hlolink_call *) __asm__({entry:?});
         int hlolink_entry(const hlolink_call *hlolink_c) try {{
           return hlolink_run(&{symbol}, hlolink_c);
         }} catch (const std::exception &hlolink_e) {{
           return hlolink_c->fail(hlolink_c, hlolink_e.what());
         }} catch (...) {{
           return hlolink_c->fail(hlolink_c, \"it threw an exception\");
         }}\n",
        FAILED[0], FAILED[1]
    )
}
