// One path of a call, where some module needs exact paths: what the program means by it, and where the call is to be
// made. It trusts nothing that it has seen before. Freestanding.
#pragma once

#include "guest/door/admission.hpp"

namespace weir::guest {

/// What a door does for a Location.
class PathDoor {
 public:
  struct Decision {
    int error = 0;
    CallState state{};
  };

  /// Takes an implied request through its stacks.
  virtual Decision ask(const Side& implied) = 0;
  /// As readlink, for the calling program. Returns a negated errno on failure.
  virtual long read_link(const char* path, std::span<char> text) {
    return bare_readlink(path, text.data(), text.size());
  }
  /// For a link in /proc to an open file that the program has reached through a redirect: appends the name it gave.
  virtual void find_redirected_name(std::string_view /*link*/, PathText& /*name*/) {}
  /// Of all the process's stacks.
  Needs needs = Needs::nothing;

 protected:
  ~PathDoor() = default;
};

/// Where a relative path starts.
struct Origin {
  /// As the program knows it; empty if it has no path.
  std::string_view path{};
  /// A module has redirected it, so the kernel would start elsewhere.
  bool is_redirected = false;
  /// The kernel will not tell so long a path.
  bool is_too_long = false;
};

/// Whether a call on that side goes on to where the last name of `path` leads, if it is a symbolic link.
bool follows_last_link(const Side& side, std::string_view path);

class Location {
 public:
  void resolve(PathDoor& door, Origin origin, std::string_view path, bool follows);
  /// For a call on a descriptor.
  void set_opened(std::string_view path);

  /// Absolute and without links, as modules are to see it. Empty for what has no place in the file system.
  [[nodiscard]] std::string_view named() const { return named_.view(); }
  /// Fills in the side's path and room, and says what a cache may do with it.
  void describe(Side& side);
  /// After the call is granted. Returns 0, or the errno with which it must fail instead: the guards of a new path are
  /// asked too.
  int settle(PathDoor& door, const Side& side, const CallState& state);

  /// After `settle`: the absolute path to give the kernel; null if the program's own will do.
  [[nodiscard]] const char* actual() const { return actual_.size() > 0 ? actual_.c_str() : nullptr; }
  /// For a path that must outlast this. `room` has `reply_room` bytes, and is returned.
  char* copy_actual(char* room) const {
    return static_cast<char*>(std::memcpy(room, actual_.c_str(), actual_.size() + 1));
  }
  [[nodiscard]] bool is_redirected() const { return is_redirected_; }
  /// After `settle`: `actual` is a cache's copy, with this tag; or 0.
  [[nodiscard]] uint64_t copy_tag() const { return copy_tag_; }
  /// The call is to be made on the source after all.
  void reject_copy();
  /// After `settle`: a cache has answered, so the name exists.
  [[nodiscard]] bool is_known_to_exist() const { return is_known_to_exist_; }

 private:
  class Walk;

  bool is_resolved_by_cache(PathDoor& door, std::string_view path);

  PathText named_;
  PathText actual_;
  /// What the kernel would have met on the way, and will not meet on `actual_`.
  int error_ = 0;
  /// Why nobody can tell where the call leads, so that it must not be made.
  int obstacle_ = 0;
  std::string_view ending_;
  /// The way has led through a redirected directory.
  bool has_detour_ = false;
  /// It is a descriptor's file, which is where it is.
  bool is_opened_ = false;
  bool is_redirected_ = false;
  bool may_use_cache_ = false;
  bool is_known_to_exist_ = false;
  uint64_t copy_tag_ = 0;
};

/// For an exec or a library, of which a copy will do.
inline constexpr Side loading_side{
    .path = {}, .op = Op::open, .copy = {.takes_answer = true, .takes_copy = true, .maps = true}};

/// For a use of a path that is no call of its own, such as an exec. Returns 0 or an errno.
int locate_implied(PathDoor& door, Origin origin, std::string_view path, Side side, Location& location);

/// Says once that a door cannot redirect some call, and returns the errno with which that call fails.
int cannot_redirect(
    std::string_view call, std::string_view path, std::string_view cause,
    FunctionRef<void(std::string_view)> tell = [](std::string_view message) { say(message); });

}  // namespace weir::guest
