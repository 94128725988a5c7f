// dprintf and its kin. From glibc 2.37 on they write past stdio's jump tables, and so past the wrappers.
#include <unistd.h>

#include <cstdarg>

#include "guest/attach/kernel.hpp"
#include "process.hpp"
#include "wrap.hpp"

namespace weir::intercept {

WEIR_EXPORT(int, __vdprintf_chk, int descriptor, int checks, const char* format, va_list values);

namespace {

constexpr Next<"__vsnprintf_chk", int(char*, size_t, int, size_t, const char*, va_list), true> format_into;

/// This library is linked so that `write` means its own wrapper.
int write_all(int descriptor, const char* text, int length) {
  for (int done = 0; done < length;) {
    const ssize_t written = ::write(descriptor, text + done, static_cast<size_t>(length - done));
    if (written < 0) return -1;
    done += static_cast<int>(written);
  }
  return length;
}

/// With no malloc, since programs call it in signal handlers.
int print(int descriptor, int checks, const char* format, va_list values) {
  std::array<char, 1024> room;
  const int error = errno;
  va_list first_try;
  va_copy(first_try, values);
  const int length = format_into(room.data(), room.size(), checks, room.size(), format, first_try);
  va_end(first_try);
  if (length < static_cast<int>(room.size())) return write_all(descriptor, room.data(), length);

  const size_t size = static_cast<size_t>(length) + 1;
  auto* text = reinterpret_cast<char*>(guest::allocate_pages(size));
  if (text == nullptr) return static_cast<int>(fail_with(ENOMEM));
  // For %m.
  errno = error;
  const int result =
      write_all(descriptor, text, std::min(length, format_into(text, size, checks, size, format, values)));
  guest::unmap_memory(text, size);
  return result;
}

}  // namespace

WEIR_WRAP(int, __vdprintf_chk, int descriptor, int checks, const char* format, va_list values) {
  return is_governing() ? print(descriptor, checks, format, values)
                        : next___vdprintf_chk(descriptor, checks, format, values);
}

WEIR_EXPORT(int, vdprintf, int descriptor, const char* format, va_list values);
int wrap_vdprintf(int descriptor, const char* format, va_list values) {
  return wrap___vdprintf_chk(descriptor, 0, format, values);
}

WEIR_EXPORT(int, dprintf, int descriptor, const char* format, ...);
int wrap_dprintf(int descriptor, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int result = wrap___vdprintf_chk(descriptor, 0, format, values);
  va_end(values);
  return result;
}

WEIR_EXPORT(int, __dprintf_chk, int descriptor, int checks, const char* format, ...);
int wrap___dprintf_chk(int descriptor, int checks, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int result = wrap___vdprintf_chk(descriptor, checks, format, values);
  va_end(values);
  return result;
}

}  // namespace weir::intercept
