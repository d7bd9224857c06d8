//! The ODS files agree with the contract's table of ops, and each numbered constraint has a lit case.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use hlolink_contract::{Family, Op, Operands, Platform, Results};
use serde_json::Value;

/// Every TableGen record of a dialect.
struct Records(Value);

/// What an op declares. Each entry is `name: Type`, as ODS spells the type.
#[derive(Debug, Default, PartialEq)]
struct Signature {
    operands: Vec<String>,
    attributes: BTreeSet<String>,
    results: Vec<String>,
    has_effects: bool,
    has_regions: bool,
}

#[test]
fn the_mpi_ops_are_those_of_the_table() {
    let records = Records::of("Mpi");
    let mut declared = records.ops();
    for &op in Op::ALL.iter().filter(|op| !op.is_kernel()) {
        let signature = declared.remove(&op.to_string());
        assert_eq!(signature, Some(signature_by_the_table(op)), "Mpi.td's def of {op}");
    }
    assert!(declared.is_empty(), "the table lacks {:?}", declared.keys());
}

#[test]
fn variants_has_an_attribute_for_each_platform() {
    let variant = |platform| format!("{platform}: OptionalAttr<FlatSymbolRefAttr>");
    let mut expected: BTreeSet<_> = Platform::ALL.iter().map(variant).collect();
    expected.insert("sym_name: SymbolNameAttr".into());
    assert_eq!(Records::of("Kernel").ops()["variants"].attributes, expected);
}

#[test]
fn each_constraint_has_a_lit_case_that_expects_an_error() {
    let mut tested = BTreeSet::new();
    for dialect in ["mpi", "kernel"] {
        let text =
            std::fs::read_to_string(format!("../lit/dialect/{dialect}-errors.mlir")).unwrap();
        for case in text.split("// -----") {
            assert!(case.contains("// expected-error"), "this case expects no error:{case}");
            let labels = case.lines().filter_map(|line| line.strip_prefix("// "));
            let labels: Vec<_> = labels.filter(|label| !label.contains(' ')).collect();
            let [label] = labels[..] else { panic!("this case needs one number:{case}") };
            if label != "Syntax" {
                tested.insert(label.to_owned());
            }
        }
    }
    assert_eq!(tested, Records::of("Mpi").names("Numbered"));
}

#[test]
fn each_constraint_is_cited_by_an_op_and_by_a_check() {
    let all = Records::of("Mpi").names("Numbered");
    let mut by_ops = BTreeSet::new();
    for records in ["Mpi", "Kernel"].map(Records::of) {
        for name in records.names("Cites") {
            let cited = records.0[&name]["cited"].as_array().unwrap();
            by_ops.extend(cited.iter().map(|number| text(&number["def"]).to_owned()));
        }
    }
    assert_eq!(by_ops, all);

    let mut by_checks = BTreeSet::new();
    for file in std::fs::read_dir("../dialect/src/ops").unwrap() {
        let source = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let words = source.split(|letter: char| !letter.is_alphanumeric());
        by_checks.extend(words.filter(|&word| all.contains(word)).map(String::from));
    }
    assert_eq!(by_checks, all);
}

fn signature_by_the_table(op: Op) -> Signature {
    let facts = op.facts();
    let mut operands = match facts.operands {
        Operands::None => vec![],
        Operands::One => vec!["input: StaticTensor"],
        Operands::Several if op.is_batch() => vec!["inputs: ThenToken<Variadic<Mpi_SentOrPeers>>"],
        Operands::Several if op.sends() => vec!["inputs: ThenToken<Variadic<Mpi_SentOrPeer>>"],
        Operands::Several if op.has_root() => vec!["inputs: ThenToken<Variadic<Mpi_TensorOrRoot>>"],
        Operands::Several => vec!["inputs: ThenToken<Variadic<StaticTensor>>"],
        Operands::Request => {
            vec!["request: Mpi_Request", "overlapping: ThenToken<Variadic<StaticTensor>>"]
        }
    };
    if op.sends() && facts.operands == Operands::One {
        operands.push("destination: Mpi_Number");
    }
    if op.receives() && !op.is_batch() {
        operands.push("source: ThenToken<Optional<Mpi_Source>>");
    }
    let number = format!("{}: Mpi_Number", op.to_string().trim_start_matches("comm_"));
    let mut results = match facts.results {
        Results::None => vec![],
        Results::InPlace => vec!["outputs: ThenToken<Variadic<Mpi_SameTensor>>"],
        Results::Blocks { .. } => vec!["outputs: ThenToken<Variadic<Mpi_Blocks>>"],
        Results::Request => vec!["request: Mpi_Request"],
        Results::Awaited => vec!["outputs: ThenToken<Variadic<Mpi_Awaited>>"],
        Results::Received => {
            vec!["output: StaticTensor", "status: ThenToken<Optional<Mpi_Status>>"]
        }
        Results::Batch => vec!["outputs: ThenToken<Variadic<StaticTensor>>"],
        Results::Number => vec![number.as_str()],
        Results::Declared => panic!("only a kernel declares its results"),
    };
    let lacks_token = |values: &[&str]| !values.iter().any(|value| value.contains("ThenToken"));
    if op.communicates() && lacks_token(&operands) {
        operands.push("token: Optional<Token>");
    }
    if op.communicates() && lacks_token(&results) {
        results.push("next_token: Optional<Token>");
    }
    Signature {
        operands: operands.into_iter().map(String::from).collect(),
        attributes: attributes_by_the_table(op).into_iter().map(String::from).collect(),
        results: results.into_iter().map(String::from).collect(),
        has_effects: op.communicates(),
        has_regions: may_have_reducer(op),
    }
}

