#include "runtime/cache/kernel_cache.h"

#include <atomic>
#include <future>
#include <mutex>

#include "ir/text.h"
#include "runtime/cache/disk_cache.h"
#include "upfuse/program.h"

namespace upfuse {
namespace {

constexpr size_t kMaxCubinsInMemory = 1024;

std::atomic<int64_t> compilations = 0;

/// An entry is a line with the registers and the spilled bytes, then the cubin.
runtime::MachineCode read_or_compile(const std::string& key, const std::string& source,
                                     const compiler::Target& target) {
  std::optional<std::string> entry = runtime::read_cache(key);
  if (!entry) {
    const compiler::CompiledKernel kernel = compiler::compile_kernel(source, target);
    ++compilations;
    entry = str(kernel.registers.used, " ", kernel.registers.spilled_bytes, "\n", kernel.cubin);
    runtime::write_cache(key, *entry);
  }
  const auto [numbers, cubin] = llvm::StringRef(*entry).split('\n');
  return {std::make_shared<const std::string>(cubin),
          {std::stoll(numbers.str()), std::stoll(numbers.split(' ').second.str())}};
}

}  // namespace

int64_t compilation_count() { return compilations; }

namespace runtime {

MachineCode machine_code_of(const std::string& source, const compiler::Target& target) {
  static std::mutex mutex;
  static std::map<std::string, std::shared_future<MachineCode>> in_memory;
  const std::string key = compiler::compilation_key(source, target);
  std::unique_lock lock(mutex);
  if (in_memory.size() >= kMaxCubinsInMemory) in_memory.clear();
  // Whoever asks first does the work, and the others wait for it.
  const std::shared_future<MachineCode> code =
      in_memory.try_emplace(key, std::async(std::launch::deferred, read_or_compile, key, source, target)).first->second;
  lock.unlock();
  try {
    return code.get();
  } catch (...) {
    lock.lock();
    in_memory.erase(key);
    throw;
  }
}

int64_t spilled_bytes(const compiler::Routine& routine, const compiler::Target& target) {
  int64_t bytes = 0;
  for (const compiler::Kernel& kernel : routine.kernels)
    bytes += machine_code_of(kernel.source, target).registers.spilled_bytes;
  return bytes;
}

std::vector<Cubin> cubins_of(const compiler::Plan& plan, Reporter& reporter) {
  std::vector<Cubin> cubins(plan.kernels.size());
  reporter.for_each("compiling", cubins.size(),
                    [&](size_t i) { cubins[i] = cubin_of(plan.kernels[i].source, plan.target); });
  return cubins;
}

}  // namespace runtime
}  // namespace upfuse
