// The door for the dynamic loader, which opens libraries past every wrapper, and mostly before the interposer is
// loaded. The loader calls an auditor under its own lock.
#include <link.h>

#include <ctime>

#include "copied_objects.hpp"
#include "guest/attach/environment.hpp"
#include "guest/attach/filter.hpp"
#include "guest/attach/redirected_directory.hpp"
#include "guest/door/location.hpp"
#include "guest/door/queues.hpp"
#include "guest/shared/symbols.hpp"

namespace weir {

// These take the place of guest/shared/symbols.cc, which looks in the program's C library. That may not be loaded yet.
void* symbol_in_libc(const char* name) {
  const auto read_clock =
      +[](clockid_t clock, timespec* time) { return static_cast<int>(system_call(SYS_clock_gettime, clock, time)); };
  return std::string_view{name} == "clock_gettime" ? reinterpret_cast<void*>(read_clock) : nullptr;
}
void* symbol_after_libc(const char* /*name*/, const char* /*version*/) { return nullptr; }

namespace {

using guest::PathText;

constinit guest::Runtimes runtimes;
constinit guest::Stacks stacks{runtimes};
constinit guest::Queues queues{runtimes};
constinit Caller own{};
constinit char** environment = nullptr;

/// Copies, since the program may write over its environment.
struct Names {
  guest::FixedText<256> program;
  guest::FixedText<256> job;
  guest::FixedText<256> account;
  guest::FixedText<256> context;
  guest::FixedText<2 * reply_room> directory;
} names;

[[gnu::constructor]] void keep_environment(int /*count*/, char** /*arguments*/, char** variables) {
  environment = variables;
}

/// The auxiliary vector follows the environment, and the nulls that the loader leaves where it removes a variable.
const char* started_as() {
  char** end = environment;
  while (*end != nullptr) ++end;
  while (*end == nullptr) ++end;
  for (const auto* entry = reinterpret_cast<const Elf64_auxv_t*>(end); entry->a_type != AT_NULL; ++entry) {
    if (entry->a_type == AT_EXECFN) return reinterpret_cast<const char*>(entry->a_un.a_val);
  }
  return "";
}

std::string_view value_of(const char* name) {
  const char* value = guest::find_variable(environment, name);
  return value != nullptr ? value : "";
}

class LoaderCall final : public guest::AttachedAdmission {
 public:
  explicit LoaderCall(const guest::Side& side) : AttachedAdmission{stacks, {&side, 1}, 0_B, room_for_traversals_} {}

 private:
  Caller find_caller(bool /*wants_thread*/) override { return own; }
  RingClient* borrow_queue(const Grant& grant, Message /*message*/, int& /*error*/) override {
    return queues.borrow(mapped(*grant.stack), own, true);
  }
  int return_queue(const Grant& grant, RingClient& queue, const RingClient::Answer& answer) override {
    guest::Queues::give_back(static_cast<guest::GuestQueue&>(queue), mapped(*grant.stack),
                             answer.wait == RingClient::Wait::ready);
    return error_of(answer);
  }

  guest::TraversalRoom<guest::max_stacks_of_a_file> room_for_traversals_;
};

class LoaderDoor final : public guest::PathDoor {
 public:
  /// Returns 0, or the errno with which the library cannot be opened. `path` is its real path if that is not `name`.
  int locate(const char* name, PathText& path, guest::Side side = {{}, Op::open}) {
    path.resize(0);
    if (*name != '/') {
      const long size = system_call(SYS_getcwd, path.data(), PathText::max_size);
      path.resize(size > 0 ? static_cast<size_t>(size) - 1 : 0);
    }
    const bool is_redirected = guest::rename_directory(names.directory.view(), path);
    const int error = guest::locate_implied(*this, {path.view(), is_redirected}, name, side, location_);
    path.resize(0);
    if (location_.actual() != nullptr) path << location_.actual();
    return error;
  }

  /// As `locate`, but a cache's copy will do. With `is_named_after_copy`, the loader will take `$ORIGIN` from `path`.
  int locate_library(const char* name, PathText& path, bool is_named_after_copy) {
    std::string_view directory = guest::head_of(name, std::string_view{name}.rfind('/') + 1);
    uint64_t origin = 0;
    if (is_named_after_copy && includes(needs, Needs::copies)) {
      directory_.resize(0);
      locate((directory_ << directory << '.').c_str(), path, {{}, Op::access});
      origin = mix(0, location_.named());
    }
    const int error = locate(name, path, guest::loading_side);
    if (error != 0 || !includes(needs, Needs::copies)) return error;
    // Through a link from another directory, a copy would have the wrong neighbours.
    directory = guest::head_of(location_.named(), location_.named().rfind('/'));
    const bool has_copy = location_.copy_tag() != 0 && (!is_named_after_copy || mix(0, directory) == origin);
    const bool is_chosen = stacks.governs(location_.named()) && audit::chooses_copy(location_.named(), has_copy);
    if (!is_chosen && location_.copy_tag() != 0) path.resize(0);
    return 0;
  }

  bool has_directory_of(const char* name, PathText& room) {
    directory_.resize(0);
    directory_ << guest::head_of(name, std::string_view{name}.rfind('/') + 1);
    return locate(directory_.c_str(), room, {.path = {}, .op = Op::access, .copy = {.takes_answer = true}}) != ENOENT;
  }

