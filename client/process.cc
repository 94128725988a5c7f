#include "client/process.hpp"

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <weir/weir.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "guest/attach/labels.hpp"

// Defined by the interposer, if it is loaded.
extern "C" [[gnu::weak]] WEIR_API void weir_intercept_set_context(const char* tag);

namespace weir::native {
namespace {

constexpr size_t longest_context = 125;

struct ThreadContext {
  bool is_set;
  uint8_t length;
  std::array<char, longest_context> letters;
};

thread_local constinit ThreadContext context{};
thread_local std::string last_error;
constinit uint32_t forks = 0;

[[gnu::constructor]] void count_forks() {
  ::pthread_atfork(nullptr, nullptr, [] { ++forks; });
}

/// As a static in a function, but a forked child does not wait for ever if a thread of its parent was making it.
template <auto make>
const auto& made_once() {
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  static constinit const decltype(make())* made = nullptr;
  ::pthread_once(&once, [] { made = new auto(make()); });
  return *made;
}

CallerNames read_names() {
  const auto* started_as = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  std::error_code unknown;
  return {std::filesystem::path{started_as != nullptr ? started_as : ""}.filename(),
          std::filesystem::read_symlink("/proc/self/exe", unknown).filename(),
          std::string{guest::own_label(guest::job_variables).name.substr(0, 256)},
          std::string{guest::own_label(guest::account_variables).name.substr(0, 256)}};
}

std::string read_context() { return environment_variable("WEIR_CONTEXT").substr(0, longest_context); }

}  // namespace

const CallerNames& process_names() { return made_once<read_names>(); }

std::string_view thread_context() {
  return context.is_set ? std::string_view{context.letters.data(), context.length} : made_once<read_context>();
}

std::string_view thread_name(ThreadName& room) { return ::prctl(PR_GET_NAME, room.data()) == 0 ? room.data() : ""; }

uint32_t fork_count() { return forks; }

int refuse(int error_number, std::string message) {
  last_error = std::move(message);
  return -error_number;
}

int refuse(const Error& error) {
  constexpr std::array numbers{EIO, EINVAL, ENOENT, EACCES};
  return refuse(numbers.at(static_cast<size_t>(error.fault)), error.text());
}

}  // namespace weir::native

const char* weir_last_error() { return weir::native::last_error.c_str(); }

void weir_set_context(const char* tag) {
  auto& own = weir::native::context;
  own.is_set = tag != nullptr;
  own.length = static_cast<uint8_t>(own.is_set ? ::strnlen(tag, own.letters.size()) : 0);
  std::copy_n(tag, own.length, own.letters.begin());
  if (weir_intercept_set_context != nullptr) weir_intercept_set_context(tag);
}
