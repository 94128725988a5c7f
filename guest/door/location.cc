#include "guest/door/location.hpp"

#include <cerrno>

#include "guest/door/off_stack.hpp"

namespace weir::guest {
namespace {

static_assert(PathText::max_size + 1 == reply_room);

std::span<std::byte> room_in(PathText& text) { return {reinterpret_cast<std::byte*>(text.data()), reply_room}; }

}  // namespace

bool follows_last_link(const Side& side, std::string_view path) {
  const auto has = [&](uint32_t flags) { return (side.flags & flags) == flags; };
  switch (side.op) {
    case Op::unlink:
    case Op::rmdir:
    case Op::rename:
    case Op::mkdir:
    case Op::mknod:
    case Op::symlink: return false;
    case Op::link: return has(call_flag::is_second_path | AT_SYMLINK_FOLLOW);
    case Op::readlink: return path.ends_with('/');
    case Op::open: return path.ends_with('/') ? !has(O_CREAT) : !has(O_NOFOLLOW) && !has(O_CREAT | O_EXCL);
    default: return path.ends_with('/') || !has(AT_SYMLINK_NOFOLLOW);
  }
}

/// Does what the kernel's lookup does, but reads each link where the modules say that it is. It goes on by the names
/// alone past a directory that is missing, since a redirected one may lie beneath.
class Location::Walk {
 public:
  Walk(Location& location, PathDoor& door, bool follows) : at_{location}, door_{door}, follows_{follows} {}

  void run(std::string_view path) {
    for (rest_ = path; !rest_.empty();) {
      const std::string_view name = take_until(rest_, "/");
      if (name == "..") {
        if (at_.error_ == 0) at_.error_ = std::exchange(missing_, 0);
        at_.named_.resize(at_.named_.size() == 0 ? 0 : at_.named_.view().rfind('/'));
      } else if (!name.empty() && name != ".") {
        step(name);
      }
    }
  }

 private:
  void step(std::string_view name) {
    PathText& named = at_.named_;
    const size_t parent_size = named.size();
    if (parent_size + name.size() >= PathText::max_size) at_.obstacle_ = ENAMETOOLONG;
    named << '/' << name;
    const bool is_last = rest_.find_first_not_of('/') == std::string_view::npos;
    if ((is_last && !follows_) || rest_.size() + 2 > pending_.size()) return;

    // The link's text is read in front of the rest, which lies at the end of the buffer or elsewhere.
    const size_t room = pending_.size() - rest_.size() - 1;
    long length = read_link({pending_.data(), room}, is_last);
    missing_ = length < 0 && length != -EINVAL ? static_cast<int>(-length) : 0;
    if (length <= 0) return;
    if (++link_count_ > most_links) {
      at_.error_ = ELOOP;
      return;
    }
    // Such a link leads to an open file, and its text is only what that is called.
    if (is_within(named.view(), "/proc") &&
        (pending_[0] == '/' || named.view().find("/fd/") != std::string_view::npos)) {
      if (const long restored = restore_name({pending_.data(), room}); restored > 0) {
        length = restored;
      } else if (is_last || pending_[0] != '/') {
        end_at_open_file(is_last);
        if (pending_[0] != '/') return;
      }
    }
    char* const start = pending_.data() + room - length;
    std::memmove(pending_.data() + room + 1, rest_.data(), rest_.size());
    std::memmove(start, pending_.data(), static_cast<size_t>(length));
    pending_[room] = '/';
    rest_ = {start, pending_.data() + pending_.size()};
    named.resize(*start == '/' ? 0 : parent_size);
  }

  /// Replaces the text of a link in /proc by the name that the program gave, if that was redirected. Else returns 0.
  long restore_name(std::span<char> text) {
    if (at_.is_opened_ || !changes_paths(door_.needs)) return 0;
    PathText& name = at_.actual_;
    door_.find_redirected_name(at_.named(), name);
    const size_t length = std::min(name.size(), text.size());
    std::copy_n(name.data(), length, text.data());
    name.resize(0);
    at_.has_detour_ = at_.has_detour_ || length > 0;
    return static_cast<long>(length);
  }

  void end_at_open_file(bool is_last) {
    if (at_.has_detour_ && !at_.is_opened_) {
      at_.actual_.resize(0);
      at_.actual_ << at_.named() << (is_last ? "" : "/") << rest_;
    }
    at_.is_opened_ = true;
  }

  long read_link(std::span<char> text, bool is_last) {
    const bool may_differ = includes(door_.needs, Needs::redirects) || includes(door_.needs, Needs::answers);
    if (!may_differ || at_.is_opened_) return door_.read_link(at_.named_.c_str(), text);
    PathText& reply = at_.actual_;
    const auto [error, state] = door_.ask({.path = at_.named(),
                                           .op = Op::readlink,
                                           .flags = call_flag::is_implied,
                                           .room = room_in(reply),
                                           .copy = {.takes_answer = at_.may_use_cache_, .needs_directory = !is_last}});
    long length = -error;
    if (error == 0 && state.outcome == CallState::Outcome::answered) {
      at_.has_detour_ = at_.has_detour_ || !state.copy.is_current;
      length = static_cast<long>(std::min(state.size, text.size()));
      std::copy_n(reply.data(), length, text.data());
    } else if (error == 0 && state.outcome == CallState::Outcome::redirected) {
      at_.has_detour_ = true;
      reply.resize(state.size);
      length = door_.read_link(reply.c_str(), text);
    } else if (error != EINVAL && error != ENOENT && !state.copy.is_current) {
      // A guard that refuses this look must still learn where the call leads.
      length = door_.read_link(at_.named_.c_str(), text);
    }
    reply.resize(0);
    return length;
  }

