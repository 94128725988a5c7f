#include "guest/door/file_client.hpp"

#include <algorithm>
#include <cstring>

namespace weir::guest {
namespace {

using files::Call;

/// One for each of two descriptors, and again after the daemon has restarted.
constexpr int most_challenges = 4;

}  // namespace

/// A store lets a process use a handle that another opened only once it has proved that it holds the descriptor.
int64_t FileClient::exchange_with_proof(const Description& description, const Place& place, const Place& target) {
  int64_t result = exchange(description, place.path, target.path);
  for (int count = 0; files::is_challenge(result) && count < most_challenges; ++count) {
    const bool is_target = target.descriptor >= 0 && reinterpret_cast<const Call*>(data_)->is_about_target != 0;
    const int holder = (is_target ? target : place).descriptor;
    const auto byte = static_cast<uint64_t>(-result);
    lock_bytes(holder, F_UNLCK, byte, 1);
    const int64_t challenge = std::exchange(result, exchange(description, place.path, target.path));
    // The same challenge again says that the byte was another descriptor's.
    if (result == challenge) break;
    lock_bytes(holder, F_RDLCK, byte, 1);
  }
  return files::is_challenge(result) ? -EBADF : result;
}

int64_t FileClient::send(FileCall& call, const Place& place, const Place* target) {
  if (accessible(call.sent, false) < call.sent.size()) return -EFAULT;
  // Any call may answer with the path to which it leads.
  const size_t size = sizeof(Call) + std::max({call.sent.size(), call.room.size(), files::longest_path + 1});
  if (const int error = reserve(size); error != 0) return error;
  call.call.start = place.start;
  if (target != nullptr) call.call.target_start = target->start;
  std::memcpy(data_, &call.call, sizeof(Call));
  std::copy_n(call.sent.data(), call.sent.size(), data_ + sizeof(Call));
  const uint32_t flags = call.flags | ((call.at_flags & AT_SYMLINK_NOFOLLOW) != 0 ? files::flag::no_follow : 0);
  const int64_t result = unpack(exchange_with_proof({.size = size, .flags = flags, .op = call.op}, place,
                                                    target != nullptr ? *target : Place{call.target}),
                                call, place, target);
  release();
  return result;
}

int64_t FileClient::unpack(int64_t result, FileCall& call, const Place& place, const Place* target) {
  const std::byte* payload = data_ + sizeof(Call);
  if (result == files::leads_outside) {
    call.is_about_target = target != nullptr && reinterpret_cast<const Call*>(data_)->is_about_target != 0;
    PathText* outside = (call.is_about_target ? *target : place).outside;
    if (outside == nullptr) return result;
    // A relative path starts at the mount point, and so with "..".
    const std::string_view given = reinterpret_cast<const char*>(payload);
    outside->resize(0);
    if (!given.starts_with('/')) *outside << head_of(mount_point_, mount_point_.rfind('/'));
    *outside << (given.starts_with('/') ? given : tail_of(given, std::strlen("..")));
    if (outside->size() == 0) *outside << '/';
    return result;
  }
  call.store = mount_point_;
  if (result < 0) return result;
  std::memcpy(&call.call, data_, sizeof(Call));
  const std::span answer = call.room.first(std::min(static_cast<size_t>(result), call.room.size()));
  if (accessible(answer, true) < answer.size()) return -EFAULT;
  std::copy_n(payload, answer.size(), answer.begin());
  return result;
}

int64_t FileClient::follow_links(FunctionRef<int64_t()> attempt) {
  for (int links = 0; links <= most_links; ++links) {
    if (const int64_t result = attempt(); result != files::leads_outside) return result;
  }
  return -ELOOP;
}

size_t FileClient::accessible_bytes(Op op, std::span<const iovec> parts, size_t skipped, size_t size) {
  size_t good = 0;
  size_t seen = 0;
  for_each_part(parts, skipped, size, [&](std::span<std::byte> part) {
    if (good == seen) good += accessible(part, op == Op::read);
    seen += part.size();
  });
  return good;
}

/// As in the kernel, an error or a bad address cuts the call short, and fails it only if nothing has moved.
int64_t FileClient::transfer(Op op, const Place& file, std::span<const iovec> parts, uint64_t offset, uint32_t flags,
                             FunctionRef<bool()> is_append) {
  size_t total = 0;
  for (const iovec& part : parts) {
    if (__builtin_add_overflow(total, part.iov_len, &total) || total > SSIZE_MAX) return -EINVAL;
  }
  const bool is_read = op == Op::read;
  const bool stays_whole = !is_read && total > largest_piece_ && is_append();
  const size_t piece = std::min(total, stays_whole ? files::largest_transfer : largest_piece_);
  if (const int error = reserve(piece); error != 0) return error;
  const auto copy = [&](size_t skipped, size_t size) {
    std::byte* flat = data_;
    for_each_part(parts, skipped, size, [&](std::span<std::byte> part) {
      is_read ? std::memcpy(part.data(), flat, part.size()) : std::memcpy(flat, part.data(), part.size());
      flat += part.size();
    });
  };
  size_t done = 0;
  size_t undelivered = 0;
  int64_t result = 0;
  for (size_t wanted = piece;; wanted = std::min(total - done, piece)) {
    // A read's buffer is often far larger than the file, so only its first byte is checked beforehand.
    const size_t good = accessible_bytes(op, parts, done, is_read ? std::min<size_t>(wanted, 1) : wanted);
    if (!is_read) copy(done, good);
    const Description description{.offset = offset == files::at_position ? offset : offset + done,
                                  .size = is_read ? wanted : good,
                                  .argument = file.start.handle,
                                  .flags = flags,
                                  .op = op};
    result = good == 0 && wanted > 0 ? -EFAULT : exchange_with_proof(description, file, {});
    if (result < 0) break;
    const size_t moved = std::min(static_cast<size_t>(result), wanted);
    const size_t delivered = is_read ? accessible_bytes(op, parts, done, moved) : moved;
    if (is_read) copy(done, delivered);
    undelivered = moved - delivered;
    done += delivered;
    if (done >= total || delivered < wanted) break;
  }
  release();
  if (undelivered > 0 && offset == files::at_position) {
    FileCall seek_back{Op::seek, {.first = -static_cast<int64_t>(undelivered), .option = SEEK_CUR}};
    send(seek_back, file);
  }
  return result < 0 && done == 0 ? result : static_cast<int64_t>(done);
}

int64_t FileClient::whole_path(const Place& file, PathText& path) {
  std::array<char, PathText::max_size> inner;
  FileCall call{.op = Op::readlink,
                .at_flags = AT_SYMLINK_NOFOLLOW,
                .room = std::as_writable_bytes(std::span{inner}),
                .flags = files::flag::whole_path};
  const int64_t size = send(call, file);
  if (size >= 0)
    append_store_path(path, mount_point_, {inner.data(), std::min(static_cast<size_t>(size), inner.size())});
  return size;
}

int64_t FileClient::list(const Place& directory, std::string_view after, std::span<std::byte> room,
                         FunctionRef<bool(std::string_view, const files::DirectoryEntry&)> visit) {
  // `after` may point into `room`, which is overwritten only once the request has been answered.
  for (;;) {
    FileCall call{.op = Op::readdir, .target = after, .room = room};
    const int64_t size = send(call, directory);
    if (size <= 0) return size;
    std::span<const std::byte> batch = room.first(std::min(static_cast<size_t>(size), room.size()));
    files::DirectoryEntry entry{};
    for (std::string_view name; !(name = files::take_entry(batch, entry)).empty(); after = name) {
      if (!visit(name, entry)) return 0;
    }
  }
}

int64_t FileClient::set_lock(const Place& file, const files::Lock& lock, bool waits, FunctionRef<int(uint64_t)> wait) {
  for (int error = 0;;) {
    FileCall call{.op = Op::lock, .call = {.lock = lock}, .flags = waits && error == 0 ? files::flag::takes_ticket : 0};
    const int64_t result = send(call, file);
    // After a wait that has failed, one more try tells whether the lock was granted meanwhile.
    if (result == -EAGAIN && error != 0) return error;
    if (!waits || (result <= 0 && result != -EAGAIN)) return result;
    error = wait(static_cast<uint64_t>(std::max<int64_t>(result, 0)));
    FileCall withdrawal{Op::close, {.first = result, .option = uint32_t(files::Closing::descriptor)}};
    if (error != 0 && result > 0) send(withdrawal, file);
  }
}

}  // namespace weir::guest
