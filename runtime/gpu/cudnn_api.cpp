#include "runtime/gpu/cudnn_api.h"

#include <atomic>
#include <cstdlib>

#include "ir/text.h"

namespace upfuse::runtime {
namespace {

std::atomic<bool> is_exiting = false;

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

cudnnStatus_t destroy_handle(cudnnHandle_t handle) {
  return is_exiting ? CUDNN_STATUS_SUCCESS : cudnn().cudnnDestroy(handle);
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
