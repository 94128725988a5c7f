// dlopen, dlmopen and dlsym, which can give a program functions that pass the wrappers by.
#include <dlfcn.h>

#include "deep_binding.hpp"
#include "exact.hpp"
#include "guest/attach/launch.hpp"
#include "process.hpp"
#include "wrap.hpp"

// The loader takes the search path and the namespace from its caller's address. So these wrappers leave no frame.
WEIR_WRAP_BY_JUMP(dlopen, weir_before_dlopen);
WEIR_WRAP_BY_JUMP(dlmopen, weir_before_dlmopen);
WEIR_WRAP_BY_JUMP(dlsym, weir_before_dlsym);
WEIR_WRAP_BY_JUMP(dlvsym, weir_before_dlvsym);

namespace weir::intercept {

struct LoadArguments {
  const char* file;
  int flags;
};

struct NamespaceLoadArguments {
  Lmid_t name_space;
  LoadArguments load;
};

struct LookupArguments {
  const void* handle;
  const char* name;
};

namespace {

/// Under `--strict`, the file becomes one that does not exist, so the load fails and dlerror says why.
void report_library(LoadArguments& load, std::string_view how, std::string_view cause) {
  guest::MessageText obstacle;
  obstacle << how << cause << "; --intercept seccomp governs it";
  if (!guest::tolerate_ungoverned(runtimes, load.file, obstacle.view())) load.file = "/refused by weir run --strict";
}

/// The loader's auditor does this too, but a program that was running when the module came has none.
[[gnu::noinline]] void redirect_load(LoadArguments& load) {
  static constinit __thread char* room = nullptr;
  const char* path = load.file;
  const long result = call_implied(Op::open, named(path), [&](const guest::Location& location) -> long {
    if (location.actual() == nullptr) return 0;
    if (room == nullptr) room = reinterpret_cast<char*>(guest::allocate_pages(reply_room));
    if (room == nullptr) return -1;
    load.file = location.copy_actual(room);
    return 0;
  });
  if (result != 0) load.file = "/refused by a module of Weir";
}

void before_loading(LoadArguments& load) {
  // The loader expands a dollar sign itself.
  if (load.file != nullptr && attach_early() && needs(Needs::exact_paths) && std::strchr(load.file, '/') != nullptr &&
      std::strchr(load.file, '$') == nullptr) {
    redirect_load(load);
  }
  if (load.file != nullptr && store::is_open() && std::strchr(load.file, '/') != nullptr &&
      store::give_path_to_kernel(AT_FDCWD, load.file, "loading a library") != 0) {
    load.file = "/a library in a store needs FUSE";
  }
  // A caller that opens the C library with RTLD_NOLOAD wants its real functions, as other interposers do.
  if (load.file == nullptr || (load.flags & RTLD_NOLOAD) != 0 || !attach_early()) return;
  if ((load.flags & RTLD_DEEPBIND) != 0) {
    const std::string_view obstacle = prepare_for_deep_binding();
    if (!obstacle.empty()) report_library(load, "it is loaded with RTLD_DEEPBIND, and ", obstacle);
  } else if (guest::base_name(load.file) == "libc.so.6") {
    redirect_glibc();
  }
}

void* loader_function(const char* name) {
  // Before glibc 2.34 it is in libdl, which a program that only looks for it may not have.
  void* found = next_symbol(name);
  if (found == nullptr) found = symbol_after_libc(name, nullptr);
  return found != nullptr ? found : reinterpret_cast<void*>(+[]() -> void* { return nullptr; });
}

template <SymbolName name>
void* before_lookup(const LookupArguments& lookup) {
  if (lookup.handle != RTLD_DEFAULT && lookup.handle != RTLD_NEXT && is_governing()) {
    prepare_for_lookup(lookup.handle, lookup.name);
  }
  // A program may look up thousands of names.
  static constinit std::atomic<void*> next{nullptr};
  if (next == nullptr) next = next_symbol(name.letters.data());
  return next != nullptr ? next.load() : loader_function(name.letters.data());
}

}  // namespace

extern "C" [[gnu::used]] void* weir_before_dlsym(const LookupArguments& lookup) {
  return before_lookup<"dlsym">(lookup);
}
extern "C" [[gnu::used]] void* weir_before_dlvsym(const LookupArguments& lookup) {
  return before_lookup<"dlvsym">(lookup);
}

extern "C" [[gnu::used]] void* weir_before_dlopen(LoadArguments& arguments) {
  before_loading(arguments);
  return loader_function("dlopen");
}

extern "C" [[gnu::used]] void* weir_before_dlmopen(NamespaceLoadArguments& arguments) {
  if (arguments.name_space == LM_ID_BASE) {
    before_loading(arguments.load);
  } else if (is_governing() && arguments.load.file != nullptr && (arguments.load.flags & RTLD_NOLOAD) == 0) {
    report_library(arguments.load, "it is loaded with dlmopen, ", "beside a C library of its own");
  }
  return loader_function("dlmopen");
}

}  // namespace weir::intercept
