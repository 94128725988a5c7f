// A library that is loaded with RTLD_DEEPBIND looks in its own dependencies first, so it finds the C library's
// functions and not the wrappers. So does dlsym on the C library's handle.
#pragma once

#include <string_view>

namespace weir::intercept {

/// Before such a library, or the C library itself, is loaded: makes the symbol tables of glibc, libaio and liburing
/// name the wrappers. Returns why some calls will escape all the same, or nothing.
std::string_view redirect_symbols_to_wrappers(bool binds_deeply);

/// Reports a liburing that such a library has brought with it, which was bound before it could be redirected.
void check_deep_bindings();

}  // namespace weir::intercept
