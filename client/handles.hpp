// What the files of the C API share.
#pragma once

#include "client/blocking_call.hpp"

struct weir_stack {
  std::shared_ptr<weir::native::NativeStack> stack;
  /// Of a handle that weir_kv_snapshot has made: the snapshot's number, and the fork count of the process that ends it.
  uint64_t snapshot = 0;
  uint32_t forks = 0;
};

namespace weir::native {

/// Tells the store, if it can still be reached. Otherwise the snapshot expires.
void end_snapshot(weir_stack& snapshot) noexcept;

/// Checks that none of the `needed` is null, and lets no exception out.
template <class Call, class... Pointers>
auto guarded(Call call, Pointers*... needed) -> decltype(call()) {
  try {
    if ((... || (needed == nullptr))) return refuse(EINVAL, "an argument is NULL");
    return call();
  } catch (const std::bad_alloc&) {
    return refuse(ENOMEM, "out of memory");
  } catch (const std::exception& error) {
    return refuse(EIO, error.what());
  }
}

}  // namespace weir::native
