// An inline module's own calls: those that it makes while it may block. Freestanding.
#pragma once

#include "guest/inline/executor.hpp"

namespace weir {

/// Serves as `Base`, which is Kernel or a class derived from it.
template <class Base = Kernel>
class BareKernel : public Base {
 protected:
  ~BareKernel() = default;

 private:
  long make_call(long number, const std::array<long, 6>& all) final {
    return system_call(number, all[0], all[1], all[2], all[3], all[4], all[5]);
  }
};

enum class OwnRequest : uint8_t { granted, refused, stale };

/// Takes a request of `module` through the modules after it, and reports it as done.
/// `stale` means that the stack has changed, or that the waiter has given up.
OwnRequest admit_own_request(const StackView& stack, size_t module, Request request, Waiter& waiter);

}  // namespace weir
