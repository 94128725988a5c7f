#include "exact_programs.hpp"

#include <alloca.h>
#include <elf.h>
#include <spawn.h>

#include "exact.hpp"
#include "files.hpp"
#include "guest/attach/script.hpp"
#include "spawn_actions.hpp"
#include "store_door.hpp"

namespace weir::intercept {
namespace {

using guest::Location;
using Start = FunctionRef<int(const ProgramStart&)>;

/// As the kernel has it.
constexpr int most_interpreters = 4;

/// Where the dynamic loader, started as a program, finds the program that it is to load. 0 if there is none.
size_t place_of_loaded_program(char* const* arguments) {
  constexpr std::array<std::string_view, 7> with_values{
      "--library-path",         "--inhibit-rpath",    "--audit", "--preload", "--argv0",
      "--glibc-hwcaps-prepend", "--glibc-hwcaps-mask"};
  bool is_value = true;
  for (size_t index = 0; arguments != nullptr && arguments[index] != nullptr; ++index) {
    const std::string_view word = arguments[index];
    if (!is_value && !word.starts_with("--")) return index;
    is_value = !is_value && std::ranges::count(with_values, word) > 0;
  }
  return 0;
}

/// Reads the links in /proc as the child will find them, once it has taken some spawn actions.
class ChildsDoor final : public OwnDoor {
 public:
  long read_link(const char* path, std::span<char> text) override {
    const auto [place, original] = find(path);
    if (place != nullptr) {
      const size_t length = std::min(std::strlen(place), text.size());
      std::copy_n(place, length, text.data());
      return static_cast<long>(length);
    }
    return OwnDoor::read_link(original >= 0 ? link_in_proc(original).c_str() : path, text);
  }
  void find_redirected_name(std::string_view link, guest::PathText& name) override {
    const auto [place, original] = find(link);
    if (place == nullptr && original < 0) OwnDoor::find_redirected_name(link, name);
  }

  SpawnActions taken;
  /// Where each open and chdir of those has led, `reply_room` bytes apart.
  const char* places = nullptr;

 private:
  /// The place that an action has given the link, or else the parent's descriptor that it has become a copy of, or -1.
  [[nodiscard]] std::pair<const char*, int> find(std::string_view link) const {
    const std::optional<int> given = taken.empty() ? std::nullopt : descriptor_behind(link);
    int descriptor = given.value_or(-1);
    for (size_t index = given ? taken.size() : 0; index-- > 0;) {
      const SpawnAction& action = taken[index];
      using Kind = SpawnAction::Kind;
      const bool is_move = descriptor == AT_FDCWD && (action.kind == Kind::chdir || action.kind == Kind::fchdir);
      if (!is_move && !action.replaces(descriptor)) continue;
      if (action.kind == Kind::open || action.kind == Kind::chdir) return {places + index * reply_room, -1};
      descriptor = is_move ? action.fchdir : action.dup2.from;
    }
    return {nullptr, descriptor != given ? descriptor : -1};
  }
};

class ExactStart {
 public:
  ExactStart(const ProgramStart& wanted, Start start) : wanted_{wanted}, start_{start} {
    origin_ = origin_of(door_, wanted.program.directory, origin_room_);
  }

  int run() {
    const SpawnActions actions = actions_in(wanted_.actions);
    if (actions.empty()) return find_program();
    // A copy of the list, with a place for each new path.
    const size_t size = actions.size() * (sizeof(SpawnAction) + reply_room);
    std::byte* memory = guest::allocate_pages(size);
    if (memory == nullptr) return ENOMEM;
    const std::span copy{reinterpret_cast<SpawnAction*>(memory), actions.size()};
    std::ranges::copy(actions, copy.begin());
    int error = 0;
    auto* const places = reinterpret_cast<char*>(memory + copy.size_bytes());
    door_.places = places;
    for (size_t index = 0; index < copy.size() && error == 0; ++index) {
      error = take_action(copy, index, places + index * reply_room);
      door_.taken = copy.first(index + 1);
    }
    auto list = *static_cast<const posix_spawn_file_actions_t*>(wanted_.actions);
    list.__actions = reinterpret_cast<decltype(list.__actions)>(copy.data());
    wanted_.actions = &list;
    if (error == 0) error = find_program();
    guest::unmap_memory(memory, size);
    return error;
  }

 private:
  int locate(const char* path, guest::Side side) {
    return guest::locate_implied(door_, origin_, path, side, location_);
  }

