#include "runtime/gpu/driver.h"

#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "ir/text.h"
#include "runtime/gpu/graphs.h"

namespace upfuse::runtime {
namespace {

std::string error_text(const Driver& api, CUresult result) {
  const char* text = "unknown error";
  return api.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : str("error ", static_cast<int>(result));
}

CUdeviceptr address_of(const void* memory) { return std::bit_cast<CUdeviceptr>(memory); }

/// Retained for the life of the process, as the CUDA runtime does: making one takes a good part of a second.
CUcontext primary_context(CUdevice device) {
  static std::mutex mutex;
  static std::map<CUdevice, CUcontext> contexts;
  const std::lock_guard lock(mutex);
  CUcontext& context = contexts[device];
  if (context == nullptr) check(driver().cuDevicePrimaryCtxRetain(&context, device), "opening the GPU");
  return context;
}

}  // namespace

const Driver& driver() {
  // Never destroyed, so that a pipeline in a static object can still free its memory.
  static const Driver* const instance = [] {
    auto api = std::make_unique<const Driver>();
    int version = 0;
    api->cuDriverGetVersion(&version);
    if (version > 0 && version / 1000 < CUDA_VERSION / 1000)
      api->library.refuse(
          str("is too old: it is for CUDA ", version / 1000, ", and this build needs ", CUDA_VERSION / 1000));
    if (const CUresult result = api->cuInit(0))
      fail("the NVIDIA driver does not start: ", error_text(*api, result), "; see nvidia-smi and CUDA_VISIBLE_DEVICES");
    return api.release();
  }();
  return *instance;
}

void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) fail("CUDA failed while ", action, ": ", error_text(driver(), result));
}

int gpu_count() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting GPUs");
  return count;
}

Context::Context(int device) {
  const Driver& api = driver();
  const int count = gpu_count();
  if (std::max(device, 0) >= count) fail("there is no GPU ", std::max(device, 0), ": this machine has ", count);
  CUdevice wanted = 0;
  check(api.cuDeviceGet(&wanted, std::max(device, 0)), "finding the GPU");
  check(api.cuCtxGetCurrent(&context_), "finding the current context");
  if (context_ != nullptr) check(api.cuCtxGetDevice(&device_), "finding the current GPU");
  if (context_ == nullptr || (device >= 0 && device_ != wanted)) {
    device_ = wanted;
    context_ = primary_context(wanted);
  } else if (is_green(nullptr)) {
    context_ = primary_context(device_);
  }
}

bool Context::is_current_as_green() const {
  CUdevice device = 0;
  return is_green(nullptr) && driver().cuCtxGetDevice(&device) == CUDA_SUCCESS && device == device_ &&
         context_ == primary_context(device_);
}

int Context::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device_), "asking about the GPU");
  return value;
}

std::string Context::card() const {
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size(), device_), "asking for the GPU's name");
  return name.data();
}

compiler::Target Context::target() const {
  compiler::Target target = compiler::Target::typical(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                                                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  target.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  target.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  // Two transfers a cycle, of which a kernel gets about nine tenths.
  const double rate = 0.9 * 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                      attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  if (rate > 0) target.memory_bytes_per_second = rate;
  // Under load a Hopper stays well below the clock that it reports, and its rates are fitted to the typical one.
  if (const int kilohertz = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE); kilohertz > 0 && !target.has_wgmma())
    target.cycles_per_second = 1e3 * kilohertz;
  // Where a chip is sold as a GeForce too, only that has half the rate for sums in float32.
  constexpr double kGeForceRate = 128;
  if (target.tensor_rate == kGeForceRate && card().find("GeForce") == std::string::npos)
    target.tensor_rate = target.mma_rate = 2 * kGeForceRate;
  return target;
}

compiler::Target Context::planned_target() const {
  const compiler::Target own = target();
  const char* other = std::getenv("UPFUSE_PLAN_FOR");
  try {
    return other == nullptr || *other == 0 ? own : own.standing_in_for(other);
  } catch (const Error& error) {
    fail("UPFUSE_PLAN_FOR: ", error.what());
  }
}

