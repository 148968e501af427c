#pragma once

// The CUDA Driver API, opened on first use, and owners for its resources.

#include <cuda.h>

#include <memory>
#include <optional>

#include "compiler/toolchain/target.h"
#include "ir/shared_library.h"

namespace upfuse::runtime {

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

struct Driver {
  SharedLibrary library{"the NVIDIA driver", "UPFUSE_DRIVER_LIBRARY", "libcuda.so.1", "", "install or update it"};
  UPFUSE_IMPORT(cuInit);
  UPFUSE_IMPORT(cuDriverGetVersion);
  UPFUSE_IMPORT(cuGetErrorString);
  UPFUSE_IMPORT(cuDeviceGetCount);
  UPFUSE_IMPORT(cuDeviceGet);
  UPFUSE_IMPORT(cuDeviceGetName);
  UPFUSE_IMPORT(cuDeviceGetAttribute);
  UPFUSE_IMPORT(cuDevicePrimaryCtxRetain);
  UPFUSE_IMPORT(cuCtxGetCurrent);
  UPFUSE_IMPORT(cuCtxGetDevice);
  UPFUSE_IMPORT(cuCtxGetId);
  UPFUSE_IMPORT(cuCtxPushCurrent);
  UPFUSE_IMPORT(cuCtxPopCurrent);
  UPFUSE_IMPORT(cuCtxSynchronize);
  UPFUSE_IMPORT(cuMemAlloc);
  UPFUSE_IMPORT(cuMemFree);
  UPFUSE_IMPORT(cuMemHostAlloc);
  UPFUSE_IMPORT(cuMemFreeHost);
  UPFUSE_IMPORT(cuMemGetInfo);
  UPFUSE_IMPORT(cuMemcpyHtoD);
  UPFUSE_IMPORT(cuMemcpyHtoDAsync);
  UPFUSE_IMPORT(cuMemcpyDtoH);
  UPFUSE_IMPORT(cuMemcpyDtoHAsync);
  UPFUSE_IMPORT(cuMemcpyAsync);
  UPFUSE_IMPORT(cuMemcpy2DAsync);
  UPFUSE_IMPORT(cuMemsetD8Async);
  UPFUSE_IMPORT(cuMemsetD2D8Async);
  UPFUSE_IMPORT(cuPointerGetAttributes);
  UPFUSE_IMPORT(cuModuleLoadData);
  UPFUSE_IMPORT(cuModuleUnload);
  UPFUSE_IMPORT(cuModuleGetFunction);
  UPFUSE_IMPORT(cuFuncGetAttribute);
  UPFUSE_IMPORT(cuFuncSetAttribute);
  UPFUSE_IMPORT(cuLaunchKernelEx);
  UPFUSE_IMPORT(cuTensorMapEncodeTiled);
  UPFUSE_IMPORT(cuThreadExchangeStreamCaptureMode);
  UPFUSE_IMPORT(cuStreamCreate);
  UPFUSE_IMPORT(cuStreamDestroy);
  UPFUSE_IMPORT(cuStreamSynchronize);
  UPFUSE_IMPORT(cuStreamGetId);
  UPFUSE_IMPORT(cuStreamWaitEvent);
  UPFUSE_IMPORT(cuStreamIsCapturing);
  UPFUSE_IMPORT(cuStreamBeginCapture);
  UPFUSE_IMPORT(cuStreamEndCapture);
  UPFUSE_IMPORT(cuGraphInstantiateWithFlags);
  UPFUSE_IMPORT(cuGraphLaunch);
  UPFUSE_IMPORT(cuGraphDestroy);
  UPFUSE_IMPORT(cuGraphExecDestroy);
  UPFUSE_IMPORT(cuUserObjectCreate);
  UPFUSE_IMPORT(cuGraphRetainUserObject);
  UPFUSE_IMPORT(cuEventCreate);
  UPFUSE_IMPORT(cuEventDestroy);
  UPFUSE_IMPORT(cuEventRecord);
  UPFUSE_IMPORT(cuEventRecordWithFlags);
  UPFUSE_IMPORT(cuEventElapsedTime);
};

/// Throws an Error if there is no working driver.
const Driver& driver();

/// Throws an Error that says what was being done.
void check(CUresult result, const char* action);

int gpu_count();

/// A CUDA context that somebody else owns: the caller's, or a device's primary one. It is never a green context, which
/// only restricts its primary one, and may end first.
class Context {
 public:
  /// `device` is as in Options.
  explicit Context(int device);

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] std::string card() const;
  [[nodiscard]] compiler::Target target() const;
  /// What specs are planned for: the same, unless UPFUSE_PLAN_FOR names another card.
  [[nodiscard]] compiler::Target planned_target() const;
  [[nodiscard]] size_t free_bytes() const;
  /// Waits for all work on the device, and throws if any of it failed.
  void synchronize(const char* action = "running") const;

  /// Makes the context current on this thread, and restores the caller's afterwards. It never throws, so destructors
  /// may use it; if the context is gone, the calls inside it fail. A green context of it stays current, so that the
  /// default stream is still the caller's.
  class Scope {
   public:
    explicit Scope(const Context& context, bool keeps_green = true);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_ = false;
  };

  /// The same, for work that is no part of any stream's, such as freeing or waiting for all. It leaves captures that
  /// are under way alone, and steps out of a green context.
  class Aside {
   public:
    explicit Aside(const Context& context);
    Aside(const Aside&) = delete;
    Aside& operator=(const Aside&) = delete;
    ~Aside();

   private:
    Scope scope_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

 private:
  [[nodiscard]] int attribute(CUdevice_attribute which) const;
  [[nodiscard]] bool is_current_as_green() const;

  CUcontext context_ = nullptr;
  CUdevice device_ = 0;
};

class DeviceMemory {
 public:
  DeviceMemory(const Context& context, size_t bytes);

  [[nodiscard]] char* data() const { return memory_.get(); }
  [[nodiscard]] size_t size() const { return size_; }
  /// Both wait for all work on the device.
  void upload(const void* source, size_t offset, size_t bytes) const;
  void download(void* target, size_t offset, size_t bytes) const;
  void fill(unsigned char byte, CUstream stream) const;

 private:
  struct Free {
    Context context;
    void operator()(char* memory) const;
  };

  std::unique_ptr<char, Free> memory_;
  size_t size_;
};

/// Both wait for all work on the context's device.
void upload(const Context& context, void* target, const void* source, size_t bytes);
void download(const Context& context, void* target, const void* source, size_t bytes);

bool is_capturing(CUstream stream);

/// For ordering streams, not for timing.
class Event {
 public:
  explicit Event(const Context& context);

  [[nodiscard]] CUevent get() const { return event_.get(); }

 private:
  Owned<CUevent> event_;
};

/// What the driver knows of the device memory around an address.
struct Allocation {
  uintptr_t end;
  /// Managed memory is on none.
  std::optional<int> device;
};

/// Empty for host memory, and where nothing is mapped.
std::optional<Allocation> allocation_at(uintptr_t address);
/// From cuMemAlloc or cudaMalloc, and so in one piece.
bool is_plain_allocation(uintptr_t address);

}  // namespace upfuse::runtime
