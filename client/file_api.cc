// The file functions of <weir/store.h>.
#include <fmt/core.h>
#include <weir/store.h>

#include <weir/posix_files.hpp>
#include <weir/text.hpp>

#include "client/handles.hpp"

namespace {

using namespace weir;
using files::Call;
using native::guarded;
using native::refuse;

/// A call as the C API has it. `path` is null for one on the open file `at` itself.
struct ApiCall {
  Op op;
  weir_file at;
  const char* path;
  Call call{};
  int at_flags = 0;
  const char* target = "";
  std::span<const std::byte> sent{};
  std::span<std::byte> room{};
};

int check_stack(const weir_stack* stack) {
  const StackFacts& facts = stack->stack->source()->facts;
  return facts.holds_files ? 0 : refuse(EINVAL, fmt::format("{} holds no files of its own", in_quotes(facts.mount)));
}

guest::Place place_of(const weir_stack* stack, weir_file file, const std::string& path) {
  return guest::Place::of_file(path, static_cast<uint64_t>(file), stack->stack->liveness_descriptor());
}

/// Rules see a path as it would be under `weir run`: after that of the root, or of the open file that it starts at.
struct Path {
  Path(const weir_stack* stack, weir_file at, const char* given)
      : text{at != WEIR_ROOT ? stack->stack->file(at).path : ""} {
    const std::string_view rest = given != nullptr ? given : "";
    if (text.empty() || text.size() + rest.size() >= files::longest_path) text = mount_point_of(*stack->stack);
    place = place_of(stack, at, text);
    place.path = text.append(rest.empty() || rest.starts_with('/') ? "" : "/").append(rest);
    place.outside = &outside;
  }

  /// After the store has said that it leads to `outside`. False unless that is in the store again.
  bool go_outside(std::string_view mount_point) {
    if (!is_within(outside.view(), mount_point)) return false;
    place = {text = outside.view(), {.skipped = mount_point.size()}, -1, &outside};
    return true;
  }

  std::string text;
  guest::PathText outside;
  guest::Place place;
};

int check_file(const weir_stack* stack, weir_file file) {
  const int error = check_stack(stack);
  return error == 0 && file < 0 ? refuse(EBADF, "that is no open file") : error;
}

int64_t carry_out(weir_stack* stack, ApiCall& given) {
  if (const int error = check_file(stack, given.at); error != 0) return error;
  if (given.path != nullptr && *given.path == '\0') return refuse(ENOENT, "a path is empty");
  Path path{stack, given.at, given.path};
  std::optional<Path> target;
  if (given.op == Op::rename || given.op == Op::link) target.emplace(stack, given.at, given.target);
  // The runtime fills this in only for a request that comes through a queue.
  if (given.op == Op::lock || given.op == Op::close) given.call.lock.owner = static_cast<uint64_t>(::getpid());
  guest::FileCall call{given.op, given.call, given.at_flags, given.target, given.sent, given.room};
  native::BlockingCall client{*stack->stack};
  const int64_t result = guest::FileClient::follow_links([&]() -> int64_t {
    const int64_t answer = client.send(call, path.place, target ? &target->place : nullptr);
    if (answer != files::leads_outside) return client.explain(answer, op_names.at(size_t(given.op)), path.text);
    Path& leaving = call.is_about_target ? *target : path;
    if (leaving.go_outside(mount_point_of(*stack->stack))) return answer;
    return refuse(EXDEV, fmt::format("{} leads out of the stack, to {}", in_quotes(path.text),
                                     in_quotes(leaving.outside.view())));
  });
  if (result == -ELOOP && call.store.empty())
    return refuse(ELOOP, fmt::format("{} has too many symbolic links", in_quotes(path.text)));
  given.call = call.call;
  if (given.op == Op::close && result >= 0) stack->stack->note_file(given.at, std::nullopt);
  if (given.op != Op::open || result < 0) return result;
  // Rules are to see the path after symbolic links.
  guest::PathText whole;
  if (given.room[0] == files::opened_through_link && client.whole_path(place_of(stack, result, path.text), whole) >= 0)
    path.text = whole.view();
  stack->stack->note_file(result,
                          {{std::filesystem::path{path.text}.lexically_normal(), (given.call.option & O_APPEND) != 0}});
  return result;
}

int64_t call(weir_stack* stack, ApiCall given) {
  return guarded([&] { return carry_out(stack, given); }, stack, given.target);
}

int status_of(weir_stack* stack, const ApiCall& given) {
  return static_cast<int>(std::min<int64_t>(call(stack, given), 0));
}

int64_t transfer(weir_stack* stack, Op op, weir_file file, const void* data, size_t size, uint64_t offset) {
  const auto move = [&]() -> int64_t {
    if (const int error = check_stack(stack); error != 0) return error;
    const native::OpenedFile opened = stack->stack->file(file);
    const iovec part{const_cast<void*>(data), std::min<size_t>(size, SSIZE_MAX)};
    native::BlockingCall client{*stack->stack};
    const int64_t moved =
        stack->stack->source()->has_port()
            ? client.transfer_in_place(op, place_of(stack, file, opened.path),
                                       {static_cast<std::byte*>(part.iov_base), part.iov_len}, offset, opened.appends)
            : client.transfer(op, place_of(stack, file, opened.path), {&part, 1}, offset, 0,
                              [&] { return opened.appends; });
    return client.explain(moved, op_names.at(size_t(op)), opened.path);
  };
  return guarded(move, stack, size > 0 ? data : "");
}

int64_t attribute(weir_stack* stack, weir_file at, const char* path, files::Attribute action, const char* name,
                  void* room, size_t size) {
  size = std::min(size, files::largest_attribute);
  if (room == nullptr && size > 0) return refuse(EINVAL, "an argument is NULL");
  return call(stack, {.op = Op::xattr,
                      .at = at,
                      .path = path,
                      .call = {.first = static_cast<int64_t>(size), .option = uint32_t(action)},
                      .target = name,
                      .room = {static_cast<std::byte*>(room), size}});
}

}  // namespace

