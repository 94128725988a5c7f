// The dynamic symbols of a loaded library, read from the loader's own tables. Freestanding.
//
// A wrapper may run before any other library is ready, so not even strcmp is called.
#pragma once

#include <link.h>

#include <cstdint>
#include <span>

#include "base/function_ref.hpp"

namespace weir {

class SymbolTable {
 public:
  explicit SymbolTable(const link_map& library);

  /// The definition that a reference to `name@version` binds to; or null. With no version it prefers the default one,
  /// but functions such as __xstat remain only in a hidden one.
  [[nodiscard]] const Elf64_Sym* find(const char* name, const char* version = nullptr) const;
  /// The same, as an address. It sees through `redirect`.
  [[nodiscard]] void* address_of(const char* name, const char* version = nullptr) const;
  void each_definition(FunctionRef<void(const Elf64_Sym& symbol, const char* name)> visit) const;
  /// Null for a symbol with no version.
  [[nodiscard]] const char* version_of(const Elf64_Sym& symbol) const;
  [[nodiscard]] std::span<const Elf64_Phdr> segments() const;

  /// Makes the loader bind later references to `symbol` to `target`. The symbol must have been made writable, and one
  /// thread at a time may call this. False if too many have been redirected.
  bool redirect(const Elf64_Sym& symbol, const void* target) const;

 private:
  template <class Visit>
  void each_in_chain(uint32_t bucket, Visit visit) const;

  uintptr_t base_;
  const Elf64_Sym* symbols_ = nullptr;
  const char* names_ = nullptr;
  const uint16_t* versions_ = nullptr;
  const char* version_definitions_ = nullptr;
  const uint32_t* gnu_hash_ = nullptr;
  const uint32_t* old_hash_ = nullptr;
};

}  // namespace weir
