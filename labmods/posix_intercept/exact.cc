#include "exact.hpp"

#include "copies.hpp"
#include "copy_lease.hpp"
#include "files.hpp"
#include "governed_call.hpp"
#include "guest/door/copies.hpp"
#include "guest/door/off_stack.hpp"
#include "mapped_copies.hpp"
#include "pointers.hpp"
#include "working_directory.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

using guest::Location;
using guest::OffStack;

/// Says what a cache may do with one side of a call. Returns an errno if the call cannot be made.
int offer_to_cache(const Target& target, Side& side) {
  CopyUse& use = side.copy;
  if (!target.has_name()) {
    use.descriptor = std::max(target.descriptor, -1);
    // A copy stands for its source only in what a cache knows.
    const int error =
        side.op != Op::stat && copy_tag_of(target.descriptor) != 0 ? move_to_source(target.descriptor) : 0;
    if (error != 0 && (error != ESTALE || guest::outdates_copies(side))) return error;
    use.tag = error == 0 ? copy_tag_of(target.descriptor) : 0;
  }
  if ((side.flags & call_flag::is_implied) != 0) return 0;
  const bool is_open = side.op == Op::open && target.variable != nullptr && target.is_timed;
  use.takes_answer = is_open || target.form.has_value();
  use.takes_copy = is_open && ((side.flags & O_DIRECTORY) != 0) == (target.is_listing != nullptr);
  use.checks_copy = target.is_plain_open;
  return 0;
}

/// Finds where one side of a call leads. Returns an errno if a guard of a descriptor's real place refuses it.
[[gnu::noinline]] int locate(OwnDoor& door, const Target& target, Side& side, Location& location) {
  const OffStack<guest::PathText> block;
  if (!block) return ENOMEM;
  guest::PathText& room = *block;
  const bool has_cache = includes(door.needs, Needs::copies);
  int error = has_cache ? offer_to_cache(target, side) : 0;
  if (error != 0) return error;
  if (target.has_name()) {
    const std::string_view path = is_readable_text(target.path) ? target.path : "";
    const guest::Origin origin = path.starts_with('/') ? guest::Origin{} : origin_of(door, target.descriptor, room);
    location.resolve(door, origin, path, guest::follows_last_link(side, path));
  } else if (target.descriptor != AT_FDCWD && !guest::changes_anything(side)) {
    location.set_opened(FileLookup{target.descriptor}.path());
  } else {
    const guest::Origin origin = origin_of(door, target.descriptor, room);
    location.set_opened(origin.path);
    if (origin.is_redirected && read_descriptor_link(target.descriptor, room)) {
      error = door.ask({room.view(), side.op, side.flags | call_flag::is_implied | call_flag::on_descriptor,
                        side.offset, side.argument})
                  .error;
    }
  }
  location.describe(side);
  if (has_cache && guest::outdates_copies(side)) move_copies_of(location.named(), side.op == Op::rename);
  return error;
}

bool has_too_long_a_path(int descriptor) {
  char letter = 0;
  return bare_readlink(link_in_proc(descriptor).c_str(), &letter, 1) == -ENAMETOOLONG;
}

long give_answer(const Target& target, const CallState& state) {
  if (!is_writable(target.buffer, target.buffer_size) && target.buffer_size > 0) return fail_with(EFAULT);
  const guest::Delivery delivery =
      guest::deliver(state.room.first(state.size), target.form.value_or(AnswerForm::nothing),
                     {static_cast<std::byte*>(target.buffer), target.buffer_size});
  if (delivery.next >= 0) system_call(SYS_lseek, target.descriptor, delivery.next, SEEK_SET);
  return with_errno(delivery.result);
}

[[gnu::noinline]] void remember_location(int descriptor, const Location& location, uint32_t flags) {
  if (store::keeps_opened(descriptor, location.named())) return;
  if (location.named().empty() || is_within(location.named(), "/proc")) {
    forget_file(descriptor);
    return;
  }
  if (location.copy_tag() != 0) {
    const bool is_listing = (flags & O_DIRECTORY) != 0;
    remember_file(descriptor, location.named(), !is_listing);
    return remember_opened_copy(descriptor, location.copy_tag(), is_listing);
  }
  guest::PathText path;
  remember_file(descriptor, (path << location.named() << ((flags & O_TMPFILE) == O_TMPFILE ? "/#" : "")).view());
}

