#include "deep_binding.hpp"

#include "guest/arch/cpu.hpp"
#include "guest/shared/symbol_table.hpp"
#include "guest/shared/symbols.hpp"
#include "libraries.hpp"
#include "process.hpp"

namespace weir::intercept {
namespace {

/// A load is taken to have finished once the program has opened this many files.
constexpr int opens_to_check = 64;

WEIR_USED_AT_START constinit std::atomic<int> checks_left{0};
constinit std::atomic<bool> has_redirected_first_libraries{false};

// Under the LibraryLock.
constinit std::string_view first_obstacle;
constinit std::string_view later_obstacle;
constinit bool has_redirected_liburing = false;
/// The loader's count of loads, when the libraries after the C library were last redirected.
constinit uint64_t loads_seen = 0;

bool is_named(const char* path, std::string_view name) {
  const std::string_view file = guest::base_name(path);
  return file.starts_with(name) && guest::tail_of(file, name.size()).starts_with(".so");
}

bool is_named(const link_map& library, std::string_view name) { return is_named(library.l_name, name); }

const link_map& own_library() {
  const link_map* own = _r_debug.r_map;
  while (own->l_ld != _DYNAMIC) own = own->l_next;
  return *own;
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
  const uintptr_t page_size = cpu::page_size();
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

/// Those up to the C library were loaded with the program and stay, so the loader's lock is not needed.
void redirect_first_libraries() {
  if (has_redirected_first_libraries) return;
  const link_map& own = own_library();
  for (const link_map* library = own.l_next; library != nullptr; library = library->l_next) {
    if (!is_wrapped(*library)) continue;
    if (const std::string_view found = redirect_symbols(own, *library); !found.empty()) first_obstacle = found;
    if (is_named(*library, "liburing")) has_redirected_liburing = true;
    if (is_named(*library, "libc")) break;
  }
  has_redirected_first_libraries = true;
}

void redirect_later_libraries(const LibraryLock& lock) {
  lock.find([](const dl_phdr_info& first) {
    if (std::exchange(loads_seen, first.dlpi_adds) == first.dlpi_adds) return true;
    const link_map& own = own_library();
    bool is_past_libc = false;
    for (const link_map* library = own.l_next; library != nullptr; library = library->l_next) {
      if (is_past_libc && is_wrapped(*library)) {
        if (const std::string_view found = redirect_symbols(own, *library); !found.empty()) later_obstacle = found;
        if (is_named(*library, "liburing") && checks_left <= 0) has_redirected_liburing = true;
      }
      is_past_libc = is_past_libc || is_named(*library, "libc");
    }
    return true;
  });
}

}  // namespace

std::string_view prepare_for_deep_binding() {
  const LibraryLock lock;
  redirect_first_libraries();
  redirect_later_libraries(lock);
  if (!has_redirected_liburing) checks_left = opens_to_check;
  return first_obstacle.empty() ? later_obstacle : first_obstacle;
}

void redirect_glibc() {
  const bool is_one_library = symbol_in_libc("pthread_create") != nullptr;
  if (is_one_library && has_redirected_first_libraries) return;
  const LibraryLock lock;
  redirect_first_libraries();
  if (!is_one_library) redirect_later_libraries(lock);
}

void prepare_for_lookup(const void* handle, const char* name) {
  // A handle is a link map. The program's own finds the wrappers first, and dlopen has decided for the C library's.
  const auto* library = static_cast<const link_map*>(handle);
  if (library == _r_debug.r_map || is_named(*library, "libc")) return;
  if (SymbolTable{own_library()}.find(name) != nullptr) redirect_glibc();
}

void check_deep_bindings() {
  if (checks_left.load(std::memory_order_relaxed) <= 0) [[likely]] {
    return;
  }
  {
    const LibraryLock lock{LibraryLock::Wait::no};
    if (!lock.is_held()) return;
    --checks_left;
    if (!lock.find([](const dl_phdr_info& library) { return is_named(library.dlpi_name, "liburing"); })) return;
    checks_left = 0;
  }
  report_obstacle("a library loaded with RTLD_DEEPBIND brings liburing; --intercept seccomp governs that");
}

void end_deep_binding_checks() {
  if (checks_left > 0) checks_left = 0;
}

}  // namespace weir::intercept
