#pragma once

#include "runtime/execute/module.h"
#include "runtime/pieces/view.h"

namespace upfuse::runtime {

/// Collects copies, so that those within the device share a launch. None may write what another reads or writes.
class Copier {
 public:
  /// Without a context all memory is the host's. Unless it `compiles` its kernel, the driver makes every copy.
  Copier(std::optional<Context> context, bool compiles);
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier();

  /// The stream of the copies that follow. It drops any that a failure has left.
  void start(CUstream stream);
  /// The context must be current for these two.
  void add(const View& target, const View& source);
  void flush();

 private:
  void copy_by_driver(const Copy& copy, bool is_from_host, bool is_to_host) const;

  std::optional<Context> context_;
  std::optional<Module> kernel_;
  bool starts_early_ = false;
  CUstream stream_ = nullptr;
  std::vector<Copy> copies_;
};

}  // namespace upfuse::runtime
