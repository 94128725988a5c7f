// How a function of the C library is wrapped.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "runtime/base/symbols.hpp"
#include "store_door.hpp"

namespace weir::intercept {

template <size_t size>
struct SymbolName {
  constexpr SymbolName(const char (&text)[size]) { std::copy_n(text, size, letters.begin()); }  // NOLINT: a literal
  std::array<char, size> letters{};
};

template <SymbolName name, class Signature, bool is_past_door = false>
class Next;

/// Calls the function that a wrapper hides. It is looked up by its first call, so a wrapper works before any set-up.
template <SymbolName name, class Returned, class... Arguments, bool is_past_door>
class Next<name, Returned(Arguments...), is_past_door> {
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
    const char* letters = name.letters.data();
    const auto found =
        reinterpret_cast<Function>(is_past_door ? next_symbol(letters) : store::function_beneath(letters, is_final));
    if (is_final) function.store(found, std::memory_order_relaxed);
    return found(arguments...);
  }

  static inline constinit std::atomic<Function> function{first_call};
};

}  // namespace weir::intercept

// A wrapper has a name of its own in C++, and the library's name as its symbol, so that the library's declarations,
// with their promises that a pointer is never null, do not apply to it. On x86-64 a variadic function receives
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
// NOLINTEND(bugprone-macro-parentheses)
