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

constexpr size_t largest_piece = (4_MiB).count;
constexpr int most_links = 40;

struct FileCall {
  Op op;
  weir_file at;
  const char* path;
  Call call{};
  int at_flags = 0;
  const char* target = "";
  std::span<const std::byte> sent{};
  std::span<std::byte> room{};
  uint32_t flags = 0;
};

int check_stack(const weir_stack* stack) {
  const StackFacts& facts = stack->stack->source()->facts;
  return facts.holds_files ? 0 : refuse(EINVAL, fmt::format("{} holds no files of its own", in_quotes(facts.mount)));
}

std::string mount_point_of(const weir_stack* stack) {
  return stack->stack->source()->facts.mount.substr(std::strlen("fs::"));
}

/// Rules see the path as it would be under `weir run`: after that of the root, or of the open file that it starts at.
std::string path_from(const weir_stack* stack, weir_file at, const char* path, files::Start& start) {
  const std::string_view rest = path != nullptr ? path : "";
  std::string whole = at != WEIR_ROOT ? stack->stack->file(at).path : "";
  if (whole.empty() || whole.size() + rest.size() >= files::longest_path) whole = mount_point_of(stack);
  start = {.handle = static_cast<uint64_t>(at), .skipped = whole.size()};
  return whole.append(rest.empty() || rest.starts_with('/') ? "" : "/").append(rest);
}

int64_t carry_out(weir_stack* stack, FileCall& file_call) {
  if (const int error = check_stack(stack); error != 0) return error;
  if (file_call.at < 0) return refuse(EBADF, "that is no open file");
  if (file_call.path != nullptr && *file_call.path == '\0') return refuse(ENOENT, "a path is empty");
  const std::string mount_point = mount_point_of(stack);
  const bool has_two_paths = file_call.op == Op::rename || file_call.op == Op::link;
  std::string path = path_from(stack, file_call.at, file_call.path, file_call.call.start);
  std::string target =
      has_two_paths ? path_from(stack, file_call.at, file_call.target, file_call.call.target_start) : file_call.target;
  const size_t payload_size = std::max({file_call.sent.size(), file_call.room.size(), files::longest_path + 1});
  const uint32_t flags =
      file_call.flags | ((file_call.at_flags & AT_SYMLINK_NOFOLLOW) != 0 ? files::flag::no_follow : 0);

  for (int links = 0; links < most_links; ++links) {
    Call answer;
    std::string outside;
    const auto send = [&](std::byte* data) {
      std::memcpy(data, &file_call.call, sizeof(Call));
      std::copy_n(file_call.sent.data(), file_call.sent.size(), data + sizeof(Call));
    };
    const auto take = [&](const std::byte* data, int64_t result) {
      std::memcpy(&answer, data, sizeof answer);
      if (result == files::leads_outside) outside = reinterpret_cast<const char*>(data) + sizeof answer;
      std::copy_n(data + sizeof answer, std::clamp<int64_t>(result, 0, std::ssize(file_call.room)),
                  file_call.room.begin());
    };
    const int64_t result =
        stack->stack->exchange({op_names.at(size_t(file_call.op)),
                                {.size = sizeof(Call) + payload_size, .flags = flags, .op = file_call.op},
                                path,
                                target},
                               send, take);
    if (result != files::leads_outside) {
      if (file_call.op == Op::open && result >= 0) {
        stack->stack->note_file(
            result, {{std::filesystem::path{path}.lexically_normal(), (file_call.call.option & O_APPEND) != 0}});
      }
      if (file_call.op == Op::close && result >= 0) stack->stack->note_file(file_call.at, std::nullopt);
      file_call.call = answer;
      return result;
    }
    if (!(outside + '/').starts_with(mount_point + '/')) {
      return refuse(EXDEV, fmt::format("{} leads out of the stack, to {}", in_quotes(path), in_quotes(outside)));
    }
    (answer.is_about_target != 0 ? file_call.call.target_start : file_call.call.start) = {.skipped =
                                                                                              mount_point.size()};
    (answer.is_about_target != 0 ? target : path) = outside;
  }
  return refuse(ELOOP, fmt::format("{} has too many symbolic links", in_quotes(path)));
}

int64_t call(weir_stack* stack, FileCall file_call) {
  return guarded([&] { return carry_out(stack, file_call); }, stack, file_call.target);
}

/// Rules are to see the path after symbolic links.
int64_t learn_path(weir_stack* stack, weir_file file) {
  std::string inner(files::longest_path, '\0');
  FileCall file_call{.op = Op::readlink,
                     .at = file,
                     .path = nullptr,
                     .room = std::as_writable_bytes(std::span{inner}),
                     .flags = files::flag::whole_path};
  const int64_t size = carry_out(stack, file_call);
  if (size < 0) return size;
  inner.resize(static_cast<size_t>(size));
  native::OpenedFile opened = stack->stack->file(file);
  opened.path = std::filesystem::path{mount_point_of(stack) + inner}.lexically_normal();
  stack->stack->note_file(file, std::move(opened));
  return 0;
}

