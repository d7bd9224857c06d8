//! The Rust API, in contexts that a user has made.

use hlolink_passes::{Abi, Options, Pass, register, register_passes};
use melior::dialect::DialectRegistry;
use melior::ir::Module;
use melior::ir::operation::OperationLike;
use melior::pass::PassManager;
use melior::{Context, utility};

const SOURCE: &str = "
    kernel.extern @log
    func.func @main() -> tensor<i32> {
      %rank = mpi.comm_rank : tensor<i32>
      kernel.call @log(%rank) {side_effect} : (tensor<i32>) -> ()
      return %rank : tensor<i32>
    }";

fn upstream_context() -> Context {
    let registry = DialectRegistry::new();
    utility::register_all_dialects(&registry);
    Context::new_with_registry(&registry, false)
}

fn run(context: &Context, fill: impl FnOnce(&PassManager<'_>)) -> String {
    let mut module = Module::parse(context, SOURCE).unwrap();
    let manager = PassManager::new(context);
    fill(&manager);
    manager.run(&mut module).unwrap();
    assert!(module.as_operation().verify());
    module.as_operation().to_string()
}

#[test]
fn passes_can_be_typed_or_textual() {
    let context = upstream_context();
    register(&context).unwrap();
    register(&context).unwrap();
    context.load_all_available_dialects();
    let typed = run(&context, |manager| {
        manager.add_pass(Pass::MpiToStablehlo.create(&Options::default().abi(Abi::Legacy)));
    });
    assert!(typed.contains("@hlolink_cpu_legacy_comm_rank") && typed.contains("kernel.call"));

    register_passes();
    let pipeline = "builtin.module(mpi-to-stablehlo{abi=legacy})";
    let textual = run(&context, |manager| {
        utility::parse_pass_pipeline(manager.as_operation_pass_manager(), pipeline).unwrap();
    });
    assert_eq!(textual, typed);
}

#[test]
fn registering_too_late_is_an_error() {
    let context = upstream_context();
    context.load_all_available_dialects();
    let error = register(&context).unwrap_err().to_string();
    assert!(error.starts_with("another 'mpi' dialect is already loaded"), "{error}");
}

/// No registry offers the real dialect, so one defined in IRDL stands in for it.
#[test]
fn the_syntax_only_dialect_steps_aside_for_a_real_one() {
    let real = r#"
        irdl.dialect @stablehlo {
          irdl.type @token
          irdl.operation @create_token {
            %any = irdl.any
            irdl.results(token: %any)
          }
          irdl.operation @custom_call {
            %any = irdl.any
            irdl.results(result: %any)
          }
        }"#;
    let context = upstream_context();
    assert!(utility::load_irdl_dialects(&Module::parse(&context, real).unwrap()));
    register(&context).unwrap();
    assert!(!context.is_registered_operation("stablehlo.add"));

    let source = "kernel.extern @log\nfunc.func @f() {\n kernel.call @log() {side_effect} : () -> ()\n return\n}";
    let mut module = Module::parse(&context, source).unwrap();
    let manager = PassManager::new(&context);
    manager.add_pass(Pass::ThreadTokens.create(&Options::default()));
    manager.run(&mut module).unwrap();
    let text = module.as_operation().to_string();
    assert!(text.contains(r#""stablehlo.create_token"() : () -> !stablehlo.token"#), "{text}");
}
