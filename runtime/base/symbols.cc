#include "runtime/base/symbols.hpp"

#include <link.h>

#include <cstdint>
#include <span>

namespace weir {
namespace {

/// A wrapper may run before any other library is ready, so not even strcmp is called.
bool is_same_text(const char* left, const char* right) {
  while (*left != '\0' && *left == *right) ++left, ++right;
  return *left == *right;
}

class SymbolTable {
 public:
  explicit SymbolTable(const link_map& library) : base_{library.l_addr} {
    for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
      // The loader relocates these in place, unless the section is read-only.
      const uintptr_t address = entry->d_un.d_ptr < base_ ? base_ + entry->d_un.d_ptr : entry->d_un.d_ptr;
      if (entry->d_tag == DT_SYMTAB) symbols_ = reinterpret_cast<const Elf64_Sym*>(address);
      if (entry->d_tag == DT_STRTAB) names_ = reinterpret_cast<const char*>(address);
      if (entry->d_tag == DT_VERSYM) versions_ = reinterpret_cast<const uint16_t*>(address);
      if (entry->d_tag == DT_GNU_HASH) gnu_hash_ = reinterpret_cast<const uint32_t*>(address);
      if (entry->d_tag == DT_HASH) old_hash_ = reinterpret_cast<const uint32_t*>(address);
    }
  }

  /// Prefers the default version. Functions such as __xstat remain only in a hidden one.
  void* find(const char* name) const {
    constexpr uint16_t hidden_version = 0x8000;
    const Elf64_Sym* found = nullptr;
    each_candidate(name, [&](uint32_t index) {
      const Elf64_Sym& symbol = symbols_[index];
      if (symbol.st_shndx == SHN_UNDEF || !is_same_text(names_ + symbol.st_name, name)) return;
      if (found == nullptr || versions_ == nullptr || (versions_[index] & hidden_version) == 0) found = &symbol;
    });
    if (found == nullptr) return nullptr;
    void* address = reinterpret_cast<void*>(base_ + found->st_value);
    return ELF64_ST_TYPE(found->st_info) == STT_GNU_IFUNC ? reinterpret_cast<void* (*)()>(address)() : address;
  }

 private:
  template <class Visit>
  void each_candidate(const char* name, Visit visit) const {
    if (gnu_hash_ == nullptr) {
      for (uint32_t index = 0; old_hash_ != nullptr && index < old_hash_[1]; ++index) visit(index);
      return;
    }
    uint32_t hash = 5381;
    for (const char* letter = name; *letter != '\0'; ++letter) hash = hash * 33 + static_cast<uint8_t>(*letter);
    const uint32_t bucket_count = gnu_hash_[0];
    const uint32_t first_hashed = gnu_hash_[1];
    const uint32_t* buckets = gnu_hash_ + 4 + size_t{gnu_hash_[2]} * 2;
    const uint32_t* chains = buckets + bucket_count;
    for (uint32_t index = buckets[hash % bucket_count]; index != 0 && index >= first_hashed; ++index) {
      const uint32_t link = chains[index - first_hashed];
      if ((link | 1U) == (hash | 1U)) visit(index);
      if ((link & 1U) != 0) break;
    }
  }

  uintptr_t base_;
  const Elf64_Sym* symbols_ = nullptr;
  const char* names_ = nullptr;
  const uint16_t* versions_ = nullptr;
  const uint32_t* gnu_hash_ = nullptr;
  const uint32_t* old_hash_ = nullptr;
};

bool is_libc(const link_map& library) { return SymbolTable{library}.find("gnu_get_libc_version") != nullptr; }

const link_map& libc() {
  static const link_map* known = nullptr;
  const link_map* library = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (library != nullptr) return *library;
  for (library = _r_debug.r_map->l_next; !is_libc(*library);) library = library->l_next;
  __atomic_store_n(&known, library, __ATOMIC_RELAXED);
  return *library;
}

}  // namespace

void* next_symbol(const char* name) {
  // Libraries after the C library may be unloaded at any time, and none of them could be next.
  bool is_past_own = false;
  for (const link_map* library = _r_debug.r_map; library != &libc(); library = library->l_next) {
    if (void* found = is_past_own ? SymbolTable{*library}.find(name) : nullptr) return found;
    is_past_own = is_past_own || library->l_ld == _DYNAMIC;
  }
  return symbol_in_libc(name);
}

void* symbol_in_any_library(const char* name) {
  for (const link_map* library = _r_debug.r_map; library != nullptr; library = library->l_next) {
    if (library->l_ld == nullptr || library->l_ld == _DYNAMIC) continue;
    if (void* found = SymbolTable{*library}.find(name)) return found;
  }
  return nullptr;
}

void* symbol_in_libc(const char* name) { return SymbolTable{libc()}.find(name); }

bool is_read_only_in_libc(const void* address) {
  constexpr uintptr_t page_size = 4096;
  const uintptr_t base = libc().l_addr;
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(base);
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - base;
  for (const Elf64_Phdr& part : std::span{reinterpret_cast<const Elf64_Phdr*>(base + header.e_phoff), header.e_phnum}) {
    const uintptr_t end = (part.p_vaddr + part.p_memsz) / page_size * page_size;
    if (part.p_type == PT_GNU_RELRO && part.p_vaddr <= offset && offset < end) return true;
  }
  return false;
}

}  // namespace weir
