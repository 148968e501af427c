#include "runtime/cache/kernel_cache.h"

#include <atomic>
#include <mutex>

#include "compiler/toolchain/nvrtc.h"
#include "runtime/cache/disk_cache.h"
#include "upfuse/program.h"

namespace upfuse {
namespace {

constexpr size_t kMaxCubinsInMemory = 512;

std::atomic<int64_t> compilations = 0;

}  // namespace

int64_t compilation_count() { return compilations; }

namespace runtime {

Cubin cubin_of(const std::string& source, const compiler::Target& target) {
  static std::mutex mutex;
  static std::map<std::string, Cubin> in_memory;
  const std::string key = compiler::compilation_key(source, target);
  {
    const std::lock_guard lock(mutex);
    if (in_memory.contains(key)) return in_memory.at(key);
  }
  std::optional<std::string> cubin = read_cache(key);
  if (!cubin) {
    cubin = compiler::compile_kernel(source, target).cubin;
    ++compilations;
    write_cache(key, *cubin);
  }
  const std::lock_guard lock(mutex);
  if (in_memory.size() >= kMaxCubinsInMemory) in_memory.clear();
  return in_memory[key] = std::make_shared<const std::string>(std::move(*cubin));
}

std::string registers_of(const std::string& source, const compiler::Target& target) {
  const std::string key = compiler::compilation_key(source, target);
  if (const std::optional<std::string> known = read_cache(key + "-registers")) return *known;
  const compiler::CompiledKernel kernel = compiler::compile_kernel(source, target);
  ++compilations;
  write_cache(key, kernel.cubin);
  write_cache(key + "-registers", kernel.registers());
  return kernel.registers();
}

std::vector<Cubin> cubins_of(const compiler::Plan& plan, Reporter& reporter) {
  std::vector<Cubin> cubins(plan.kernels.size());
  reporter.for_each("compiling", cubins.size(),
                    [&](size_t i) { cubins[i] = cubin_of(plan.kernels[i].source, plan.target); });
  return cubins;
}

}  // namespace runtime
}  // namespace upfuse
