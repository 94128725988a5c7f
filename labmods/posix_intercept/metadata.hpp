// Governing the calls that move no data.
#pragma once

#include <fcntl.h>
#include <linux/openat2.h>

#include <weir/request.hpp>

#include "base/function_ref.hpp"
#include "guest/door/stop_signals.hpp"

namespace weir::intercept {

/// What a call is about: a path, or with none the descriptor itself.
struct Target {
  int descriptor = AT_FDCWD;
  const char* path = nullptr;
  StopCheck stop{};
};

inline Target named(const char* path) { return {AT_FDCWD, path}; }
inline Target opened(int descriptor) { return {descriptor, nullptr}; }

/// `call` returns a negative number if it fails.
long govern_call(Op op, Target target, FunctionRef<long()> call);

/// For a call that names two places, as rename does: it is charged once, to the first that is governed.
long govern_call(Op op, Target target, Target other, FunctionRef<long()> call);

/// Charges for a call that the C library makes internally, past every wrapper.
void charge(Op op, Target target);

/// For the functions that open a file by way of the C library's own calls. `open` returns the new descriptor.
int govern_open(Target target, FunctionRef<int()> open);

/// For open and openat themselves.
int govern_open(Target target, int flags, mode_t mode, FunctionRef<int()> open);

int govern_openat2(Target target, const open_how* how, size_t size, FunctionRef<int()> open);

/// Whether the interposer may open files with a system call of its own.
void allow_own_open();

}  // namespace weir::intercept