int status_of(weir_stack* stack, const FileCall& file_call) {
  return static_cast<int>(std::min<int64_t>(call(stack, file_call), 0));
}

int64_t transfer(weir_stack* stack, Op op, weir_file file, std::byte* bytes, size_t size, uint64_t offset) {
  if (const int error = check_stack(stack); error != 0) return error;
  const native::OpenedFile opened = stack->stack->file(file);
  // Another's append must not land in the middle of this one.
  const size_t largest = op == Op::write && opened.appends ? files::largest_transfer : largest_piece;
  native::StopSignalWatcher stop;
  for (size_t done = 0;;) {
    const size_t piece = std::min(size - done, largest);
    const auto send = [&](std::byte* data) { std::copy_n(bytes + done, op == Op::write ? piece : 0, data); };
    const auto take = [&](const std::byte* data, int64_t moved) {
      if (op == Op::read) std::copy_n(data, std::clamp<int64_t>(moved, 0, static_cast<int64_t>(piece)), bytes + done);
    };
    const Description description{.offset = offset == files::at_position ? offset : offset + done,
                                  .size = piece,
                                  .argument = static_cast<uint64_t>(file),
                                  .op = op};
    const int64_t moved =
        stack->stack->exchange({op_names.at(size_t(op)), description, opened.path, {}, &stop}, send, take);
    if (moved < 0) return done > 0 ? static_cast<int64_t>(done) : moved;
    done += static_cast<size_t>(moved);
    if (done >= size || static_cast<size_t>(moved) < piece) return static_cast<int64_t>(done);
  }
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
  const int64_t file = call(
      stack,
      {.op = Op::open,
       .at = at,
       .path = path,
       .call = {.tether = static_cast<uint64_t>(liveness_lock), .option = static_cast<uint32_t>(flags), .mode = mode},
       .sent = {&answer, 1},
       .room = {&answer, 1}});
  if (file >= 0 && answer == files::opened_through_link) guarded([&] { return learn_path(stack, file); }, stack);
  return file;
}

int weir_file_close(weir_stack* stack, weir_file file) { return status_of(stack, {Op::close, file, nullptr}); }

int64_t weir_file_read(weir_stack* stack, weir_file file, void* data, size_t size, uint64_t offset) {
  const auto read = [&] { return transfer(stack, Op::read, file, static_cast<std::byte*>(data), size, offset); };
  return guarded(read, stack, size > 0 ? static_cast<const void*>(data) : "");
}

int64_t weir_file_write(weir_stack* stack, weir_file file, const void* data, size_t size, uint64_t offset) {
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(data));
  return guarded([&] { return transfer(stack, Op::write, file, bytes, size, offset); }, stack, size > 0 ? data : "");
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
    FileCall file_call{Op::lock, file, nullptr, {.option = is_test ? 1U : 0U}};
    file_call.call.lock =
        files::to_lock(*lock, is_of_process ? files::Lock::Family::process : files::Lock::Family::open_file);
    const auto result = static_cast<int>(carry_out(stack, file_call));
    if (result == 0 && is_test) files::take_answer(*lock, file_call.call.lock);
    return result;
  };
  return guarded(apply, stack, lock);
}

int weir_file_list(weir_stack* stack, weir_file directory, weir_visit visit, void* argument) {
  const auto list = [&] {
    std::vector<std::byte> room((32_KiB).count);
    for (std::string after = "..";;) {
      FileCall file_call{.op = Op::readdir, .at = directory, .path = nullptr, .target = after.c_str(), .room = room};
      const int64_t size = carry_out(stack, file_call);
      if (size <= 0) return static_cast<int>(size);
      std::span<const std::byte> page{room.data(), static_cast<size_t>(size)};
      files::DirectoryEntry entry{};
      for (std::string_view name = files::take_entry(page, entry); !name.empty();
           name = files::take_entry(page, entry)) {
        after = name;
        if (visit(argument, after.c_str(), after.size()) != 0) return 0;
      }
    }
  };
  return guarded(list, stack, visit);
}

int weir_file_stat(weir_stack* stack, weir_file at, const char* path, struct stat* status, int flags) {
  const auto examine = [&] {
    FileCall file_call{Op::stat, at, path, {}, flags};
    const auto result = static_cast<int>(carry_out(stack, file_call));
    if (result == 0) *status = files::to_stat(file_call.call.status);
    return result;
  };
  return guarded(examine, stack, status);
}

int weir_file_chown(weir_stack* stack, weir_file at, const char* path, unsigned user, unsigned group, int flags) {
  return status_of(stack, {Op::chown, at, path, {.user = user, .group = group}, flags});
}

int weir_file_set_times(weir_stack* stack, weir_file at, const char* path, const timespec* two_times, int flags) {
  const auto time = [&](size_t which) {
    return two_times != nullptr ? files::to_time(two_times[which]) : files::time_now;
  };
  return status_of(stack, {Op::utime, at, path, {.first = time(0), .second = time(1)}, flags});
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
