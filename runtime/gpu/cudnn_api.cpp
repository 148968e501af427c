#include "runtime/gpu/cudnn_api.h"

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include "ir/text.h"
#include "runtime/gpu/driver.h"

namespace upfuse::runtime {
namespace {

std::atomic<bool> is_exiting = false;

struct IdleHandles {
  std::mutex mutex;
  std::multimap<unsigned long long, cudnnHandle_t> by_context;
};

IdleHandles& idle_handles() {
  // Never destroyed, since a pipeline in a static object gives its handles back late.
  static auto* const instance = new IdleHandles;
  return *instance;
}

}  // namespace

const Cudnn& cudnn() {
  // Never destroyed, like the driver.
  static const Cudnn* const instance = [] {
    auto api = std::make_unique<const Cudnn>();
    if (const size_t version = api->cudnnGetVersion(); version < 90000)
      api->library.refuse(str("is too old: it is version ", version));
    return api.release();
  }();
  return *instance;
}

bool has_cudnn() {
  try {
    return cudnn().cudnnGetVersion() > 0;
  } catch (const Error&) {
    return false;
  }
}

void check(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN failed while ", action, ": ", cudnn().cudnnGetErrorString(status));
}

void stop_destroying_at_exit() {
  std::atexit([] { is_exiting = true; });
}

Handle::Handle() {
  // Not the context's address, which a later one may have again.
  check(driver().cuCtxGetId(nullptr, &context_), "starting cuDNN");
  IdleHandles& idle = idle_handles();
  const std::lock_guard lock(idle.mutex);
  if (auto entry = idle.by_context.extract(context_)) {
    handle_ = entry.mapped();
  } else {
    check(cudnn().cudnnCreate(&handle_), "starting");
  }
}

Handle::~Handle() {
  IdleHandles& idle = idle_handles();
  const std::lock_guard lock(idle.mutex);
  idle.by_context.emplace(context_, handle_);
}

Descriptor::State::~State() {
  if (handle != nullptr && !is_exiting) cudnn().cudnnBackendDestroyDescriptor(handle);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  check(cudnn().cudnnBackendCreateDescriptor(type, &state_->handle), "making a descriptor");
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& other) {
  state_->parts.push_back(other.state_);
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
}

Descriptor& Descriptor::set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                                  const void* values) {
  check(cudnn().cudnnBackendSetAttribute(get(), name, type, count, values), "describing a convolution");
  return *this;
}

bool Descriptor::try_finalize() const { return cudnn().cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

const Descriptor& Descriptor::finalize(const char* action) const {
  check(cudnn().cudnnBackendFinalize(get()), action);
  return *this;
}

int64_t Descriptor::read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most,
                         void* values) const {
  int64_t count = 0;
  check(cudnn().cudnnBackendGetAttribute(get(), name, type, most, &count, values), "asking about an engine");
  return std::min(count, most);
}

std::vector<Descriptor> Descriptor::children(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                             int64_t most) const {
  std::vector<Descriptor> list;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (int64_t i = 0; i < most; ++i) {
    handles.push_back(list.emplace_back(type).get());
    list.back().state_->parts.push_back(state_);
  }
  list.erase(list.begin() + read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, handles.data()), list.end());
  return list;
}

}  // namespace upfuse::runtime
