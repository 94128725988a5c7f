// How a function of the C library is wrapped.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "guest/arch/abi.hpp"
#include "guest/shared/symbols.hpp"
#include "store_door.hpp"

namespace weir::intercept {

inline long fail_with(int error_number) {
  errno = error_number;
  return -1;
}

/// From a result as the kernel gives it to one as the C library does.
inline long with_errno(long result) { return result < 0 ? fail_with(static_cast<int>(-result)) : result; }

template <size_t size>
struct SymbolName {
  constexpr SymbolName(const char (&text)[size]) { std::copy_n(text, size, letters.begin()); }  // NOLINT: a literal
  std::array<char, size> letters{};
};

/// What a wrapper hides, wherever an older glibc keeps it. For a function that no library has, it is a stand-in, and
/// `is_final` is cleared. `version` is empty for the default one.
void* wrapped_function(const char* name, const char* version, bool is_past_door, bool& is_final);

template <SymbolName name, class Signature, bool is_past_door = false, SymbolName version = "">
class Next;

/// Calls the function that a wrapper hides. It is looked up by its first call, so a wrapper works before any set-up.
template <SymbolName name, class Returned, class... Arguments, bool is_past_door, SymbolName version>
class Next<name, Returned(Arguments...), is_past_door, version> {
 public:
  [[gnu::always_inline]] Returned operator()(Arguments... arguments) const {
    return function.load(std::memory_order_relaxed)(arguments...);
  }

  /// Whether no other library wraps it, so that the system call itself would do as well.
  static bool is_libcs() {
    return !store::is_open() && next_symbol(name.letters.data()) == symbol_in_libc(name.letters.data());
  }

 private:
  using Function = Returned (*)(Arguments...);

  static Returned first_call(Arguments... arguments) {
    bool is_final = true;
    const auto found = reinterpret_cast<Function>(
        wrapped_function(name.letters.data(), version.letters.data(), is_past_door, is_final));
    if (is_final) function.store(found, std::memory_order_relaxed);
    return found(arguments...);
  }

  static inline constinit std::atomic<Function> function{first_call};
};

}  // namespace weir::intercept

// A wrapper has a name of its own in C++, and the library's name as its symbol, so that the library's declarations,
// with their promises that a pointer is never null, do not apply to it. On Linux a variadic function receives
// integers and pointers as any other does, so such a wrapper simply names the most arguments that there can be.

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names.
#define WEIR_EXPORT(Returned, name, ...) \
  extern "C" [[gnu::visibility("default")]] Returned wrap_##name(__VA_ARGS__) __asm__(#name)

/// Begins the definition of `wrap_NAME`, and declares `next_NAME`.
#define WEIR_WRAP(Returned, name, ...)                                                          \
  [[maybe_unused]] constexpr ::weir::intercept::Next<#name, Returned(__VA_ARGS__)> next_##name; \
  WEIR_EXPORT(Returned, name, __VA_ARGS__);                                                     \
  Returned wrap_##name(__VA_ARGS__)

/// Exports the wrapper of `name` as `other` too: the 64-bit forms are the same functions here.
#define WEIR_ALIAS(other, name) \
  extern "C" [[gnu::visibility("default"), gnu::alias(#name)]] decltype(wrap_##name) wrap_##other __asm__(#other)

/// For a function that glibc keeps in a first version too, which behaves otherwise. Begins the definition of
/// that version's wrapper, and declares `first_NAME`. symbol_versions.map gives `wrap_NAME` its version.
#define WEIR_WRAP_FIRST(Returned, name, ...)                                                            \
  constexpr ::weir::intercept::Next<#name, Returned(__VA_ARGS__), true, WEIR_FIRST_GLIBC> first_##name; \
  WEIR_EXPORT(Returned, weir_first_##name, __VA_ARGS__);                                                \
  __asm__(".symver weir_first_" #name ", " #name "@" WEIR_FIRST_GLIBC);                                 \
  Returned wrap_weir_first_##name(__VA_ARGS__)

/// Exports the wrapper of `name` as `other@version` too.
#define WEIR_ALIAS_VERSION(other, version, name)    \
  WEIR_ALIAS(weir_alias_##other##_of_##name, name); \
  __asm__(".symver weir_alias_" #other "_of_" #name ", " #other "@" version)
#define WEIR_ALIAS_FIRST(other, name) WEIR_ALIAS_VERSION(other, WEIR_FIRST_GLIBC, weir_first_##name)
// NOLINTEND(bugprone-macro-parentheses)
