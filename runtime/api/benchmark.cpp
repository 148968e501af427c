#include "upfuse/benchmark.h"

#include <chrono>
#include <mutex>

#include "ir/reference/reference.h"
#include "ir/text.h"
#include "runtime/api/internals.h"
#include "runtime/testbed.h"
#include "runtime/tuner.h"

namespace upfuse {
namespace {

constexpr int kRepeats = 15;
/// The share of the tensor cores' nominal rate that large matrix products reach.
constexpr double kTensorEfficiency = 0.87;

/// Bytes read and written each second by a kernel that only negates. Measured once for each card.
double copy_rate(const runtime::Context& context) {
  static std::mutex mutex;
  static std::map<std::string, double> rates;
  const std::lock_guard lock(mutex);
  double& rate = rates[context.card()];
  if (rate > 0) return rate;
  const Spec copy = Spec::from_string("{inputs: {x: [268435456]}, ops: [neg]}");
  const std::unique_ptr<runtime::Executable> executable = compile(context, internals(copy), {});
  runtime::Testbed testbed(context, internals(copy), copy.random_inputs());
  return rate = 2e3 * static_cast<double>(copy.inputs()[0].bytes()) / testbed.median_ms(*executable, kRepeats);
}

/// The work of the spec as it is written, whatever the compiler makes of it.
Timing written_work(const Spec& spec) {
  Timing work{spec.name()};
  for (const std::vector<TensorInfo>& infos : {spec.inputs(), spec.weights(), spec.outputs()}) {
    for (const TensorInfo& info : infos) work.bytes += static_cast<double>(info.bytes());
  }
  const std::vector<ir::Value>& values = internals(spec).values;
  for (const ir::Op& op : internals(spec).ops) {
    const auto* conv = std::get_if<ir::ConvOp>(&op.detail);
    if (conv == nullptr) continue;
    const Shape& grid = values[conv->transposed ? op.input : op.result].shape;
    const int64_t pixels = elements(grid).hint() / grid[1].hint();
    work.flops += 2 * static_cast<double>(pixels) * static_cast<double>(elements(values[conv->weight].shape).hint());
  }
  return work;
}

Verification verify(const ir::Spec& spec, const Tensors& tensors, const runtime::Testbed& testbed) {
  if (!samples_are_independent(spec) || spec.values[0].shape[0].hint() <= 2) {
    return compare(spec, testbed.outputs(), run_reference(spec, tensors));
  }
  const Ints samples{0, spec.values[0].shape[0].hint() - 1};
  return compare(spec, testbed.samples_of_outputs(samples), run_reference_on_samples(spec, tensors, samples));
}

}  // namespace

BenchmarkResult benchmark(const Spec& spec, const Options& options) {
  const runtime::Context context(options.device);
  BenchmarkResult result;
  result.card = context.card();
  const auto start = std::chrono::steady_clock::now();
  const std::unique_ptr<runtime::Executable> executable = compile(context, internals(spec), options);
  result.compile_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  const compiler::Plan& plan = *executable->plan();

  result.pipeline = written_work(spec);
  const double flop_rate = 2 * kTensorEfficiency * plan.target.tensor_rate * plan.target.multiprocessors *
                           plan.target.cycles_per_second * (internals(spec).dtype == DType::Float32 ? 1 : 2);
  result.floor_ms = 1e3 * std::max(result.pipeline.bytes / copy_rate(context), result.pipeline.flops / flop_rate);

  Tensors tensors = spec.random_inputs();
  tensors.merge(spec.random_weights());
  executable->bind(tensors);
  runtime::Testbed testbed(context, internals(spec), tensors);
  testbed.run(*executable);
  result.verification = verify(internals(spec), tensors, testbed);
  result.pipeline.ms = testbed.median_ms(*executable, kRepeats);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const compiler::Step& step = plan.steps[i];
    const double ms = plan.steps.size() == 1 ? result.pipeline.ms : testbed.median_ms(*executable, kRepeats, i);
    result.steps.push_back({step.title(), ms, plan.bytes_of(step.buffers), 2 * step.multiplies});
  }
  for (const compiler::Choice& choice : plan.choices) result.schedules.push_back(str(choice.key, ": ", choice.taken));
  result.workspace_bytes = executable->workspace_bytes(internals(spec).dim_hints);
  return result;
}

}  // namespace upfuse
