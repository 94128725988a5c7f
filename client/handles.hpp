// What the files of the C API share.
#pragma once

#include "client/blocking_call.hpp"

struct weir_stack {
  std::shared_ptr<weir::native::NativeStack> stack;
};

namespace weir::native {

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
