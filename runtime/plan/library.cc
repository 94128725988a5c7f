#include "runtime/plan/library.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#include <atomic>
#include <charconv>
#include <csignal>
#include <cstring>
#include <mutex>
#include <weir/unmatched.hpp>

#include "base/files.hpp"
#include "base/messages.hpp"

namespace weir {
namespace {

constexpr size_t longest_name = 40;
constexpr size_t released_table_size = offsetof(ModuleType, reports_unmatched);

/// Where a library's code lies, so that the signal handler can tell which library has crashed.
struct CodeRange {
  std::atomic<const Library*> library;
  uintptr_t begin;
  uintptr_t end;
  std::array<char, longest_name + 1> name;
};

std::array<CodeRange, 128> code_ranges{};
std::array<char, PATH_MAX> crash_file{};

struct InlineCodes {
  std::mutex mutex;
  std::map<const ModuleType*, std::string_view> by_type;
};

/// Never destroyed, as the libraries are not.
InlineCodes& inline_codes() {
  static auto& all = *new InlineCodes;
  return all;
}

void record_crash(const CodeRange& range) {
  std::array<char, longest_name + 32> line{};
  char* end = ::stpcpy(line.data(), range.name.data());
  *end++ = ' ';
  end = std::to_chars(end, line.end() - 1, ::time(nullptr)).ptr;
  *end++ = '\n';
  const Descriptor file{::open(crash_file.data(), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)};
  write_all(file.get(), {line.data(), end});
}

void on_crash(int signal) {
  std::array<void*, 64> frames{};
  const auto count = static_cast<size_t>(::backtrace(frames.data(), frames.size()));
  for (void* frame : std::span{frames}.first(count)) {
    const auto address = reinterpret_cast<uintptr_t>(frame);
    const auto* range = std::ranges::find_if(code_ranges, [&](const CodeRange& each) {
      return each.library != nullptr && each.begin <= address && address < each.end;
    });
    if (range == code_ranges.end()) continue;
    record_crash(*range);
    break;
  }
  std::raise(signal);
}

void watch_for_crashes() {
  // The first call loads the unwinder, which a handler must not do.
  std::array<void*, 1> frame{};
  ::backtrace(frame.data(), 1);
  struct sigaction action {};
  action.sa_handler = on_crash;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_ONSTACK);
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) ::sigaction(signal, &action, nullptr);
}

void add_code_range(const Library& library) {
  auto* range = std::ranges::find(code_ranges, nullptr, [](const CodeRange& each) { return each.library.load(); });
  if (range == code_ranges.end() || crash_file.front() == '\0') return;
  range->begin = range->end = reinterpret_cast<uintptr_t>(library.type().hooks.submit);
  const auto widen = [](dl_phdr_info* object, size_t /*size*/, void* argument) {
    auto& found = *static_cast<CodeRange*>(argument);
    for (const auto& part : std::span{object->dlpi_phdr, object->dlpi_phnum}) {
      const uintptr_t begin = object->dlpi_addr + part.p_vaddr;
      if (part.p_type != PT_LOAD || found.begin - begin >= part.p_memsz) continue;
      found.begin = begin;
      found.end = begin + part.p_memsz;
      return 1;
    }
    return 0;
  };
  ::dl_iterate_phdr(widen, range);
  range->name = {};
  std::string_view{library.type().hooks.name}.copy(range->name.data(), longest_name);
  range->library = &library;
  watch_for_crashes();
}

/// The loader would map the missing part of a truncated file, and the process would get SIGBUS on touching it.
bool is_cut_short(std::string_view bytes) {
  ElfW(Ehdr) header{};
  if (bytes.size() < sizeof header || !bytes.starts_with(ELFMAG)) return false;
  std::memcpy(&header, bytes.data(), sizeof header);
  return header.e_shoff + size_t{header.e_shnum} * header.e_shentsize > bytes.size();
}

}  // namespace