  int take_action(std::span<SpawnAction> actions, size_t index, char* room) {
    SpawnAction& action = actions[index];
    if (action.kind == SpawnAction::Kind::fchdir) {
      const guest::ScopedDescriptor directory = directory_after(actions.first(index + 1));
      const auto is_earlier_target = [&](const SpawnAction& each) { return each.replaces(action.fchdir); };
      const bool is_own = std::ranges::none_of(actions.first(index), is_earlier_target);
      enter(origin_of(door_, is_own ? action.fchdir : directory.get(), origin_room_));
      forget_file(directory.get());
    }
    const bool is_open = action.kind == SpawnAction::Kind::open;
    if (!is_open && action.kind != SpawnAction::Kind::chdir) return 0;
    const char*& path = is_open ? action.open.path : action.chdir;
    const int error = is_open ? locate(path, {{},
                                              Op::open,
                                              static_cast<uint32_t>(action.open.flags) & call_flag::kernel_flags,
                                              0,
                                              action.open.mode})
                              : locate(path, {{}, Op::access, 0, 0, X_OK});
    if (error != 0) return error;
    std::memcpy(room, place(), std::strlen(place()) + 1);
    if (location_.actual() != nullptr) path = room;
    if (is_open) return 0;
    origin_room_.resize(0);
    enter({(origin_room_ << location_.named()).view(), location_.is_redirected()});
    return 0;
  }

  void enter(guest::Origin origin) {
    origin_ = origin;
    variable_.resize(0);
    if (origin.is_redirected && locate(".", {{}, Op::access, 0, 0, X_OK}) == 0 && location_.actual() != nullptr) {
      const std::string_view actual = location_.actual();
      constexpr std::string_view ending = "/.";
      variable_ << origin.path << '/' << guest::head_of(actual, actual.size() - ending.size());
    }
    wanted_.directory = variable_.view();
  }

  /// Where the kernel will find what `location_` has just located.
  [[nodiscard]] const char* place() const {
    return location_.actual() != nullptr ? location_.actual() : location_.named().data();
  }
  [[nodiscard]] bool is_program() const {
    struct stat status {};
    return guest::status_at(AT_FDCWD, place(), status, guest::Freshness::cached) && S_ISREG(status.st_mode) &&
           guest::may_execute(AT_FDCWD, place());
  }

  int find_program() {
    const guest::Program& program = wanted_.program;
    if (!program.is_searched_for || std::strchr(program.path, '/') != nullptr) return start_program(program.path);
    guest::PathText candidate;
    int error = ENOENT;
    const bool is_found = guest::search_path(program.path, candidate, [&] {
      if (locate(candidate.c_str(), guest::loading_side) != 0) return false;
      if (location_.copy_tag() != 0 && is_program()) return true;
      location_.reject_copy();
      if (bare_access(place(), F_OK) == 0) error = EACCES;
      return is_program();
    });
    return is_found ? start_program(candidate.c_str()) : error;
  }

  /// Whatever keeps a copy from starting, the source is tried too, so that the error is the source's own.
  int start_program(const char* path) {
    char* const* arguments = wanted_.program.arguments;
    if (may_start_copy(path) && start_copy(path, arguments, guest::base_name(path), 0) == 0) return 0;
    return start_file(path, arguments, 0);
  }

  /// A program that is started from a copy needs the interposer and the auditor, which give it its source's paths.
  [[nodiscard]] bool may_start_copy(const char* path) const {
    const auto exempts = [&](const guest::Link& link) { return link.exempts(path); };
    return includes(door_.needs, Needs::copies) && !is_confined() && guest::can_have_auditor() &&
           runtimes.interception() != guest::Interception::seccomp && std::ranges::none_of(runtimes.links(), exempts) &&
           (wanted_.program.directory == AT_FDCWD || *path == '/');
  }