fn may_have_reducer(op: Op) -> bool {
    op.reduces() && op.facts().family == Family::Collective
}

fn attributes_by_the_table(op: Op) -> Vec<&'static str> {
    let mut attributes = vec!["groups: Mpi_Groups", "comm: Mpi_Name"];
    if op.facts().family == Family::Collective {
        attributes.extend(["plan: Mpi_Name", "hints: Mpi_Hints"]);
    }
    if may_have_reducer(op) {
        attributes.push("reduction: Mpi_ReductionOrReducer");
    } else if op.reduces() {
        attributes.push("reduction: Mpi_Reduction");
    }
    if op.has_root() {
        attributes.push("root: Mpi_Root");
    }
    if op.splits() && op.joins() {
        attributes.extend(["split_axis: Mpi_Axis", "concat_axis: Mpi_Axis"]);
        attributes.extend(["split_counts: Mpi_Counts", "concat_counts: Mpi_Counts"]);
    } else if op.splits() || op.joins() {
        attributes.extend(["axis: Mpi_Axis", "counts: Mpi_Counts"]);
    }
    if op.is_batch() {
        attributes.extend(["send_tags: Mpi_Tags", "recv_tags: Mpi_Tags"]);
    } else if op.sends() && op.receives() {
        attributes.extend(["send_tag: Mpi_Tag", "recv_tag: Mpi_Tag"]);
    } else if op.sends() || op.receives() {
        attributes.push("tag: Mpi_Tag");
    }
    if op.receives() && !op.is_batch() {
        attributes.extend(["any_source: Mpi_AnySource", "any_tag: Mpi_AnyTag"]);
    }
    if op.starts() && op.receives() {
        attributes.push("tensors: Mpi_Tensors");
    }
    if op.waits() {
        attributes.push("status: Mpi_Flag");
    }
    attributes
}

impl Records {
    fn of(dialect: &str) -> Self {
        let llvm = Path::new(option_env!("MLIR_SYS_220_PREFIX").unwrap_or("/usr/lib/llvm-22"));
        let mut command = Command::new(llvm.join("bin/llvm-tblgen"));
        command.current_dir("../dialect/ods").args(["--dump-json", &format!("{dialect}.td")]);
        let output = command.arg("-I").arg(llvm.join("include")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self(serde_json::from_slice(&output.stdout).unwrap())
    }

    /// The names of a class's records.
    fn names(&self, class: &str) -> BTreeSet<String> {
        let names = self.0["!instanceof"][class].as_array().unwrap();
        names.iter().map(|name| text(name).into()).collect()
    }

    /// The ops, by their mnemonics.
    fn ops(&self) -> BTreeMap<String, Signature> {
        let ops = self.names("Op").into_iter().map(|name| &self.0[name]);
        ops.map(|op| (text(&op["opName"]).into(), self.signature(op))).collect()
    }

    fn signature(&self, op: &Value) -> Signature {
        let entry = |pair: &Value| format!("{}: {}", text(&pair[1]), self.spell(&pair[0]));
        let mut signature = Signature::default();
        for argument in op["arguments"]["args"].as_array().unwrap() {
            if is_a(self.get(&argument[0]), "Attr") {
                signature.attributes.insert(entry(argument));
            } else {
                signature.operands.push(entry(argument));
            }
        }
        signature.results = op["results"]["args"].as_array().unwrap().iter().map(entry).collect();
        let traits = op["traits"].as_array().unwrap();
        let mut effects = traits.iter().filter_map(|one| self.get(one)["effects"].as_array());
        signature.has_effects = effects.any(|effects| !effects.is_empty());
        signature.has_regions = !op["regions"]["args"].as_array().unwrap().is_empty();
        signature
    }

    /// A type's or an attribute's name, or the wrappers that it is made of.
    fn spell(&self, reference: &Value) -> String {
        const WRAPPERS: [(&str, &str); 4] = [
            ("ThenToken", "declared"),
            ("Variadic", "baseType"),
            ("Optional", "baseType"),
            ("OptionalAttr", "baseAttr"),
        ];
        let record = self.get(reference);
        match WRAPPERS.into_iter().find(|(class, _)| is_a(record, class)) {
            Some((class, inner)) if record["!anonymous"] == true => {
                format!("{class}<{}>", self.spell(&record[inner]))
            }
            _ => text(&record["!name"]).into(),
        }
    }

    fn get(&self, reference: &Value) -> &Value {
        &self.0[text(&reference["def"])]
    }
}

fn is_a(record: &Value, class: &str) -> bool {
    record["!superclasses"].as_array().unwrap().contains(&class.into())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