weir_file weir_file_open(weir_stack* stack, weir_file at, const char* path, int flags, unsigned mode) {
  const int64_t liveness_lock =
      guarded([&] { return check_stack(stack) != 0 ? -EINVAL : stack->stack->liveness_lock(); }, stack);
  if (liveness_lock < 0) return liveness_lock;
  std::byte answer{};
  return call(
      stack,
      {.op = Op::open,
       .at = at,
       .path = path,
       .call = {.tether = static_cast<uint64_t>(liveness_lock), .option = static_cast<uint32_t>(flags), .mode = mode},
       .sent = {&answer, 1},
       .room = {&answer, 1}});
}

int weir_file_close(weir_stack* stack, weir_file file) { return status_of(stack, {Op::close, file, nullptr}); }

int64_t weir_file_read(weir_stack* stack, weir_file file, void* data, size_t size, uint64_t offset) {
  return transfer(stack, Op::read, file, data, size, offset);
}

int64_t weir_file_write(weir_stack* stack, weir_file file, const void* data, size_t size, uint64_t offset) {
  return transfer(stack, Op::write, file, data, size, offset);
}

int64_t weir_file_seek(weir_stack* stack, weir_file file, int64_t offset, int whence) {
  if (whence < SEEK_SET || whence > SEEK_HOLE) return refuse(EINVAL, "that is no whence");
  return call(stack, {Op::seek, file, nullptr, {.first = offset, .option = static_cast<uint32_t>(whence)}});
}

int weir_file_lock(weir_stack* stack, weir_file file, int command, struct flock* lock) {
  const auto apply = [&] {
    const bool is_of_process = command == F_SETLK || command == F_GETLK;
    const bool is_test = command == F_GETLK || command == F_OFD_GETLK;
    if (!is_of_process && !is_test && command != F_OFD_SETLK)
      return refuse(EINVAL, "that is no command that locks at once");
    ApiCall given{Op::lock, file, nullptr, {.option = is_test ? 1U : 0U}};
    given.call.lock =
        files::to_lock(*lock, is_of_process ? files::Lock::Family::process : files::Lock::Family::open_file);
    const auto result = static_cast<int>(carry_out(stack, given));
    if (result == 0 && is_test) files::take_answer(*lock, given.call.lock);
    return result;
  };
  return guarded(apply, stack, lock);
}

int weir_file_list(weir_stack* stack, weir_file directory, weir_visit visit, void* argument) {
  const auto list = [&] {
    if (const int error = check_file(stack, directory); error != 0) return error;
    std::vector<std::byte> room((32_KiB).count);
    const Path path{stack, directory, nullptr};
    native::BlockingCall client{*stack->stack};
    const int64_t result =
        client.list(path.place, "..", room, [&](std::string_view name, const files::DirectoryEntry& /*entry*/) {
          return visit(argument, std::string{name}.c_str(), name.size()) == 0;
        });
    return static_cast<int>(client.explain(result, "readdir", path.text));
  };
  return guarded(list, stack, visit);
}