  /// `name` is what the process is to be called. Returns an errno unless it has started a copy, or an interpreter that
  /// will read one.
  [[gnu::noinline]] int start_copy(const char* path, char* const* arguments, std::string_view name, int depth) {
    if (depth > most_interpreters || !may_start_copy(path) || locate(path, guest::loading_side) != 0) return ENOENT;
    if (location_.copy_tag() != 0) {
      const std::string_view copy = location_.actual();
      cache_folder_.resize(0);
      cache_folder_ << guest::head_of(copy, copy.size() - source_of_copy(copy).size() - copies_folder.size());
    }
    // Any other file on a cached share would be opened here, and then again by the kernel.
    const bool is_local = location_.copy_tag() == 0 && !stacks.governs(location_.named());
    if ((location_.copy_tag() == 0 && !is_local) || !is_program() || !may_start_copy(location_.named().data()))
      return ENOENT;
    guest::ScriptHead head;
    if (head.read(place())) {
      void* room = alloca(guest::ScriptHead::room_for(arguments));
      return start_copy(head.interpreter(), head.arguments_for(path, arguments, room), name, depth + 1);
    }
    if (cache_folder_.size() == 0 || !std::string_view{head.data()}.starts_with(ELFMAG) || !is_interposable())
      return ENOENT;
    ProgramStart real = wanted_;
    real.program.arguments = arguments;
    real.program.path = guest::base_name(place()) == name ? place() : alias_of_place(name);
    return real.program.path != nullptr ? start_(real) : ENOENT;
  }

  [[nodiscard, gnu::noinline]] bool is_interposable() const {
    const guest::Inspection inspection = guest::inspect_program({.path = place()});
    return inspection.obstacle.empty() && !inspection.is_loader;
  }

  /// The kernel calls a process after the last name of the path by which it was started. Null on failure.
  const char* alias_of_place(std::string_view name) {
    auto& alias = cache_folder_ << aliases_folder;
    system_call(SYS_mkdirat, AT_FDCWD, alias.c_str(), 0700);
    alias << '/' << static_cast<long>(mix(0, std::string_view{place()}) >> 1U);
    system_call(SYS_mkdirat, AT_FDCWD, alias.c_str(), 0700);
    const long result = system_call(SYS_symlinkat, place(), AT_FDCWD, (alias << '/' << name).c_str());
    return result == 0 || result == -EEXIST ? alias.c_str() : nullptr;
  }

  [[gnu::noinline]] int start_file(const char* path, char* const* arguments, int depth) {
    if (const int error = locate(path, {{}, Op::open}); error != 0) return error;
    ProgramStart real = wanted_;
    real.program.arguments = arguments;
    if (guest::base_name(location_.named()).starts_with("ld-linux") && location_.actual() == nullptr) {
      real.program.path = path;
      return start_loader(real);
    }
    guest::ScriptHead head;
    if (!includes(door_.needs, Needs::redirects) || !store::mount_of(location_.named()).empty() || !is_program() ||
        !head.read(place())) {
      real.program.path = location_.actual() != nullptr ? location_.actual() : path;
      return start_(real);
    }
    // A script: the kernel would give the interpreter the real path, and would look for the interpreter unseen.
    const bool is_redirected = location_.actual() != nullptr;
    if (const int error = locate(head.interpreter(), {{}, Op::open}); error != 0) return error;
    if (!is_redirected && location_.actual() == nullptr) {
      real.program.path = path;
      return start_(real);
    }
    if (depth == most_interpreters) return ELOOP;
    void* room = alloca(guest::ScriptHead::room_for(arguments));
    return start_file(head.interpreter(), head.arguments_for(path, arguments, room), depth + 1);
  }

  /// As `ldd` does. The loader opens its program before it has loaded the auditor.
  int start_loader(ProgramStart real) {
    char* const* arguments = real.program.arguments;
    const size_t place = place_of_loaded_program(arguments);
    if (place == 0 || std::strchr(arguments[place], '/') == nullptr) return start_(real);
    if (const int error = locate(arguments[place], {{}, Op::open}); error != 0) return error;
    if (location_.actual() == nullptr) return start_(real);
    size_t count = place;
    while (arguments[count] != nullptr) ++count;
    auto** copy = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
    std::copy_n(arguments, count + 1, copy);
    copy[place] = const_cast<char*>(location_.actual());
    real.program.arguments = copy;
    return start_(real);
  }

  ProgramStart wanted_;
  Start start_;
  ChildsDoor door_;
  guest::Origin origin_;
  guest::PathText origin_room_;
  guest::FixedText<2 * reply_room> variable_;
  Location location_;
  /// Of the last copy that was met.
  guest::FixedText<1400> cache_folder_;
};

}  // namespace

[[gnu::noinline]] int start_exactly(const ProgramStart& wanted, Start start) { return ExactStart{wanted, start}.run(); }

}  // namespace weir::intercept