  Location& at_;
  PathDoor& door_;
  bool follows_;
  int link_count_ = 0;
  /// Why the last name could not be looked at.
  int missing_ = 0;
  std::string_view rest_;
  std::array<char, 2 * reply_room> pending_;
};

[[gnu::noinline]] void Location::resolve(PathDoor& door, Origin origin, std::string_view path, bool follows) {
  set_opened({});
  is_opened_ = false;
  if (path.empty()) return;
  if (!path.starts_with('/') && origin.is_too_long) obstacle_ = ENAMETOOLONG;
  if (!path.starts_with('/') && origin.path.empty()) return;
  if (!path.starts_with('/')) {
    has_detour_ = origin.is_redirected;
    if (origin.path != "/") named_ << origin.path;
  }
  if (path.size() > PathText::max_size) obstacle_ = ENAMETOOLONG;
  const std::string_view last_name = base_name(path);
  ending_ = last_name.empty() ? "/" : (last_name == "." || last_name == ".." ? "/." : "");
  // Under a redirect, a name is not the file that a cache knows by it.
  may_use_cache_ = includes(door.needs, Needs::copies) && !includes(door.needs, Needs::redirects);
  if (may_use_cache_ && is_resolved_by_cache(door, path)) return;
  if (const OffStack<Walk> walk{*this, door, follows}; walk) {
    walk->run(path);
  } else {
    obstacle_ = ENOMEM;
  }
  if (named_.size() == 0) named_ << '/';
}

/// One request in place of one for each name. If a cache knows the whole path, no part of that is a link.
bool Location::is_resolved_by_cache(PathDoor& door, std::string_view path) {
  const size_t origin_size = named_.size();
  bool is_plain = origin_size + path.size() < PathText::max_size;
  while (is_plain && !path.empty()) {
    const size_t size = std::min(path.find('/'), path.size());
    const std::string_view name = head_of(path, size);
    path = tail_of(path, size + 1);
    is_plain = name != "..";
    if (!name.empty() && name != ".") named_ << '/' << name;
  }
  const Side whole{.path = named(),
                   .op = Op::readlink,
                   .flags = call_flag::is_implied,
                   .copy = {.takes_answer = true, .is_unresolved = true}};
  if (is_plain && door.ask(whole).state.copy.is_current) return true;
  named_.resize(origin_size);
  return false;
}

void Location::reject_copy() {
  if (std::exchange(copy_tag_, 0) == 0) return;
  actual_.resize(0);
  if (has_detour_) actual_ << named() << ending_;
}

void Location::set_opened(std::string_view path) {
  named_.resize(0);
  actual_.resize(0);
  named_ << path;
  error_ = obstacle_ = 0;
  ending_ = {};
  has_detour_ = is_redirected_ = may_use_cache_ = is_known_to_exist_ = false;
  copy_tag_ = 0;
  is_opened_ = true;
}

void Location::describe(Side& side) {
  side.path = named();
  if (is_opened_) side.flags |= call_flag::on_descriptor;
  if (actual_.size() == 0) side.room = room_in(actual_);
  const bool is_plain = may_use_cache_ && !is_opened_ && error_ == 0 && obstacle_ == 0;
  side.copy.takes_answer = side.copy.takes_answer && (is_plain || side.copy.tag != 0);
  side.copy.needs_directory = !ending_.empty();
}

int Location::settle(PathDoor& door, const Side& side, const CallState& state) {
  if (obstacle_ != 0) return obstacle_;
  if (state.outcome == CallState::Outcome::copied) {
    copy_tag_ = state.copy.tag;
    actual_.resize(state.size);
    return 0;
  }
  is_known_to_exist_ = state.outcome == CallState::Outcome::answered && state.copy.is_current;
  is_redirected_ = state.outcome == CallState::Outcome::redirected;
  if (is_opened_) {
    if (!side.room.empty()) actual_.resize(0);
    return std::exchange(is_redirected_, false) ? EOPNOTSUPP : 0;
  }
  actual_.resize(is_redirected_ ? state.size : 0);
  if (!is_redirected_ && !has_detour_) return 0;
  if (error_ != 0) return error_;
  if (is_redirected_) {
    if (!actual_.view().starts_with('/')) return EINVAL;
    Side there = side;
    there.path = actual_.view();
    there.flags |= call_flag::is_implied | call_flag::on_descriptor;
    there.room = {};
    if (const int error = door.ask(there).error; error != 0) return error;
  } else {
    actual_ << named();
  }
  if (actual_.size() + ending_.size() > PathText::max_size) return ENAMETOOLONG;
  actual_ << ending_;
  return 0;
}

int locate_implied(PathDoor& door, Origin origin, std::string_view path, Side side, Location& location) {
  side.flags |= call_flag::is_implied;
  location.resolve(door, origin, path, follows_last_link(side, path));
  location.describe(side);
  const auto [error, state] = door.ask(side);
  return error != 0 ? error : location.settle(door, side, state);
}

int cannot_redirect(std::string_view call, std::string_view path, std::string_view cause,
                    FunctionRef<void(std::string_view)> tell) {
  static constinit std::atomic<bool> has_said{false};
  if (!has_said.exchange(true)) {
    MessageText message;
    (message << call << " fails on ").append_escaped(path) << ", which a module redirects: " << cause;
    tell(message.view());
  }
  return EOPNOTSUPP;
}

}  // namespace weir::guest