/// If the copy cannot be opened, or is not as the cache has said, the call is made on the source.
[[gnu::noinline]] long open_copy(const Target& target, Location& location, GovernedCall& governed,
                                 FunctionRef<long()> call) {
  const int saved_errno = errno;
  if (target.is_listing != nullptr) *target.is_listing = true;
  const long result = call();
  if (result >= 0 && (!target.is_plain_open || guest::tag_at(static_cast<int>(result)) == location.copy_tag()))
    return result;
  if (result >= 0) system_call(SYS_close, result);
  if (result >= 0 || errno == ENOENT || errno == ENOTDIR || errno == EACCES) governed.reject_copy();
  location.reject_copy();
  if (target.is_listing != nullptr) *target.is_listing = false;
  *target.variable = location.actual() != nullptr ? location.actual() : target.path;
  errno = saved_errno;
  return call();
}

[[gnu::noinline]] std::optional<long> stat_by_lease(const Target& target) {
  const File* file =
      target.form && !target.has_name() && !is_in_vfork_child() ? file_entry(target.descriptor) : nullptr;
  struct stat status;  // NOLINT(*-member-init): the lease fills it
  if (file == nullptr || !has_copy_lease(file->copy_tag, &status)) return std::nullopt;
  return give_answer(target, {std::as_writable_bytes(std::span{&status, 1}), sizeof status});
}

/// The descriptor has just been moved to its source, unless that has gone.
[[gnu::noinline]] long stat_former_copy(const Target& target, FunctionRef<long()> call) {
  struct stat status {};
  const bool is_lost = target.form && copy_tag_of(target.descriptor) == sourceless &&
                       guest::find_status_of_lost_source(target.descriptor, status);
  return is_lost ? give_answer(target, {std::as_writable_bytes(std::span{&status, 1}), sizeof status}) : call();
}

/// For a readlink in /proc. Nothing unless the link leads to a copy.
[[gnu::noinline]] std::optional<long> tell_source(const Target& target, const Location& location) {
  guest::PathText source;
  if (!find_source_behind(location.named().data(), source)) return std::nullopt;
  return give_answer(target, {std::as_writable_bytes(std::span{source.data(), source.size()}), source.size()});
}

template <size_t count>
[[gnu::noinline]] long call_on_locations(Op op, const std::array<const Target*, count>& targets,
                                         FunctionRef<long()> call) {
  const Target& first = *targets[0];
  OwnDoor door;
  const OffStack<std::array<Location, count>> block;
  if (!block) return fail_with(ENOMEM);
  std::array<Location, count>& locations = *block;
  std::array<Side, count> sides;
  move_stale_mappings();
  for (size_t index = 0; index < count; ++index) {
    sides[index] = targets[index]->side(op);
    if (index > 0) sides[index].flags |= call_flag::is_second_path | first.flags;
    if (const int error = locate(door, *targets[index], sides[index], locations[index]); error != 0)
      return fail_with(error);
  }
  if constexpr (count == 2) pair_up(sides);
  if (first.form == AnswerForm::entries && includes(door.needs, Needs::answers)) {
    sides[0].offset = static_cast<uint64_t>(std::max(system_call(SYS_lseek, first.descriptor, 0, SEEK_CUR), 0L));
  }
  if (first.form == AnswerForm::text && includes(door.needs, Needs::copies) && is_within(sides[0].path, "/proc")) {
    if (const std::optional<long> result = tell_source(first, locations[0])) return *result;
  }
  if (!first.form && !first.has_name()) sides[0].room = {};

  const OffStack<CallOn<count>> admission{sides, 0_B, first.stop};
  if (!admission) return fail_with(ENOMEM);
  GovernedCall& governed = *admission;
  const bool is_for_copy = sides[0].copy.takes_copy || sides[0].copy.tag != 0;
  const GovernedCall::Outcome outcome =
      is_for_copy ? governed.admit_for_copy({.calls = 1}) : governed.admit({.calls = 1});
  if (outcome == GovernedCall::Outcome::refused) return fail_with(governed.refusal());
  if (governed.state(0).outcome == CallState::Outcome::answered) {
    // Such a call is one that the C library makes for itself, and the module cannot answer.
    return first.form ? give_answer(first, governed.state(0)) : call();
  }
  int error = 0;
  if (sides[0].copy.tag != 0) move_unless_current(first.descriptor, governed.state(0).copy);
  for (size_t index = 0; index < count && error == 0; ++index) {
    error = locations[index].settle(door, sides[index], governed.state(index));
    if (error != 0 || locations[index].actual() == nullptr) continue;
    if (targets[index]->variable != nullptr) {
      *targets[index]->variable = locations[index].actual();
    } else {
      error = guest::cannot_redirect(op_names[static_cast<size_t>(op)], sides[index].path,
                                     "the call is made where Weir cannot change it");
    }
  }
  long result = error != 0 ? fail_with(error) : 0;
  if (error == 0 && locations[0].copy_tag() != 0) {
    result = open_copy(first, locations[0], governed, call);
  } else if (error == 0) {
    result = op == Op::stat && sides[0].copy.tag != 0 ? stat_former_copy(first, call) : call();
  }
  governed.finish(result_or_errno(result), first.is_timed ? GovernedCall::Ending::last : GovernedCall::Ending::untimed);
  for (const Target* target : targets) {
    if (target->variable != nullptr) *target->variable = target->path;
  }
  if (op == Op::open && result >= 0 && first.is_timed)
    remember_location(static_cast<int>(result), locations[0], first.flags);
  return result;
}

}  // namespace

