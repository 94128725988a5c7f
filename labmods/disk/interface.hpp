// The kernel's asynchronous interfaces to a file.
#pragma once

#include <memory>
#include <weir/device.hpp>

namespace weir::labmods {

class KernelInterface {
 public:
  /// How many requests the kernel is given at a time. The rest wait in the driver.
  static constexpr unsigned depth = 256;

  virtual ~KernelInterface() = default;
  /// Takes a read or a write, which the next `poll` hands to the kernel.
  virtual void add(Request& request) = 0;
  /// Releases the requests that have completed. Returns true while other requests remain.
  virtual bool poll() = 0;
  /// Becomes readable when a request has completed.
  [[nodiscard]] virtual int descriptor() const = 0;
  virtual void forget(std::span<std::byte> /*buffers*/) {}
};

using Opened = Result<std::unique_ptr<KernelInterface>>;

/// `device` may be opened later.
Opened open_io_uring(const FileDevice& device, Executor& executor);
Opened open_libaio(const FileDevice& device, Executor& executor);

}  // namespace weir::labmods