size_t Context::free_bytes() const {
  const Scope scope(*this);
  size_t free = 0;
  size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "asking about the GPU's memory");
  return free;
}

void Context::synchronize(const char* action) const {
  const Aside aside(*this);
  synchronize_between_captures(action);
}

Context::Scope::Scope(const Context& context, bool keeps_green) {
  CUcontext current = nullptr;
  driver().cuCtxGetCurrent(&current);
  if (current == context.context_ || (keeps_green && current != nullptr && context.is_current_as_green())) return;
  pushed_ = driver().cuCtxPushCurrent(context.context_) == CUDA_SUCCESS;
}

Context::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

Context::Aside::Aside(const Context& context) : scope_(context, /*keeps_green=*/false) {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}
Context::Aside::~Aside() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

DeviceMemory::DeviceMemory(const Context& context, size_t bytes) : memory_(nullptr, Free{context}), size_(bytes) {
  if (bytes == 0) return;
  const Context::Aside aside(context);
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, bytes);
  if (result != CUDA_SUCCESS) {
    fail("CUDA failed while allocating ", bytes_text(static_cast<double>(bytes)), ": ", error_text(driver(), result),
         result == CUDA_ERROR_OUT_OF_MEMORY ? "; a large input can run in pieces, with run --memory or a Tiler" : "");
  }
  memory_.reset(std::bit_cast<char*>(address));
}

void DeviceMemory::Free::operator()(char* memory) const {
  const Context::Aside aside(context);
  driver().cuMemFree(address_of(memory));
}

void DeviceMemory::upload(const void* source, size_t offset, size_t bytes) const {
  runtime::upload(memory_.get_deleter().context, data() + offset, source, bytes);
}

void DeviceMemory::download(void* target, size_t offset, size_t bytes) const {
  runtime::download(memory_.get_deleter().context, target, data() + offset, bytes);
}

void DeviceMemory::fill(unsigned char byte, CUstream stream) const {
  const Context::Scope scope(memory_.get_deleter().context);
  if (size_ > 0) check(driver().cuMemsetD8Async(address_of(data()), byte, size_, stream), "filling memory");
}

void upload(const Context& context, void* target, const void* source, size_t bytes) {
  const Context::Aside aside(context);
  context.synchronize();
  if (bytes > 0) check(driver().cuMemcpyHtoD(address_of(target), source, bytes), "uploading");
  // The copy may still be under way, and only the default stream would wait for it.
  context.synchronize("uploading");
}

void download(const Context& context, void* target, const void* source, size_t bytes) {
  const Context::Aside aside(context);
  context.synchronize();
  if (bytes > 0) check(driver().cuMemcpyDtoH(target, address_of(source), bytes), "downloading");
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(stream, &capture), "asking about the stream");
  return capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

Event::Event(const Context& context) : event_(nullptr, driver().cuEventDestroy) {
  const Context::Aside aside(context);
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "making an event");
  event_.reset(event);
}

std::optional<Allocation> allocation_at(uintptr_t address) {
  unsigned type = 0;
  unsigned managed = 0;
  int device = 0;
  CUdeviceptr start = 0;
  size_t size = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                   CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, names.size()> values{&type, &managed, &device, &start, &size};
  const CUresult result = driver().cuPointerGetAttributes(names.size(), names.data(), values.data(), address);
  if (result != CUDA_ERROR_INVALID_VALUE) check(result, "asking about a pointer");
  if (managed == 0 && type != CU_MEMORYTYPE_DEVICE) return {};
  return Allocation{std::max<uintptr_t>(start + size, address), managed != 0 ? std::nullopt : std::optional(device)};
}

bool is_plain_allocation(uintptr_t address) {
  unsigned plain = 0;
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
  void* value = &plain;
  return driver().cuPointerGetAttributes(1, &name, &value, address) == CUDA_SUCCESS && plain != 0;
}

}  // namespace upfuse::runtime
