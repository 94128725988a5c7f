#include "guest/shared/symbols.hpp"

#include "guest/arch/cpu.hpp"
#include "guest/shared/start_up.hpp"
#include "guest/shared/symbol_table.hpp"

namespace weir {
namespace {

bool is_libc(const link_map& library) { return SymbolTable{library}.find("gnu_get_libc_version") != nullptr; }

const link_map& libc() {
  WEIR_USED_AT_START static const link_map* known = nullptr;
  const link_map* library = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (library != nullptr) return *library;
  for (library = _r_debug.r_map->l_next; !is_libc(*library);) library = library->l_next;
  __atomic_store_n(&known, library, __ATOMIC_RELAXED);
  return *library;
}

void* first_symbol_from(const link_map* library, const char* name, const char* version) {
  for (; library != nullptr; library = library->l_next) {
    if (library->l_ld == nullptr || library->l_ld == _DYNAMIC) continue;
    if (void* found = SymbolTable{*library}.address_of(name, version)) return found;
  }
  return nullptr;
}

}  // namespace

void* next_symbol(const char* name, const char* version) {
  // Libraries after the C library may be unloaded at any time, and none of them could be next.
  bool is_past_own = false;
  for (const link_map* library = _r_debug.r_map; library != &libc(); library = library->l_next) {
    if (void* found = is_past_own ? SymbolTable{*library}.address_of(name, version) : nullptr) return found;
    is_past_own = is_past_own || library->l_ld == _DYNAMIC;
  }
  return SymbolTable{libc()}.address_of(name, version);
}

void* symbol_in_any_library(const char* name) { return first_symbol_from(_r_debug.r_map, name, nullptr); }

void* symbol_after_libc(const char* name, const char* version) {
  return first_symbol_from(libc().l_next, name, version);
}

void* symbol_in_libc(const char* name) { return SymbolTable{libc()}.address_of(name); }

bool is_read_only_in_libc(const void* address) {
  const uintptr_t page_size = cpu::page_size();
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - libc().l_addr;
  for (const Elf64_Phdr& part : SymbolTable{libc()}.segments()) {
    const uintptr_t end = (part.p_vaddr + part.p_memsz) / page_size * page_size;
    if (part.p_type == PT_GNU_RELRO && part.p_vaddr <= offset && offset < end) return true;
  }
  return false;
}

}  // namespace weir
