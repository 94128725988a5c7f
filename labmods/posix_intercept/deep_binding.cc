#include "deep_binding.hpp"

#include "process.hpp"
#include "runtime/base/symbol_table.hpp"

namespace weir::intercept {
namespace {

/// The library has been loaded by the time that the program has opened so many files.
constexpr int opens_to_check = 64;

constinit std::atomic<bool> is_redirecting{false};
constinit std::atomic<int> checks_left{0};
constinit std::atomic<bool> has_redirected_liburing{false};

bool is_named(const link_map& library, std::string_view name) {
  const std::string_view file = guest::base_name(library.l_name);
  return file.starts_with(name) && guest::tail_of(file, name.size()).starts_with(".so");
}

/// Before glibc 2.34, its functions are spread over several libraries.
bool is_wrapped(const link_map& library) {
  return std::ranges::any_of(std::array{"libc", "libpthread", "librt", "libdl", "libutil", "libaio", "liburing"},
                             [&](std::string_view name) { return is_named(library, name); });
}

/// Such a library asks the loader for the next definition. It must not be given the wrapper that has called it.
bool is_wrapped_again(const link_map& own, const char* name) {
  for (const link_map* library = own.l_next; library != nullptr; library = library->l_next) {
    if (is_named(*library, "libc")) break;
    if (!is_wrapped(*library) && SymbolTable{*library}.find(name) != nullptr) return true;
  }
  return false;
}

/// Adds `more` to the protection of the segment that holds `symbol`. It may hold code too.
bool protect_symbols(const link_map& library, const Elf64_Sym& symbol, int more) {
  constexpr uintptr_t page_size = 4096;
  const uintptr_t offset = reinterpret_cast<uintptr_t>(&symbol) - library.l_addr;
  for (const Elf64_Phdr& segment : SymbolTable{library}.segments()) {
    if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
    const int protection =
        PROT_READ | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0) | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0);
    const uintptr_t start = segment.p_vaddr & -page_size;
    return system_call(SYS_mprotect, library.l_addr + start, segment.p_vaddr + segment.p_memsz - start,
                       protection | more) == 0;
  }
  return false;
}

std::string_view redirect_symbols(const link_map& own, const link_map& library) {
  const SymbolTable wrappers{own};
  const SymbolTable table{library};
  std::string_view obstacle;
  const Elf64_Sym* changed = nullptr;
  table.each_definition([&](const Elf64_Sym& symbol, const char* name) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) return;
    const void* wrapper = wrappers.address_of(name, table.version_of(symbol));
    if (wrapper == nullptr || library.l_addr + symbol.st_value == reinterpret_cast<uintptr_t>(wrapper)) return;
    if (is_wrapped_again(own, name)) {
      obstacle = "another library wraps its calls too";
      return;
    }
    if (changed == nullptr && protect_symbols(library, symbol, PROT_WRITE)) changed = &symbol;
    if (changed == nullptr || !table.redirect(symbol, wrapper)) obstacle = "the C library's symbols cannot be changed";
  });
  if (changed != nullptr) protect_symbols(library, *changed, 0);
  return obstacle;
}

}  // namespace

std::string_view redirect_symbols_to_wrappers(bool binds_deeply) {
  while (is_redirecting.exchange(true)) system_call(SYS_sched_yield);
  const link_map* own = _r_debug.r_map;
  while (own->l_ld != _DYNAMIC) own = own->l_next;
  std::string_view obstacle;
  for (const link_map* library = own->l_next; library != nullptr; library = library->l_next) {
    if (!is_wrapped(*library)) continue;
    if (const std::string_view found = redirect_symbols(*own, *library); !found.empty()) obstacle = found;
    if (is_named(*library, "liburing") && checks_left == 0) has_redirected_liburing = true;
  }
  if (binds_deeply && !has_redirected_liburing) checks_left = opens_to_check;
  is_redirecting = false;
  return obstacle;
}

void check_deep_bindings() {
  if (checks_left.load(std::memory_order_relaxed) <= 0) [[likely]] {
    return;
  }
  --checks_left;
  for (const link_map* library = _r_debug.r_map; library != nullptr; library = library->l_next) {
    if (!is_named(*library, "liburing")) continue;
    checks_left = 0;
    return report_obstacle("a library loaded with RTLD_DEEPBIND brings liburing; --intercept seccomp governs that");
  }
}

}  // namespace weir::intercept