int weir_file_stat(weir_stack* stack, weir_file at, const char* path, struct stat* status, int flags) {
  const auto examine = [&] {
    ApiCall given{Op::stat, at, path, {}, flags};
    const auto result = static_cast<int>(carry_out(stack, given));
    if (result == 0) *status = files::to_stat(given.call.status);
    return result;
  };
  return guarded(examine, stack, status);
}

int weir_file_chown(weir_stack* stack, weir_file at, const char* path, unsigned user, unsigned group, int flags) {
  return status_of(stack, {Op::chown, at, path, {.user = user, .group = group}, flags});
}

int weir_file_set_times(weir_stack* stack, weir_file at, const char* path, const timespec* two_times, int flags) {
  Call times{.first = files::time_now, .second = files::time_now};
  if (two_times != nullptr && !files::set_times(times, two_times[0], two_times[1]))
    return refuse(EINVAL, "a time is not valid, or lies outside the years 1678 to 2846");
  return status_of(stack, {Op::utime, at, path, times, flags});
}

int weir_file_chmod(weir_stack* stack, weir_file at, const char* path, unsigned mode) {
  return status_of(stack, {Op::chmod, at, path, {.mode = mode}});
}

int weir_file_truncate(weir_stack* stack, weir_file at, const char* path, int64_t size) {
  return status_of(stack, {Op::truncate, at, path, {.first = size}});
}

int weir_file_mkdir(weir_stack* stack, weir_file at, const char* path, unsigned mode) {
  return status_of(stack, {Op::mkdir, at, path, {.mode = mode}});
}

int weir_file_rmdir(weir_stack* stack, weir_file at, const char* path) {
  return status_of(stack, {Op::rmdir, at, path});
}

int weir_file_unlink(weir_stack* stack, weir_file at, const char* path) {
  return status_of(stack, {Op::unlink, at, path});
}

int weir_file_rename(weir_stack* stack, weir_file at, const char* from, const char* to, unsigned flags) {
  return status_of(stack, {Op::rename, at, from, {.option = flags}, 0, to});
}

int weir_file_link(weir_stack* stack, weir_file at, const char* from, const char* to) {
  return status_of(stack, {Op::link, at, from, {}, AT_SYMLINK_NOFOLLOW, to});
}

int weir_file_symlink(weir_stack* stack, weir_file at, const char* text, const char* path) {
  return status_of(stack, {Op::symlink, at, path, {}, 0, text});
}

int64_t weir_file_readlink(weir_stack* stack, weir_file at, const char* path, char* text, size_t size) {
  if (text == nullptr) return refuse(EINVAL, "an argument is NULL");
  const std::span room{reinterpret_cast<std::byte*>(text), std::min(size, files::longest_path)};
  return std::min(call(stack, {Op::readlink, at, path, {}, AT_SYMLINK_NOFOLLOW, "", {}, room}), std::ssize(room));
}

int64_t weir_file_getxattr(weir_stack* stack, weir_file at, const char* path, const char* name, void* value,
                           size_t size) {
  return attribute(stack, at, path, files::Attribute::get, name, value, size);
}

int64_t weir_file_listxattr(weir_stack* stack, weir_file at, const char* path, char* names, size_t size) {
  return attribute(stack, at, path, files::Attribute::list, "", names, size);
}

int weir_file_removexattr(weir_stack* stack, weir_file at, const char* path, const char* name) {
  return static_cast<int>(attribute(stack, at, path, files::Attribute::remove, name, nullptr, 0));
}

int weir_file_setxattr(weir_stack* stack, weir_file at, const char* path, const char* name, const void* value,
                       size_t size, int flags) {
  if (size > files::largest_attribute) return refuse(E2BIG, "an extended attribute has at most 64 KiB");
  if (value == nullptr && size > 0) return refuse(EINVAL, "an argument is NULL");
  const Call details{.first = static_cast<int64_t>(size),
                     .option = uint32_t(files::Attribute::set),
                     .mode = static_cast<uint32_t>(flags)};
  return status_of(stack, {Op::xattr, at, path, details, 0, name, {static_cast<const std::byte*>(value), size}});
}

int weir_file_statvfs(weir_stack* stack, struct statvfs* space) {
  if (space == nullptr) return refuse(EINVAL, "an argument is NULL");
  files::Space found{};
  const int result = status_of(
      stack,
      {.op = Op::statfs, .at = WEIR_ROOT, .path = nullptr, .room = std::as_writable_bytes(std::span{&found, 1})});
  if (result == 0) *space = files::to_statvfs(found);
  return result;
}
