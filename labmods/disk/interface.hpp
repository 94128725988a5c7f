// The kernel's asynchronous interfaces to a file.
#pragma once

#include <deque>
#include <memory>
#include <weir/device.hpp>

namespace weir::labmods {

class KernelInterface {
 public:
  /// How many requests the kernel is given at a time. The rest wait in the driver.
  static constexpr unsigned depth = 256;

  KernelInterface(const FileDevice& device, Executor& executor) : device_{device}, executor_{executor} {}
  virtual ~KernelInterface() = default;
  /// Takes a read or a write, which the next `poll` hands to the kernel.
  void add(Request& request) { waiting_.push_back(&request); }
  /// Releases the requests that have completed. Returns true while other requests remain.
  virtual bool poll() = 0;
  /// Becomes readable when a request has completed.
  [[nodiscard]] virtual int descriptor() const = 0;
  virtual void forget(std::span<std::byte> /*buffers*/) {}

 protected:
  const FileDevice& device_;
  Executor& executor_;
  unsigned in_kernel_ = 0;
  std::deque<Request*> waiting_;
};

using Opened = Result<std::unique_ptr<KernelInterface>>;

/// `device` may be opened later.
Opened open_io_uring(const FileDevice& device, Executor& executor);
Opened open_libaio(const FileDevice& device, Executor& executor);

}  // namespace weir::labmods
