#include "upfuse/bundle.h"

#include <llvm/Support/FileSystem.h>

#include "runtime/api/internals.h"
#include "runtime/bundle/bundle_file.h"
#include "runtime/bundle/stored_plan.h"
#include "runtime/files/file_io.h"
#include "runtime/tuner.h"
#include "upfuse/files.h"

namespace upfuse {

using runtime::StoredPlan;

const std::vector<StoredPlan>& internals(const Bundle& bundle) { return *bundle.plans_; }

Bundle::Bundle(Spec spec, std::vector<StoredPlan> plans)
    : spec_(std::move(spec)), plans_(std::make_shared<const std::vector<StoredPlan>>(std::move(plans))) {}

Bundle Bundle::build(const Spec& spec, const Options& options, const std::vector<std::string>& architectures) {
  std::map<int, compiler::Target> targets;
  for (const std::string& name : architectures) {
    const compiler::Target target = compiler::Target::named(name);
    targets[target.architecture] = target;
  }
  if (targets.empty()) fail("a bundle needs an architecture");
  const int at_hand = options.tune ? runtime::Context(options.device).target().architecture : 0;
  if (options.tune && !targets.contains(at_hand))
    fail("cannot tune for ", join(architectures), " on a GPU that is sm_", at_hand);
  std::vector<StoredPlan> plans;
  for (const auto& [architecture, target] : targets) {
    const runtime::Planned planned = architecture == at_hand
                                         ? plan_for_card(runtime::Context(options.device), internals(spec), options)
                                         : runtime::plan_for_architecture(target, internals(spec), options);
    plans.push_back({planned.plan, runtime::cubins_of(*planned.plan), planned.tuned_on, describe(*planned.plan)});
  }
  // By way of its bytes, so that it behaves as it will after loading.
  return from_bytes(Bundle(spec, std::move(plans)).bytes());
}

Bundle Bundle::from_file(const std::string& path) { return from_bytes(read_file(path)->getBuffer(), path); }

Bundle Bundle::from_bytes(std::string_view bytes, const std::string& origin) try {
  runtime::Archive archive(runtime::unseal(bytes));
  std::string name;
  std::string yaml;
  std::vector<std::string> dims;
  std::vector<StoredPlan> plans;
  archive("name", name);
  archive("spec", yaml);
  archive("dims", dims);
  const Spec spec = Spec::from_string(yaml, name + ".yaml");
  archive.spec = &internals(spec);
  archive("plans", plans);
  archive.require_all_read();
  if (plans.empty() || dims != archive.spec->dim_names) fail("its plans do not fit its spec");
  return Bundle(spec, std::move(plans));
} catch (const Error& error) {
  fail("cannot load the bundle ", quote(origin), ": ", error.what());
}

bool Bundle::is_bundle(const std::string& path) {
  if (path.ends_with(".upfuse")) return true;
  // A look into a pipe would take its first bytes away.
  return llvm::sys::fs::is_regular_file(path) && read_start(path, runtime::kBundleMark.size()) == runtime::kBundleMark;
}

std::string Bundle::bytes() const {
  runtime::Archive archive;
  archive.spec = &internals(spec_);
  std::string name = spec_.name();
  std::string yaml = spec_.yaml();
  std::vector<std::string> dims = archive.spec->dim_names;
  std::vector<StoredPlan> plans = *plans_;
  archive("name", name);
  archive("spec", yaml);
  archive("dims", dims);
  archive("plans", plans);
  return runtime::seal(archive.bytes());
}

void Bundle::save(const std::string& path) const { save_file(path, bytes()); }

std::string Bundle::summary() const {
  std::string text;
  for (const StoredPlan& stored : *plans_) {
    const auto by_cudnn = llvm::count(stored.cubins, nullptr);
    const auto kernels = std::ssize(stored.cubins) - by_cudnn;
    text += str("sm_", stored.plan->target.architecture, ": ", kernels, kernels == 1 ? " kernel" : " kernels",
                by_cudnn > 0 ? ", needs cuDNN" : "", stored.tuned_on.empty() ? ", not tuned" : ", tuned on ",
                stored.tuned_on, "\n");
  }
  return text;
}

std::string Bundle::plan() const {
  std::string text;
  for (const StoredPlan& stored : *plans_) text += stored.description;
  return text;
}

}  // namespace upfuse