  Decision ask(const guest::Side& implied) override {
    LoaderCall call{implied};
    if (call.admit({}) == LoaderCall::Outcome::granted) call.finish(0, LoaderCall::Ending::untimed);
    return {call.refusal(), call.state(0)};
  }

 private:
  guest::Location location_;
  PathText directory_;
};

/// Too large for the stack of a thread that calls dlopen.
struct Search {
  LoaderDoor door;
  PathText path;
  PathText candidate;
  PathText expanded;
  /// The loader stops looking in a directory of its search path once it has found that missing. These are the
  /// redirected ones, each with a colon.
  PathText directories;
};

Search& search() {
  static Search only;
  return only;
}

bool exists(const PathText& path) { return path.size() > 0 && bare_access(path.c_str(), F_OK) == 0; }

void note_directory(std::string_view library) {
  const std::string_view directory = guest::head_of(library, library.rfind('/') + 1);
  PathText& known = search().directories;
  for (std::string_view rest = known.view(); !rest.empty();) {
    if (guest::take_until(rest, ":") == directory) return;
  }
  if (known.size() + directory.size() < PathText::max_size) known << directory << ':';
}

bool find_in_noted_directories(std::string_view name) {
  auto& [door, path, candidate, expanded, directories] = search();
  for (std::string_view rest = directories.view(); !rest.empty();) {
    candidate.resize(0);
    candidate << guest::take_until(rest, ":") << name;
    if (door.locate(candidate.c_str(), path) != 0) continue;
    if (path.size() == 0) path << candidate.view();
    if (exists(path)) return true;
  }
  return false;
}

}  // namespace

/// 0 makes the loader drop the auditor.
extern "C" [[gnu::visibility("default")]] unsigned la_version(unsigned offered) {
  // Nothing that is used here differs between the two, and on aarch64 a loader that offers 2 refuses 1.
  const unsigned version = std::min(offered, 2U);
  const std::string_view links = value_of(guest::runtimes_variable);
  if (!value_of(guest::confined_variable).empty()) return 0;
  const unsigned otherwise = audit::is_program_a_copy() ? version : 0;
  // Under the whole filter the supervisor sees the loader's calls.
  if (links.empty() || guest::current_filter() == guest::Filter::whole) return otherwise;
  // The interposer will warn of whatever is wrong.
  runtimes.attach(links, true);
  own.program = own.resolved_program = (names.program << guest::base_name(started_as())).view();
  own.user = static_cast<uint32_t>(system_call(SYS_geteuid));
  own.group = static_cast<uint32_t>(system_call(SYS_getegid));
  own.job = (names.job << guest::label_in(guest::job_variables, value_of).name).view();
  own.account = (names.account << guest::label_in(guest::account_variables, value_of).name).view();
  own.context = (names.context << value_of(guest::context_variable)).view();
  names.directory << value_of(guest::directory_variable);
  return stacks.attach(own.program, own.resolved_program) ? version : otherwise;
}

/// Returns the path that the loader is to try in place of `name`, or null for none.
extern "C" [[gnu::visibility("default")]] char* la_objsearch(const char* given, uintptr_t* cookie, unsigned stage) {
  auto& [door, path, candidate, expanded, directories] = search();
  if (const auto pid = static_cast<uint32_t>(system_call(SYS_getpid)); std::exchange(own.pid, pid) != pid)
    queues.forget_all();
  door.needs = stacks.needs();
  const bool is_whole_name = stage == LA_SER_ORIG;
  const std::string_view source = source_of_copy(given);
  const char* name = source.empty() ? given : source.data();
  if (is_whole_name && audit::expand_origin(name, *cookie, expanded)) name = expanded.c_str();
  const std::string_view text = name;
  const bool is_path = text.find('/') != std::string_view::npos && text.find('$') == std::string_view::npos;
  audit::expect_copy(is_whole_name && is_path ? text : "");
  if (!is_path) return const_cast<char*>(name);
  if ((stage & (LA_SER_CONFIG | LA_SER_DEFAULT)) != 0 && find_in_noted_directories(guest::base_name(name)))
    return path.data();
  const bool is_searched = (stage & (LA_SER_LIBPATH | LA_SER_RUNPATH)) != 0;
  if (is_searched && !source.empty() && door.has_directory_of(name, path) && !audit::make_directory_of(given))
    note_directory(name);
  if (!changes_paths(door.needs)) return const_cast<char*>(name);
  const int error = door.locate_library(name, path, is_whole_name);
  // The loader goes on with its search only after ENOENT, which an empty path gives it. A whole name goes in its
  // message.
  if (error == ENOENT && includes(door.needs, Needs::copies))
    return is_whole_name ? const_cast<char*>(name) : path.data();
  if (error != 0) return nullptr;
  if (path.size() == 0) return const_cast<char*>(name);
  if (is_searched && source_of_copy(path.view()).empty()) note_directory(name);
  return path.data();
}

extern "C" [[gnu::visibility("default")]] unsigned la_objopen(link_map* object, Lmid_t /*space*/, uintptr_t* cookie) {
  *cookie = audit::name_after_source(*object);
  return 0;
}

}  // namespace weir