[[gnu::noinline]] OwnDoor::Decision OwnDoor::ask(const Side& implied) {
  const OffStack<CallOn<1>> governed{std::array{implied}};
  if (!governed) return {ENOMEM};
  if (governed->admit({}) == GovernedCall::Outcome::granted) governed->finish(0, GovernedCall::Ending::untimed);
  return {governed->refusal(), governed->state(0)};
}

void OwnDoor::find_redirected_name(std::string_view link, guest::PathText& name) {
  const std::optional<int> descriptor = descriptor_behind(link);
  if (descriptor && !origin_of(*this, *descriptor, name).is_redirected) name.resize(0);
  // The name of a descriptor's source may be another file's by now, so that is left to `read_link`.
  if (!descriptor && includes(needs, Needs::copies)) find_source_behind(link.data(), name);
}

long OwnDoor::read_link(const char* path, std::span<char> text) {
  const long length = PathDoor::read_link(path, text);
  if (length <= 0 || source_of_copy({text.data(), static_cast<size_t>(length)}).empty()) return length;
  const std::optional<int> descriptor = descriptor_behind(path);
  return descriptor && move_to_source(*descriptor) == 0 ? PathDoor::read_link(path, text) : length;
}

std::optional<int> descriptor_behind(std::string_view link) {
  const bool is_descriptor = link.find("/fd/") != std::string_view::npos;
  if (!is_within(link, "/proc") || (!is_descriptor && !link.ends_with("/cwd"))) return std::nullopt;
  std::string_view rest = guest::tail_of(link, std::strlen("/proc/"));
  guest::FixedText<24> own;
  if (!guest::read_link("/proc/self", own) || guest::take_until(rest, "/") != own.view()) return std::nullopt;
  return is_descriptor ? static_cast<int>(number_in(guest::base_name(link))) : AT_FDCWD;
}

/// The kernel is asked each time, since the directory may have been renamed.
[[gnu::noinline]] guest::Origin origin_of(OwnDoor& door, int directory, guest::PathText& room) {
  room.resize(0);
  if (directory == AT_FDCWD) return find_working_directory(room);
  const FileLookup file{directory};
  const bool may_ask = !is_confined() && store::mount_of(directory).empty();
  if (!may_ask || !read_descriptor_link(directory, room)) {
    return {.path = (room << file.path()).view(), .is_too_long = may_ask && has_too_long_a_path(directory)};
  }
  if (guest::is_pseudo_file(room.view()) && !is_within(room.view(), "/proc")) return {};
  if (room.view() == file.path() || file.path().empty() || !includes(door.needs, Needs::redirects))
    return {room.view()};
  // The name by which it was opened holds only while that still leads here.
  std::array<char, reply_room> reply;
  const CallState state = door.ask({.path = file.path(),
                                    .op = Op::readlink,
                                    .flags = call_flag::is_implied,
                                    .room = std::as_writable_bytes(std::span{reply})})
                              .state;
  if (state.outcome != CallState::Outcome::redirected || room.view() != std::string_view{reply.data(), state.size})
    return {room.view()};
  room.resize(0);
  return {(room << file.path()).view(), true};
}

long call_exactly(Op op, const Target& target, const Target* other, FunctionRef<long()> call) {
  if (const std::optional<long> result = op == Op::stat ? stat_by_lease(target) : std::nullopt) return *result;
  return other != nullptr ? call_on_locations<2>(op, {&target, other}, call)
                          : call_on_locations<1>(op, {&target}, call);
}

[[gnu::noinline]] long call_implied(Op op, const Target& target, FunctionRef<long(const Location&)> call) {
  OwnDoor door;
  const OffStack<Location> block;
  if (!block) return fail_with(ENOMEM);
  Location& location = *block;
  Side side = target.side(op);
  side.flags |= call_flag::is_implied;
  if (const int error = locate(door, target, side, location); error != 0) return fail_with(error);
  const auto [refusal, state] = door.ask(side);
  const int error = refusal != 0 ? refusal : location.settle(door, side, state);
  return error != 0 ? fail_with(error) : call(location);
}

}  // namespace weir::intercept
