// Gives the passes in src/registry.rs what MLIR's C API cannot: options, and a place in its registry.

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Pass.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

using namespace mlir;

namespace {

/// These two mirror `RawOption` and `Definition` in src/registry.rs.
struct RawOption {
  MlirStringRef name, description, initial;
};
struct Definition {
  const void *self;
  MlirStringRef argument, description;
  RawOption options[11];
  size_t numOptions;
};

using ErrorHandler = function_ref<LogicalResult(const Twine &)>;

} // namespace

// In src/registry.rs. `values` holds one string for each of the definition's options.
extern "C" {
bool hlolink_pass_check(const void *self, const MlirStringRef *values, MlirStringCallback fail, void *);
bool hlolink_pass_run(const void *self, const MlirStringRef *values, MlirOperation module);
void hlolink_pipeline_build(const void *self, const MlirStringRef *values, MlirOpPassManager into);
}

namespace {

/// A definition's options, declared on a pass or on a pipeline's option set.
template <typename Owner> class Options {
public:
  Options(Owner &owner, const Definition &definition) : self(definition.self) {
    for (const RawOption &raw : ArrayRef(definition.options, definition.numOptions)) {
      StringRef initial = unwrap(raw.initial);
      bool isSwitch = initial == "true" || initial == "false";
      options.push_back(std::make_unique<Option>(owner, unwrap(raw.name), llvm::cl::desc(unwrap(raw.description)),
                                                 llvm::cl::init(initial.str()),
                                                 isSwitch ? llvm::cl::ValueOptional : llvm::cl::ValueRequired));
    }
  }

  SmallVector<MlirStringRef> values() const {
    return llvm::map_to_vector(options, [](auto &option) { return wrap(StringRef(option->getValue())); });
  }

  /// Unlike a pipeline's text, this takes any path as it is.
  void set(const MlirStringRef *values) {
    for (auto [index, option] : llvm::enumerate(options))
      *option = unwrap(values[index]).str();
  }

  LogicalResult check(ErrorHandler handler) const {
    auto fail = [](MlirStringRef message, void *handler) {
      (void)(*static_cast<ErrorHandler *>(handler))(unwrap(message));
    };
    return success(hlolink_pass_check(self, values().data(), fail, &handler));
  }

private:
  using Option = typename Owner::template Option<std::string>;
  const void *self;
  std::vector<std::unique_ptr<Option>> options;
};

class RustPass final : public OperationPass<ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RustPass)

  explicit RustPass(const Definition &definition, bool isInterim = false)
      : OperationPass(TypeID::get<RustPass>()), definition(definition), isInterim(isInterim),
        options(*this, definition) {}

  StringRef getName() const final { return getArgument(); }
  StringRef getArgument() const final { return unwrap(definition.argument); }
  StringRef getDescription() const final { return unwrap(definition.description); }
  std::unique_ptr<Pass> clonePass() const final {
    return std::make_unique<RustPass>(definition, isInterim);
  }

  LogicalResult initializeOptions(StringRef text, ErrorHandler handler) final {
    return success(succeeded(Pass::initializeOptions(text, handler)) && succeeded(options.check(handler)));
  }

  void setOptions(const MlirStringRef *values) { options.set(values); }

  void runOnOperation() final {
    if (!hlolink_pass_run(definition.self, options.values().data(), wrap(getOperation().getOperation())))
      signalPassFailure();
    // This spares a verification, which costs more than the pass. No pass of ours reads an analysis,
    // and the last of the pipeline both drops them all and has the module verified.
    if (isInterim)
      markAllAnalysesPreserved();
  }

private:
  Definition definition;
  /// Whether another of our passes is sure to follow.
  bool isInterim;
  Options<Pass> options;
};

} // namespace

extern "C" {

MlirPass hlolinkCreatePass(const Definition *definition, const MlirStringRef *values, bool isInterim) {
  auto *pass = new RustPass(*definition, isInterim);
  pass->setOptions(values);
  return wrap(static_cast<Pass *>(pass));
}

void hlolinkRegisterPass(const Definition *definition) {
  registerPass([definition = *definition] { return std::make_unique<RustPass>(definition); });
}

void hlolinkRegisterPipeline(const Definition *definition) {
  auto build = [definition = *definition](OpPassManager &into, StringRef text, ErrorHandler handler) {
    if (into.getOpName().value_or("builtin.module") != "builtin.module")
      return handler(unwrap(definition.argument) + " runs on builtin.module, not on " + *into.getOpName());
    detail::PassOptions owner;
    Options options(owner, definition);
    std::string errors;
    llvm::raw_string_ostream stream(errors);
    if (failed(owner.parseFromString(text, stream)))
      return handler(errors);
    if (failed(options.check(handler)))
      return failure();
    hlolink_pipeline_build(definition.self, options.values().data(), wrap(&into));
    return success();
  };
  auto describe = [definition = *definition](function_ref<void(const detail::PassOptions &)> show) {
    detail::PassOptions owner;
    Options options(owner, definition);
    show(owner);
  };
  registerPassPipeline(unwrap(definition->argument), unwrap(definition->description), build, describe);
}

/// The C API cannot both name a source and wrap its ops in a module. `text` ends in a NUL.
MlirModule hlolinkParseModule(MlirContext context, MlirStringRef text, MlirStringRef name) {
  return wrap(parseSourceString<ModuleOp>(unwrap(text), unwrap(context), unwrap(name)).release());
}

} // extern "C"