bool is_module_name(std::string_view name) {
  return !name.empty() && name.size() <= longest_name &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

Result<ModuleType> read_module_type(const ModuleType* table) {
  if (table->version != kit_version) {
    return fail("it was built for version {} of the module kit, and this Weir has version {}; build it again",
                table->version, kit_version);
  }
  if (table->size > sizeof(ModuleType)) {
    return fail("it was built with a newer module kit than this Weir has; upgrade Weir, or build it again");
  }
  if (table->size < released_table_size) {
    return fail("its table is shorter than that of any released module kit; build it again");
  }
  ModuleType type{};
  std::memcpy(&type, table, table->size);
  if (table->size == released_table_size) {
    // The first release had no such member, and went by the size of a classifier's Shared.
    type.reports_unmatched = type.hooks.role == Role::classifies && type.shared_size == sizeof(UnmatchedCallers);
  }
  if (is_module_name(type.hooks.name)) return type;
  return fail("a module's name has 1 to 40 small letters, digits and underscores, unlike {}",
              in_quotes(type.hooks.name));
}

void record_crashes_in(const std::filesystem::path& file) {
  crash_file = {};
  file.native().copy(crash_file.data(), crash_file.size() - 1);
}

std::string Library::path() const { return link_in_proc(copy_.get()); }

Result<std::shared_ptr<Library>> Library::load(std::string_view bytes, const std::string& origin) {
  const std::string subject = fmt::format("cannot load {}", in_quotes(origin));
  const auto refuse = [&](std::string_view cause) { return bad_input({}, "{}: {}", subject, cause); };
  if (is_cut_short(bytes)) return refuse("the file is cut short");
  std::shared_ptr<Library> library{new Library};
  library->copy_ = Descriptor{::memfd_create("weir-module", MFD_CLOEXEC)};
  if (!library->copy_ || !write_all(library->copy_.get(), bytes)) return system_failure(subject);
  const std::string path = library->path();
  library->handle_ = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library->handle_ == nullptr) {
    std::string_view cause = ::dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
    if (cause.starts_with(path + ": ")) cause.remove_prefix(path.size() + 2);
    return refuse(printable(cause));
  }
  auto* const entry = reinterpret_cast<const ModuleType* (*)()>(::dlsym(library->handle_, "weir_module"));
  const ModuleType* table = entry != nullptr ? entry() : nullptr;
  if (table == nullptr) return refuse("it has no module; end its source with WEIR_MODULE(Name)");
  const Result<ModuleType> type = read_module_type(table);
  if (!type) return refuse(type.error().message);
  library->type_ = *type;
  library->declares_inline_ = type->runs_inline;
  const auto* begin = static_cast<const char*>(::dlsym(library->handle_, "weir_inline_code"));
  const auto* end = static_cast<const char*>(::dlsym(library->handle_, "weir_inline_code_end"));
  library->type_.runs_inline = type->runs_inline && begin != nullptr && end > begin;
  if (library->type_.runs_inline) {
    const std::lock_guard lock{inline_codes().mutex};
    inline_codes().by_type[&library->type_] = {begin, end};
  }
  add_code_range(*library);
  return library;
}

std::string_view inline_code_of(const ModuleType& type) {
  const std::lock_guard lock{inline_codes().mutex};
  const auto found = inline_codes().by_type.find(&type);
  return found != inline_codes().by_type.end() ? found->second : std::string_view{};
}

Library::~Library() {
  {
    const std::lock_guard lock{inline_codes().mutex};
    inline_codes().by_type.erase(&type_);
  }
  for (CodeRange& range : code_ranges) {
    if (range.library == this) range.library = nullptr;
  }
  if (handle_ == nullptr) return;
  ::dlclose(handle_);
  // The loader knows a library by its path. If this one stays loaded, no other may reuse its descriptor's number.
  if (::dlopen(path().c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) copy_.release();
}

}  // namespace weir
