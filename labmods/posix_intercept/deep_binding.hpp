// A library that is loaded with RTLD_DEEPBIND looks in its own dependencies first, so it finds the C library's
// functions and not the wrappers. So does dlsym on a library's handle.
#pragma once

#include <string_view>

namespace weir::intercept {

/// Before such a library is loaded: makes the symbol tables of glibc, libaio and liburing name the wrappers. Returns
/// why some calls will escape all the same, or nothing.
std::string_view prepare_for_deep_binding();

/// The same for glibc alone, before the program is given a handle of it.
void redirect_glibc();

/// Before dlsym looks for `name` in a library and its dependencies.
void prepare_for_lookup(const void* handle, const char* name);

/// Reports a liburing that such a library has brought with it, which was bound before it could be redirected.
void check_deep_bindings();
/// In the child of a fork, where a thread that is gone may hold the loader's lock.
void end_deep_binding_checks();

}  // namespace weir::intercept
